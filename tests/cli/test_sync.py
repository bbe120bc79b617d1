"""`profiler plan`, `status` and `sync`, through the sandbox."""

import time
from dataclasses import replace

import pytest

from profiler.cli.calls import rate_limiter, workers
from profiler.clients.dataplex import Dataplex
from profiler.model.names import TableName
from profiler.sandbox import PROJECT, LostResponse
from profiler.sandbox.api import ApiError
from profiler.sandbox.bigquery import POLICY_TAG
from profiler.scheduling.local import LocalScheduler

from harness import ORDERS, Harness, build_published_labels, build_query

WRITE_CALLS = {
    "bigquery.patch",
    "dataplex.create",
    "dataplex.update",
    "dataplex.run",
    "dataplex.delete",
}


def name_table(name, dataset="shop", project=PROJECT):
    return TableName(project, dataset, name)


def write_tables(harness, count, dataset="shop", **options):
    names = [name_table(f"t{number:03}", dataset) for number in range(count)]
    for name in names:
        harness.write(name, **options)
    return names


def get_states(harness, *arguments):
    entries = harness.run_cli_json("status", *arguments)["tables"]
    return {entry["table"].rpartition(".")[2]: entry["state"] for entry in entries}


def create_table_in_each_state(harness):
    for name in ("fresh", "stale", "running"):
        harness.rebuild(name_table(name))
    harness.dataplex.runner.planned_results.append(("FAILED", "Internal error"))
    harness.rebuild(name_table("failed"))
    harness.write(name_table("stale"))
    harness.write(name_table("never"))
    harness.write(name_table("off"), labels={"profiler": "off"})
    harness.write(name_table("empty"), build_query(0))
    harness.write(name_table("unpublished"))
    harness.dataplex.start_job(harness.add_scan("external", name_table("unpublished")))
    harness.wait(61)
    harness.dataplex.start_job(harness.get_scan(name_table("running")))


def test_status_reports_every_state(queued_per_behaviour):
    create_table_in_each_state(queued_per_behaviour)
    assert get_states(queued_per_behaviour) == {
        "fresh": "fresh",
        "stale": "stale",
        "running": "running",
        "failed": "failed",
        "unpublished": "unpublished",
        "never": "never profiled",
        "off": "skipped",
        "empty": "skipped",
    }
    assert queued_per_behaviour.run_cli("status").exit_code == 0
    assert queued_per_behaviour.run_cli("status", "--check").exit_code == 1
    assert (
        queued_per_behaviour.run_cli("status", "--check", "shop.fresh", "shop.off").exit_code == 0
    )


def test_sync_repairs_every_state_and_second_run_writes_nothing(queued_per_behaviour):
    harness = queued_per_behaviour
    create_table_in_each_state(harness)
    assert harness.run_cli("sync").exit_code == 0
    job_counts = {
        name: len(harness.get_scan(name_table(name)).jobs)
        for name in ("fresh", "stale", "failed", "never")
    }
    assert job_counts == {"fresh": 1, "stale": 2, "failed": 2, "never": 1}
    assert harness.get_job_states(name_table("running")) == ["SUCCEEDED"] * 2
    assert harness.get_labels(name_table("unpublished")) == build_published_labels(scan="external")
    assert harness.run_cli("status", "--check").exit_code == 0

    harness.sandbox.calls.clear()
    second_run = harness.run_cli("sync")
    assert (second_run.exit_code, WRITE_CALLS & set(harness.count_calls())) == (0, set())
    assert "Nothing to do." in second_run.stdout


def test_plan_explains_and_writes_nothing(queued):
    queued.configure('[defaults]\nexclude_columns = ["AMOUNT"]')
    size_properties = {"numBytes": str(20 * 10**12), "numRows": str(10**11)}
    queued.write(columns={"segment": POLICY_TAG}, properties=size_properties)
    queued.write(name_table("売上", "tokyo"), location="asia-northeast1")
    queued.add_scan("other", name_table("gone"))
    queued.wait(300)
    plan = queued.run_cli_json("plan")
    assert WRITE_CALLS & set(queued.count_calls()) == set()
    assert plan["tables"][0] == {
        "table": "example-project.shop.orders",
        "state": "never profiled",
        "action": "profile",
        "reason": "",
        "kind": "profile",
        "scan": ORDERS.scan_id,
        "region": "us-central1",
        "foreign_scan": False,
        "creates_scan": True,
        "profiled_at": None,
        "sampling_percent": 0.05,
        "row_filter": None,
        "left_out": {"segment": "protected", "amount": "excluded"},
        "bytes_to_read": 10**10,
        "scan_project": PROJECT,
        "why_left_out": {
            "segment": "it has a policy tag, a data policy or a governance tag",
            "amount": "by exclude_columns or include_columns",
        },
        "due_at": None,
        "partition": None,
    }
    assert plan["totals"] == {
        "tables": 2,
        "jobs": 2,
        "bytes_to_read": 10**10 + 12000,
        "regions": {
            "us-central1": {"scans": 1, "new_scans": 1, "limit": 1000},
            "asia-northeast1": {"scans": 0, "new_scans": 1, "limit": 1000},
        },
    }
    stdout = queued.run_cli("plan").stdout
    assert "us-central1, 0.05% sample, reads up to 9.313 GiB" in stdout
    assert "excludes amount: by exclude_columns or include_columns" in stdout


def test_labels_set_after_job_do_not_make_table_stale(queued_per_behaviour):
    harness = queued_per_behaviour
    harness.rebuild()
    harness.configure('[defaults]\nexclude_columns = ["segment"]')
    assert get_states(harness) == {"orders": "stale"}
    harness.run_cli("sync")
    assert (get_states(harness), harness.get_labels()) == (
        {"orders": "fresh"},
        build_published_labels(),
    )
    assert [job.columns for job in harness.get_scan().jobs] == [
        ["id", "segment", "amount"],
        ["id", "amount"],
    ]
    harness.bigquery.append(ORDERS, build_query(1))
    assert get_states(harness) == {"orders": "stale"}


def test_sync_restores_labels_without_a_job(queued_per_behaviour):
    harness = queued_per_behaviour
    harness.rebuild()
    harness.get_labels().clear()
    assert "the labels are back" in harness.run_cli("sync").stdout
    harness.run_cli("sync")
    assert (harness.get_job_states(), harness.get_labels()) == (
        ["SUCCEEDED"],
        build_published_labels(),
    )


def test_force_profiles_fresh_table_and_ignores_min_interval(queued):
    queued.configure("[defaults]\nmin_interval_minutes = 600")
    queued.rebuild()
    queued.write()
    [outcome] = queued.run_cli_json("sync")["outcomes"]
    assert "min_interval_minutes allows its next job at 2027-01-15T18:" in outcome["reason"]
    assert (len(queued.get_job_states()), queued.get_labels()) == (1, build_published_labels())
    queued.run_cli("sync", "--force")
    queued.run_cli("sync", "--force")
    assert queued.get_job_states() == ["SUCCEEDED"] * 3


def test_sync_of_six_tables_requires_confirmation(queued, monkeypatch):
    write_tables(queued, 6)
    rejected = queued.run_cli("sync")
    assert (rejected.exit_code, queued.dataplex.scans) == (2, [])
    assert "6 tables: 6 jobs to run" in rejected.stderr
    assert "--yes" in rejected.stderr

    monkeypatch.setattr("click.testing._NamedTextIOWrapper.isatty", lambda self: True)
    queued.run_cli("sync", input="n\n")
    assert queued.dataplex.scans == []
    assert queued.run_cli("sync", input="y\n").exit_code == 0
    assert len(queued.dataplex.scans) == 6


@pytest.mark.parametrize("command", [["sync"], ["prune", "--yes"], ["replay", "entries.json"]])
def test_writing_command_requires_rules_file_or_defaults(queued, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "entries.json").write_text("[]")
    queued.write()
    rejected = queued.run_cli(*command, env={"PROFILER_CONFIG": None})
    assert (rejected.exit_code, queued.sandbox.calls) == (2, [])
    assert "--defaults" in rejected.stderr
    allowed = queued.run_cli(*command, "--defaults", env={"PROFILER_CONFIG": None})
    assert (allowed.exit_code, "Rules: the defaults" in allowed.stderr) == (0, True)
    assert f"Rules: {queued.rules_path}" in queued.run_cli(*command).stderr


def test_sync_stays_within_quotas(queued, monkeypatch):
    quotas = {"read": 120, "write": 20, "run": 6}
    monkeypatch.setattr(
        workers, "WORKER_COUNT", 1
    )  # several threads make virtual time nondeterministic
    monkeypatch.setattr(rate_limiter, "CALLS_PER_MINUTE", quotas)
    queued.environ["PROFILER_RUNS_PER_MINUTE"] = "6"
    queued.dataplex.per_minute = quotas
    names = write_tables(queued, 20)
    assert queued.run_cli("sync", "--yes").exit_code == 0
    assert [queued.get_job_states(name) for name in names] == [["SUCCEEDED"]] * 20
    runs = [call.called_at for call in queued.sandbox.calls if call.name == "dataplex.run"]
    assert runs[-1] - runs[0] > 2.5 * 60
    assert 429 not in {call.status for call in queued.sandbox.calls}


def test_second_sync_completes_interrupted_sync(queued, monkeypatch):
    names = write_tables(queued, 4)
    schedule = LocalScheduler._schedule

    def interrupt_at_first_job(self, task, region):
        if task.is_poll:
            raise KeyboardInterrupt
        schedule(self, task, region)

    with monkeypatch.context() as patch:
        patch.setattr(LocalScheduler, "_schedule", interrupt_at_first_job)
        assert queued.run_cli("sync").exit_code == 130
    assert queued.run_cli("sync").exit_code == 0
    assert [queued.get_job_states(name) for name in names] == [["SUCCEEDED"]] * 4


def test_sync_retries_transient_errors_and_lost_run_response(queued):
    queued.write()
    queued.sandbox.inject_faults("bigquery.list", ApiError(503))
    queued.sandbox.inject_faults("dataplex.list", ApiError(429))
    queued.sandbox.inject_faults("dataplex.run", LostResponse())
    assert queued.run_cli("sync").exit_code == 0
    assert queued.get_job_states() == ["SUCCEEDED"]


def test_sync_stops_waiting_at_timeout(queued):
    queued.rebuild()
    queued.sandbox.timing.job_seconds = lambda: 3600
    queued.write()
    queued.wait(300)
    [outcome] = queued.run_cli_json("sync", "--timeout=5", exit_code=1)["outcomes"]
    assert (outcome["outcome"], queued.get_labels()) == ("running", build_published_labels())


@pytest.mark.parametrize(
    "permission",
    ["dataplex.datascans.run", pytest.param("bigquery.tables.get", marks=pytest.mark.slow)],
)
def test_error_shared_by_tables_is_reported_once(queued, permission):
    write_tables(queued, 8)
    queued.sandbox.denied.add(permission)
    result = queued.run_cli("sync", "--yes")
    assert result.exit_code == 1
    assert result.stdout.count(f"This needs {permission}") == 1
    assert "shop.t000 and 7 others" in result.stdout


@pytest.fixture
def large_pages(api_behaviour):
    with Harness(api_behaviour=replace(api_behaviour, max_page_size=400)) as harness:
        yield harness


def test_full_region_is_reported_by_plan_and_rejected_by_sync(large_pages):
    harness = large_pages
    for number in range(999):
        fields = {"data": {"entity": f"e{number}"}, "dataProfileSpec": {}}
        harness.dataplex.add_scan(PROJECT, "us-central1", f"lake-{number}", fields)
    write_tables(harness, 2)
    assert (
        "999 scans and 2 new, of a limit of 1,000. That is 1 too many."
        in harness.run_cli("plan").stdout
    )
    rejected = harness.run_cli("sync")
    assert (rejected.exit_code, WRITE_CALLS & set(harness.count_calls())) == (2, set())
    assert "us-central1 has no capacity for 2 new scans" in rejected.stderr
    assert "profiler prune --project=example-project --region=us-central1" in rejected.stderr
    assert harness.run_cli("sync", "shop.t000").exit_code == 0


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["shop.orders"], ["orders"]),
        (["example-project.shop.orders", "example-project:shop.orders"], ["orders"]),
        (["`example-project.shop.orders`", "`shop`.`orders`", "shop.orders$20270105"], ["orders"]),
        (["shop"], ["order lines", "orders", "注文"]),
        (["shop.order*", "shop.注?"], ["order lines", "orders", "注文"]),
        (["other-project:crm", "other-project.crm", "other-project.*.*"], ["leads"]),
        (["example.com:old.hr.staff", "example.com:old:hr"], ["staff"]),
        (["*.ev*"], ["events"]),
        ([], ["events", "order lines", "orders", "注文"]),
    ],
)
def test_table_arguments_select_expected_tables(queued_per_behaviour, arguments, expected):
    for name in ("orders", "order lines", "注文"):
        queued_per_behaviour.write(name_table(name))
    queued_per_behaviour.write(name_table("recent"), properties={"type": "VIEW"})
    queued_per_behaviour.write(name_table("events", "logs"))
    queued_per_behaviour.write(name_table("leads", "crm", "other-project"))
    queued_per_behaviour.write(name_table("staff", "hr", "example.com:old"))
    assert list(get_states(queued_per_behaviour, *arguments)) == expected


@pytest.mark.parametrize(
    ("argument", "message", "exit_code"),
    [
        ("shop.nothing", "shop.nothing: the table is gone", 1),
        ("shop.x*", "No table matches example-project.shop.x*", 2),
        ("nowhere", "Not found: Dataset example-project:nowhere", 2),
        ("*.shop.orders", "name the project", 2),
        ("a.b.c.d", "write dataset, dataset.table or project.dataset.table", 2),
        ("shop.a/b#c", "is not a table name", 2),
        ("", "is not a dataset name", 2),
    ],
)
def test_invalid_table_argument_gets_specific_error(queued, argument, message, exit_code):
    queued.write()
    result = queued.run_cli("status", argument)
    assert (result.exit_code, message in result.output) == (exit_code, True), result.output


def test_denied_dataset_is_reported_and_others_are_synced(queued):
    queued.write()
    queued.write(name_table("pay", "hr"))
    denial = ApiError(403, "Access Denied")
    queued.sandbox.faults.append(lambda call: denial if "hr" in call.path else None)
    result = queued.run_cli("sync")
    assert (result.exit_code, queued.get_job_states()) == (1, ["SUCCEEDED"])
    assert "hr.*: Could not list tables: 403" in result.stdout


@pytest.mark.parametrize(
    "command",
    [
        ["sync"],
        *(
            pytest.param(command, marks=pytest.mark.slow)
            for command in (["plan"], ["show", "shop.orders"], ["prune"])
        ),
    ],
)
def test_missing_credentials_or_project_print_one_line_error(queued, command):
    for unset, message in (
        ("PROFILER_ENDPOINT", "gcloud auth"),
        ("PROJECT_ID", "PROJECT_ID is not"),
    ):
        result = queued.run_cli(*command, env={unset: None})
        assert result.exit_code == 2
        assert message in result.stderr.splitlines()[-1]


def test_new_tables_share_one_listing_for_capacity_check(queued, monkeypatch):
    names, read_listing, full_listings = write_tables(queued, 8), Dataplex.read_listing, []

    def read_listing_slowly(client, scope, table=None):
        if table is None:
            full_listings.append(scope)
            time.sleep(0.2)  # so that all workers request the listing concurrently
        return read_listing(client, scope, table)

    monkeypatch.setattr(Dataplex, "read_listing", read_listing_slowly)
    queued.configure("tag_wait_seconds = 0")
    assert len(queued.run_cli_json("sync", "--yes")["outcomes"]) == len(names)
    assert len(full_listings) == 2  # one for planning, and one for the tasks
