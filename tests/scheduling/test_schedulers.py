"""Behaviour that is specific to the Cloud Tasks scheduler or the inline scheduler."""

import json

import pytest

from profiler.events import TASK_EVENT
from profiler.model.names import TableName
from profiler.sandbox import PROJECT, LostResponse
from profiler.sandbox.api import ApiError
from profiler.sandbox.audit import create_event_headers
from profiler.sandbox.bigquery import POLICY_TAG
from profiler.sandbox.tasks import RUN_QUEUE

from harness import build_published_labels

TASK_HEADERS = {"ce-specversion": "1.0", "ce-id": "1", "ce-source": "test", "ce-type": TASK_EVENT}
# A task in flight, as version 1 writes it. Every later release must still execute it.
VERSION_1 = {
    "table": {"project": "example-project", "dataset": "shop", "table": "orders"},
    "cause": "rebuild",
    "written_at": 1800000003,
    "due": 1800000013.0,
    "deadline": 1800086402.01,
}


def post_write(harness, entries):
    return harness.post(create_event_headers(entries[-2]), json.dumps(entries[-2]))


def post_task(harness, version=1, **changes):
    return harness.post(TASK_HEADERS, json.dumps({"version": version, "step": VERSION_1 | changes}))


def test_audit_handler_makes_one_call_and_a_repeated_event_no_second_task(queued):
    entries = queued.write()
    assert post_write(queued, entries) == 200
    assert queued.count_calls() == {"tasks.create": 1}
    queued.wait(2)
    assert (post_write(queued, entries), len(queued.sandbox.tasks.tasks)) == (200, 1)


def test_version_1_task_is_executed(queued):
    queued.write()
    queued.wait(13)
    post_task(queued)
    queued.finish()
    assert (queued.get_job_states(), queued.get_labels()) == (
        ["SUCCEEDED"],
        build_published_labels(),
    )


@pytest.mark.parametrize(
    "fault",
    [ApiError(503), ApiError(403), ApiError(404), ApiError(409, status="ABORTED"), LostResponse()],
)
def test_failed_enqueue_causes_redelivery(queued, fault):
    queued.sandbox.inject_faults("tasks.create", fault)
    entries = queued.write()
    assert [post_write(queued, entries) for _ in range(3)] == [500, 200, 200]
    queued.finish()
    assert queued.results == [("profiled", "INFO")]


def test_duplicate_delivery_creates_no_duplicate_follow_ups(queued):
    queued.rebuild()
    once = len(queued.sandbox.tasks.tasks)
    deliver, other = queued.sandbox.tasks.deliver, TableName(PROJECT, "shop", "other")
    queued.sandbox.tasks.deliver = lambda task: max(deliver(task), deliver(task))
    queued.rebuild(other)
    assert queued.get_job_states(other) == ["SUCCEEDED"]
    assert len(queued.sandbox.tasks.tasks) - once <= 3 * once  # and not 2 ** once


def test_only_a_run_task_uses_the_run_queue(queued):
    entries = queued.write()
    queued.send(entries)
    queued.send(entries, after=7200)
    queued.finish()
    in_run_queue = [t for t in queued.sandbox.tasks.tasks.values() if t.name.startswith(RUN_QUEUE)]
    assert [json.loads(task.body)["task"]["purpose"] for task in in_run_queue] == ["run"]


def test_labels_do_not_wait_in_the_run_queue(queued):
    queued.rebuild()
    queued.sandbox.tasks.queues[RUN_QUEUE].next_slot = queued.clock.now() + 1800
    queued.send(queued.write())
    queued.wait(15)
    assert (queued.get_labels(), len(queued.get_job_states())) == (build_published_labels(), 1)
    queued.finish()
    assert len(queued.get_job_states()) == 2


@pytest.mark.parametrize(("job_seconds", "max_call_count"), [(180, 14), (3600, 24)])
def test_long_job_takes_few_calls_and_no_error(queued, job_seconds, max_call_count):
    queued.rebuild()
    queued.sandbox.calls.clear()
    queued.sandbox.timing.job_seconds = lambda: job_seconds
    queued.rebuild()
    assert (
        sum(n for name, n in queued.count_calls().items() if name.startswith("dataplex"))
        <= max_call_count
    )
    assert (queued.results[-1], set(queued.statuses)) == (("profiled", "INFO"), {200})


def test_writes_during_a_long_job_share_one_task(queued):
    queued.configure("tag_wait_seconds = 0")
    queued.sandbox.timing.job_seconds = lambda: 1200
    for _ in range(10):
        queued.send(queued.write())
        queued.wait(60)
    queued.finish()
    assert (queued.get_job_states(), len(queued.outcomes)) == (["SUCCEEDED"] * 2, 2)


def test_job_that_never_ends_is_reported(queued):
    queued.sandbox.timing.job_seconds = lambda: 10**6
    queued.configure("poll_seconds = 600")
    queued.rebuild()
    assert queued.results == [("failed", "ERROR")]
    assert "The job has not ended" in queued.outcomes[0]["reason"]


def test_failed_follow_up_enqueue_is_retried_and_then_reported(queued):
    queued.sandbox.tasks.queues[RUN_QUEUE.replace("runs", "steps")].max_backoff = 7200
    del queued.sandbox.tasks.queues[RUN_QUEUE]
    queued.rebuild()
    assert (500 in queued.statuses, queued.results) == (True, [("failed", "ERROR")])
    assert "Queue does not exist" in queued.outcomes[0]["reason"]


def test_task_of_a_newer_version_is_retried(queued):
    assert (post_task(queued, version=4, novelty=1), queued.sandbox.calls) == (500, [])


@pytest.mark.parametrize(
    "changes",
    [
        {"table": VERSION_1["table"] | {"table": "../../x"}},
        {"operation": "projects/p/locations/l/lakes/x"},
        {"cause": "force"},
        {"written_at": None},
        {"due": 1e300},
        {"version": 0},
    ],
)
def test_invalid_task_is_dropped_without_a_call(queued, changes):
    assert (post_task(queued, **changes), queued.sandbox.calls) == (200, [])
    assert [(entry["severity"], entry["message"]) for entry in queued.logs] == [
        ("WARNING", "ignored")
    ]


def test_inline_leaves_a_long_job_running_with_the_labels_on(inline):
    inline.rebuild()
    inline.logs.clear()
    inline.sandbox.timing.job_seconds = lambda: 3600
    entries, started_at = inline.write(), inline.clock.now()
    assert post_write(inline, entries) == 200
    assert 470 < inline.clock.now() - started_at < 500
    assert (inline.results, inline.get_labels()) == (
        [("running", "INFO")],
        build_published_labels(),
    )


def test_inline_requests_redelivery_if_the_labels_wait_for_a_long_job(inline):
    inline.rebuild()
    inline.sandbox.timing.job_seconds = lambda: 900
    inline.rebuild(columns={"segment": POLICY_TAG})
    assert (500 in inline.statuses, len(inline.get_job_states()), inline.get_labels()) == (
        True,
        2,
        build_published_labels(),
    )


def test_inline_does_not_drop_a_task(inline):
    assert post_task(inline) == 500
