"""Classifies a column by the top values of its profile.

One e-mail address is conclusive. One valid number is not, because one id in ten passes a check
digit by chance. So a number format counts only if nearly all the values of its shape are valid.
"""

import re
import unicodedata
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from profiler.model.profiles import ColumnProfile
from profiler.pii.terms import CARD_OR_BANK_NUMBER, EMAIL, PHONE

_FIELD_TYPES = ("STRING", "INTEGER", "NUMERIC")
_UNKNOWN_REGION = "ZZ"
_NORTH_AMERICA = ("US", "CA")
_PHONE_REGIONS = (*_NORTH_AMERICA, "JP", "GB", "FR", "AU")  # for numbers without a country code

_EMAIL_DOMAIN = re.compile(
    r"""
    ://[\w.-]*+@  # skips the user of a URL, such as abfss://container@host
    | (?<=[\w+]) (?<!\bgit) (?:@|%40)
      (?!v?\d+\.\d | v?\d\d?x?\.)  # not pkg@1.2.3 or icon@2x.png
      ([A-Za-z0-9À-ɏ.-]++)
    """,
    re.VERBOSE,
)
_TOP_LEVEL_DOMAIN = re.compile(r"(?!(?:png|jpe?g|gif|svg|webp|js|json|t?gz|service)\Z)[a-z]{2,24}")
_CARD_ISSUER = re.compile(
    r"4\d{15}(?:\d{3})?|(?:5[1-5]|2[2-7]|35|6[0245])\d{14}|3[47]\d{13}|3[068]\d{12}"
)
_LONG_NUMBER = re.compile(r"\d(?:[ ().-]{0,2}\d){7}|[A-Z]{2}\d\d", re.ASCII)
_DIGIT_GROUP = re.compile(r"[0-9]+")


class _NumberFormat(NamedTuple):
    pattern: re.Pattern[str]  # group 1 is a candidate
    is_valid: Callable[[str], bool]
    min_valid_share: float = 0.8  # of the distinct candidates
    is_conclusive: Callable[[list[str], list[str]], bool] = lambda valid, values: True


def classify_values(column: ColumnProfile) -> str | None:
    """Return the kind of personal data that `column.top_values` holds, if any."""
    if column.type not in _FIELD_TYPES:
        return None
    values = [unicodedata.normalize("NFKC", value) for value, _ in column.top_values]
    text = "\n".join(values)
    if ("@" in text or "%40" in text) and any(map(_is_email_domain, _EMAIL_DOMAIN.findall(text))):
        return EMAIL.kind
    if not _LONG_NUMBER.search(text):
        return None
    for kind, number_formats in _NUMBER_FORMATS.items():
        for number_format in number_formats:
            valid = _find_valid_numbers(number_format, text)
            if valid and number_format.is_conclusive(valid, values):
                return kind
    return None


def _find_valid_numbers(number_format: _NumberFormat, text: str) -> list[str]:
    """Return the valid candidates in `text`, or none if their share is below `min_valid_share`."""
    matches = dict.fromkeys(number_format.pattern.findall(text))
    # Placeholders such as 000-000-0000 are frequent in real columns, and are no evidence.
    candidates = [match for match in matches if len(set(_extract_digits(match))) > 1]
    valid, invalid_count = [], 0
    for candidate in candidates:
        if number_format.is_valid(candidate):
            valid.append(candidate)
            continue
        invalid_count += 1
        if len(candidates) - invalid_count < number_format.min_valid_share * len(candidates):
            return []
    return valid


def _extract_digits(number: str) -> str:
    return "".join(_DIGIT_GROUP.findall(number))


def _is_email_domain(domain: str) -> bool:
    host, _, top_level = domain.rstrip(".-").rpartition(".")
    return bool(host and _TOP_LEVEL_DOMAIN.fullmatch(top_level.lower()))


def _passes_luhn(number: str) -> bool:
    from stdnum import luhn

    return luhn.is_valid(_extract_digits(number))


def _is_card_number(number: str) -> bool:
    return bool(_CARD_ISSUER.fullmatch(_extract_digits(number))) and _passes_luhn(number)


def _has_card_numbers(valid: list[str], values: list[str]) -> bool:
    """Require two card numbers, or one that is a whole value of a column that is not constant."""
    cards = list(filter(_CARD_ISSUER.fullmatch, valid))
    return len(cards) > 1 or (cards == valid and cards[0] in values and len(values) > 1)


def _is_iban(number: str) -> bool:
    from stdnum import iban

    # The pattern may have taken a following word, such as a currency code, for the last group.
    spellings = (number, number.rpartition(" ")[0])
    return any(iban.is_valid(spelling, check_country=False) for spelling in spellings)


def _is_international_phone(number: str) -> bool:
    import phonenumbers

    is_long_enough = len(_extract_digits(number)) >= 10
    return is_long_enough and phonenumbers.is_possible_number_string(number, _UNKNOWN_REGION)


def _is_national_phone(regions: tuple[str, ...], number: str) -> bool:
    """Return whether `number` is valid in one of `regions`, and grouped as there or not at all."""
    import phonenumbers

    groups = _DIGIT_GROUP.findall(number.removeprefix("1"))
    for region in regions:
        try:
            parsed = phonenumbers.parse(number, region)
        except phonenumbers.NumberParseException:
            continue  # the region's international prefix, followed by no country code
        if phonenumbers.is_valid_number_for_region(parsed, region):
            national = phonenumbers.format_number(parsed, phonenumbers.PhoneNumberFormat.NATIONAL)
            if groups in (_DIGIT_GROUP.findall(national), [_extract_digits(national)]):
                return True
    return False


def _is_grouped_phone(number: str) -> bool:
    # Only phone numbers are written as (415) 555-0123. Area code 555 counts, as example.com does.
    is_evident = re.fullmatch(r"(?:\(\d{3}\) ?|555[ .-])\d{3}[ .-]\d{4}", number)
    return bool(is_evident) or _is_national_phone(_PHONE_REGIONS, number)


def _is_mobile_phone(number: str) -> bool:
    """Return whether `number` is a Japanese or British mobile number, without separators."""
    return bool(re.fullmatch(r"(?:0|81)[789]0\d{8}|(?:0|44)7[1-57-9]\d{8}", number))


def _differs_from_id_range(valid: list[str], _: list[str]) -> bool:
    """Require a leading zero or three prefixes, since the ids of one range share a prefix."""
    return valid[0].startswith("0") or len({number[:6] for number in valid}) >= 3


def _has_many_area_codes(valid: list[str], _: list[str]) -> bool:
    """Require ten numbers from across the numbering plan, since ids come from a narrow range."""
    return len(valid) >= 10 and len({number[-10] for number in valid}) >= 5


def _compile_number(pattern: str, prefix: str = "") -> re.Pattern[str]:
    """Match `pattern` after `prefix`, unless it is part of a longer id, a decimal or a time."""
    start = r"(?<![\w+-])(?<!\d[.:])"
    return re.compile(rf"{prefix}{start}({pattern})(?!-?\w|[.:]\d)", re.ASCII)


_AFTER_CARD_WORD = r"(?i:\b(?:card|cc|visa|mastercard|amex)\b|カード)[^\d\n]{0,20}"
_AFTER_PHONE_WORD = r"(?i:\b(?:phone|tel|call me)\b|電話|携帯)[^\d\n]{0,12}"
_PLAIN_NUMBER = _compile_number(r"-?\d{9,20}")
_NUMBER_FORMATS = {
    CARD_OR_BANK_NUMBER.kind: (
        _NumberFormat(_PLAIN_NUMBER, _passes_luhn, is_conclusive=_has_card_numbers),
        _NumberFormat(_compile_number(r"\d{14,19}", _AFTER_CARD_WORD), _is_card_number),
        _NumberFormat(_compile_number(r"\d{4}(?:[ -]\d{4}){3}"), _is_card_number),
        _NumberFormat(_compile_number(r"\d{4}[ -]\d{6}[ -]\d{4,5}"), _is_card_number),
        _NumberFormat(
            _compile_number(r"[A-Z]{2}\d\d(?: ?[A-Z\d]{4}){2,7}(?: ?[A-Z\d]{1,3})?"), _is_iban
        ),
    ),
    PHONE.kind: (
        # With a country code: in groups, then without separators, where signed amounts compete.
        _NumberFormat(
            _compile_number(r"\+(?=\d{1,6}[ (-])\d(?:[ ()-]{0,2}\d){7,14}|\+\d+(?:\.\d{1,4}){3,5}"),
            _is_international_phone,
        ),
        _NumberFormat(_compile_number(r"[+-][1-9]\d{2,19}"), _is_international_phone),
        # Without a country code: 10 or 11 digits in groups, after a keyword, or plain.
        _NumberFormat(
            _compile_number(r"(?!\d{6})\(?\d(?:[ ().-]{0,2}\d){9,10}"),
            _is_grouped_phone,
            min_valid_share=0.9,
        ),
        _NumberFormat(
            _compile_number(r"\d{10,11}", _AFTER_PHONE_WORD),
            partial(_is_national_phone, _PHONE_REGIONS),
        ),
        _NumberFormat(_PLAIN_NUMBER, _is_mobile_phone, is_conclusive=_differs_from_id_range),
        _NumberFormat(
            _compile_number(r"1?\d{10}"),
            partial(_is_national_phone, _NORTH_AMERICA),
            min_valid_share=1,
            is_conclusive=_has_many_area_codes,
        ),
    ),
}
