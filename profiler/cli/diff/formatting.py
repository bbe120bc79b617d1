"""The text that the terminal and the Markdown output of `diff` share."""

from collections.abc import Callable

from profiler.cli import number_formats
from profiler.cli.diff.results import ColumnDiff, DatasetDiff, DiffState, ProfileSummary, TableDiff
from profiler.cli.output import format_count
from profiler.model.formatting import format_names

COLUMN_HEADERS = ("Column", ">Null A", ">Null B", ">Distinct A", ">Distinct B", "Differences")
VALUE_HEADERS = ("Values in A", "Values in B")
STATE_LABELS: dict[DiffState, str] = {
    "anomalous": "with anomalies",
    "unjudged": "not judged",
    "only_in_b": "only in B",
    "only_in_a": "only in A",
    "skipped": "skipped",
    "different": "with other differences",
    "unchanged": "unchanged",
}


def format_verdict(diff: DatasetDiff) -> str:
    counts = diff.count_states()
    compared_count = counts["anomalous"] + counts["different"] + counts["unchanged"]
    paired_text = format_count(compared_count + counts["unjudged"], "table")
    if counts["anomalous"]:
        return f"Anomalies in {counts['anomalous']:,} of {paired_text}"
    if counts["unjudged"]:
        return f"No verdict yet for {counts['unjudged']:,} of {paired_text}"
    return f"No anomalies in {paired_text}" if compared_count else "No table was compared"


def format_state_counts(diff: DatasetDiff) -> str:
    counts = diff.count_states()
    parts = (f"{counts[state]:,} {label}" for state, label in STATE_LABELS.items() if counts[state])
    return f"{format_count(len(diff.tables), 'table')}: {', '.join(parts)}."


def format_profile(summary: ProfileSummary) -> str:
    parts = [format_count(summary.rows, "row"), f"profiled at {summary.profiled_at}"]
    if summary.sampling_percent < 100:
        sample = number_formats.format_scanned_rows(summary.rows_scanned, summary.sampling_percent)
        parts.append(f"from {sample}")
    if summary.filtered:
        parts.append("with a row filter")
    return ", ".join(parts) + ("; the table has changed since" if summary.stale else "")


def format_differences(diff: TableDiff, quote: Callable[[str], str] = str) -> str:
    """`quote` escapes the names of the excluded columns."""
    if not (diff.a and diff.b):
        return ""
    if diff.a.job == diff.b.job:
        return "A and B are the same profile."
    total = format_count(len(diff.columns), "column")
    excluded = f" Left out: {quote(format_names(diff.left_out))}." if diff.left_out else ""
    return f"Differences in {len(diff.differing_columns):,} of {total}.{excluded}"


def format_row_counts(diff: TableDiff) -> str:
    return f"Rows: {diff.a.rows:,} in A, {diff.b.rows:,} in B." if diff.a and diff.b else ""


def format_metrics(column: ColumnDiff) -> list[str]:
    sides = (column.a, column.b)
    return [
        *(number_formats.format_percent(side.null_ratio if side else None) for side in sides),
        *(number_formats.format_integer(side.distinct_count if side else None) for side in sides),
    ]


def format_values(column: ColumnDiff) -> list[str]:
    formatters = (number_formats.format_value_range, number_formats.format_top_values)
    return [
        "; ".join(filter(None, (formatter(side) for formatter in formatters))) if side else ""
        for side in (column.a, column.b)
    ]
