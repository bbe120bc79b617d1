"""Decides which columns are excluded from a profile, and why."""

import fnmatch
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Literal

from profiler.config.rules import Rule
from profiler.model.names import compute_digest, normalize_column_name
from profiler.model.resources import Column, Table
from profiler.pii import classify_field
from profiler.state.document import ProtectionRecord

type ExclusionReason = Literal[
    "tagged", "rule", "unsupported", "recorded", "suspected_pii", "inherited", "new"
]


def record_protection(record: ProtectionRecord, table: Table, rule: Rule) -> None:
    """Add what protects `table` now. Allowed columns are recorded too, for when that ends."""
    record.columns |= find_tagged_columns(table) | find_columns_excluded_by_rule(table, rule)
    record.suspected_pii = find_pii_by_name(table, rule) | record.suspected_pii


def find_tagged_columns(table: Table) -> set[str]:
    return {normalize_column_name(column.name) for column in table.columns if column.protected}


def find_columns_excluded_by_rule(table: Table, rule: Rule) -> set[str]:
    if not rule.exclude_columns and rule.include_columns == ("*",):
        return set()
    is_excluded = compile_patterns(rule.exclude_columns).match
    is_included = compile_patterns(rule.include_columns).match
    return {
        name
        for column in table.columns
        if not is_included(name := normalize_column_name(column.name))
        or any(map(is_excluded, get_matchable_names(column)))
    }


def find_pii_by_name(table: Table, rule: Rule) -> dict[str, str]:
    """Return the reason for each column whose name, or a nested field's, suggests personal data."""
    reasons: dict[str, str] = {}
    for column in table.columns if rule.detect_pii else ():
        for path, field_type in ((column.name, column.type), *column.nested):
            if category := classify_field(table.name.table, path, field_type):
                subject = "its name" if path == column.name else f"the field {path}"
                reasons[normalize_column_name(column.name)] = f"{subject} suggests {category}"
                break
    return reasons


def remove_allowed(names: Iterable[str], table: Table, rule: Rule) -> set[str]:
    """Return `names` without those that allow_columns permits. exclude_columns wins over it."""
    is_allowed, excluded = (
        compile_patterns(rule.allow_columns).match,
        find_columns_excluded_by_rule(table, rule),
    )
    return {name for name in names if name in excluded or not is_allowed(name)}


def find_exclusions(
    record: ProtectionRecord, table: Table, rule: Rule
) -> dict[str, ExclusionReason]:
    """Return the reason for each excluded column, by the table's spelling of its name."""
    excluded_by_rule = find_columns_excluded_by_rule(table, rule)
    is_allowed = compile_patterns(rule.allow_columns).match
    reasons: dict[str, ExclusionReason] = {}
    for column in table.columns:
        name = normalize_column_name(column.name)
        is_guarded = not is_allowed(name)
        candidates: dict[ExclusionReason, bool] = {
            "tagged": column.protected and is_guarded,
            "rule": name in excluded_by_rule,
            "unsupported": column.bignumeric or (column.collated and is_guarded),
            "recorded": name in record.columns and is_guarded,
            "suspected_pii": name in record.suspected_pii and is_guarded,
            "inherited": name in record.inherited and is_guarded,
        }
        if reason := next((reason for reason, applies in candidates.items() if applies), None):
            reasons[column.name] = reason
    return reasons


def is_row_secured(record: ProtectionRecord, rule: Rule) -> bool:
    return record.has_row_security and not rule.allow_row_security


def compute_exclusion_digest(record: ProtectionRecord, table: Table, rule: Rule) -> str:
    hidden_columns = remove_allowed(record.all_columns, table, rule)
    # The protected columns bind other people's scans too, so a suspected one's tag is a change.
    return compute_digest(
        hidden_columns, hidden_columns & record.columns, is_row_secured(record, rule)
    )


def find_tagged_columns_to_read(table: Table, rule: Rule, row_filter: str) -> list[str]:
    """Return the tagged columns that a job reads nevertheless, and needs access to."""
    condition, tagged = normalize_column_name(row_filter), find_tagged_columns(table)
    allowed = tagged - remove_allowed(tagged, table, rule)
    return [
        column.name
        for column in table.columns
        if (name := normalize_column_name(column.name)) in tagged
        and (name in allowed or re.search(rf"(?<!\w){re.escape(name)}(?!\w)", condition))
    ]


def get_field_paths(column: Column) -> list[str]:
    paths = (column.name, *(path for path, _ in column.nested))
    return list(map(normalize_column_name, paths))


def get_matchable_names(column: Column) -> Iterator[str]:
    """Yield what exclude_columns is matched against: each field's path, and its bare name."""
    for path in get_field_paths(column):
        yield from {path, path.rpartition(".")[2]}


@lru_cache(1024)
def compile_patterns(patterns: tuple[str, ...]) -> re.Pattern[str]:
    names = (normalize_column_name(pattern.strip(" `")) for pattern in patterns)
    return re.compile("|".join(map(fnmatch.translate, names)) or "(?!)")
