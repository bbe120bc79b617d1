"""Evaluates a Cloud Logging filter against a log entry.

Supports only the syntax that `deploy/` uses, and raises ValueError for anything else.
"""

import re
from collections import deque
from collections.abc import Callable
from functools import lru_cache

from profiler.sandbox.api import Json

type _Predicate = Callable[[Json], bool]

MAX_LENGTH = 20_000  # Logging's own limit

_FIELD = r"[A-Za-z]\w*(?:\.\w+)*"
_STRING = r'"[^"\\\n]*"'
_TOKEN = re.compile(rf"\s*({_STRING}|{_FIELD}|\d+|=~|>=|:\*|[=>()])", re.ASCII)
# Syntax that Python and Logging's RE2 interpret differently, such as look-around.
_RE2_INCOMPATIBLE = re.compile(r"\(\?(?!i\))|[*+?]\+|\{|\[\[")
_SEVERITIES = (
    *("DEFAULT", "DEBUG", "INFO", "NOTICE", "WARNING"),
    *("ERROR", "CRITICAL", "ALERT", "EMERGENCY"),
)


def matches(filter_text: str, entry: Json) -> bool:
    return _compile_filter(filter_text)(entry)


@lru_cache(64)
def _compile_filter(text: str) -> _Predicate:
    if len(text) > MAX_LENGTH:
        raise ValueError(f"a filter has at most {MAX_LENGTH:,} characters")
    tokens = _tokenize(text.rstrip())
    predicate = _parse_chain(tokens, lambda: _parse_term(tokens))
    if tokens:
        raise ValueError(f"expected AND or OR, got {tokens[0]}")
    return predicate


def _tokenize(text: str) -> deque[str]:
    tokens: deque[str] = deque()
    position = 0
    while position < len(text):
        if not (match := _TOKEN.match(text, position)):
            raise ValueError(f"cannot tokenize the filter at {text[position:].strip()!r:.40}")
        tokens.append(match[1])
        position = match.end()
    return tokens


def _expect_token(tokens: deque[str], pattern: str, expected: str) -> str:
    if not tokens or not re.fullmatch(pattern, tokens[0]):
        raise ValueError(f"expected {expected}, got {tokens[0] if tokens else 'the end'}")
    return tokens.popleft()


def _consume_token(tokens: deque[str], token: str) -> bool:
    return bool(tokens) and tokens[0] == token and bool(tokens.popleft())


def _parse_chain(tokens: deque[str], parse_operand: Callable[[], _Predicate]) -> _Predicate:
    operands, operators = [parse_operand()], set()
    while tokens and tokens[0] in ("AND", "OR"):
        operators.add(tokens.popleft())
        operands.append(parse_operand())
    # Logging binds OR tighter than AND, unlike most languages.
    if len(operators) > 1:
        raise ValueError("AND and OR are mixed without parentheses")
    combine = any if "OR" in operators else all
    return lambda entry: combine(operand(entry) for operand in operands)


def _parse_group(tokens: deque[str], parse_operand: Callable[[], _Predicate]) -> _Predicate:
    predicate = _parse_chain(tokens, parse_operand)
    _expect_token(tokens, r"\)", "a closing parenthesis")
    return predicate


def _parse_term(tokens: deque[str]) -> _Predicate:
    if _consume_token(tokens, "NOT"):
        negated = _parse_term(tokens)
        return lambda entry: not negated(entry)
    if _consume_token(tokens, "("):
        return _parse_group(tokens, lambda: _parse_term(tokens))
    field = _expect_token(tokens, _FIELD, "a field")
    operator = _expect_token(tokens, r"=~|>=|:\*|[=>]", f"a comparison after {field}")
    if _consume_token(tokens, "("):
        return _parse_group(tokens, lambda: _parse_comparison(tokens, field, operator))
    return _parse_comparison(tokens, field, operator)


def _parse_comparison(tokens: deque[str], field: str, operator: str) -> _Predicate:
    accepts, path = _parse_value(tokens, field, operator), field.split(".")

    def evaluate_entry(entry: Json) -> bool:
        value: object = entry
        for key in path:
            # A comparison with a missing field is false, so its negation is true.
            if not isinstance(value, dict) or key not in value:
                return False
            value = value[key]
        return accepts(value)

    return evaluate_entry


def _parse_value(tokens: deque[str], field: str, operator: str) -> Callable[[object], bool]:
    match field, operator:
        case _, ":*":
            return lambda _: True
        case "severity", "=" | ">=":
            level = _SEVERITIES.index(_expect_token(tokens, "|".join(_SEVERITIES), "a severity"))
            levels = _SEVERITIES[level : level + 1 if operator == "=" else None]
            return lambda value: value in levels
        case _, ">":
            bound = int(_expect_token(tokens, r"\d+", "an integer"))
            return lambda value: isinstance(value, int | float) and value > bound
        case _, "=":
            text = _expect_token(tokens, _STRING, "a quoted string")[1:-1].casefold()
            return lambda value: isinstance(value, str) and value.casefold() == text
        case _, "=~":
            pattern = _compile_pattern(_expect_token(tokens, _STRING, "a quoted pattern")[1:-1])
            return lambda value: isinstance(value, str) and bool(pattern.search(value))
    raise ValueError(f"{operator} is supported only for severity")


def _compile_pattern(text: str) -> re.Pattern[str]:
    if _RE2_INCOMPATIBLE.search(text):
        raise ValueError(f"Logging may interpret the pattern {text!r:.80} differently")
    try:
        return re.compile(text)
    except re.PatternError as error:
        raise ValueError(f"{text!r:.80} is not a pattern: {error}") from error
