"""`profiler sandbox rebuild`, `append` and `row-policy`."""

import json

import pytest

from profiler.cli.sandbox import writes
from profiler.cli.sandbox.client import EntrySender

from harness import ORDERS, build_query


@pytest.fixture
def connected(queued, monkeypatch):
    """A harness whose function receives each entry as soon as the command emits it."""
    monkeypatch.setattr(EntrySender, "send", lambda _, entries: queued.send(entries))
    return queued


@pytest.fixture
def csv_path(tmp_path):
    (tmp_path / "more.csv").write_text("segment,id,amount\nx@example.com,900,1\n,901,\n")
    return str(tmp_path / "more.csv")


def test_function_waits_for_post_operation_of_script(connected, csv_path):
    connected.rebuild()
    started_at = connected.clock.now()
    connected.run_cli(
        "sandbox", "rebuild", "shop.orders", "--post-operation", csv_path, "--script-seconds=90"
    )
    connected.finish()
    [_, job] = connected.get_scan().jobs
    assert (job.created_at > started_at + 90, job.get_result()["rowCount"]) == (True, "502")
    assert "The script that writes the table is still running." in str(connected.logs)


def test_tags_are_set_after_script_and_before_first_job(connected):
    connected.write()
    tags_during_delay = []
    connected.clock.call_at(
        connected.clock.now() + 10,
        lambda: tags_during_delay.append(connected.bigquery.tables[ORDERS].columns),
    )
    result = connected.run_cli("sandbox", "rebuild", "shop.orders", "--tag=segment")
    connected.finish()
    assert (tags_during_delay, "Tagged: segment." in result.stderr) == ([{}], True)
    assert connected.get_read_columns() == {"id", "amount"}


def test_interrupt_marks_script_as_failed(queued, csv_path, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    queued.write()
    monkeypatch.setattr(writes, "_announce_and_sleep", raise_interrupt)
    assert (
        queued.run_cli("sandbox", "rebuild", "shop.orders", "--post-operation", csv_path).exit_code
        == 130
    )
    script = list(queued.bigquery.query_jobs.jobs.values())[-1].parent
    assert (script.failed, queued.bigquery.tables[ORDERS].rows.count) == (True, 500)


def test_append_is_incremental_write(queued, csv_path):
    queued.configure('[defaults]\non = ["rebuild", "incremental"]')
    queued.rebuild()
    labels = dict(queued.get_labels())
    entries = queued.run_cli("sandbox", "append", "shop.orders", csv_path).stdout
    assert (queued.get_labels(), '"statementType": "MERGE"' in entries) == (labels, True)
    queued.send(map(json.loads, entries.splitlines()))
    queued.finish()
    assert [job.get_result()["rowCount"] for job in queued.get_scan().jobs] == ["500", "502"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,segment\n1,a\n", "differ in the columns amount"),
        ("id,segment,amount\n1,a,2.5\n", "amount is FLOAT, but INTEGER in the table"),
        ("id,segment,amount\nx,a,2\n", "Could not convert"),
    ],
)
def test_rows_with_mismatched_schema_leave_table_unchanged(queued, tmp_path, text, message):
    queued.write(query=build_query(7))
    (file := tmp_path / "t.csv").write_text(text)
    original_table = queued.bigquery.tables[ORDERS]
    for arguments in (["append", "shop.orders"], ["rebuild", "shop.orders", "--post-operation"]):
        result = queued.run_cli("sandbox", *arguments, str(file))
        assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
    assert (queued.bigquery.tables[ORDERS] is original_table, original_table.rows.count) == (
        True,
        7,
    )


def test_row_policy_is_added_by_command_or_by_script(connected):
    connected.write()
    connected.run_cli("sandbox", "row-policy", "shop.orders")
    assert "row access policies" in connected.run_cli("plan", "shop.orders").stdout
    connected.run_cli("sandbox", "row-policy", "shop.orders", "--drop")
    assert "row access policies" not in connected.run_cli("plan", "shop.orders").stdout
    connected.run_cli("sandbox", "rebuild", "shop.orders", "--row-policy", "--script-seconds=30")
    connected.finish()
    assert (
        "row access policies" in connected.outcomes[-1]["reason"],
        connected.get_read_columns(),
    ) == (
        True,
        set(),
    )


def test_post_reports_error_status_or_connection_failure(queued):
    queued.write()
    result = queued.run_cli("sandbox", "rebuild", "shop.orders", "--post", queued.sandbox.url)
    assert (result.exit_code, "The function returned HTTP 404" in result.stderr) == (2, True)
    result = queued.run_cli("sandbox", "rebuild", "shop.orders", "--post", "no-url")
    assert (result.exit_code, "a function at no-url" in result.stderr) == (2, True)
