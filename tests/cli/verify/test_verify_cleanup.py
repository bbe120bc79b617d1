import shlex
import signal
import threading
from functools import partial

import pytest
from cli.doctor.deployed_harness import DeployedHarness
from cli.verify.verify_runner import (
    list_failed_stages,
    run_verify,
    snapshot_resources,
)

from profiler.model.resources import MANAGED_LABELS
from profiler.sandbox import PROJECT
from profiler.sandbox.api import ApiError
from profiler.sandbox.behaviour import CONTRARY
from profiler.sandbox.clock import VirtualClock

from harness import Harness


@pytest.fixture
def schedule_signal(monkeypatch):
    """Return a function that signals this process at the first sleep after `condition` holds."""
    conditions, original = [], VirtualClock.sleep_until

    def sleep_until(clock, timestamp):
        is_command = threading.current_thread() is threading.main_thread()
        is_api_latency = timestamp - clock.now() < 0.2
        if is_command and not is_api_latency and conditions and conditions[0][0]():
            signal.raise_signal(conditions.pop(0)[1])
        original(clock, timestamp)

    monkeypatch.setattr(VirtualClock, "sleep_until", sleep_until)
    # A shell starts a background job with Ctrl-C ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda condition, signal_number=signal.SIGINT: conditions.append(
        (condition, signal_number)
    )
    signal.signal(signal.SIGINT, handler)


INTERRUPT_POINTS = {
    "during the script": lambda harness: harness.bigquery.tables,
    "while the scans are created": lambda harness: harness.dataplex.scans,
    "during a job": lambda harness: any(scan.jobs for scan in harness.dataplex.scans),
    "during the experiments": lambda harness: len(harness.dataplex.scans) == 4,
}


@pytest.mark.parametrize("create_harness", [DeployedHarness, partial(Harness, "inline")])
@pytest.mark.parametrize(
    ("point", "api_behaviour"), list(zip(INTERRUPT_POINTS, [None, CONTRARY] * 2, strict=True))
)
@pytest.mark.slow
def test_sigint_deletes_all_created_resources(
    api_behaviour, schedule_signal, create_harness, point
):
    with create_harness(api_behaviour) as harness:
        schedule_signal(lambda: INTERRUPT_POINTS[point](harness))
        report = run_verify(harness, exit_code=130)
    assert (report["interrupted"], report["left_behind"]) == (True, [])
    assert not [entry for entry in harness.logs if entry["severity"] == "ERROR"]


def test_sigterm_cleans_up_and_restores_handler(inline, schedule_signal):
    original = signal.getsignal(signal.SIGTERM)
    schedule_signal(lambda: inline.dataplex.scans, signal.SIGTERM)
    assert run_verify(inline, exit_code=130)["interrupted"]
    assert signal.getsignal(signal.SIGTERM) == original


def test_cleanup_deletes_scan_created_after_dataset_deletion(deployed, schedule_signal):
    def schedule_scan_creation():
        table = next(iter(deployed.bigquery.tables))
        fields = {"data": {"resource": table.resource}, "dataProfileSpec": {}}
        fields["labels"] = MANAGED_LABELS
        add_scan = partial(deployed.dataplex.add_scan, PROJECT, "us-east1", table.scan_id, fields)
        deployed.clock.call_at(deployed.clock.now() + 20, add_scan)

    schedule_signal(lambda: deployed.bigquery.tables)
    deployed.run_before_call("bigquery.delete_dataset", schedule_scan_creation)
    assert (
        "Deleted the dataset, its state and 1 scan."
        in run_verify(deployed, exit_code=130)["stderr"]
    )


def test_cleanup_keeps_external_scan_of_scratch_table(inline):
    def add_external_scan():
        data = {"resource": next(iter(inline.bigquery.tables)).resource}
        inline.dataplex.add_scan(
            PROJECT, "us-central1", "external", {"data": data, "dataProfileSpec": {}}
        )

    inline.run_before_call("bigquery.delete_dataset", add_external_scan)
    run_verify(inline, has_leftovers=True)
    assert [scan.id for scan in inline.dataplex.scans] == ["external"]


def test_second_sigint_prints_command_that_completes_cleanup(inline, schedule_signal):
    resources = snapshot_resources(inline)
    schedule_signal(lambda: inline.dataplex.scans)  # they are still being created
    schedule_signal(lambda: True)
    report = run_verify(inline, exit_code=130, has_leftovers=True)
    assert report["left_behind"] == ["scan", "state"]
    command = shlex.split(report["stderr"].partition("$ profiler ")[2].splitlines()[0])
    inline.wait(10)
    assert inline.run_cli(*command).exit_code == 0
    assert snapshot_resources(inline)[:3] == resources[:3]  # all but the state objects


@pytest.mark.slow
def test_failed_dataset_deletion_is_problem_and_scans_are_deleted(inline):
    inline.sandbox.inject_faults("bigquery.delete_dataset", ApiError(403))
    report = run_verify(inline, exit_code=1, has_leftovers=True)
    [(project, dataset)] = inline.bigquery.locations
    assert (report["left_behind"], inline.dataplex.scans) == (["dataset"], [])
    assert f"$ bq rm -r -d {project}:{dataset}" in report["stderr"]


def test_denied_state_access_is_unchecked_and_prints_delete_command(inline):
    for call in ("storage.get_object", "storage.delete"):
        inline.sandbox.inject_faults(call, *[ApiError(403)] * 4)
    report = run_verify(inline, exit_code=1, has_leftovers=True)
    assert list_failed_stages(report) == [(1, "state", "unchecked"), (2, "state", "unchecked")]
    assert (report["left_behind"], inline.dataplex.scans) == (["state"], [])
    [(name, bucket)] = inline.sandbox.storage.buckets.items()
    assert {f"gs://{name}/{key}" for key in bucket.objects} <= set(report["stderr"].split())
