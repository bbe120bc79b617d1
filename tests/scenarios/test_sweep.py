"""The daily sweep repairs what no event reported, and logs nothing for a fresh table."""

import pytest

from profiler import sweep
from profiler.model.names import TableName
from profiler.sandbox import PROJECT
from profiler.sandbox.api import ApiError
from profiler.sandbox.bigquery import POLICY_TAG

from harness import ORDERS, build_published_labels, build_query

WRITES = {"bigquery.patch", "dataplex.create", "dataplex.update", "dataplex.run", "dataplex.delete"}
TOKYO = TableName(PROJECT, "tokyo", "売上")


@pytest.fixture
def profiled(harness):
    harness.rebuild()
    harness.logs.clear()
    harness.sandbox.calls.clear()
    return harness


def list_warnings_and_errors(harness):
    return [line for line in harness.logs if line["severity"] in ("WARNING", "ERROR")]


def test_sweep_of_fresh_tables_writes_creates_and_deletes_nothing(harness):
    dropped, new = TableName(PROJECT, "shop", "dropped"), TableName(PROJECT, "shop", "new")
    for table in (ORDERS, dropped):
        harness.rebuild(table, columns={"segment": POLICY_TAG})
    harness.bigquery.drop(dropped)
    harness.write(new)
    harness.logs.clear()
    harness.sandbox.calls.clear()
    harness.sweep()
    assert WRITES & set(harness.count_calls()) == set()
    assert harness.logs == [
        {
            "severity": "INFO",
            "message": "swept",
            "reason": "us-central1 holds 2 of 1,000 scans; 2 are ours.",
        }
    ]


def test_missed_rebuild_is_repaired_and_reported_in_any_region(harness):
    harness.rebuild(TOKYO, location="asia-northeast1")
    harness.write(TOKYO)
    harness.wait(3600)
    harness.sweep()
    assert (len(harness.get_job_states(TOKYO)), harness.get_labels(TOKYO)) == (
        2,
        build_published_labels(TOKYO, "asia-northeast1"),
    )
    [line] = list_warnings_and_errors(harness)
    assert (line["outcome"], line["severity"], line["missed"]) == ("profiled", "WARNING", True)
    assert "check the trigger" in line["reason"]


@pytest.mark.parametrize("rules", ["", "[defaults]\non = []"])
def test_write_outside_on_is_profiled_without_a_warning(profiled, rules):
    profiled.configure(rules)
    profiled.write() if rules else profiled.bigquery.append(ORDERS, build_query(10))
    profiled.wait(3600)
    profiled.sweep()
    assert (len(profiled.get_job_states()), profiled.results) == (2, [("profiled", "INFO")])


def test_tag_added_without_a_write_is_detected(profiled):
    profiled.bigquery.update_metadata(ORDERS, columns={"segment": POLICY_TAG})
    profiled.wait(3600)
    profiled.sweep()
    assert profiled.get_published_columns() == ["id", "amount"]
    assert ["missed" in line for line in list_warnings_and_errors(profiled)] == [False]


def test_failed_job_is_retried(profiled):
    profiled.dataplex.runner.planned_results.append(("FAILED", "Internal error"))
    profiled.rebuild()
    profiled.wait(3600)
    profiled.sweep()
    assert profiled.get_job_states() == ["SUCCEEDED", "FAILED", "SUCCEEDED"]
    assert profiled.results[-1] == ("profiled", "INFO")


@pytest.mark.parametrize("statement", ["rebuild", "delete"])
def test_table_that_is_being_written_is_deferred(queued_per_behaviour, statement):
    harness = queued_per_behaviour
    harness.rebuild()
    script = harness.bigquery.begin_script(ORDERS)
    if statement == "rebuild":
        harness.send(harness.write(query=build_query(100), script=script))
    else:
        harness.bigquery.delete(ORDERS, "id >= 100", script)

    def end():
        harness.bigquery.append(ORDERS, f"FROM ({build_query()}) WHERE id >= 100", script=script)
        harness.bigquery.end_script(script)

    harness.clock.call_at(harness.clock.now() + 1200, end)
    harness.wait(400)
    harness.sweep()
    assert [job.get_result()["rowCount"] for job in harness.get_scan().jobs] == ["500"] * 2
    assert list_warnings_and_errors(harness) == []


def test_table_that_is_written_all_day_is_profiled_too(queued):
    queued.rebuild()
    queued.bigquery.append(ORDERS, build_query(1))
    for minutes in range(4, 120, 4):
        timestamp = queued.clock.now() + 60 * minutes
        queued.clock.call_at(timestamp, lambda: queued.bigquery.append(ORDERS, build_query(1)))
    started_at = queued.clock.now()
    queued.sweep()
    assert [job.created_at - started_at < 3700 for job in queued.get_scan().jobs[1:]] == [True]


def test_sweep_respects_min_interval_minutes(queued):
    queued.configure("[defaults]\nmin_interval_minutes = 600")
    queued.rebuild()
    queued.bigquery.append(ORDERS, build_query(10))
    queued.wait(3600)
    queued.sweep()
    first, second = queued.get_scan().jobs
    assert 36000 <= second.created_at - first.created_at < 36100


def test_concurrently_pruned_scan_is_not_recreated(profiled):
    profiled.run_before_call("bigquery.get", profiled.dataplex.regions.clear)
    profiled.sweep()
    assert (profiled.dataplex.scans, profiled.outcomes) == ([], [])


def test_sweep_reaches_every_table_in_batches_and_warns_of_region_capacity(queued, monkeypatch):
    monkeypatch.setattr(sweep, "BATCH_SIZE", 2)
    tables = [TableName(PROJECT, "shop", f"t{number}") for number in range(7)]
    for table in tables:
        queued.send(queued.write(table))
    queued.finish()
    for table in tables[:3]:
        queued.bigquery.drop(table)
    for table in tables[3:]:
        queued.bigquery.append(table, build_query(1))
    for number in range(892):
        queued.dataplex.add_scan(
            PROJECT, "us-central1", f"s{number}", {"data": {}, "dataProfileSpec": {}}
        )
    queued.wait(3600)
    queued.sweep()
    assert ([len(queued.get_job_states(t)) for t in tables], list_warnings_and_errors(queued)) == (
        [1] * 3 + [2] * 4,
        [],
    )

    queued.add_scan("the-900th")
    queued.sweep()
    [line] = list_warnings_and_errors(queued)
    assert (line["severity"], line["trouble"]) == ("WARNING", "region")
    assert "holds 900 of 1,000 scans; 3 belong to dropped tables" in line["reason"]
    assert "`profiler prune --project=example-project --region=us-central1 --yes`" in line["reason"]


@pytest.mark.parametrize(("error", "minutes"), [(ApiError(403), 0), (ApiError(503), 15)])
def test_sweep_reports_a_failed_listing(queued, error, minutes):
    queued.sandbox.faults.append(lambda call: error if call.name == "dataplex.list" else None)
    started_at = queued.clock.now()
    queued.sweep()
    assert [(line["severity"], line["trouble"]) for line in queued.logs] == [("ERROR", "sweep")]
    assert minutes <= (queued.logged_at[0] - started_at) / 60 < minutes + 8


def test_transient_error_is_not_reported(profiled):
    profiled.sandbox.inject_faults("dataplex.list", ApiError(503), ApiError(429))
    profiled.sweep()
    assert [line["message"] for line in profiled.logs] == ["swept"]
