"""Classifies a field by its name and type.

The last words of a name say what it holds: `billing_email` is an address, `email_template` is not.
An ambiguous term is decided by its owner: the word before it, its RECORD, or else its table.
"""

import re
import unicodedata
from collections.abc import Container
from functools import lru_cache

from profiler.pii import terms

type Words = tuple[str, ...]

_MAX_PHRASE_WORDS = 4
_MAX_SUFFIX_WORDS = 6
_MIN_DISTINCTIVE_LENGTH = 6  # `lname` ends `modelname`, but `surname` ends no unrelated word
_CACHE_SIZE = 32_768
# An acronym, a word in lower or title case, or a run of non-ASCII letters. Digits are separators.
_TOKEN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_A-Za-z]+")


def _parse_phrases(*word_lists: str) -> frozenset[str]:
    return frozenset(" ".join(word_lists).replace("_", "").split())


_SCOPES = ("always", "unless_thing", "if_person", "if_unqualified")
_TERMS = {
    phrase: (category, scope)
    for category in terms.CATEGORIES
    for scope in _SCOPES
    for phrase in _parse_phrases(getattr(category, scope))
}
_CANONICAL = {word: name for name, words in terms.SYNONYMS.items() for word in words.split()}
_PERSONS = _parse_phrases(terms.PERSONS)
_THINGS = _parse_phrases(terms.THINGS)
_QUALIFIERS = _parse_phrases(terms.QUALIFIERS)
_SUFFIXES = _parse_phrases(terms.SUFFIXES, terms.QUALIFIERS)
_CONTAINER_SUFFIXES = _parse_phrases(terms.CONTAINER_SUFFIXES)
_METRIC_PREFIXES = _parse_phrases(terms.METRIC_PREFIXES)
_WORD_LISTS = (
    *(getattr(category, scope) for category in terms.CATEGORIES for scope in _SCOPES),
    *(terms.PERSONS, terms.THINGS, terms.QUALIFIERS, terms.SUFFIXES, terms.CONTAINER_SUFFIXES),
    *(terms.METRIC_PREFIXES, terms.COMPOUND_WORDS, *_TERMS, *_CANONICAL),
)
# The words that a run-together token is split into. Single letters would split `vip` into `v ip`.
_DICTIONARY = frozenset(
    word
    for word in " ".join(_WORD_LISTS).replace("_", " ").split()
    if len(word) > 1 or not word.isascii()
)
_MAX_WORD_LENGTH = max(map(len, _DICTIONARY))


def classify_field(table: str, path: str, field_type: str) -> str | None:
    """Return the kind of personal data that the field `path` of the table id `table` holds, if any.

    `path` is a column name or a dotted path, in its original letter case.
    """
    category = _find_category(path, _split_container(table)[-_MAX_PHRASE_WORDS:])
    return category.kind if category and field_type in category.field_types else None


@lru_cache(_CACHE_SIZE)
def _find_category(path: str, table_words: Words) -> terms.Category | None:
    parent, _, field_name = path.rpartition(".")
    record_words, field_words = _split_container(parent), _split_words(field_name)
    if len(field_words) > 2 and field_words[-2] == "of" and field_words[-1] in _PERSONS:
        field_words = (field_words[-1], *field_words[:-2])  # name_of_patient
    words = record_words + field_words  # a term may span both: `card.number`

    for end in range(len(words), 0, -1):
        if term := _match_ending(words, end, _TERMS):
            phrase, start = term
            category, scope = _TERMS[phrase]
            prefix_words = words[len(record_words) : start]
            if _is_in_scope(scope, prefix_words, owner_words=words[:start] or table_words):
                return category
        if words[end - 1] not in _SUFFIXES or len(words) - end >= _MAX_SUFFIX_WORDS:
            break
    return None


def _is_in_scope(scope: str, prefix_words: Words, owner_words: Words) -> bool:
    """Return whether a term of `scope` is personal after `prefix_words` in its field's name."""
    if not _METRIC_PREFIXES.isdisjoint(prefix_words):
        return False
    is_thing = _match_ending(owner_words, len(owner_words), _THINGS) is not None
    is_person = not is_thing and _match_ending(owner_words, len(owner_words), _PERSONS) is not None
    is_unqualified = prefix_words[-1] in _QUALIFIERS if prefix_words else not is_thing
    return {
        "always": True,
        "unless_thing": not is_thing,
        "if_person": is_person,
        "if_unqualified": is_person or is_unqualified,
    }[scope]


def _match_ending(words: Words, end: int, phrases: Container[str]) -> tuple[str, int] | None:
    """Return the longest of `phrases` that ends `words[:end]`, and the index of its first word."""
    for start in range(max(0, end - _MAX_PHRASE_WORDS), end):
        if (phrase := "".join(words[start:end])) in phrases:
            return phrase, start
    return None


@lru_cache(1024)
def _split_container(name: str) -> Words:
    """Return the words of a table id or RECORD path, without its trailing CONTAINER_SUFFIXES."""
    words = list(_split_words(name))
    while len(words) > 1 and words[-1] in _CONTAINER_SUFFIXES:
        words.pop()
    return tuple(words)


def _split_words(name: str) -> Words:
    tokens = _TOKEN.findall(unicodedata.normalize("NFKC", name))
    words = (word for token in tokens for word in _split_token(token.lower()))
    return tuple(_CANONICAL.get(word, word) for word in words)


@lru_cache(4096)
def _split_token(token: str) -> Words:
    """Split a run-together or plural `token` into dictionary words, or return it whole."""
    if token in _DICTIONARY:
        return (token,)
    for plural, singular in (("", ""), ("s", ""), ("es", ""), ("ies", "y")):
        if token.endswith(plural) and (
            words := _split_compound(token.removesuffix(plural) + singular)
        ):
            return words
    return (token,)


def _split_compound(token: str) -> Words:
    """Split dictionary words off the end of `token`, longest first.

    An unknown remainder may only precede a distinctive word, so `membership` does not end in `ip`.
    """
    reversed_words: list[str] = []
    end, accepted_count, accepted_end = len(token), 0, 0
    while end:
        suffixes = (token[start:end] for start in range(max(0, end - _MAX_WORD_LENGTH), end))
        if not (word := next(filter(_DICTIONARY.__contains__, suffixes), None)):
            break
        reversed_words.append(word)
        end -= len(word)
        if not end or _is_distinctive(word):
            accepted_count, accepted_end = len(reversed_words), end
    remainder = [token[:accepted_end]] if accepted_end else []
    return (*remainder, *reversed(reversed_words[:accepted_count]))


def _is_distinctive(word: str) -> bool:
    if not word.isascii():
        return len(word) > 1 or word in _PERSONS
    return word in ("email", "phone") or (word in _TERMS and len(word) >= _MIN_DISTINCTIVE_LENGTH)
