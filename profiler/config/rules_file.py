"""Parses `profiler.toml`. An error names the key, the expected value and the actual one."""

import json
import re
import tomllib
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

import msgspec

from profiler.config.rules import Options, Rule, Rules, Section
from profiler.errors import PermanentError
from profiler.model.names import TableName

DEFAULT_PATH = Path("profiler.toml")
MAX_BYTES = 1024 * 1024
MAX_KEY_PARTS = 16

# Strict, because a pattern that can match no table would silently disable its exclusions.
_MATCH_PATTERN = re.compile(
    r"`?((?:[a-z0-9*?.-]+:)?[a-z0-9*?-]+)[.:]([A-Za-z0-9_*?]+)\.((?:[^!-~]|[A-Za-z0-9_*?-])++)`?"
)
_KEY_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_DEEP_KEY = re.compile(rf"(?:^|[\[{{,])(?:{_KEY_PART}\.){{{MAX_KEY_PARTS}}}", re.MULTILINE)
_KEY_TYPES = {
    section: {key.name: key.type for key in msgspec.structs.fields(section)}
    for section in (Options, Rule)
}


def find_rules(environ: Mapping[str, str]) -> Rules:
    if path := environ.get("PROFILER_CONFIG"):
        return read_rules(Path(path))
    return read_rules(DEFAULT_PATH) if DEFAULT_PATH.exists() else Rules()


def read_text(path: Path, max_bytes: int) -> str:
    """Return the text of `path`, which may be UTF-8 or UTF-16, with or without a BOM."""
    try:
        with path.open("rb") as file:
            # A pipe has no size, so the read is bounded too.
            if path.stat().st_size > max_bytes or len(data := file.read(max_bytes + 1)) > max_bytes:
                raise PermanentError(f"{path}: larger than the limit of {max_bytes >> 20} MiB.")
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise PermanentError(f"{path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        line_number = data.count(b"\n", 0, error.start) + 1
        raise PermanentError(
            f"{path}: line {line_number} is not UTF-8. Save it as UTF-8."
        ) from error


def read_rules(path: Path) -> Rules:
    try:
        return parse_rules(read_text(path, MAX_BYTES), str(path))
    except ValueError as error:
        raise PermanentError(f"{path}: {error}") from error
    except RecursionError as error:
        raise PermanentError(f"{path}: values are nested too deeply.") from error


def parse_rules(text: str, source: str = "") -> Rules:
    # tomllib's time and memory grow with the square of a dotted key's length.
    if _DEEP_KEY.search(text):
        raise ValueError(f"keys are nested too deeply (the limit is {MAX_KEY_PARTS} parts).")
    document = tomllib.loads(text)
    defaults, tables = document.pop("defaults", {}), document.pop("tables", [])
    if not isinstance(defaults, dict):
        raise ValueError("defaults: expected a section headed [defaults].")
    if not isinstance(tables, list) or not all(isinstance(entry, dict) for entry in tables):
        raise ValueError("tables: expected sections headed [[tables]], with double brackets.")
    options = Options(**_validate_section(document, Options, ""))
    sections = [
        Section("[defaults]", ("*", "*", "*"), _validate_section(defaults, Rule, "[defaults] "))
    ]
    for section_number, entry in enumerate(tables, 1):
        error_prefix = f"[[tables]] number {section_number}: "
        pattern = entry.pop("match", None)
        if not (match := isinstance(pattern, str) and _MATCH_PATTERN.fullmatch(pattern.strip())):
            actual = "nothing" if pattern is None else f"{pattern!r:.80}"
            raise ValueError(
                f'{error_prefix}match: expected three parts, as "*.dataset.table_*", got {actual}.'
            )
        parts = [unicodedata.normalize("NFC", part) for part in match.groups()]
        title = f'[[tables]] number {section_number} (match = "{".".join(parts):.200}")'
        sections.append(Section(title, parts, _validate_section(entry, Rule, error_prefix)))
    return Rules(options, sections, source)


def _validate_section(
    section: dict[str, Any], section_type: type[Options | Rule], error_prefix: str
) -> dict[str, Any]:
    types = _KEY_TYPES[section_type]
    values = {}
    for key, value in section.items():
        if key not in types:
            raise ValueError(f"{error_prefix}{key:.80}: {_explain_unknown_key(key, section_type)}")
        try:
            values[key] = msgspec.convert(value, types[key])
            if key == "export_table" and value:
                TableName.parse(value)
        except ValueError as error:
            expected = get_args(types[key])[1].description
            raise ValueError(
                f"{error_prefix}{key}: expected {expected}, got {value!r:.80}."
            ) from error
    return values


def _explain_unknown_key(key: str, section_type: type[Options | Rule]) -> str:
    if key in _KEY_TYPES[Rule]:
        return "expected under [defaults] or [[tables]]."
    if key in _KEY_TYPES[Options]:
        return "expected at the top of the file, before any section."
    sections = ["[defaults]", "[[tables]]"] if section_type is Options else []
    return f"unknown key; expected one of {', '.join([*_KEY_TYPES[section_type], *sections])}."
