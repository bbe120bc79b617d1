"""Injects a fault into each stage and each assumption."""

import dataclasses

import pytest
from cli.doctor.deployed_harness import BUCKET, SINK, DeployedHarness
from cli.verify.verify_runner import (
    get_failed_assumptions,
    get_failure_finding,
    list_failed_stages,
    run_verify,
)

from profiler.planning import write_log
from profiler.sandbox import PROJECT, audit, scanning
from profiler.sandbox.api import ApiError
from profiler.sandbox.behaviour import CONTRARY
from profiler.sandbox.deployment import get_service_agent
from profiler.sandbox.tasks import STEP_QUEUE


def deny_caller(permission):
    return lambda harness: harness.sandbox.denied.add(permission)


def deny_function(permission):
    return lambda harness: harness.denied_to_function.add(permission)


def delete_trigger(harness):
    del harness.resources[harness.trigger]


def pause_queue(harness):
    harness.sandbox.tasks.queues[STEP_QUEUE].state = "PAUSED"
    harness.sandbox.tasks.deliver = lambda _: 200  # the sandbox's own queues do not pause


def use_unlisted_account(harness):
    harness.sandbox.scripts.account = "acme@example.com"


def exclude_dataset(harness):
    harness.deploy('[[tables]]\nmatch = "*.profiler_*.*"\nenabled = false')
    harness.rules_path.write_text("")


def deny_service_agent(harness):
    message = f"No bigquery.jobs.create permission in {PROJECT}."
    harness.dataplex.runner.planned_results.extend([("FAILED", message)] * 3)


def prolong_jobs(harness):
    harness.sandbox.timing.job_seconds = lambda: 3000


def drop_outcome_logs(harness):
    log = harness.write_log
    harness.write_log = lambda **entry: "outcome" in entry["jsonPayload"] or log(**entry)


def backdate_state(harness):
    def backdate_objects(call):
        for stored in harness.bucket.objects.values() if call.name == "storage.get_object" else ():
            stored.written_at = 1

    harness.sandbox.faults.append(backdate_objects)


FAULTS = [
    (backdate_state, "state", "was not written", f"gs://{BUCKET}/tables/{PROJECT}/dp-"),
    (deny_caller("bigquery.datasets.create"), "build", "dataset was not created", "bigquery.user"),
    (deny_caller("bigquery.jobs.create"), "build", "script did not run", "bigquery.jobUser"),
    (delete_trigger, "entry", "problem with the trigger", "$ ./deploy.sh"),
    (pause_queue, "entry", "problem with the queues", "$ gcloud tasks queues resume"),
    (use_unlisted_account, "entry", "not in SA_DATAFORM", ",acme@example.com ./deploy.sh"),
    (exclude_dataset, "entry", "rules exclude the scratch", "[[tables]] number 1"),
    (
        deny_function("bigquery.tables.get"),
        "scan",
        "DATASETS",
        f'{PROJECT}.profiler_verify_*" ./deploy',
    ),
    (deny_function("dataplex.datascans.create"), "scan", "lacks a permission.", "$ ./deploy.sh"),
    (deny_function("bigquery.tables.update"), "labels", "DATASETS", "bigquery.tables.update"),
    (
        deny_function("dataplex.datascans.run"),
        "job",
        "lacks a permission.",
        "dataplex.datascans.run",
    ),
    (
        deny_service_agent,
        "job",
        "service agent",
        f"serviceAccount:{get_service_agent('dataplex', PROJECT)}",
    ),
    (prolong_jobs, "job", "job stage timed out", "--timeout"),
    (drop_outcome_logs, "outcome", "outcome stage timed out", "--timeout"),
]


QUICK_FAULTS = (backdate_state, delete_trigger, use_unlisted_account, deny_service_agent)


@pytest.mark.parametrize("api_behaviour", [None, pytest.param(CONTRARY, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("inject_fault", "stage", "expected", "fix"),
    [pytest.param(*f, marks=() if f[0] in QUICK_FAULTS else pytest.mark.slow) for f in FAULTS],
)
def test_failed_stage_is_reported_with_its_fix(api_behaviour, inject_fault, stage, expected, fix):
    with DeployedHarness(api_behaviour) as harness:
        inject_fault(harness)
        report = run_verify(harness, "--timeout=5", exit_code=1)
    assert list_failed_stages(report) == [(1, stage, "problem")]
    assert report["stages"][-1]["stage"] == stage
    assert expected in get_failure_finding(report)
    assert fix in report["stderr"]
    assert False not in get_failed_assumptions(report).values()


@pytest.mark.slow
def test_sink_disabled_after_first_build_fails_second_build():
    with DeployedHarness(trigger="sink") as harness:
        harness.run_before_call(
            "dataplex.run", lambda: harness.resources[SINK].update(disabled=True)
        )
        report = run_verify(harness, exit_code=1)
    assert list_failed_stages(report) == [(2, "entry", "problem")]
    assert "problem with the sink" in get_failure_finding(report)


@pytest.mark.slow
def test_known_delivery_fault_ends_wait_before_timeout(deployed):
    deployed.sandbox.logs.route_entry = lambda _: None
    deployed.sandbox.denied.add("cloudtasks.queues.get")
    started_at = deployed.clock.now()
    assert "A new trigger or sink can take" in get_failure_finding(
        run_verify(deployed, exit_code=1)
    )
    assert deployed.clock.now() - started_at > 600
    delete_trigger(deployed)
    started_at = deployed.clock.now()
    assert "problem with the trigger" in get_failure_finding(run_verify(deployed, exit_code=1))
    assert deployed.clock.now() - started_at < 400


@pytest.mark.slow
def test_job_started_before_script_end_fails_job_stage(deployed, monkeypatch):
    def ignore_script(state, *_):
        for write in state.writes:
            write.result = "succeeded"

    monkeypatch.setattr(write_log, "update_script_results", ignore_script)
    deployed.sandbox.scripts.statement_seconds = 40
    deployed.deploy("tag_wait_seconds = 0")
    report = run_verify(deployed, exit_code=1)
    assert list_failed_stages(report) == [(1, "job", "problem")]
    assert "started before the script had ended" in get_failure_finding(report)


@pytest.mark.slow
def test_function_without_jobs_get_permission_cannot_profile_new_table(deployed):
    deployed.denied_to_function.add("bigquery.jobs.get")
    report = run_verify(deployed, exit_code=1)
    assert list_failed_stages(report) == [(1, "entry", "warning"), (1, "scan", "problem")]
    assert report["stages"][1]["permissions"] == ["bigquery.jobs.get"]


@pytest.mark.slow
def test_postponed_second_job_is_unchecked(deployed):
    deployed.deploy("[defaults]\nmin_interval_minutes = 600")
    assert list_failed_stages(run_verify(deployed)) == [(2, "job", "unchecked")]


@pytest.mark.slow
def test_unreadable_log_leaves_only_outcome_unchecked(deployed):
    deployed.sandbox.denied |= {"logging.logEntries.list", "run.services.get"}
    deployed.sandbox.logs.route_entry = lambda entry: deployed.send([entry], after=400)
    report = run_verify(deployed)
    assert list_failed_stages(report) == [(1, "outcome", "unchecked"), (2, "outcome", "unchecked")]
    assert get_failed_assumptions(report) == {"script_entry": None, "merge_entry": None}


@pytest.mark.parametrize(
    ("permission", "stage"),
    [
        ("dataplex.datascans.create", "scan"),
        ("bigquery.tables.update", "labels"),
        ("dataplex.datascans.run", "job"),
    ],
)
@pytest.mark.slow
def test_local_run_reports_failed_stage_and_permission(inline, permission, stage):
    inline.sandbox.denied.add(permission)
    report = run_verify(inline, exit_code=1)
    assert list_failed_stages(report) == [(1, stage, "problem")]
    assert permission in report["stages"][-1]["permissions"]


def test_failed_script_fails_build_stage(inline):
    inline.run_before_call("bigquery.insert_job", inline.bigquery.locations.clear)
    report = run_verify(inline, exit_code=1)
    assert (list_failed_stages(report), report["assumptions"]) == ([(1, "build", "problem")], [])
    assert "The script failed" in report["stderr"]


def alter_entries(monkeypatch, statement, alter):
    def list_entries(job, original=audit.create_statement_entries):
        entries = original(job)
        if job.statement == statement:
            alter(entries[-1]["protoPayload"]["metadata"]["jobChange"]["job"])
        return entries

    monkeypatch.setattr(audit, "create_statement_entries", list_entries)


def remove_destination(job):
    del job["jobConfig"]["queryConfig"]["destinationTable"]


def test_rebuild_entry_without_destination_fails_entry_stage(inline, monkeypatch):
    alter_entries(monkeypatch, "CREATE_TABLE_AS_SELECT", remove_destination)
    report = run_verify(inline, exit_code=1)
    assert list_failed_stages(report) == [(1, "entry", "problem")]
    assert get_failed_assumptions(report)["script_entry"] is False
    assert "no valid destination table" in report["stderr"]


@pytest.mark.slow
def test_merge_entry_without_destination_fails_assumption(inline, monkeypatch):
    alter_entries(monkeypatch, "MERGE", remove_destination)
    assert get_failed_assumptions(run_verify(inline, exit_code=1)) == {"merge_entry": False}


@pytest.mark.slow
def test_rejected_japanese_name_fails_assumption(deployed, monkeypatch):
    def reject_non_ascii_name(scan, original=deployed.dataplex._find_source_error):
        return original(scan) if str(scan.table).isascii() else ApiError(400, f"Bad {scan.table}.")

    monkeypatch.setattr(deployed.dataplex, "_find_source_error", reject_non_ascii_name)
    report = run_verify(deployed, exit_code=1)
    assert (list_failed_stages(report), get_failed_assumptions(report)) == (
        [],
        {"japanese_name": False},
    )
    assert "the stage `scan`" in report["assumptions"][0]["seen"]


@pytest.mark.slow
def test_ineffective_partition_filter_fails_assumption(inline, monkeypatch):
    monkeypatch.setattr(scanning, "_prunes_partitions", lambda *_: False)
    report = run_verify(inline, exit_code=1)
    assert (list_failed_stages(report), get_failed_assumptions(report)) == (
        [],
        {"partition_filter": False},
    )


@pytest.mark.slow
def test_list_filter_that_hides_scan_fails_assumption(inline):
    [route] = [route for route in inline.sandbox.routes if route.name == "dataplex.list"]

    def list_without_filtered_scans(request):
        return {} if "filter" in request.query else route.handler(request)

    inline.sandbox.routes.insert(0, dataclasses.replace(route, handler=list_without_filtered_scans))
    assert get_failed_assumptions(run_verify(inline, exit_code=1)) == {"list_filter": False}


@pytest.mark.parametrize(("status", "is_supported"), [(409, True), (429, True), (403, False)])
@pytest.mark.slow
def test_concurrent_run_support_depends_on_rejection_status(inline, status, is_supported):
    inline.dataplex._api_behaviour = dataclasses.replace(
        inline.sandbox.api_behaviour, run_while_active=status
    )
    report = run_verify(inline, exit_code=0 if is_supported else 1)
    assert get_failed_assumptions(report) == ({} if is_supported else {"run_during_job": False})
