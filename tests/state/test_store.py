"""The state document and its bucket, through the function and the commands."""

import copy
import gzip
import json

import pytest

from profiler.sandbox import PROJECT
from profiler.sandbox.api import ApiError
from profiler.sandbox.storage import StoredObject

from dataform_builds import run_build, run_first_night, schedule, set_tags, start_build
from harness import BUCKET, DAY, ORDERS, build_published_labels, build_query

STATE_NAME = f"tables/{PROJECT}/{ORDERS.scan_id}.json"
HISTORY_NAME = f"history/{PROJECT}/{ORDERS.scan_id}.json"
PROFILED, FAILED = ("profiled", "INFO"), ("failed", "ERROR")


def use_bucket(harness, name):
    """An empty `name` unsets PROFILER_STATE_BUCKET."""
    harness.environ["PROFILER_STATE_BUCKET"] = name
    harness.configure("")


def read_history(harness):
    return gzip.decompress(harness.bucket.objects[HISTORY_NAME].content).decode()


def test_bucket_holds_readable_json_without_sql_or_cell_text(queued):
    queued.configure("[defaults]\nrow_filter = \"segment != 'confidential'\"")
    run_build(queued, build_query(extra=", 'secret-' || i % 3 AS note"), ["amount"])
    state = queued.read_state()
    assert (state["schema_version"], state["protection"]) == (3, {"columns": ["amount"]})
    stored = json.dumps(state) + read_history(queued)
    assert ("note" in stored, "secret" in stored, "confidential" in stored) == (True, False, False)


def test_task_carries_only_table_key_once_its_write_is_recorded(queued):
    run_first_night(queued)
    queued.sandbox.tasks.tasks.clear()
    run_build(queued)
    first, *later = (json.loads(task.body)["task"] for task in queued.sandbox.tasks.tasks.values())
    assert set(first) == {"table", "due_at", "write"}
    assert {key for task in later for key in task if task[key]} == {
        *("table", "due_at", "purpose", "scan_region", "run_requested_at")
    }


@pytest.mark.parametrize("protection", ["tag", "row policy"])
def test_history_loses_metrics_when_column_becomes_protected(queued, protection):
    run_first_night(queued)
    assert "segment" in read_history(queued)
    start_build(queued, tags=["segment"] * (protection == "tag"))
    queued.bigquery.tables[ORDERS].row_policies = protection == "row policy"
    queued.finish()
    assert "segment" not in read_history(queued)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"{", "truncated"), (b'{"schema_version": 4}', "schema_version is 4"), (b"[]", "Expected")],
)
def test_unusable_state_starts_no_job_and_is_not_overwritten(queued, content, cause):
    run_first_night(queued)
    queued.bucket.objects[STATE_NAME] = StoredObject(content)
    run_build(queued)
    queued.sweep()
    result = queued.run_cli("sync", "--force")
    assert (queued.results, result.exit_code) == ([FAILED] * 2, 1)
    for message in (queued.outcomes[0]["reason"], result.stdout):
        assert (f"gs://{BUCKET}/{STATE_NAME}" in message, cause in message) == (True, True)
    assert (len(queued.get_job_states()), queued.bucket.objects[STATE_NAME].content) == (1, content)


def test_corrupt_history_is_reported_and_not_overwritten(queued):
    run_first_night(queued)
    queued.bucket.objects[HISTORY_NAME] = StoredObject(b"x")
    run_build(queued)
    assert (queued.results, HISTORY_NAME in queued.outcomes[0]["reason"]) == ([FAILED], True)
    assert queued.bucket.objects[HISTORY_NAME].content == b"x"


@pytest.mark.parametrize("permission", ["storage.objects.get", "storage.objects.create"])
def test_denied_state_access_starts_no_job(queued, permission):
    run_first_night(queued)
    queued.sandbox.denied.add(permission)
    run_build(queued)
    assert (set(queued.results), len(queued.get_job_states())) == ({FAILED}, 1)
    assert f"This needs {permission}" in queued.outcomes[0]["reason"]


def test_bucket_outage_is_reported_and_loses_no_write(queued):
    run_first_night(queued)
    end = queued.clock.now() + 3000
    queued.sandbox.faults.append(
        lambda call: (
            ApiError(503) if call.name.startswith("storage") and call.called_at < end else None
        )
    )
    run_build(queued)
    assert [entry["trouble"] for entry in queued.logs if "trouble" in entry] == ["outage"]
    assert (queued.results, queued.get_labels()) == ([PROFILED], build_published_labels())


def test_labels_are_removed_although_state_cannot_be_saved(queued):
    run_first_night(queued)
    set_tags(queued, ["segment"])
    queued.sandbox.denied.add("storage.objects.create")
    queued.sweep()
    assert queued.get_labels() == {}


def test_exclusion_survives_delayed_scan_update_of_another_instance(queued):
    run_first_night(queued)
    # The first pass plans a smaller sample. A tag is recorded and dropped before its update lands.
    start_build(queued, properties={"numBytes": str(50 * 2**30)})
    schedule(queued, 11.6, set_tags, queued, ["segment"])
    schedule(queued, 12, queued.run_cli, "sync", "--timeout=1")
    schedule(queued, 16, set_tags, queued, [])
    queued.finish()
    run_build(queued)
    assert all("segment" not in job.columns for job in queued.get_scan().jobs[1:])


@pytest.mark.parametrize("cause", ["scan pruned", "scan deleted", "state deleted", "dataset moved"])
def test_exclusion_survives_loss_of_one_record(queued, cause):
    run_first_night(queued, tags=["segment"])
    match cause:
        case "scan pruned":
            assert queued.run_cli("prune", "--all", "shop.orders", "--yes").exit_code == 0
        case "scan deleted":
            queued.dataplex.regions.clear()
        case "state deleted":
            queued.bucket.objects.clear()
        case "dataset moved":
            queued.bigquery.drop(ORDERS)
            queued.bigquery.locations[PROJECT, "shop"] = "asia-northeast1"
    run_build(queued)
    assert queued.get_published_columns() == ["id", "amount"]
    if cause == "dataset moved":
        [former] = queued.run_cli_json("prune")["scans"]
        assert "us-central1" in former["scan"]


def test_stray_labels_on_our_scan_stop_neither_prune_nor_unpublishing(queued):
    run_first_night(queued)
    stray = {"profiler-published-by": "data-team", "profiler-published-00": "abc"}
    queued.get_scan().fields["labels"] |= stray
    queued.bucket.objects.clear()
    assert queued.run_cli("prune").exit_code == 0
    set_tags(queued, ["segment"])
    queued.sweep()
    assert queued.get_published_columns() == ["id", "amount"]
    assert queued.get_scan().fields["labels"]["profiler-published-by"] == "data-team"


def test_corrupt_legacy_protection_label_starts_no_job(queued):
    run_first_night(queued)
    queued.get_scan().fields["labels"]["profiler-columns-00"] = "tidied"
    queued.bucket.objects.clear()
    run_build(queued)
    assert (queued.results, len(queued.get_job_states())) == ([FAILED], 1)
    assert "profiler-columns-* of the scan" in queued.outcomes[0]["reason"]


def test_history_imports_a_bounded_number_of_jobs(queued):
    run_first_night(queued)
    for _ in range(25):
        queued.wait(DAY)
        queued.dataplex.start_job(queued.get_scan())
    queued.wait(100)
    queued.sweep()
    assert len(json.loads(read_history(queued))["builds"]) == 1 + 20


@pytest.mark.parametrize("writer", ["function", "sync"])
def test_default_bucket_is_created_by_first_writer_only(inline, writer):
    inline.sandbox.storage.buckets.clear()
    use_bucket(inline, "")
    entries = inline.write()
    assert (inline.run_cli("plan").exit_code, inline.sandbox.storage.buckets) == (0, {})
    inline.send(entries * (writer == "function"))
    output = inline.run_cli("sync").stderr if writer == "sync" else ""
    inline.finish()
    assert f"Created the state bucket gs://{BUCKET}" in output + str(inline.logs)
    access = inline.sandbox.storage.buckets[BUCKET].fields["iamConfiguration"]
    assert (access["publicAccessPrevention"], inline.get_job_states()) == (
        "enforced",
        ["SUCCEEDED"],
    )


@pytest.mark.parametrize(
    ("project", "name", "message"),
    [
        ("stranger", BUCKET, "belongs to another project"),
        (PROJECT, "custom", "Set PROFILER_STATE_BUCKET=custom"),
    ],
)
def test_default_bucket_is_refused(inline, project, name, message):
    inline.sandbox.storage.buckets.clear()
    bucket = inline.sandbox.storage.add_bucket(project, name)
    use_bucket(inline, "")
    inline.rebuild()
    assert (inline.results, message in inline.outcomes[0]["reason"]) == ([FAILED], True)
    assert message in inline.run_cli("sync").output
    assert (list(inline.sandbox.storage.buckets), bucket.objects) == ([name], {})
    assert inline.dataplex.scans == []


def test_second_bucket_is_refused_unless_state_was_copied_to_it(queued):
    run_first_night(queued, tags=["segment"])
    second = queued.sandbox.storage.add_bucket(PROJECT, "second")
    use_bucket(queued, "second")
    run_build(queued)
    assert f"keeps its state in the bucket {BUCKET}" in queued.outcomes[-1]["reason"]
    second.objects = copy.deepcopy(queued.bucket.objects)
    run_build(queued)
    assert (queued.results[-1], queued.get_published_columns()) == (PROFILED, ["id", "amount"])
    use_bucket(queued, BUCKET)
    run_build(queued)
    assert "keeps its state in the bucket second" in queued.outcomes[-1]["reason"]
