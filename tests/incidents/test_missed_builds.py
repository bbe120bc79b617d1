"""Builds that do not come, and tables that are gone."""

import itertools
import random
from datetime import UTC, datetime

import pytest

from profiler.incidents.schedules import HOUR, learn_schedule

from harness import DAY
from pipelines import Pipeline, get_name, list_entries, list_open_trees, list_trees

slow = pytest.mark.slow
MONDAY = datetime(2027, 1, 4, 2, tzinfo=UTC).timestamp()
WEEKDAYS = [day * 24 for day in range(40) if day % 7 < 5]
MONTHS = [day * 24 for day in (0, 31, 59, 90, 120, 151)]
RANDOM_GAPS = random.Random(0).choices(range(1, 72), k=40)


def get_kinds(entries):
    return [change["kind"] for entry in entries for change in entry["changes"]]


@pytest.mark.parametrize(
    ("build_hours", "expected_gap_hours"),
    [
        pytest.param(range(48), 1, id="hourly"),
        pytest.param(range(0, 6 * 24, 24), 24, id="nightly"),
        pytest.param([*range(0, 30 * 24, 24), 29 * 24 + 9], 15, id="after a manual run"),
        pytest.param(WEEKDAYS[:9], 24, id="Thursday"),
        pytest.param(WEEKDAYS[:10], 72, id="Friday"),
        pytest.param(WEEKDAYS[2:10], 72, id="Friday after one weekend"),
        pytest.param([d + h for d in WEEKDAYS[:10] for h in range(9)], 64, id="office hours"),
        pytest.param(range(0, 6 * 168, 168), 168, id="weekly"),
        pytest.param(MONTHS, 31 * 24, id="monthly"),
        pytest.param(range(0, 5 * 24, 24), None, id="too few builds"),
        pytest.param(list(itertools.accumulate(RANDOM_GAPS)), None, id="irregular"),
        pytest.param([*range(0, 961, 24), 960 + 168, 960 + 336], None, id="changed schedule"),
    ],
)
def test_schedule_predicts_next_build(build_hours, expected_gap_hours):
    times = [MONDAY + hour * HOUR for hour in build_hours]
    schedule = learn_schedule(times)
    assert (schedule and (schedule.expected_at - times[-1]) / HOUR) == expected_gap_hours


def test_missed_run_is_one_incident_within_six_hours_until_builds_resume(queued):
    pipeline = Pipeline(queued, {"a": "", "b": "a", "c": ""}).run_nights(6)
    queued.wait(DAY + 6 * HOUR - 600)
    opened = list_entries(queued)
    assert (list_trees(opened), get_kinds(opened)) == (["a b c"], ["overdue"])
    assert queued.run_cli_json("status", "--check", exit_code=1)["states"] == {"overdue": 3}
    pipeline.night += 1
    queued.sweep()
    pipeline.run_night()
    assert (list_entries(queued), len(list_entries(queued, "resolved"))) == (opened, 1)


@slow
def test_actions_that_fail_in_one_run_are_separate_incidents(queued):
    sources = {"a": "", "b": "a", "c": ""} | dict.fromkeys("defg", "")
    Pipeline(queued, sources).run_nights(6).run_nights(2, "a b c")
    assert list_trees(list_entries(queued)) == ["a b", "c"]


@slow
def test_table_that_stays_overdue_after_run_resumes_gets_own_incident(queued):
    pipeline = Pipeline(queued, {"a": "", "b": "a"}).run_nights(6).run_nights(1, "a b")
    pipeline.run_nights(2, "b")
    queued.sweep()
    assert list_trees(list_entries(queued)) == ["a b", "b"]
    assert list_trees(list_entries(queued, "resolved")) == ["a b"]


def test_dropped_table_is_reported_once_and_retired_by_accept(queued):
    Pipeline(queued, {"a": ""}).run_nights(6)
    queued.write(get_name("other"))
    queued.bigquery.drop(get_name("a"))
    for _ in range(2):
        queued.wait(DAY)
        queued.sweep()
    assert get_kinds(list_entries(queued)) == ["dropped"]
    assert queued.run_cli_json("status")["states"]["dropped"] == 1
    assert queued.run_cli("accept", "shop.a", "--reason", "replaced", "--yes").exit_code == 0
    queued.sweep()
    queued.wait(9 * DAY)
    queued.sweep()
    assert (len(list_entries(queued)), len(list_entries(queued, "resolved"))) == (1, 1)
    assert list_open_trees(queued) == []


@pytest.mark.parametrize(
    ("rule", "night_count", "quiet_hours", "expected_kinds"),
    [
        ("max_age_hours = 1000", 1, 998, ["overdue"]),  # beyond Cloud Tasks' 30 days
        pytest.param("max_age_hours = 60", 6, 58, ["overdue"], marks=slow),
        pytest.param("max_age_hours = 0", 6, 100, [], marks=slow),
        pytest.param("compare = false", 6, 100, [], marks=slow),
        pytest.param("", 3, 100, [], marks=slow),
    ],
)
def test_rules_override_learned_schedule(queued, rule, night_count, quiet_hours, expected_kinds):
    queued.configure(f"[defaults]\n{rule}")
    Pipeline(queued, {"a": ""}).run_nights(night_count)
    queued.wait(quiet_hours * HOUR)
    assert list_entries(queued) == []
    queued.wait(3 * HOUR)
    assert get_kinds(list_entries(queued)) == expected_kinds


@slow
def test_build_whose_event_is_lost_is_not_overdue(queued):
    pipeline = Pipeline(queued, {"a": ""}).run_nights(6)
    queued.send = lambda entries: None
    pipeline.run_nights(2)
    assert list_entries(queued) == []


@slow
def test_function_without_queues_reports_overdue_table_from_sweep(inline):
    Pipeline(inline, {"a": ""}).run_nights(6)
    inline.wait(2 * DAY)
    inline.sweep()
    assert (get_kinds(list_entries(inline)), set(inline.statuses)) == (["overdue"], {200})


@pytest.mark.parametrize(
    ("rule", "sync_count"), [("max_age_hours = 30", 0), pytest.param("", 6, marks=slow)]
)
def test_status_shows_overdue_table_without_deployment(queued, rule, sync_count):
    queued.configure(f"[defaults]\n{rule}")
    queued.send = lambda entries: None
    pipeline = Pipeline(queued, {"a": ""}).run_nights(1)
    for _ in range(sync_count):
        pipeline.run_night()
        queued.run_cli("sync", "shop.a")
    queued.wait(2 * DAY)
    write_count = queued.count_calls()["storage.write"]
    [table] = queued.run_cli_json("status")["tables"]
    assert (table["state"], get_kinds([table])) == ("overdue", ["overdue"])
    assert queued.count_calls()["storage.write"] == write_count
    assert queued.run_cli("accept", "shop.a", "--reason", "paused", "--yes").exit_code == 0
    assert "overdue" not in queued.run_cli_json("status")["states"]


@slow
def test_timer_of_punctual_table_costs_one_task_and_one_read(queued):
    Pipeline(queued, {"a": ""}).run_nights(7)
    queued.sandbox.calls.clear()
    queued.wait(6 * HOUR)
    assert queued.count_calls() == {"storage.read": 1}
    assert sum(b"is_timer" in task.body for task in queued.sandbox.tasks.tasks.values()) == 2
