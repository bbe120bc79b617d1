"""`plan`, `status` and `sync` share one planner, so they agree on randomly generated states."""

import random
from collections import Counter

import pytest

from profiler.model.formatting import format_timestamp
from profiler.model.names import TableName
from profiler.sandbox import PROJECT
from profiler.sandbox.behaviour import CONTRARY, ApiBehaviour
from profiler.sandbox.bigquery import POLICY_TAG

from harness import Harness, build_query

TABLES = [TableName(PROJECT, "shop", f"t{number}") for number in range(4)]
RULES = [
    "",
    "min_interval_minutes = 600",
    'exclude_columns = ["amount"]',
    'exclude_columns = ["*"]',
    'allow_columns = ["segment"]',
    "sampling_percent = 50",
    "allow_row_security = true",
    "enabled = false",
]
EXTERNAL_SPECS = [{}, {"excludeFields": {"fieldNames": ["segment"]}}, {"samplingPercent": 1}]
WRITE_CALLS = {
    "bigquery.patch",
    "dataplex.create",
    "dataplex.update",
    "dataplex.run",
    "dataplex.cancel",
}


def apply_random_event(harness, table, choose):
    def add_external_scan():
        scan = harness.add_scan(
            f"by-{len(harness.dataplex.scans)}", table, spec=choose(EXTERNAL_SPECS)
        )
        if choose([True, False]):
            harness.dataplex.start_job(scan)

    def fail_job():
        harness.dataplex.runner.planned_results.append(("FAILED", "Internal error"))
        harness.rebuild(table)
        harness.dataplex.runner.planned_results.clear()

    def change_rules():
        sections = (f'[[tables]]\nmatch = "{name}"\n{choose(RULES)}\n' for name in TABLES)
        harness.configure("".join(sections))

    queries = [build_query(), build_query(), build_query(0), build_query(extra=", i AS region")]
    stored = harness.bigquery.tables[table]
    actions = [
        lambda: harness.rebuild(table),
        lambda: harness.rebuild(table, choose(queries), columns={}),
        lambda: harness.write(table, choose(queries), columns={}),
        lambda: harness.bigquery.append(table, f"FROM {stored.rows.relation}"),
        lambda: harness.bigquery.update_metadata(table, columns={"segment": POLICY_TAG}),
        lambda: harness.bigquery.update_metadata(table, labels=dict.fromkeys(stored.labels)),
        lambda: harness.bigquery.update_metadata(table, labels={"profiler": choose(["off", None])}),
        lambda: setattr(stored, "row_policies", True),
        add_external_scan,
        fail_job,
        change_rules,
        change_rules,
    ]
    choose(actions)()
    harness.wait(choose([5, 400]))


def count_jobs(harness):
    return Counter((scan.table, scan.id) for scan in harness.dataplex.scans for _ in scan.jobs)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 20))]
)
def test_sync_executes_actions_of_plan(seed):
    choose = random.Random(seed).choice
    with Harness("queued", choose([ApiBehaviour(), CONTRARY])) as harness:
        for table in TABLES:
            choose([harness.write, harness.rebuild])(table)
        for _ in range(12):
            apply_random_event(harness, choose(TABLES), choose)
        harness.wait(100)

        planned = dict(zip(TABLES, harness.run_cli_json("plan")["tables"], strict=True))
        jobs_before, scans_before = (
            count_jobs(harness),
            {scan.id for scan in harness.dataplex.scans},
        )
        harness.sandbox.calls.clear()
        harness.run_cli_json("sync")

        expected_jobs = [
            (t, plan["scan"]) for t, plan in planned.items() if plan["action"] == "profile"
        ]
        assert count_jobs(harness) - jobs_before == Counter(expected_jobs)
        tables_with_new_scan = {
            scan.table for scan in harness.dataplex.scans if scan.id not in scans_before
        }
        assert tables_with_new_scan == {
            table for table, plan in planned.items() if plan["creates_scan"]
        }
        written_paths = [
            str(call.path) for call in harness.sandbox.calls if call.name in WRITE_CALLS
        ]
        for table, plan in planned.items():
            if plan["action"] in ("none", "skip"):
                assert not [path for path in written_paths if table.table in path]
            if plan["action"] == "profile" and not plan["foreign_scan"]:
                job, schema = (
                    harness.get_scan(table).jobs[-1],
                    harness.bigquery.tables[table].rows.schema,
                )
                assert {*job.columns} == {field["name"] for field in schema} - {*plan["left_out"]}
                assert job.spec.get("samplingPercent", 100) == plan["sampling_percent"]
        assert {plan["action"] for plan in harness.run_cli_json("plan")["tables"]} <= {
            "none",
            "skip",
        }


def test_table_within_min_interval_passes_check_and_reports_due_time(queued_per_behaviour):
    harness = queued_per_behaviour
    harness.configure("[defaults]\nmin_interval_minutes = 600")
    harness.rebuild()
    harness.write()
    [planned] = harness.run_cli_json("plan")["tables"]
    assert (planned["state"], planned["action"]) == ("postponed", "label")
    assert planned["due_at"] == format_timestamp(harness.get_scan().jobs[0].created_at + 36001)
    assert (harness.run_cli("sync").exit_code, harness.get_job_states()) == (0, ["SUCCEEDED"])
    result = harness.run_cli("status", "--check")
    assert (result.exit_code, planned["due_at"] in result.stdout) == (0, True)
    harness.wait(36000)
    assert harness.run_cli("status", "--check").exit_code == 1
