"""`profiler sandbox load`"""

import json

import duckdb
import pytest

from profiler.model.names import TableName
from profiler.sandbox import PROJECT

from harness import ORDERS, build_query


@pytest.fixture
def load_csv(queued, tmp_path):
    def load_csv(text, *options):
        (tmp_path / "t.csv").write_text(text, encoding="utf-8")
        return queued.run_cli("sandbox", "load", "shop.orders", str(tmp_path / "t.csv"), *options)

    return load_csv


def fetch_rows(harness):
    return harness.sandbox.warehouse.fetch(f"FROM {harness.bigquery.tables[ORDERS].rows.relation}")


@pytest.mark.parametrize("suffix", ["parquet", pytest.param("csv", marks=pytest.mark.slow)])
def test_loaded_file_is_profiled_after_rebuild(queued, tmp_path, suffix):
    file, table = tmp_path / f"it's.{suffix}", TableName(PROJECT, "mine", "顧客")
    duckdb.sql(f"COPY ({build_query(120)}) TO {duckdb.ConstantExpression(str(file))}")
    loaded = queued.run_cli(
        "sandbox", "load", "mine.顧客", str(file), "--tag=segment", "--location=EU"
    )
    assert "120 rows, with id INTEGER, segment STRING, amount INTEGER" in loaded.stderr
    entries = queued.run_cli("sandbox", "rebuild", "mine.顧客").stdout
    queued.send(map(json.loads, entries.splitlines()))
    queued.finish()
    assert (queued.get_scan(table).location, queued.get_scan(table).jobs[0].columns) == (
        "europe-west1",
        ["id", "amount"],
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_csv_with_bom_semicolons_and_mixed_newlines_keeps_all_rows(queued, tmp_path, encoding):
    (tmp_path / "t.csv").write_bytes("名;n\r\n#N/A;1\na,b;2\r\n \r\n".encode(encoding))
    loaded = queued.run_cli("sandbox", "load", "a.b", str(tmp_path / "t.csv"))
    assert "2 rows, with 名 STRING, n INTEGER" in loaded.stderr


@pytest.mark.parametrize(
    "data", [b"PAR1 and no more", b"a,b\n1,2\n3\n4,5,6\n", b"a\n\x83\x41\n", b"", b'a\n"1\n2\n']
)
def test_invalid_file_is_named_and_table_is_unchanged(queued, tmp_path, data):
    queued.write()
    (tmp_path / "bad.parquet").write_bytes(data)
    result = queued.run_cli("sandbox", "load", "shop.orders", str(tmp_path / "bad.parquet"))
    assert (result.exit_code, "bad.parquet: " in result.stderr) == (2, True)
    assert queued.bigquery.tables[ORDERS].rows.count == 500


def test_loaded_table_does_not_wait_for_tags(queued, load_csv):
    load_csv("id,name\n1,a\n2,b\n")
    started_at = queued.clock.now()
    assert queued.run_cli("sync", "shop.orders").exit_code == 0
    assert (queued.get_published_columns(), queued.clock.now() - started_at < 120) == (
        ["id", "name"],
        True,
    )


@pytest.mark.parametrize(
    "preamble", ["Sales\n\n", "Sales;;\n;;\n", "Sales, March\nby shop\n", "Shop;;Money\n\n"]
)
def test_lines_before_header_require_skip_option(queued, load_csv, preamble):
    text = preamble + "id;shop;total\n1;a;2.5\n2;b;3\n"
    result = load_csv(text)
    assert (result.exit_code, "--skip" in result.stderr) == (2, True)
    assert "with id INTEGER, shop STRING, total FLOAT" in load_csv(text, "--skip=2").stderr
    assert fetch_rows(queued) == [(1, "a", 2.5), (2, "b", 3)]


@pytest.mark.parametrize(
    ("cell", "separator", "expected"),
    [
        ("12,5", ",", 12.5),
        ("1.234,5", ",", 1234.5),
        ("1\xa0234,5", ",", 1234.5),
        ("1,234", ",", 1.234),
        ("1,234", ".", 1234),
        ("1,2", ".", "1,2"),
    ],
)
def test_comma_in_number_requires_decimal_option(queued, load_csv, cell, separator, expected):
    text = f"rowid;total\na, b;7\nc;{cell}\n"
    result = load_csv(text)
    assert (result.exit_code, f"total contains {cell!r} in row 2" in result.stderr) == (2, True)
    load_csv(text, f"--decimal={separator}")
    assert [fetch_rows(queued)[0][0], fetch_rows(queued)[1][1]] == ["a, b", expected]


def test_blank_rows_and_trailing_delimiter_are_ignored(queued, load_csv):
    load_csv("id, zip,\n1, 01067,\n  \n2, ,\n,,\n")
    assert fetch_rows(queued) == [(1, "01067"), (2, None)]


def test_ambiguous_dates_and_mostly_numeric_text_produce_warnings(load_csv):
    stderr = load_csv("id,day\n1,01/02/2026\n2,03/04/2026\nTotal,\n").stderr
    assert "id is mostly numbers, but is read as text: it contains 'Total' in row 3" in stderr
    assert "Dates are read as %d/%m/%Y" in stderr
