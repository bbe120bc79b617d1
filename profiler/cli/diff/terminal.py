"""Prints the result of `diff` for a terminal."""

from rich.text import Text

from profiler.cli.anomaly_entries import DetectionResult, format_result
from profiler.cli.diff import formatting
from profiler.cli.diff.results import ColumnDiff, DatasetDiff, TableDiff
from profiler.cli.output import create_multiline_text, create_text, print_line, print_table

_MAX_EQUAL_COLUMNS = 50  # above this count, only the differing columns are listed


def print_diff(diff: DatasetDiff | TableDiff, *, values: bool) -> None:
    if isinstance(diff, DatasetDiff):
        _print_datasets(diff, values=values)
    else:
        _print_tables(diff, values=values)


def _print_datasets(diff: DatasetDiff, *, values: bool) -> None:
    print_line(create_text(formatting.format_verdict(diff), "bold"))
    print_line(f"A is {diff.a}, and B is {diff.b}.")
    for table in diff.select_tables("anomalous", "unjudged", "different", "skipped"):
        print_line()
        print_line(create_text(table.name, "bold"), f" ({formatting.STATE_LABELS[table.state]})")
        _print_judgement(table)
        if table.a:
            print_line(formatting.format_row_counts(table))
            _print_columns(table.differing_columns, values=values)
    print_line()
    for state in ("only_in_b", "only_in_a"):
        if names := [table.name for table in diff.select_tables(state)]:
            print_line(f"Tables {formatting.STATE_LABELS[state]}: {', '.join(names)}.")
    print_line(formatting.format_state_counts(diff))


def _print_tables(diff: TableDiff, *, values: bool) -> None:
    if diff.a and diff.b:
        for letter, summary in (("A", diff.a), ("B", diff.b)):
            print_line(create_text(f"{letter}  {summary.table}", "bold"))
            print_line(formatting.format_profile(summary), indent=3)
        differing = diff.differing_columns
        is_wide = len(diff.columns) - len(differing) > _MAX_EQUAL_COLUMNS
        print_line()
        _print_columns(differing if is_wide else diff.columns, values=values)
        print_line()
        suffix = " --json has the others." if is_wide else ""
        print_line(formatting.format_differences(diff), suffix)
    _print_judgement(diff)


def _print_judgement(diff: TableDiff) -> None:
    for line in format_result(DetectionResult(diff.changes)):
        print_line(line)
    if diff.reason:
        print_line(diff.reason)


def _print_columns(columns: list[ColumnDiff], *, values: bool) -> None:
    if not columns:
        return
    rows: list[list[str | Text]] = [
        [c.name, *formatting.format_metrics(c), create_multiline_text(c.differences, "yellow")]
        for c in columns
    ]
    print_table(formatting.COLUMN_HEADERS, rows)
    if values:
        print_line()
        value_rows = ((column.name, *formatting.format_values(column)) for column in columns)
        print_table(("Column", *formatting.VALUE_HEADERS), value_rows)
