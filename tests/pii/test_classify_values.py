"""Columns are classified by the top values of their profile. Every value here is fictitious."""

import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.pii import NON_PERSONAL_GENERATORS, classify_generated
from profiler.model.profiles import ColumnProfile
from profiler.pii import classify_values

EMAIL, PHONE, CARD = "an e-mail address", "a phone number", "a card or bank number"
FILLER = ["n/a", "unknown", "see ticket 4711", "2027-01-31"]
CARD_NUMBERS = ["4111111111111111", "5555555555554444", "378282246310005"]
AREA_CODES = (212, 213, 312, 305, 415, 416, 503, 617, 702, 808)


def classify(values, field_type="STRING"):
    top_values = tuple((value, 1) for value in values)
    return classify_values(ColumnProfile("note", field_type, 0, 1, top_values))


@pytest.mark.parametrize(
    ("value", "expected_kind"),
    [
        ("ann@example.com", EMAIL),
        ("Ann <ANN+shop@163.example.co.jp>.", EMAIL),
        ("連絡はｔａｒｏ＠ｅｘａｍｐｌｅ．ｃｏｍまで", EMAIL),
        ("https://example.com/?to=ann%40example.com&page=2", EMAIL),
        ("https://example.com/users/ann@example.com/orders", EMAIL),
        ("+14155550123", PHONE),
        ("+1-555-010-0123", PHONE),
        ("ring +44 (0)20 7946 0958 today", PHONE),
        ("+8190-1234-5678", PHONE),
        ("+33.6.39.98.12.34", PHONE),
        ("(415) 555-0123", PHONE),
        ("1-415-555-0123", PHONE),
        ("555.123.4567", PHONE),
        ("電話は０３－１２３４－５６７８です", PHONE),
        ("090-1234-5678", PHONE),
        ("09012345678", PHONE),
        ("020 7946 0958", PHONE),
        ("phone: 4155550123", PHONE),
        ("4111111111111111", CARD),
        ("paid with card 4111111111111111.", CARD),
        ("use 5555-5555-5555-4444 instead", CARD),
        ("3782 822463 10005", CARD),
        ("DE89370400440532013000", CARD),
        ("refund to BE68 5390 0754 7034 EUR", CARD),
    ],
)
def test_one_personal_value_among_others_is_detected(value, expected_kind):
    assert classify([*FILLER, value]) == expected_kind


@pytest.mark.parametrize(
    "value",
    [
        *("pkg@1.2.3", "@scope/pkg@1.0.0-rc.final", "actions/checkout@v4.x", "icon@2x.png"),
        *("git@example.com:org/repo.git", "abfss://raw@lake.example.net/a", "see @ann.lee"),
        *("4111111111111112", "0.4111111111111111", "ORD-4111111111111111", "490154203237518"),
        *(
            "DE89370400440532013001",
            "2027-01-31 09:00:00 +0900",
            "31.01.2027 10.30",
            "1.2+20270131",
        ),
        *("+35.6895 +139.6917", "+12345678901.25", "0-306-40615-2", "02134-1234", "192.168.100.20"),
        *("4155550123", "phone 1800000000", "000-000-0000", "011-000-0001"),
    ],
)
def test_look_alike_value_is_not_detected(value):
    assert classify([*FILLER, value]) is None


@pytest.mark.parametrize(
    ("values", "expected_kind"),
    [
        (CARD_NUMBERS, CARD),
        ([*CARD_NUMBERS, "6011111111111117", "4111111111111112", "0"], CARD),
        ([f"{area_code}5550123" for area_code in AREA_CODES], PHONE),
        (["819012345678", "818023456789", "817034567890"], PHONE),
        ([str(4111111111111110 + index) for index in range(10)], None),
        ([str(4155550120 + index) for index in range(10)], None),
        ([str(819012345670 + index) for index in range(10)], None),
        (["4111111111111111"], None),  # a constant id, which passes the Luhn check by chance
        ([], None),
    ],
)
def test_integer_column_is_detected_only_if_ids_cannot_explain_it(values, expected_kind):
    assert classify(values, "INTEGER") == expected_kind


def test_placeholders_do_not_hide_a_phone_number():
    assert classify(["000-000-0000", "999-999-9999", "415-555-0123"]) == PHONE


@pytest.mark.parametrize("name", NON_PERSONAL_GENERATORS)
def test_generated_non_personal_columns_are_not_detected(name):
    assert set(classify_generated(NON_PERSONAL_GENERATORS[name], 50)) == {None}


@pytest.mark.parametrize("unit", ["a", "a@", "a.", "1", "1 ", "+1", "1.", "://", "card ", "AB12"])
def test_value_after_very_long_text_is_detected(unit):
    assert classify([unit * 20_000 + " or (415) 555-0123"]) == PHONE


@settings(deadline=None, derandomize=True)
@given(st.lists(st.text() | st.from_regex(r"\A[+(]?([0-9]{1,4}[ ).-]?){3,6}\Z"), max_size=10))
def test_any_values_are_classified_without_error(values):
    assert classify(values) in (None, EMAIL, PHONE, CARD)


def test_validation_libraries_are_not_imported_with_the_package():
    code = "import sys, profiler.pii; print(sorted({'stdnum', 'phonenumbers'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
