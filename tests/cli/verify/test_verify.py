from pathlib import Path

import pytest
from cli.doctor.deployed_harness import SERVICE, DeployedHarness
from cli.verify.verify_runner import (
    get_failed_assumptions,
    list_failed_stages,
    run_verify,
)

from profiler.sandbox import PROJECT, LostResponse
from profiler.sandbox.api import ApiError
from profiler.sandbox.behaviour import CONTRARY
from profiler.sandbox.query_jobs import DATAFORM_ACCOUNT

from harness import Harness

STAGES = ["build", "entry", "scan", "labels", "job", "outcome", "state"]


@pytest.mark.parametrize(
    ("trigger", "api_behaviour"),
    [("audit", None), pytest.param("sink", CONTRARY, marks=pytest.mark.slow)],
)
def test_healthy_deployment_passes_each_stage_in_both_builds(trigger, api_behaviour):
    with DeployedHarness(api_behaviour, trigger) as harness:
        harness.rebuild()
        harness.add_scan("external")
        report = run_verify(harness)
    assert report["mode"] == "deployed"
    assert (list_failed_stages(report), get_failed_assumptions(report)) == ([], {})
    first_build = ["build", "entry", "scan", "job", "labels", "outcome", "state"]
    assert [stage["stage"] for stage in report["stages"]] == first_build + STAGES
    first, second = (
        {s["stage"]: s["seconds"] for s in report["stages"] if s["build"] == number}
        for number in (1, 2)
    )
    assert first["entry"] < 60 < 300 < first["scan"] < first["job"] < first["labels"]
    assert second["labels"] < 60 < second["job"] <= second["outcome"] < 150
    assert "New columns (id, day, note) wait until" in report["stderr"]
    assert harness.results.count(("profiled", "INFO")) == 1 + 4
    assert {entry["severity"] for entry in harness.logs} == {"DEBUG", "INFO"}  # no alert


@pytest.mark.parametrize(
    ("api_behaviour", "observations"),
    [
        (None, ["label changes", "lets a scan", "only that table's", "with INVALID_ARGUMENT"]),
        (CONTRARY, ["label keeps", "refuses to exclude", "table is rejected", "a second job"]),
    ],
)
def test_local_run_reports_observed_api_behaviour(api_behaviour, observations):
    with Harness("inline", api_behaviour) as harness:
        report = run_verify(harness, "--location=asia-northeast1")
    assert (report["mode"], harness.logs) == ("local", [])
    assert (list_failed_stages(report), get_failed_assumptions(report)) == ([], {})
    assert max(stage["seconds"] or 0 for stage in report["stages"]) < 100  # no wait for tags
    assert [text for text in observations if text not in str(report["assumptions"])] == []


@pytest.mark.slow
def test_summary_names_mode_and_unchecked_count(deployed, inline):
    assert deployed.run_cli("verify", "-y").stdout.endswith(
        "The deployment works from end to end.\n"
    )
    assert inline.run_cli("verify", "-y").stdout.endswith("No deployed function was tested.\n")
    inline.sandbox.denied.add("logging.privateLogEntries.list")
    assert inline.run_cli("verify", "-y").stdout.endswith("but 4 checks could not run.\n")


def test_plan_is_printed_and_nothing_is_created_without_confirmation(deployed):
    deployed.deploy('[defaults]\nexport_table = "example-project.meta.profiles"')
    result = deployed.run_cli("verify")
    assert (result.exit_code, deployed.bigquery.locations) == (2, {})
    for expected in (DATAFORM_ACCOUNT, "US cents", "waits 300 s", "meta.profiles. Those", "--yes"):
        assert expected in result.stderr


@pytest.mark.slow
def test_scratch_tables_expire_and_writer_access_keeps_owners(deployed):
    resources, datasets = [], deployed.sandbox.scripts.datasets.values()
    tables = deployed.bigquery.tables.values()
    deployed.run_before_call(
        "bigquery.delete_dataset", lambda: resources.extend([*datasets, *tables])
    )
    run_verify(deployed, "--dataset-prefix=acme-data:acme_scratch")
    dataset, *tables = resources
    assert [entry["role"] for entry in dataset["access"]] == ["OWNER", "WRITER"]
    assert dataset["access"][1]["userByEmail"] == DATAFORM_ACCOUNT
    assert [t.name.project for t in tables if "expirationTime" in t.properties] == ["acme-data"] * 4


@pytest.mark.slow
def test_local_run_uses_only_scan_location_rules(inline):
    inline.configure(
        '[defaults]\nenabled = false\nscan_project = "acme-scans"\nexport_table = "a.b.c"\n'
        '[regions]\nUS = "us-east1"'
    )
    scans = []
    inline.run_before_call("bigquery.delete_dataset", lambda: scans.extend(inline.dataplex.scans))
    assert list_failed_stages(run_verify(inline)) == []
    assert {(scan.project, scan.location) for scan in scans} == {("acme-scans", "us-east1")}
    assert not any("postScanActions" in scan.spec for scan in scans)


@pytest.mark.parametrize(
    "rules",
    [
        '[defaults]\non = ["rebuild", "incremental"]',
        '[defaults]\nrow_filter = "id > 50"',
        'tag_wait_seconds = 0\n[regions]\nUS = "us-east1"',
    ],
)
@pytest.mark.slow
def test_deployed_rules_may_differ_from_local_rules(deployed, rules):
    deployed.deploy(rules)
    deployed.rules_path.write_text("")
    assert list_failed_stages(run_verify(deployed)) == []


@pytest.mark.slow
def test_lost_responses_and_outage_create_no_duplicate(deployed):
    for call in ("create_dataset", "insert_job", "delete_dataset"):
        deployed.sandbox.inject_faults(f"bigquery.{call}", LostResponse())
    deployed.sandbox.inject_faults("logging.list", ApiError(429), ApiError(503))
    deployed.sandbox.inject_faults("dataplex.delete", LostResponse())
    assert list_failed_stages(run_verify(deployed)) == []
    assert sum(job.parent is None for job in deployed.bigquery.query_jobs.jobs.values()) == 3


@pytest.mark.parametrize(
    ("prepare", "arguments", "expected"),
    [
        (None, ["--dataset-prefix=a`; DROP"], "Cannot read"),
        (None, ["--dataset-prefix=shop.orders"], "--dataset-prefix is"),
        (None, ["--dataset-prefix=_hidden"], "--dataset-prefix is"),
        (None, ["--location=mars"], "expected US, EU or a region"),
        (None, ["--job-project=a/b"], "expected a project id"),
        (None, ["--job-project=other"], f"only the jobs in {PROJECT}"),
        (None, ["--as=me@example.com"], "The function ignores me@example.com"),
        (lambda w: w.resources.pop(SERVICE), [], "There is no function"),
        (lambda w: w.deploy("[defaults]\nenabled = false"), [], "enabled = false, in [defaults]"),
        (lambda w: w.sandbox.denied.add("dataplex.datascans.delete"), [], "could not be deleted"),
    ],
)
def test_preflight_error_exits_before_creating_dataset(deployed, prepare, arguments, expected):
    if prepare:
        prepare(deployed)
    result = deployed.run_cli("verify", "--yes", *arguments)
    assert (result.exit_code, deployed.count_calls()["bigquery.create_dataset"]) == (2, 0)
    assert expected in result.stderr


@pytest.mark.slow
def test_function_outside_cloud_run_requires_local_option(queued):
    assert "Pass --local" in queued.run_cli("verify", "--yes").stderr
    assert run_verify(queued, "--local")["mode"] == "local"


@pytest.mark.slow
def test_manual_names_every_json_field_assumption_and_topic(deployed):
    manual = (Path(__file__).parents[3] / "docs/checking.md").read_text(encoding="utf-8")
    report = run_verify(deployed)
    del report["stderr"]
    checks = deployed.run_cli_json("doctor")["checks"]
    names = {*report, *report["stages"][0], *report["assumptions"][0], *checks[0]}
    names |= {assumption["assumption"] for assumption in report["assumptions"]}
    names |= {check["topic"] for check in checks} | set(STAGES)
    assert {name for name in names if f"`{name}`" not in manual} == set()
