"""Builds a scan's row filter from our partition condition and the user's, and splits it again."""

import re
from datetime import UTC, datetime

from profiler.model.partitions import Period
from profiler.model.resources import Column, Table

_LOWEST_VALUES = {
    "DATE": "DATE '0001-01-01'",
    "DATETIME": "DATETIME '0001-01-01 00:00:00'",
    "TIMESTAMP": "TIMESTAMP '0001-01-01 00:00:00+00'",
    "INTEGER": "-9223372036854775808",
}
_TIME_FORMATS = {
    "DATE": "%Y-%m-%d",
    "DATETIME": "%Y-%m-%d %H:%M:%S",
    "TIMESTAMP": "%Y-%m-%d %H:%M:%S+00",
}
_COLUMN = r"(?:_PARTITIONTIME|`(?:[^`\\]|\\.)+`)"
_LOWEST_VALUE = "|".join(map(re.escape, _LOWEST_VALUES.values()))
_OUR_FILTER = re.compile(
    rf"\((?:{_COLUMN} IS NULL OR {_COLUMN} >= (?:{_LOWEST_VALUE})"
    rf"|{_COLUMN} >= [A-Z]+ '(?P<start>[\d :+-]+)' AND {_COLUMN} < [A-Z]+ '(?P<end>[\d :+-]+)')\)"
    r"(?: AND \((?P<condition>.*)\n\))?",
    re.DOTALL,
)


def build_row_filter(table: Table, condition: str, period: Period | None = None) -> str:
    """Restrict `condition` to `period`. Without one, satisfy a required partition filter."""
    if period and table.partitioning:
        column = table.partitioning.column
        start, end = (_format_literal(time, column) for time in (period.start, period.end))
        ours = f"({_quote(column)} >= {start} AND {_quote(column)} < {end})"
    elif required := table.required_filter_column:
        name = _quote(required)
        ours = f"({name} IS NULL OR {name} >= {_LOWEST_VALUES[required.type]})"
    else:
        return condition
    # The line break ends a trailing comment.
    return f"{ours} AND ({condition}\n)" if condition else ours


def split_row_filter(row_filter: str) -> tuple[Period | None, str]:
    """Return the partition that `row_filter` selects, and the user's part of it."""
    if not (match := _OUR_FILTER.fullmatch(row_filter)):
        return None, row_filter
    if not match["start"]:
        return None, match["condition"] or ""
    try:
        start, end = (datetime.fromisoformat(match[key]) for key in ("start", "end"))
        period = Period.from_bounds(start.replace(tzinfo=UTC), end.replace(tzinfo=UTC))
    except ValueError, OverflowError:
        period = None  # a user wrote something that only looks like ours
    return (period, match["condition"] or "") if period else (None, row_filter)


def _format_literal(time: datetime, column: Column) -> str:
    return f"{column.type} '{time.strftime(_TIME_FORMATS[column.type])}'"


def _quote(column: Column) -> str:
    if column.name == "_PARTITIONTIME":
        return column.name
    return "`" + re.sub(r"([\\`])", r"\\\1", column.name) + "`"
