"""Parses a CSV file into rows. Ambiguous input raises an error or produces a warning."""

import csv
import io
import itertools
import json
from collections.abc import Iterator
from pathlib import Path

import duckdb

from profiler.sandbox.api import ApiError
from profiler.sandbox.warehouse import Rows, Warehouse, quote_identifier

_SKIP_ADVICE = "If other lines precede the header line, pass their number with --skip."
_SAMPLE_LINE_COUNT = 20
_MAX_CELL_LENGTH = 2_000_000  # DuckDB's maximum line size
# Decimal separator -> the patterns of a number and of its thousands separator.
_NUMBER_PATTERNS = {
    ".": (r"[-+]?(\d+|\d{1,3}(,\d{3})+)(\.\d+)?", ","),
    ",": (r"[-+]?(\d+|\d{1,3}([.\pZ]\d{3})+)(,\d+)?", r"[.\pZ]"),
}
# With auto-detection, DuckDB drops rows that begin with #, and parses ragged rows as one column.
_DIALECT = """sep = ',', quote = '"', header = true, skip = 0, comment = '', sample_size = -1"""


def read_csv(
    warehouse: Warehouse, data: bytes, skip: int, decimal: str | None
) -> tuple[Rows, list[str]]:
    """Return the rows of `data` after its first `skip` lines, and warnings about inferred types."""
    try:
        lines = io.StringIO(data.decode(json.detect_encoding(data)), newline=None)
    except UnicodeDecodeError as error:
        raise ApiError(400, f"Expected Parquet, or CSV in UTF-8 or UTF-16: {error}.") from error
    with (
        warehouse.reserve_upload_path() as input_path,
        warehouse.reserve_upload_path() as output_path,
    ):
        with input_path.open("w", encoding="utf-8", newline="") as file:
            records = _parse_records(itertools.islice(lines, skip, None), skip)
            csv.writer(file).writerows(_validate_records(records))
        text_rows = warehouse.select(
            f"FROM read_csv({_quote_path(input_path)}, {_DIALECT}, all_varchar = true)"
        )
        cells = ", ".join(
            _build_column_sql(warehouse, text_rows, f["name"], decimal) for f in text_rows.schema
        )
        query = f"SELECT {cells} FROM {text_rows.relation}"
        warehouse.fetch(f"COPY ({query}) TO {_quote_path(output_path)} (HEADER)")
        warehouse.discard(text_rows)
        rows = warehouse.select(f"FROM read_csv({_quote_path(output_path)}, {_DIALECT})")
        return rows, [
            *_check_date_formats(warehouse, output_path),
            *_check_text_columns(warehouse, rows),
        ]


def _parse_records(lines: Iterator[str], skipped_count: int) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the cells of each record that is not blank."""
    sample_lines = list(itertools.islice(lines, _SAMPLE_LINE_COUNT))
    delimiter = _detect_delimiter([line for line in sample_lines if line.strip()] or [""])
    csv.field_size_limit(_MAX_CELL_LENGTH)
    reader = csv.reader(
        itertools.chain(sample_lines, lines),
        delimiter=delimiter,
        skipinitialspace=True,
        strict=True,
    )
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield skipped_count + reader.line_num, cells
    except csv.Error as error:
        raise ApiError(
            400, f"Line {skipped_count + reader.line_num} is not CSV: {error}."
        ) from error


def _detect_delimiter(lines: list[str]) -> str:
    # A title line contains no delimiter, so the following lines break the tie.
    return max(
        ",;\t|",
        key=lambda separator: (
            lines[0].count(separator),
            2 * sum(separator in x for x in lines) > len(lines),
        ),
    )


def _validate_records(records: Iterator[tuple[int, list[str]]]) -> Iterator[list[str]]:
    if not (header := next(records, None)):
        raise ApiError(400, "The file has no header line.")
    header_line, names = header[0], [name.strip() for name in header[1]]
    while not names[-1]:
        names.pop()
    column_count = len(names)
    if "" in names[1:]:  # a data frame's index is an unnamed first column
        column_number = names.index("", 1) + 1
        raise ApiError(
            400, f"Column {column_number} has no name in line {header_line}. {_SKIP_ADVICE}"
        )
    yield names
    for line_number, cells in records:
        if len(cells) < column_count or "".join(cells[column_count:]).strip():
            actual = f"Line {line_number} has {len(cells)} columns"
            raise ApiError(
                400, f"{actual}; expected {column_count}, as in line {header_line}. {_SKIP_ADVICE}"
            )
        yield cells[:column_count]


def _build_column_sql(warehouse: Warehouse, text_rows: Rows, name: str, decimal: str | None) -> str:
    """Return the SQL that converts numbers in column `name` to DuckDB's notation."""
    column = quote_identifier(name)
    separators = [decimal] if decimal else list(_NUMBER_PATTERNS)
    is_numeric_sql = " OR ".join(
        f"bool_and(regexp_full_match({column}, '{_NUMBER_PATTERNS[separator][0]}'))"
        for separator in separators
    )
    [(is_numeric,)] = warehouse.fetch(f"SELECT {is_numeric_sql} FROM {text_rows.relation}")
    if is_numeric and decimal:
        ungrouped = f"regexp_replace({column}, '{_NUMBER_PATTERNS[decimal][1]}', '', 'g')"
        return f"replace({ungrouped}, ',', '.') AS {column}"
    if is_numeric and (
        example := _find_first_cell(warehouse, text_rows, column, "cell LIKE '%,%'")
    ):
        advice = "Pass --decimal=, if that is a decimal comma, and --decimal=. if it is not."
        raise ApiError(400, f"Column {name} contains {example}. {advice}")
    return column


def _check_date_formats(warehouse: Warehouse, path: Path) -> Iterator[str]:
    sniff_query = (
        f"SELECT DateFormat, TimestampFormat FROM sniff_csv({_quote_path(path)}, {_DIALECT})"
    )
    for date_format in warehouse.fetch(sniff_query)[0]:
        if date_format and not date_format.startswith("%Y"):
            yield f"Dates are read as {date_format}. If that is wrong, write them as 2027-01-31."


def _check_text_columns(warehouse: Warehouse, rows: Rows) -> Iterator[str]:
    for name in (field["name"] for field in rows.schema if field["type"] == "STRING"):
        column = quote_identifier(name)
        [(is_mostly_numeric,)] = warehouse.fetch(
            f"SELECT 2 * count(try_cast({column} AS DOUBLE)) > count({column}) FROM {rows.relation}"
        )
        non_numeric_condition = "cell IS NOT NULL AND try_cast(cell AS DOUBLE) IS NULL"
        if is_mostly_numeric and (
            example := _find_first_cell(warehouse, rows, column, non_numeric_condition)
        ):
            yield f"{name} is mostly numbers, but is read as text: it contains {example}."


def _find_first_cell(warehouse: Warehouse, rows: Rows, column: str, condition: str) -> str | None:
    """Return the value and row number of the first cell that satisfies `condition`, as text."""
    cells = f"SELECT row_number() OVER () AS row_number, {column} AS cell FROM {rows.relation}"
    matches = warehouse.fetch(f"FROM ({cells}) WHERE {condition} LIMIT 1")
    return next((f"{cell!r:.40} in row {row_number:,}" for row_number, cell in matches), None)


def _quote_path(path: Path) -> str:
    return str(duckdb.ConstantExpression(str(path)))
