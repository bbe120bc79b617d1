"""One build gets one job, and only once it is whole."""

import pytest

from profiler.model.names import TableName
from profiler.sandbox import PROJECT, audit
from profiler.sandbox.api import ApiError

from dataform_builds import list_warnings, run_build, run_first_night, schedule
from harness import DAY, ORDERS, build_published_labels, build_query

STAGING = TableName(PROJECT, "shop", "orders_next")


def list_row_counts(harness):
    return [int(job.get_result()["rowCount"]) for job in harness.get_scan().jobs]


def append_rows(harness, count, script=None):
    harness.send(harness.bigquery.append(ORDERS, build_query(count), "INSERT", script=script))


@pytest.mark.parametrize("tag_delay", [5, 15, 290])
def test_sweep_does_not_repeat_job_after_late_tags(queued_per_behaviour, tag_delay):
    for night in range(3):
        run_build(queued_per_behaviour, build_query(500 + night), ["segment"], tag_delay=tag_delay)
        queued_per_behaviour.wait(3600)
        assert queued_per_behaviour.run_cli("status", "--check").exit_code == 0
        queued_per_behaviour.sweep()
        queued_per_behaviour.wait(DAY)
    assert list_row_counts(queued_per_behaviour) == [500, 501, 502]


def test_sweep_waits_for_running_script_without_tag_wait(queued_per_behaviour):
    harness = queued_per_behaviour
    harness.configure("tag_wait_seconds = 0\n[defaults]\ncompare = false")
    run_first_night(harness, build_query(1000))
    script = harness.bigquery.begin_script(ORDERS)
    harness.send(harness.write(query=build_query(400), script=script))
    schedule(harness, 600, append_rows, harness, 600, script)
    schedule(harness, 601, harness.bigquery.end_script, script)
    harness.wait(200)
    harness.sweep()
    assert (list_row_counts(harness), harness.results) == ([1000] * 2, [("profiled", "INFO")])


def test_create_that_sets_published_labels_is_not_profiled_half_built(queued_per_behaviour):
    harness, labels = queued_per_behaviour, build_published_labels()
    run_first_night(harness, build_query(1000), labels=labels)
    harness.send(harness.write(query=build_query(1001), labels=labels))
    harness.wait(8)
    script = harness.bigquery.begin_script(ORDERS)
    harness.send(harness.write(query=build_query(400), script=script, labels=labels))
    harness.wait(600)
    append_rows(harness, 602, script)
    harness.bigquery.end_script(script)
    harness.finish()
    assert list_row_counts(harness) == [1000, 1002]


@pytest.mark.parametrize("gap_seconds", [3, 9])
@pytest.mark.parametrize("statement", ["CREATE_TABLE", "CREATE_TABLE_AS_SELECT"])
def test_separate_insert_jobs_prolong_the_build(queued_per_behaviour, statement, gap_seconds):
    harness, first_count = queued_per_behaviour, 0 if statement == "CREATE_TABLE" else 100
    harness.configure("[defaults]\ncompare = false")
    run_first_night(harness, build_query(900 + first_count))
    harness.send(harness.write(query=build_query(first_count), statement=statement))
    for _ in range(9):
        harness.wait(gap_seconds)
        append_rows(harness, 100)
    harness.finish()
    assert (list_row_counts(harness), list_warnings(harness)) == ([900 + first_count] * 2, [])


@pytest.mark.parametrize("altered_table", [STAGING, ORDERS])
def test_table_published_by_rename_is_profiled_at_once(queued_per_behaviour, altered_table):
    harness, bigquery = queued_per_behaviour, queued_per_behaviour.bigquery
    run_first_night(harness)
    script = bigquery.begin_script(STAGING)
    entries = bigquery.rebuild(STAGING, build_query(510), script=script)
    harness.wait(5)
    bigquery.tables[ORDERS] = bigquery.tables.pop(STAGING)
    bigquery.tables[ORDERS].name = ORDERS
    for statement, table in (("DROP_TABLE", ORDERS), ("ALTER_TABLE", altered_table)):
        job = bigquery.query_jobs.add_statement(script, statement, table)
        entries += audit.create_statement_entries(job)
    harness.send(entries + bigquery.end_script(script))
    harness.finish()
    assert (list_row_counts(harness), harness.get_labels()) == (
        [500, 510],
        build_published_labels(),
    )
    harness.wait(7200)
    harness.sweep()
    assert (len(list_row_counts(harness)), list_warnings(harness)) == (2, [])


def test_alter_statement_without_swap_starts_no_job(queued):
    run_first_night(queued)
    run_first_night(queued)
    script = queued.bigquery.begin_script(ORDERS)
    queued.bigquery.update_metadata(ORDERS, columns={})
    job = queued.bigquery.query_jobs.add_statement(script, "ALTER_TABLE", ORDERS)
    queued.send(audit.create_statement_entries(job) + queued.bigquery.end_script(script))
    queued.finish()
    assert (len(queued.get_job_states()), queued.outcomes) == (2, [])


def test_sampled_job_needs_no_scan_update_to_record_its_row_count(queued):
    queued.configure("[defaults]\nsampling_percent = 50")
    run_first_night(queued, build_query(1000))
    queued.sandbox.denied.add("dataplex.datascans.update")
    run_build(queued, build_query(1010))
    assert queued.results == [("profiled", "INFO")]
    assert [b["rows"] for b in queued.run_cli_json("history", "shop.orders")["builds"]] == [
        1000,
        1010,
    ]


def test_external_scan_runs_in_full_region_and_is_swept(queued):
    scan = queued.add_scan("owners", spec={"excludeFields": {"fieldNames": ["segment"]}})
    for index in range(999):
        queued.dataplex.add_scan(
            PROJECT, "us-central1", f"s{index}", {"data": {}, "dataProfileSpec": {}}
        )
    run_first_night(queued, tags=["segment"], tag_delay=5)
    queued.write()
    queued.sweep()
    assert (len(scan.jobs), queued.get_labels()) == (2, build_published_labels(scan="owners"))


def test_sweep_reports_unreachable_region(queued):
    run_first_night(queued)
    [route] = [route for route in queued.sandbox.routes if route.name == "dataplex.list"]
    unreachable = {"unreachable": [f"projects/{PROJECT}/locations/asia-northeast1"]}
    listing = route.handler
    vars(route)["handler"] = lambda r: listing(r) | (unreachable if r.path[1] == "-" else {})
    queued.sandbox.faults.append(lambda c: ApiError(503) if "asia-northeast1" in c.path else None)
    queued.sweep()
    [error] = [entry for entry in queued.logs if entry["severity"] == "ERROR"]
    assert (error["trouble"], "asia-northeast1" in error["reason"]) == ("sweep", True)
    assert "swept" in [entry["message"] for entry in queued.logs]


def test_prune_offers_scan_of_table_that_became_a_view(queued):
    run_first_night(queued)
    queued.write(properties={"type": "VIEW"})
    assert [scan["table"] for scan in queued.run_cli_json("prune")["scans"]] == [str(ORDERS)]


def test_late_create_event_survives_failed_lookup_after_its_insert_was_recorded(
    queued_per_behaviour,
):
    harness = queued_per_behaviour
    run_first_night(harness)
    script = harness.bigquery.begin_script(ORDERS)
    create_entries = harness.write(query=build_query(400), script=script)
    append_rows(harness, 100, script)
    harness.bigquery.end_script(script)
    harness.wait(3600)
    harness.sandbox.inject_faults("bigquery.get_job", ApiError(503))
    harness.send(create_entries)
    harness.finish()
    assert len(harness.get_scan().jobs) == 2
    assert harness.get_labels() == build_published_labels()


def test_failed_save_before_first_job_on_new_column_is_not_taken_for_a_rebuild(queued):
    run_first_night(queued)
    ended_at = queued.clock.now()
    queued.send(queued.write(query=build_query(extra=", i AS added")))
    schedule(queued, 200, queued.sandbox.inject_faults, "storage.write", ApiError(503))
    queued.finish()
    assert "added" in queued.get_published_columns()
    assert (list_warnings(queued), queued.clock.now() - ended_at < 900) == ([], True)


@pytest.mark.parametrize("event_delay", [20, 100], ids=["job is running", "job has ended"])
def test_job_created_during_a_script_does_not_cover_it(queued, event_delay):
    run_first_night(queued)
    script = queued.bigquery.begin_script(ORDERS)
    entries = queued.write(query=build_query(400), script=script, labels=build_published_labels())
    queued.send(entries, after=event_delay)
    queued.wait(5)
    queued.dataplex.start_job(queued.get_scan())  # someone runs it from the console
    queued.wait(200)
    append_rows(queued, 600, script)
    queued.bigquery.end_script(script)
    queued.finish()
    assert list_row_counts(queued)[1:] == [400, 1000]
