"""One fault is one incident, announced at its root table."""

import itertools

import pytest

from profiler.incidents.grouping import MAX_UPSTREAM_WAIT_SECONDS
from profiler.sandbox import LostResponse
from profiler.sandbox.api import ApiError
from profiler.sandbox.bigquery import POLICY_TAG

from pipelines import (
    CENTS,
    NULLS,
    Pipeline,
    get_name,
    list_entries,
    list_flagged_outcomes,
    list_open_trees,
    list_trees,
)

slow = pytest.mark.slow
UNPROFILED_RULES = '[[tables]]\nmatch = "*.shop.raw*"\nenabled = false\n'
CHAIN = {"a": "", "b": "a", "c": "b"}
PAIR = {"a": "", "b": "a"}


def set_job_seconds(harness, *seconds):
    harness.sandbox.timing.job_seconds = itertools.chain(seconds, itertools.repeat(60)).__next__


def test_spreading_fault_is_announced_once_at_root_and_resolved_once(harness):
    harness.configure('[[tables]]\nmatch = "*.shop.a"\nowner = "sales"')
    pipeline = Pipeline(harness, CHAIN).run_nights(4)
    set_job_seconds(harness, 200, 100, 20)  # the root's verdict comes last
    pipeline.run_nights(2, a=CENTS, b=CENTS, c=CENTS)

    [opened] = list_entries(harness)
    assert list_trees([opened]) == list_open_trees(harness) == ["a b c"]
    assert (opened["severity"], opened["affected_count"], opened["owner"]) == (
        "WARNING",
        2,
        "sales",
    )
    assert opened["changes"][0]["message"] in opened["reason"]
    assert opened["link"] == get_name("a").console_link
    flagged = [(each["severity"], each["incident"]) for each in list_flagged_outcomes(harness)]
    assert flagged == [("WARNING", opened["incident"])] * 6

    pipeline.run_night()
    [resolved] = list_entries(harness, "resolved")
    assert resolved == opened | {"severity": "INFO"} | {
        k: resolved[k] for k in ("message", "reason")
    }
    assert (list_open_trees(harness), set(harness.statuses)) == ([], {200})
    assert not [name for name in harness.bucket.objects if name.startswith("incidents/")]


@pytest.mark.parametrize(
    ("sources", "faults", "expected"),
    [
        pytest.param(
            {"a": "", "_script1.t": "a", "raw": "_script1.t", "b": "raw"},
            {"a": CENTS, "b": NULLS},
            ["a b"],
            id="through temporary and unprofiled tables",
        ),
        pytest.param(
            {"raw": "", "a": "raw raw_a", "b": "raw raw_b", "c": "b"},
            {"a": CENTS, "b": NULLS, "c": NULLS},
            ["raw a b c"],
            id="shared unprofiled source",
        ),
        pytest.param(
            {table: f"raw_calendar raw_{table}" for table in "abcde"},
            {"a": CENTS, "b": NULLS},
            ["a", "b"],
            id="different symptoms, and a source that many read",
            marks=slow,
        ),
        pytest.param(
            {"a": "", "b": "a", "c": "a"},
            {"b": CENTS, "c": CENTS},
            ["b", "c"],
            id="shared source that is profiled and good",
            marks=slow,
        ),
        pytest.param(CHAIN, {"a": CENTS, "c": CENTS}, ["a c"], id="past a good table", marks=slow),
        pytest.param(CHAIN, {"a": CENTS, "c": NULLS}, ["a", "c"], id="unlike upstream", marks=slow),
        pytest.param({"a": "a b", "b": "a b"}, {"a": CENTS, "b": CENTS}, ["a b"], id="cycle"),
        pytest.param(
            {"a": "", "b": ""}, {"a": CENTS, "b": CENTS}, ["a", "b"], id="no lineage", marks=slow
        ),
    ],
)
def test_flagged_tables_are_grouped_by_lineage(queued, sources, faults, expected):
    queued.configure(UNPROFILED_RULES)
    Pipeline(queued, sources).run_nights(4).run_night(**faults)
    opened = list_entries(queued)
    assert list_trees(opened) == list_open_trees(queued) == expected
    assert ("likely cause" in opened[0]["reason"]) == expected[0].startswith("raw")
    incident_ids = {outcome["incident"] for outcome in list_flagged_outcomes(queued)}
    assert incident_ids == {entry["incident"] for entry in opened}


@slow
def test_unchanged_source_is_not_a_shared_cause(queued):
    queued.write(get_name("raw"))
    Pipeline(queued, {"a": "raw", "b": "raw"}).run_nights(4).run_night(a=CENTS, b=CENTS)
    assert list_trees(list_entries(queued)) == ["a", "b"]


@slow
def test_siblings_that_are_judged_at_the_same_instant_share_an_incident(queued):
    pipeline = Pipeline(queued, dict.fromkeys("abcd", "raw")).run_nights(4)
    pipeline.wait_for_next_night()
    for table in "abcd":
        queued.clock.call_at(queued.clock.now(), lambda table=table: pipeline.build(table, CENTS))
    queued.finish()
    assert list_trees(list_entries(queued)) == ["raw a b c d"]


@slow
def test_table_profiled_hours_later_joins_and_gets_own_incident_after_root_is_repaired(queued):
    pipeline = Pipeline(queued, CHAIN).run_nights(4)
    pipeline.run_night("b c", a=CENTS)
    queued.wait(3 * 3600)
    pipeline.build("b", CENTS)
    pipeline.build("c", CENTS)
    queued.finish()
    assert (list_trees(list_entries(queued)), list_open_trees(queued)) == (["a"], ["a b c"])

    set_job_seconds(queued, 300)
    pipeline.run_night(b=CENTS, c=CENTS)
    assert list_trees(list_entries(queued)) == ["a", "b c"]
    assert list_trees(list_entries(queued, "resolved")) == ["a"]


@pytest.mark.parametrize("table", [pytest.param("a", marks=slow), "b"])
def test_later_fault_in_or_below_open_incident_is_announced_by_itself(queued, table):
    pipeline = Pipeline(queued, PAIR).run_nights(4)
    pipeline.run_night(a=CENTS, b=CENTS)
    pipeline.run_night(**{"a": CENTS, "b": CENTS, table: f"{CENTS}, {NULLS}"})
    first, second = list_entries(queued)
    assert list_trees([second]) == [table]
    assert [change["column"] for change in second["changes"]] == ["status"]
    assert first["incident"] != second["incident"]


@slow
def test_affected_table_does_not_move_to_later_incident_of_another_source(queued):
    pipeline = Pipeline(queued, {"a": "", "b": "", "c": "a b"}).run_nights(4)
    pipeline.run_night(b=CENTS, c=CENTS)
    pipeline.run_night(a=NULLS, b=CENTS, c=CENTS)
    assert list_open_trees(queued) == ["a", "b c"]


@slow
def test_wait_for_upstream_verdict_is_bounded(queued):
    pipeline = Pipeline(queued, PAIR).run_nights(4)
    set_job_seconds(queued, 3 * 3600)
    pipeline.run_night(b=CENTS)
    [opened] = list_entries(queued)
    delay = (
        queued.logged_at[queued.logs.index(opened)]
        - queued.bigquery.find_table(get_name("b")).written_at
    )
    assert MAX_UPSTREAM_WAIT_SECONDS < delay < 80 * 60


def test_function_without_queues_announces_within_its_request(inline):
    pipeline = Pipeline(inline, PAIR).run_nights(4)
    set_job_seconds(inline, 3000, 400)
    pipeline.run_night(b=CENTS)
    assert (list_trees(list_entries(inline)), set(inline.statuses)) == (["b"], {200})


@slow
@pytest.mark.parametrize("fault", [ApiError(503), LostResponse()])
@pytest.mark.parametrize("prefix", ["incidents/", "temporary/leases/"])
def test_failed_write_neither_loses_nor_repeats_announcement(queued, monkeypatch, prefix, fault):
    pipeline = Pipeline(queued, {"a": ""}).run_nights(4)
    write_object, failures = queued.cloud.storage.write_object, itertools.cycle([True, False])

    def write_unreliably(bucket, name, *arguments, **options):
        if name.startswith(prefix) and next(failures):
            queued.sandbox.inject_faults("storage.write", fault)
        return write_object(bucket, name, *arguments, **options)

    monkeypatch.setattr(queued.cloud.storage, "write_object", write_unreliably)
    pipeline.run_night(a=CENTS)
    assert list_trees(list_entries(queued)) == ["a"]


@slow
def test_newly_protected_column_leaves_no_metric_in_incident(queued):
    pipeline = Pipeline(queued, {"a": ""}).run_nights(4)
    pipeline.run_night(a=CENTS)
    message = list_entries(queued)[0]["changes"][0]["message"]
    pipeline.build("a", CENTS, columns={"total": POLICY_TAG})
    queued.finish()
    assert not [each for each in queued.bucket.objects.values() if message.encode() in each.content]
    assert list_entries(queued, "resolved")[0]["changes"] == []


def test_tree_follows_lineage_when_middle_table_is_judged_last(queued):
    pipeline = Pipeline(queued, CHAIN).run_nights(4)
    set_job_seconds(queued, 20, 900, 200)
    pipeline.run_night(a=CENTS, b=CENTS, c=CENTS)
    assert "\n    └── shop.c" in queued.run_cli("incidents").stdout
