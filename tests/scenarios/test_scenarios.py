"""From audit entry to scan, job and labels, through the real clients and the sandbox."""

from dataclasses import replace

import pytest

from profiler.model.names import TableName
from profiler.sandbox import PROJECT, LostResponse
from profiler.sandbox.api import ApiError
from profiler.sandbox.behaviour import ApiBehaviour

from harness import BUCKET, ORDERS, Harness, build_published_labels, build_query

PROFILED = ("profiled", "INFO")


def test_rebuild_gets_a_scan_a_job_and_its_labels(harness):
    harness.rebuild(labels={"team": "sales", "owner": "sales-data"})

    script, statement = harness.bigquery.query_jobs.jobs.values()
    scan = harness.get_scan()
    [job] = scan.jobs
    assert scan.fields["data"] == {"resource": f"//bigquery.googleapis.com/{ORDERS.path}"}
    assert scan.fields["labels"] == {"managed-by": "dataform-profiler", "profiler-state": BUCKET}
    assert (job.state, job.get_result()["rowCount"]) == ("SUCCEEDED", "500")
    assert (
        harness.get_labels() == {"team": "sales", "owner": "sales-data"} | build_published_labels()
    )
    assert harness.outcomes == [
        {
            "severity": "INFO",
            "message": "profiled: example-project.shop.orders",
            "outcome": "profiled",
            "table": "example-project.shop.orders",
            "kind": "profile",
            "scan": f"projects/{PROJECT}/locations/us-central1/dataScans/{scan.id}",
            "job": job.id,
            "link": "https://console.cloud.google.com/bigquery"
            "?p=example-project&d=shop&t=orders&page=table",
            "owner": "sales-data",
            "account": "dataform@example-project.iam.gserviceaccount.com",
            "bigquery_job": f"example-project:US.{statement.id}",
            "repository": "shop",
            "invocation": script.labels["dataform_workflow_execution_id"],
        }
    ]


def test_labels_return_before_the_job_ends_and_the_scan_is_not_rewritten(harness):
    harness.rebuild()
    harness.send(harness.write())
    assert harness.get_labels() == {}
    harness.wait(15)
    assert harness.get_labels() == build_published_labels()
    assert harness.get_job_states()[-1] in ("PENDING", "RUNNING")
    harness.finish()
    assert harness.get_job_states() == ["SUCCEEDED"] * 2
    assert (harness.count_calls()["dataplex.update"], harness.count_calls()["bigquery.patch"]) == (
        0,
        2,
    )


def test_duplicates_start_no_job_whether_concurrent_late_or_reordered(harness):
    older, newer = harness.write(), harness.write()
    for _ in range(4):
        harness.send(newer)
    harness.send(newer, after=40)
    harness.send(older, after=2 * 3600)
    harness.finish()
    assert harness.get_job_states() == ["SUCCEEDED"]
    assert harness.count_calls()["bigquery.patch"] == 1
    assert harness.results[-1] == ("skipped", "INFO")
    assert set(harness.statuses) == {200}


def test_rebuild_during_a_job_gets_a_job_of_its_own(harness):
    harness.rebuild()
    harness.send(harness.write())
    harness.wait(40)
    assert harness.get_job_states()[-1] == "RUNNING"
    harness.rebuild(query=build_query(600))
    _, during, last = harness.get_scan().jobs
    assert last.created_at > during.ended
    assert last.get_result()["rowCount"] == "600"
    assert harness.get_labels() == build_published_labels()


def test_twenty_writes_in_five_seconds_share_a_job(harness):
    harness.rebuild(properties={"timePartitioning": {"type": "DAY"}})
    for _ in range(20):
        harness.send(harness.write())
        harness.wait(0.24)
    harness.finish()
    assert harness.get_job_states() == ["SUCCEEDED"] * 2


def test_equal_table_names_in_other_datasets_and_projects_do_not_collide(harness):
    sizes = {ORDERS: 100, TableName(PROJECT, "archive", "orders"): 200}
    sizes[TableName("other-project", "shop", "orders")] = 300
    for table, size in sizes.items():
        harness.send(harness.write(table, build_query(size)))
    harness.finish()
    for table, size in sizes.items():
        assert harness.get_scan(table).project == PROJECT
        assert harness.get_scan(table).jobs[0].get_result()["rowCount"] == str(size)
        assert harness.get_labels(table) == build_published_labels(table)


def test_unusual_names_are_profiled(harness):
    names = ["注文 明細", "order lines-2027", "Orders", "orders", "x" * 1024, "あ" * 341 + "x", "_"]
    tables = [TableName(PROJECT, "Shop_1", name) for name in names]
    tables.append(TableName("example.com:legacy", "shop", "orders"))
    for table in tables:
        harness.send(harness.write(table, build_query(extra=', i AS "金額 (円)"')))
    harness.finish()
    assert harness.results == [PROFILED] * len(tables)
    for table in tables:
        assert harness.get_labels(table) == build_published_labels(table)
        assert "金額 (円)" in harness.get_scan(table).jobs[0].columns


def test_scan_is_created_in_the_table_region(harness):
    regions = {"US": "us-central1", "EU": "europe-west1", "asia-northeast1": "asia-northeast1"}
    for location, region in regions.items():
        table = TableName(PROJECT, location.replace("-", "_"), "orders")
        harness.rebuild(table, location=location)
        assert (harness.get_scan(table).location, harness.get_job_states(table)) == (
            region,
            ["SUCCEEDED"],
        )
        assert harness.get_labels(table) == build_published_labels(table, region)


def test_dropped_table_is_skipped(harness):
    harness.send(harness.write())
    harness.bigquery.drop(ORDERS)
    harness.finish()
    assert harness.dataplex.scans == []
    assert [(o["outcome"], o["reason"]) for o in harness.outcomes] == [
        ("skipped", "the table is gone")
    ]


@pytest.mark.parametrize("call", ["dataplex.create", "bigquery.patch", "dataplex.get_job"])
def test_table_dropped_during_its_job_is_skipped(harness, call):
    harness.run_before_call(call, lambda: harness.bigquery.drop(ORDERS))
    harness.rebuild()
    assert harness.results == [("skipped", "INFO")]


def test_temporarily_missing_table_is_profiled(harness):
    harness.sandbox.inject_faults("bigquery.patch", ApiError(404))
    harness.rebuild()
    assert (harness.results, harness.get_labels()) == ([PROFILED], build_published_labels())


def test_unexpected_exception_ends_as_failed(queued):
    queued.rebuild(properties={"numRows": "u7@example.com"})
    assert (queued.results, set(queued.statuses)) == ([("failed", "ERROR")], {200})
    assert "ValueError at bigquery.py:" in queued.outcomes[0]["reason"]
    assert "u7@" not in str(queued.logs)


def test_empty_table_is_skipped_with_a_warning(harness):
    harness.rebuild(query=build_query(0))
    assert (harness.dataplex.scans, harness.get_labels()) == ([], {})
    harness.rebuild(query=build_query(3))
    harness.rebuild(query=build_query(0))
    assert (harness.get_job_states(), harness.get_labels()) == (["SUCCEEDED"], {})
    assert harness.results == [("skipped", "WARNING"), PROFILED, ("skipped", "WARNING")]


@pytest.mark.parametrize(
    ("state", "result"),
    [
        ("FAILED", ("failed", "ERROR")),
        ("CANCELLED", ("failed", "ERROR")),
        ("SUCCEEDED_WITH_ERRORS", ("profiled", "WARNING")),
    ],
)
def test_every_final_job_state_gives_an_outcome_and_covers_the_write(harness, state, result):
    harness.dataplex.runner.planned_results.append((state, "Bad int64 value: u7@example.com"))
    entries = harness.write()
    harness.send(entries)
    harness.send(entries, after=2 * 3600)
    harness.finish()
    assert (harness.get_job_states(), harness.get_labels()) == ([state], build_published_labels())
    assert harness.results == [result, ("skipped", "INFO")]
    assert "`profiler s" in harness.outcomes[0]["reason"]
    assert "u7@" not in str(harness.logs)


def test_job_that_lacks_a_permission_names_it(harness):
    message = "Access Denied: User does not have bigquery.tables.getData permission; SELECT secret"
    harness.dataplex.runner.planned_results.append(("FAILED", message))
    harness.rebuild()
    assert "lacks bigquery.tables.getData" in harness.outcomes[0]["reason"]
    assert "secret" not in str(harness.logs)


def test_losing_the_race_to_create_uses_the_winners_scan(harness):
    def create_concurrently():
        spec = {"includeFields": {"fieldNames": ["amount", "segment", "id"]}}
        fields = {"data": {"resource": ORDERS.resource}, "dataProfileSpec": spec}
        fields["labels"] = {"managed-by": "dataform-profiler"}
        scan = harness.dataplex.add_scan(PROJECT, "us-central1", ORDERS.scan_id, fields)
        scan.state = "CREATING"
        harness.clock.call_at(harness.clock.now() + 25, lambda: setattr(scan, "state", "ACTIVE"))

    harness.run_before_call("dataplex.create", create_concurrently)
    harness.rebuild()
    assert [call.status for call in harness.sandbox.calls if call.name == "dataplex.create"] == [
        409
    ]
    assert (harness.get_job_states(), harness.get_labels()) == (
        ["SUCCEEDED"],
        build_published_labels(),
    )
    assert harness.results == [PROFILED]


@pytest.mark.parametrize("scheduler", ["inline", "queued"])
@pytest.mark.parametrize("refusal", [400, 409, 429])
def test_losing_the_race_to_run_follows_the_winners_job(scheduler, refusal):
    with Harness(scheduler, replace(ApiBehaviour(), run_while_active=refusal)) as harness:
        harness.run_before_call(
            "dataplex.run", lambda: harness.dataplex.start_job(harness.get_scan())
        )
        harness.rebuild()
        assert (harness.get_job_states(), harness.results) == (["SUCCEEDED"], [PROFILED])


@pytest.mark.parametrize("job_seconds", [1, 60])
def test_run_with_lost_response_is_not_repeated(harness, job_seconds):
    harness.sandbox.timing.job_seconds = lambda: job_seconds
    harness.sandbox.inject_faults("dataplex.run", LostResponse())
    harness.rebuild()
    assert (harness.get_job_states(), harness.results) == (["SUCCEEDED"], [PROFILED])


def test_transient_errors_are_retried(harness):
    rate_limit = ApiError(403, "Exceeded rate limits", reason="rateLimitExceeded")
    harness.sandbox.inject_faults("bigquery.get", ApiError(503))
    harness.sandbox.inject_faults(
        "dataplex.create", ApiError(409, status="ABORTED"), LostResponse()
    )
    harness.sandbox.inject_faults("bigquery.patch", rate_limit)
    harness.sandbox.inject_faults("dataplex.run", ApiError(429), ApiError(503))
    harness.sandbox.inject_faults("dataplex.get_job", ApiError(500))
    harness.rebuild()
    assert (harness.get_job_states(), harness.get_labels()) == (
        ["SUCCEEDED"],
        build_published_labels(),
    )
    assert {result for result, _ in harness.results} <= {"profiled", "running", "skipped"}


def test_concurrently_set_label_is_preserved(harness):
    harness.run_before_call(
        "bigquery.patch", lambda: harness.bigquery.update_metadata(ORDERS, labels={"tier": "gold"})
    )
    harness.rebuild()
    assert [c.status for c in harness.sandbox.calls if c.name == "bigquery.patch"] == [412, 200]
    assert harness.get_labels() == {"tier": "gold"} | build_published_labels()


@pytest.mark.parametrize(
    "permission", ["bigquery.tables.update", "dataplex.datascans.create", "dataplex.datascans.run"]
)
def test_real_denial_fails_at_once_and_names_the_permission(harness, permission):
    harness.sandbox.denied.add(permission)
    harness.rebuild()
    assert harness.results == [("failed", "ERROR")]
    assert f"This needs {permission}" in harness.outcomes[0]["reason"]
    assert sum(call.status == 403 for call in harness.sandbox.calls) == 1
    assert set(harness.statuses) == {200}


def test_run_that_stays_refused_fails(harness):
    harness.sandbox.inject_faults("dataplex.run", *[ApiError(400, "No.")] * 9)
    harness.rebuild()
    assert (harness.results, harness.count_calls()["dataplex.run"]) == ([("failed", "ERROR")], 2)


def test_failed_create_reports_its_cause(harness):
    harness.configure('[regions]\nUS = "asia-northeast1"')
    harness.rebuild()
    assert (harness.results, harness.get_labels()) == ([("failed", "ERROR")], {})
    assert "The table is in US, not in asia-northeast1" in harness.outcomes[0]["reason"]


def test_scan_deleted_during_its_job_is_recreated(harness):
    harness.run_before_call("dataplex.list_jobs", harness.dataplex.regions.clear)
    harness.rebuild()
    assert (harness.get_job_states(), harness.results) == (["SUCCEEDED"], [PROFILED])


def test_outage_is_retried_for_a_day_and_then_reported(harness):
    harness.sandbox.faults.append(
        lambda call: ApiError(503) if call.name == "bigquery.get" else None
    )
    started_at = harness.clock.now()
    harness.rebuild()
    assert harness.results == [("failed", "ERROR")]
    assert "profiler sync" in harness.outcomes[0]["reason"]
    assert 23.4 < (harness.clock.now() - started_at) / 3600 < 24.2


def test_entry_dated_in_the_future_is_handled_now(harness):
    entries = harness.write()
    job = entries[-2]["protoPayload"]["metadata"]["jobChange"]["job"]
    job["jobStats"]["endTime"] = "9999-12-31T23:59:59Z"
    harness.send(entries)
    harness.finish()
    assert harness.results == [PROFILED]


def test_ignored_event_makes_no_api_call(harness):
    harness.send(harness.write(account="analyst@example.com"))
    harness.send(harness.write(TableName(PROJECT, "shop", "orders_df_temp_1_empty")))
    harness.finish()
    assert (harness.sandbox.calls, harness.outcomes, set(harness.statuses)) == ([], [], {200})
    noted = [entry for entry in harness.logs if entry["severity"] != "DEBUG"]
    assert [(entry["severity"], entry["account"]) for entry in noted] == [
        ("INFO", "analyst@example.com")
    ]
