"""Fields are classified by their name, their type, and the table or RECORD that holds them."""

import pytest

from benchmarks.pii import SPLITS, read_fields
from profiler.pii import classify_field

PATHS_BY_KIND = {
    "a person's name": "LAST_NAME customername nameOfPatient name.given 営業担当者名 ﾌﾘｶﾞﾅ",
    "an e-mail address": "eMail Email2 xyzemailaddress email_work contact.emails.value Ｅメール",
    "a phone number": "phoneno MobilePhone__c home_cell order_tel01 電話番号（自宅） denwa_bangou",
    "a street address": "ADDRESSLINE1 shipping_address.line2 billing_addresses 配送先住所１ jusho",
    "a birth date": "DOB dateOfBirth cust_brth_dt birthYear 生年月日",
    "a national or tax id": "ssn_last4 PassportNo tax_identifier drivers_licence_no マイナンバー",
    "a card or bank number": "card.number ccnum IBAN bank_acct_no 口座番号",
    "an IP address": "ip clientIP IPv4 ipv6_address userip remote_addr IPアドレス",
    "a password or key": "password_hash APIKey refreshtoken webhook_secret pin パスワード",
}


@pytest.mark.parametrize(("kind", "paths"), PATHS_BY_KIND.items())
def test_kind_is_detected_in_any_spelling(kind, paths):
    kinds = {path: classify_field("orders", path, "STRING") for path in paths.split()}
    assert kinds == dict.fromkeys(paths.split(), kind)


@pytest.mark.parametrize("split_index", range(len(SPLITS)))
@pytest.mark.parametrize("label", ["personal", "look_alike"])
def test_labelled_names_are_classified_as_labelled(label, split_index):
    fields = list(read_fields(label, split_index))
    flagged = [field for field in fields if classify_field(*field)]
    assert len(fields) > 100
    assert flagged == (fields if label == "personal" else [])


@pytest.mark.parametrize(
    ("table", "path", "is_personal"),
    [
        ("customers", "name", True),
        ("dim_customer_v2", "name", True),
        ("顧客マスタ", "name", True),
        ("products", "name", False),
        ("customer_orders", "name", False),
        ("products", "customer_info.name", True),
        ("customers", "plan.name", False),
        ("customers", "user_agent.name", False),
        ("orders", "billing_address_name", True),
        ("orders", "full_name", True),
        ("repositories", "full_name", False),
        ("orders", "product_family_name", False),
        ("orders", "contract_address", False),
        ("orders", "payload.mobile", True),
        ("orders", "device.mobile", False),
        ("orders", "grid_cell", False),
        ("stores", "email", True),
        ("drivers", "name", True),
    ],
)
def test_ambiguous_term_is_decided_by_its_owner(table, path, is_personal):
    assert (classify_field(table, path, "STRING") is not None) is is_personal


@pytest.mark.parametrize(
    ("path", "personal_types"),
    [
        ("email", {"STRING", "RECORD"}),
        ("phone", {"STRING", "RECORD", "INTEGER", "FLOAT"}),
        ("dob", {"STRING", "RECORD", "INTEGER", "FLOAT", "DATE"}),
        ("number_of_phones", set()),
    ],
)
def test_field_type_must_be_able_to_hold_the_kind(path, personal_types):
    field_types = ("STRING", "RECORD", "INTEGER", "FLOAT", "DATE", "BOOLEAN")
    assert {each for each in field_types if classify_field("users", path, each)} == personal_types


@pytest.mark.parametrize("path", ["", ".", "_", "123", "of", "modelname", "strip", "\ud800"])
def test_name_without_a_term_is_not_personal(path):
    assert classify_field("", path, "STRING") is None


@pytest.mark.parametrize("unit", ["a", "A_", "raw.", "email"])
def test_term_is_found_in_very_long_name(unit):
    assert classify_field("orders", unit * 5000 + "email", "STRING") == "an e-mail address"
