"""Turns the findings of each column into one anomaly for each cause, strongest first."""

import re
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from profiler.model.anomalies import Anomaly
from profiler.model.history import Finding

# These keep a log line short, however wide the table.
MAX_LISTED_COLUMNS = 20
_MAX_NAMED_COLUMNS = 3
_MAX_ANOMALIES = 20

# A column's name holds neither a semicolon nor a parenthesis.
_OTHER_COLUMNS_SUFFIX = re.compile(r"(; | \(likewise ).*", re.DOTALL)


def rank_findings(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(findings, key=lambda each: (not each.anomaly.is_severe, -each.strength)))


def group_findings(findings: Sequence[Finding]) -> tuple[Anomaly, ...]:
    ordered = rank_findings(findings)
    causes = {each.opened_at: each for each in ordered[::-1] if _is_row_finding(each)}
    groups: dict[tuple[str, float, bool], list[Finding]] = {}
    for finding in ordered:
        leader = causes.get(finding.opened_at, finding) if finding.is_effect else finding
        key = (leader.anomaly.kind, leader.opened_at, bool(leader.anomaly.partition))
        groups.setdefault(key, []).append(finding)
    return tuple(map(_merge_group, list(groups.values())[:_MAX_ANOMALIES]))


def remove_columns(anomaly: Anomaly, is_hidden: Callable[[str], bool]) -> Anomaly | None:
    """Return a grouped `anomaly` without any mention of the columns that `is_hidden` selects."""
    names = [name for name in anomaly.other_columns if not is_hidden(name)]
    if anomaly.column and is_hidden(anomaly.column):
        if not names:
            return None
        message = f"{names[0]}: {anomaly.kind.replace('_', ' ')}"
        anomaly = replace(anomaly, column=names.pop(0), message=message, value_hash=None)
    elif len(names) == len(anomaly.other_columns):
        return anomaly
    anomaly = replace(anomaly, message=_OTHER_COLUMNS_SUFFIX.sub("", anomaly.message))
    if anomaly.column:
        return _add_other_columns(anomaly, names)
    return replace(anomaly, other_columns=tuple(names), value_hash=None)


def _is_row_finding(finding: Finding) -> bool:
    return finding.anomaly.kind in ("rows_fell", "rows_rose")


def _merge_group(findings: list[Finding]) -> Anomaly:
    leader = next(filter(_is_row_finding, findings), findings[0]).anomaly
    members = [finding.anomaly for finding in findings]
    anomaly = replace(leader, is_severe=members[0].is_severe)
    if partitions := sorted({each.partition for each in members if each.partition}):
        later = f" and {len(partitions) - 1} more" if len(partitions) > 1 else ""
        message = f"partition {partitions[0]}{later}: {anomaly.message}"
        anomaly = replace(anomaly, message=message, partition=partitions[0])
    # These two kinds point at where the rows went, or came from.
    clues = [each for each in members if each.kind in ("value_gone", "not_unique")]
    columns = dict.fromkeys(each.column for each in (*clues[:1], *members))
    names = [name for name in columns if name and name != leader.column]
    if leader.column:
        return _add_other_columns(anomaly, names)
    if clues:
        message = f"{anomaly.message}; {clues[0].message}"
        anomaly = replace(anomaly, message=message, value_hash=clues[0].value_hash)
    return replace(anomaly, other_columns=tuple(names[:MAX_LISTED_COLUMNS]))


def _add_other_columns(anomaly: Anomaly, names: Sequence[str]) -> Anomaly:
    listed = ", ".join(names[:_MAX_NAMED_COLUMNS])
    if len(names) > _MAX_NAMED_COLUMNS:
        listed += f" and {len(names) - _MAX_NAMED_COLUMNS:,} more"
    message = f"{anomaly.message} (likewise {listed})" if names else anomaly.message
    return replace(anomaly, message=message, other_columns=tuple(names[:MAX_LISTED_COLUMNS]))
