"""Seeded runs under injected faults, checked against the design's rules at the end.

`make test` runs a few seeds, and `make simulate` runs 500.
"""

import itertools
import json
import math
import os
from collections import defaultdict
from contextlib import suppress

import pytest

from profiler.incidents import announcing
from profiler.incidents.grouping import FaultGrouper
from profiler.model.writes import CLOCK_SKEW_SECONDS
from profiler.planning import new_columns, next_action, protection, scan_updates, write_completion

from fault_injection import MAX_DELIVERIES, TABLES, FaultyHarness
from harness import build_published_labels

SEED_COUNT = int(os.environ.get("SIMULATION_SEEDS", 20))
QUICK_SEED_COUNT = 3
RACE_SECONDS = 1  # between a pass's read of the table and its Run
TAG_WAIT_SECONDS = 300


def is_undetectable(harness, table, build):
    """Return whether `build` looks like a finished one, or like its predecessor's patch of tags."""
    deadline = build.started_at + TAG_WAIT_SECONDS
    is_lookup_denied = any(
        permission == "bigquery.jobs.get" and max(start, deadline) < min(end, build.ended_at)
        for permission, start, end in harness.denied_lookups
    )
    is_unreported = build.event_delay is None or build.event_delay > 2 or harness.has_faults
    keeps_creation_time = not harness.sandbox.api_behaviour.rebuild_resets_creation_time
    is_first = build is harness.builds[table][0]
    keeps_creation_time |= not build.is_rebuild
    is_within_skew = any(
        0 <= build.started_at - earlier.ended_at <= CLOCK_SKEW_SECONDS
        for earlier in harness.builds[table]
        if earlier is not build
    )
    is_indistinct = is_unreported and keeps_creation_time and not is_first
    return is_lookup_denied or is_within_skew or is_indistinct


def list_read_paths(job):
    fields = (
        [field for field in job.source.rows.schema if field["name"] in job.columns]
        if job.source
        else []
    )
    nested = {f"{f['name']}.{child['name']}" for f in fields for child in f.get("fields", ())}
    return {*job.columns, *nested}


def check_protected_columns_are_not_read(harness, table):
    builds = harness.builds[table]
    is_exempt = any(
        build.started_at < earlier.ended_at + TAG_WAIT_SECONDS
        and build.tagged_at > build.started_at + TAG_WAIT_SECONDS
        and is_undetectable(harness, table, build)
        for earlier, build in itertools.pairwise(builds)
    )
    for created_at, job in harness.list_jobs(table):
        # A job that was pending during the next rebuild reads that table, and Dataplex cannot
        # exclude a nested field or, without an include list, a column that did not exist yet.
        is_overtaken = job.started and any(
            created_at - RACE_SECONDS < b.started_at < job.started + 1 for b in builds
        )
        read = list_read_paths(job)
        if is_overtaken:
            read = set(job.spec.get("includeFields", {}).get("fieldNames", ()))
        assert is_exempt or not harness.never_readable[table] & read, "a new field was read"
        seen = {c for (t, c), at in harness.seen_tags.items() if t == table and at < created_at}
        assert not seen & read, "a column was read after its tag was seen"


def check_tagged_columns_are_unpublished_in_time(harness, table):
    builds = harness.builds[table]
    next_starts = [build.started_at for build in builds[1:]] + [math.inf]
    for build, next_start in zip(builds, next_starts, strict=True):
        deadline = build.ended_at + TAG_WAIT_SECONDS + 60
        # Nothing can act on a lost event, nor on a tag that the next rebuild has dropped.
        if harness.has_faults or build.event_delay is None or next_start < deadline:
            continue
        for _, end, job in harness.list_published(table):
            exposed = build.tagged_columns & set(job.columns)
            assert end <= deadline or not exposed, "a tagged column stayed published"


def check_personal_values_are_never_published(harness, table):
    external_job_ids = {job.id for scan in harness.external_scans for job in scan.jobs}
    for _, _, job in harness.list_published(table):
        exposed = harness.personal_columns[table] & set(job.columns)
        assert job.id in external_job_ids or not exposed, "personal values were published"


def check_no_job_starts_on_half_built_table(harness, table):
    builds = (b for b in harness.builds[table] if not is_undetectable(harness, table, b))
    for (created_at, _), build in itertools.product(harness.list_jobs(table), builds):
        is_inside = build.started_at + RACE_SECONDS < created_at < build.ended_at
        assert not is_inside, "a job started on a half-built table"


def check_each_job_was_needed(harness, table):
    slack_seconds = 2 + TAG_WAIT_SECONDS * bool(harness.denied_lookups)
    for (earlier_at, earlier), (created_at, job) in itertools.pairwise(harness.list_jobs(table)):
        is_after_write = any(
            earlier_at - slack_seconds < build.ended_at and build.started_at < created_at
            for build in harness.builds[table]
        )
        is_different = job.spec != earlier.spec or earlier.state == "CANCELLED"
        assert is_after_write or is_different, "a job was not needed"


def is_profiled(harness, table, build):
    return any(at > build.ended_at and job.has_succeeded for at, job in harness.list_jobs(table))


def check_last_write_is_profiled_or_reported(harness, table):
    builds = [b for b in harness.builds[table] if b.is_rebuild and b.event_delay is not None]
    if not builds:
        return
    entries = zip(harness.logs, harness.logged_at, strict=True)
    severities = {
        entry["severity"]
        for entry, logged_at in entries
        if "outcome" in entry and entry["table"] == str(table) and logged_at > builds[-1].started_at
    }
    assert severities, "the last write had no outcome"
    assert is_profiled(harness, table, builds[-1]) or severities - {"INFO"}, "a write was lost"


def check_errors_have_cause(harness):
    jobs = (job for table in TABLES for _, job in harness.list_jobs(table))
    failed_job_ids = {job.id for job in jobs if job.state == "FAILED"}
    for outcome in harness.outcomes:
        if outcome["severity"] == "ERROR":
            assert outcome.get("job") in failed_job_ids or "403" in outcome["reason"], outcome


def list_incident_ids(harness, event):
    return [entry["incident"] for entry in harness.logs if entry["message"] == f"incident {event}"]


def check_each_flagged_build_has_one_incident(harness):
    incident_ids = defaultdict(set)
    for outcome in harness.outcomes:
        if "changes" in outcome:
            assert "incident" in outcome, "a flagged build has no incident"
            incident_ids[outcome["table"], outcome["job"]].add(outcome["incident"])
    assert all(len(ids) == 1 for ids in incident_ids.values()), "a build has two incidents"
    for table in TABLES:
        with suppress(KeyError):  # it has no document, or no open anomaly
            state = harness.read_state(table)
            assert not state["anomalies"] or state.get("faults"), "an anomaly has no incident"


def check_each_incident_is_announced(harness):
    opened, resolved = (list_incident_ids(harness, event) for event in ("opened", "resolved"))
    named = {outcome["incident"] for outcome in harness.outcomes if "incident" in outcome}
    documents = harness.bucket.objects.values()
    summaries = (json.loads(each.metadata.get("summary", "{}")) for each in documents)
    still_open = {each for summary in summaries for each in summary.get("incidents", ())}
    assert named | still_open <= set(opened), "an incident was not announced"
    assert set(opened) - still_open <= set(resolved), "an incident was not resolved"
    assert harness.has_faults or len(opened) == len(set(opened)), "it was announced twice"


def simulate(seed, monkeypatch):
    with monkeypatch.context() as patch, FaultyHarness(seed, patch) as harness:
        harness.run()
        assert harness.delivery_count <= MAX_DELIVERIES, "the tasks have multiplied"
        check_errors_have_cause(harness)
        for table in TABLES:
            check_protected_columns_are_not_read(harness, table)
            check_tagged_columns_are_unpublished_in_time(harness, table)
            check_no_job_starts_on_half_built_table(harness, table)
            check_each_job_was_needed(harness, table)
            check_last_write_is_profiled_or_reported(harness, table)

        harness.stop_faults()
        harness.sweep()
        check_each_flagged_build_has_one_incident(harness)
        check_each_incident_is_announced(harness)
        for table in TABLES:
            check_protected_columns_are_not_read(harness, table)
            check_personal_values_are_never_published(harness, table)
            if any(scan.id == table.scan_id for scan in harness.dataplex.scans):
                check_sweep_has_repaired(harness, table)


def check_sweep_has_repaired(harness, table):
    shown = set(harness.get_published_columns(table))
    assert not shown & {path.partition(".")[0] for path in harness.bigquery.tables[table].columns}
    # Without its event a script's end is unknown, so a job after its last statement suffices.
    written_at = harness.bigquery.tables[table].written_at
    jobs = (job for _, job in harness.list_jobs(table) if job.has_succeeded)
    clock_offset = (
        harness.sandbox.timing.dataplex_clock_offset - harness.sandbox.timing.bigquery_clock_offset
    )
    assert any(job.started - clock_offset > written_at for job in jobs), "not repaired by the sweep"
    assert harness.get_labels(table) == harness.own_labels[table] | build_published_labels(table)


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(seed, marks=[pytest.mark.slow] * (seed >= QUICK_SEED_COUNT))
        for seed in range(SEED_COUNT)
    ],
)
def test_rules_hold_under_faults(seed, monkeypatch):
    simulate(seed, monkeypatch)


def end_wait_without_incident(grouper, state, fault, may_wait):
    fault.waiting_since = None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "name", "replacement", "message"),
    [
        (next_action, "_is_usable", lambda *_: False, "was not needed"),
        (protection, "find_tagged_columns", lambda _: set(), "was read"),
        (new_columns, "apply_grace_period", lambda *_: new_columns.GracePeriod(), "new field"),
        (write_completion, "get_write_wait", lambda *_, **__: None, "half-built"),
        (write_completion, "compute_recheck_time", lambda *_: None, "stayed published"),
        (scan_updates, "reads_unscreened_column", lambda *_: False, "personal values"),
        (FaultGrouper, "_assign_fault", end_wait_without_incident, "has no incident"),
        (announcing, "update_incident", lambda *_: False, "was not announced"),
    ],
)
def test_simulation_detects_broken_product(monkeypatch, module, name, replacement, message):
    monkeypatch.setattr(module, name, replacement)
    # That deadline is checked only in seeds without faults, and few of those depend on the recheck.
    seeds = range(400, 1200, 4) if message == "stayed published" else range(40)
    assert any(message in get_failure(seed, monkeypatch) for seed in seeds)


def get_failure(seed, monkeypatch):
    try:
        simulate(seed, monkeypatch)
    except AssertionError as error:
        return str(error)
    return ""
