"""Formats a profile's metrics for the terminal."""

from profiler.cli.anomaly_entries import abbreviate_value
from profiler.cli.output import format_count
from profiler.cli.profile_reader import ShownColumn

_MAX_TOP_VALUES = 5


def format_percent(ratio: float | None) -> str:
    if ratio is None:
        return "-"
    # A ratio strictly between 0 and 1 must not be rounded to 0% or 100%.
    return f"{min(max(ratio, 0.001), 0.999) if 0 < ratio < 1 else ratio:.1%}"


def format_integer(number: float | None) -> str:
    return "-" if number is None else f"{number:,.0f}"


def format_scanned_rows(row_count: int, sampling_percent: float) -> str:
    sample = f" (a {sampling_percent:g}% sample)" if sampling_percent < 100 else ""
    return format_count(row_count, "row") + sample


def format_value_range(column: ShownColumn) -> str:
    mean = "" if column.mean is None else f", mean {column.mean:.6g}"
    return " to ".join(map(str, column.value_range or ())) + mean


def format_top_values(column: ShownColumn) -> str:
    shown = column.top_values[:_MAX_TOP_VALUES]
    value_list = ", ".join(f"{abbreviate_value(value)} ({count:,})" for value, count in shown)
    omitted_count = max(len(column.top_values), column.distinct_count or 0) - len(shown)
    return f"{value_list} and {omitted_count:,} more" if shown and omitted_count > 0 else value_list
