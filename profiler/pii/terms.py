"""The word lists of `names.py`. `_` joins the words of a phrase, which may also be run together.

Write entries in lower case, in the singular, and with the canonical words of `SYNONYMS`.
"""

from typing import NamedTuple

TEXT = frozenset({"STRING", "BYTES", "JSON", "RECORD", "STRUCT"})
DIGITS = TEXT | {"INTEGER", "INT64", "NUMERIC", "BIGNUMERIC", "FLOAT", "FLOAT64"}
DATES = DIGITS | {"DATE", "DATETIME", "TIMESTAMP"}


class Category(NamedTuple):
    """A kind of personal data, and the terms that end the name of a field that holds it."""

    kind: str
    field_types: frozenset[str]
    always: str = ""
    unless_thing: str = ""  # unless the owner is in THINGS: `address`, but not `server_address`
    if_person: str = ""  # if the owner is in PERSONS: `customer.name`, but not `product.name`
    if_unqualified: str = ""  # alone, or after PERSONS or QUALIFIERS: `home_cell`, not `grid_cell`


PERSON_NAME = Category(
    "a person's name",
    TEXT,
    always="""first_name last_name middle_name given_name maiden_name surname forename fname lname
        middle_initial first_and_last_name contact_person emergency_contact next_of_kin card_holder
        account_holder name_on_card vorname nachname apellido prenom 氏名 姓名 苗字 名字 旧姓 名義
        名義人 宛名 担当者 shimei seimei myoji myouji meigi""",
    unless_thing="""full_name family_name legal_name real_name preferred_name nick_name name_kana
        kana_name 名前 namae フリガナ ふりがな furigana""",
    if_person="name display_name screen_name",
    if_unqualified="""name_first name_last name_middle name_given name_family name_full contact
        person manager supervisor salesperson 姓 名 セイ メイ sei mei""",
)
EMAIL = Category(
    "an e-mail address",
    TEXT,
    always="email email_address mail_address email_mobile correo courriel メアド",
    if_unqualified="mail",
)
PHONE = Category(
    "a phone number",
    DIGITS,
    always="""phone telephone tel fax cell_phone mobile_number mob_number cell_number ph_number
        msisdn contact_number caller_number calling_number called_number whatsapp_number sms_number
        landline telefon telefono 電話 携帯_number 連絡先 denwa keitai_number""",
    if_unqualified="mobile cell whatsapp 携帯 keitai",
)
STREET_ADDRESS = Category(
    "a street address",
    TEXT,
    always="street street_name street_line house_number 番地 banchi",
    unless_thing="address address_line address_text 住所 jusho juusho jyusho jyuusho jyusyo jusyo",
)
BIRTH_DATE = Category(
    "a birth date",
    DATES,
    always="""dob birth_date birth_day birth_month birth_year birth_date_time date_of_birth
        year_of_birth date_birth bday born_on born_at 生年月日 誕生日 生年 seinengappi tanjobi
        tanjoubi""",
    if_unqualified="birth born yob",
)
NATIONAL_ID = Category(
    "a national or tax id",
    DIGITS,
    always="""ssn social_security national_id national_identity national_insurance passport
        passport_id tax_id tax_number taxpayer_id taxpayer_number tax_file_number vat_number vat_id
        driver_license driverslicense driving_license id_card_number social_insurance nhs_number
        medicare_number medical_record_number aadhaar aadhar cpf itin nric curp pesel government_id
        my_number マイナンバー 個人_number 免許証_number 旅券_number パスポート_number 保険証_number
        年金_number kojin_number""",
    unless_thing="identification_number",
    if_unqualified="sin tin ein nino nin nif dni bsn mrn dl_number license_number id_number",
)
CARD_OR_BANK_NUMBER = Category(
    "a card or bank number",
    DIGITS,
    always="""card_number credit_card debit_card cc_number card_pan cvv cvc card_security_code iban
        bban bank_account routing_number sort_code カード_number 口座_number koza_number
        kouza_number""",
    unless_thing="account_number",
    if_unqualified="pan ccn",
)
IP_ADDRESS = Category(
    "an IP address",
    DIGITS - {"FLOAT", "FLOAT64"},
    always="ip ipv ip_address ipv_address remote_address src_address dst_address forwarded_for",
)
SECRET = Category(
    "a password or key",
    TEXT,
    always="""password passwd pwd passphrase password_hash password_digest password_salt pass_hash
        secret api_key license_key secret_key private_key access_key encryption_key signing_key
        auth_key ssh_key access_token refresh_token auth_token authentication_token api_token
        bearer_token session_token id_token oauth_token reset_token password_token
        confirmation_token security_answer recovery_code jwt パスワード 秘密鍵 api_キー
        アクセストークン""",
    if_unqualified="token credential pass pw",
)
PIN = Category(
    SECRET.kind, DIGITS, always="passcode 暗証_number", if_unqualified="pin pin_code otp"
)
CATEGORIES = (
    *(PERSON_NAME, EMAIL, PHONE, STREET_ADDRESS, BIRTH_DATE),
    *(NATIONAL_ID, CARD_OR_BANK_NUMBER, IP_ADDRESS, SECRET, PIN),
)

SYNONYMS = {
    "number": "no num nbr nr 番号 bango bangou",
    "name": "nm",
    "address": "addr adr adress アドレス",
    "mail": "メール",
    "date": "dt",
    "birth": "brth",
    "account": "acct acc",
    "license": "licence lic",
    "id": "identifier",
    "phone": "phn",
}
PERSONS = """customer cust client user member mbr employee emp staff person people patient pat
    student pupil teacher instructor contact lead guest visitor passenger traveler traveller driver
    rider courier owner author buyer purchaser shopper seller sender recipient receiver consignee
    addressee payer payee holder cardholder policyholder beneficiary insured claimant applicant
    candidate subscriber donor volunteer voter resident landlord borrower lender guarantor spouse
    mother father guardian child dependent next_of_kin advisor attorney athlete manager supervisor
    agent rep representative salesperson assignee reviewer approver requester reporter creator
    committer attendee participant respondent doctor physician nurse officer technician worker
    player coach individual prospect caller billing shipping ship_to bill_to billing_address
    shipping_address customer_address billing_detail by trait 顧客 会員 社員 従業員 職員 患者 学生
    生徒 担当 担当者 者 お客様 ユーザー ユーザ 配送先 届け先 受取人 kokyaku kaiin shain jugyoin
    juugyouin tanto tantou tantosha tantousha kanja"""
THINGS = """product item sku brand category company business organization org store shop warehouse
    branch venue hotel restaurant station facility school team country state region city repo
    repository project package file table column server host web mac memory contract wallet token
    pool gl ledger plan price vehicle device browser os font user_agent 商品 会社 店舗 shohin
    shouhin kaisha tenpo"""
# These precede or follow a term, and select one of several values: `work_mobile`, `email_work`.
QUALIFIERS = """home work office business personal private primary secondary alt alternate other
    main default current previous old new emergency billing shipping delivery mailing kana kanji
    カナ かな 漢字 自宅 勤務先 携帯"""
# These follow a term, and name its representation or a part of it: `email_lower`, `ssn_last4`.
SUFFIXES = """number txt string str value val raw clean cleaned normalized formatted lower lowercase
    upper full plain plaintext encrypted enc original last four digit to from cc c e v en ja jp
    romaji ローマ字"""
# These follow the owner in a table id or a RECORD's name: `customer_master`, `user_info`.
CONTAINER_SUFFIXES = """dim master mst snapshot history hist raw stg staging base clean current
    latest daily final export import backup archive enriched eu us jp v table tbl data info detail
    profile list directory roster account property properties attribute record マスタ マスター 情報
    一覧 名簿"""
# These precede a term in a flag or a metric: `has_phone`, `days_since_email`.
METRIC_PREFIXES = """is has have had can should was allow accept opt optin optout consent send use
    receive require show hide missing invalid number count cnt total sum avg pct percent distinct
    unique since per via"""
# These end in a term, but must not be split.
COMPOUND_WORDS = "smartphone iphone microphone headphone earphone voicemail automobile bypass strip"
