"""Outages, backlogs and lost tasks are reported, lose no write and do not multiply tasks."""

from collections import Counter

import pytest

from profiler.model.names import TableName
from profiler.sandbox import PROJECT
from profiler.sandbox.api import ApiError
from profiler.sandbox.behaviour import ApiBehaviour
from profiler.sandbox.tasks import RUN_QUEUE

from harness import ORDERS, Harness, build_published_labels, build_query


def inject_outage(harness, seconds, calls="dataplex.", code=503):
    end = harness.clock.now() + seconds
    harness.sandbox.faults.append(
        lambda call: (
            ApiError(code) if call.name.startswith(calls) and call.called_at < end else None
        )
    )


def list_alert_entries(harness, started_at):
    lines = zip(harness.logs, harness.logged_at, strict=True)
    return [(line["trouble"], (at - started_at) / 60) for line, at in lines if "trouble" in line]


def is_last_write_profiled(harness, table=ORDERS):
    return harness.get_scan(table).jobs[-1].source is harness.bigquery.tables[table]


def count_run_tasks(harness):
    return sum(name.startswith(RUN_QUEUE) for name in harness.sandbox.tasks.tasks)


def test_write_after_a_lost_poll_task_is_profiled(harness):
    harness.rebuild()
    harness.sandbox.timing.job_seconds = lambda: 900
    for _ in range(2):
        harness.send(harness.write())
        harness.wait(60)
    harness.sandbox.denied.add("dataplex.datascans.get")
    harness.wait(120)
    harness.sandbox.denied.clear()
    assert ("failed", "ERROR") in harness.results
    harness.sandbox.timing.job_seconds = lambda: 60
    harness.rebuild(query=build_query(520))
    assert (is_last_write_profiled(harness), harness.results[-1][0]) == (True, "profiled")


@pytest.mark.parametrize("may_read_tasks", [True, False])
@pytest.mark.parametrize("lost_task_count", [1, 6])
def test_write_after_lost_run_tasks_is_profiled(queued, lost_task_count, may_read_tasks):
    queued.rebuild()
    queued.sandbox.denied |= {"dataplex.datascans.run"}
    queued.sandbox.denied |= set() if may_read_tasks else {"cloudtasks.tasks.get"}
    for _ in range(lost_task_count):
        queued.rebuild()
    queued.sandbox.denied.discard("dataplex.datascans.run")
    queued.rebuild()
    assert queued.results[1:] == [("failed", "ERROR")] * lost_task_count + [("profiled", "INFO")]


@pytest.mark.parametrize(
    ("calls", "code"), [("dataplex.", 503), ("dataplex.run", 429), ("dataplex.get_job", 500)]
)
def test_outage_is_reported_and_its_retries_do_not_accumulate(queued, calls, code):
    queued.rebuild()
    started_at = queued.clock.now()
    inject_outage(queued, 4 * 3600, calls, code)
    for _ in range(15):
        queued.send(queued.write()[-2:])
        queued.wait(900)
    queued.finish()
    (kind, minutes), *_ = list_alert_entries(queued, started_at)
    assert (kind, 15 <= minutes <= 30) == ("outage", True)
    if calls != "dataplex.get_job":  # then jobs go on starting, and each has its own follower
        by_hour = Counter((call.called_at - started_at) // 3600 for call in queued.sandbox.calls)
        assert by_hour[3] <= 1.1 * by_hour[1]
        assert len(list_alert_entries(queued, started_at)) <= 5
    assert (is_last_write_profiled(queued), queued.get_labels()) == (True, build_published_labels())
    assert "failed" not in dict(queued.results)


def test_write_during_an_outage_does_not_restart_the_backoff(queued):
    queued.rebuild()
    inject_outage(queued, 7200)
    queued.send(queued.write())
    queued.wait(3000)
    earlier_count = queued.count_calls()["dataplex.list"]
    queued.send(queued.write())
    queued.wait(290)
    # The write's first attempt, and at most one retry on the table's 300-second grid.
    assert queued.count_calls()["dataplex.list"] - earlier_count in (1, 2)


def test_short_outage_raises_no_alert(queued):
    queued.rebuild()
    inject_outage(queued, 600)
    queued.rebuild()
    assert {line["severity"] for line in queued.logs} == {"DEBUG", "INFO"}


def test_table_has_one_task_in_the_run_queue_however_often_it_is_written(queued):
    queued.rebuild()
    queued.sandbox.tasks.queues[RUN_QUEUE].next_slot = queued.clock.now() + 1900
    for _ in range(6):
        queued.send(queued.write()[-2:])
        queued.wait(300)
    queued.finish()
    assert (
        count_run_tasks(queued),
        len(queued.get_job_states()),
        is_last_write_profiled(queued),
    ) == (
        2,
        2,
        True,
    )
    assert list_alert_entries(queued, 0) == []


def test_frequently_written_tables_do_not_starve_the_others(queued):
    busy = [TableName(PROJECT, "busy", f"t{number}") for number in range(6)]
    for table in (ORDERS, *busy):
        queued.send(queued.write(table)[-2:])
    queued.finish()
    queued.sandbox.tasks.queues[RUN_QUEUE].per_second = 1 / 100  # half of what they would need
    for _ in range(24):
        for table in busy:
            queued.send(queued.write(table)[-2:])
            queued.wait(50)
    queued.rebuild()
    assert queued.get_scan().jobs[-1].created_at - queued.bigquery.tables[ORDERS].written_at < 800
    assert count_run_tasks(queued) <= 1.2 * queued.count_calls()["dataplex.run"]
    assert all(is_last_write_profiled(queued, table) for table in busy)


@pytest.mark.parametrize("written_again", [False, True])
def test_backlog_is_reported(queued, written_again):
    queued.rebuild()
    started_at = queued.clock.now()
    queued.sandbox.tasks.queues[RUN_QUEUE].next_slot = started_at + (
        9000 if written_again else 3000
    )
    queued.send(queued.write())
    if written_again:  # which shows the backlog although the queue does not move
        queued.wait(3000)
        queued.send(queued.write())
    queued.finish()
    (kind, minutes), *_ = list_alert_entries(queued, started_at)
    assert (kind, round(minutes)) == ("backlog", 50)


def test_duplicate_deliveries_do_not_multiply_tasks_during_a_long_script():
    with Harness("queued", ApiBehaviour(task_names_kept_seconds=0)) as harness:
        harness.rebuild()
        deliver, delivered = harness.sandbox.tasks.deliver, []

        def deliver_twice(task):
            delivered.append(task)
            if len(delivered) < 200:
                harness.clock.call_at(harness.clock.now() + 100, lambda: deliver(task))
            return deliver(task)

        harness.sandbox.tasks.deliver = deliver_twice
        script = harness.bigquery.begin_script(ORDERS)
        harness.send(harness.write(script=script))
        harness.wait(1200)
        earlier = len(delivered)
        harness.wait(600)
        assert len(delivered) - earlier == 10  # one poll a minute, as with no duplicates
        harness.sandbox.tasks.deliver = deliver
        harness.bigquery.end_script(script)
        harness.finish()
        assert harness.get_job_states() == ["SUCCEEDED"] * 2
