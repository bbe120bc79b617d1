"""Checks that need no threshold: the schema, an empty table, and data that did not change."""

import math
from collections.abc import Iterator
from itertools import combinations, pairwise
from statistics import median, median_low

from profiler.anomalies.timeline import (
    DAY,
    DUE_FRACTION,
    TINY_ROW_COUNT,
    WEEK,
    WINDOW_SIZE,
    Timeline,
    is_comparable,
)
from profiler.model.anomalies import Anomaly
from profiler.model.history import Build, ColumnStatistics, Finding
from profiler.model.names import get_top_level_column, normalize_column_name

EMPTY_CHECK = "empty"

_MAX_EDIT_SHARE = 0.005  # a mean that moves more than this is no small edit


def find_unchanged_since(timeline: Timeline) -> float | None:
    """Return when the new build's data or partition was first seen, if the last build had it."""
    previous = next((each for each in timeline.earlier_builds if each.has_profile), None)
    if previous and has_same_data(previous, timeline.build):
        return previous.changed_at
    return None


def has_same_data(old: Build, new: Build) -> bool:
    if not is_comparable(old, new):
        return False
    if new.partition:
        return old.partition == new.partition
    if old.is_sampled or new.is_sampled:
        return new.table_row_count is not None and old.table_row_count == new.table_row_count
    if old.row_count != new.row_count:
        return False
    pairs = [(old.columns[name], new.columns[name]) for name in new.columns if name in old.columns]
    # A build timestamp or a batch id has one value, which differs in every build.
    varied = [pair for pair in pairs if any(column.distinct_count != 1 for column in pair)]
    return bool(pairs) and all(_has_same_statistics(*pair) for pair in varied or pairs)


def _has_same_statistics(old: ColumnStatistics, new: ColumnStatistics) -> bool:
    # A truncated list of top values may break ties by chance.
    is_complete = len(old.value_counts) == old.distinct_count
    return (
        (old.null_count, old.distinct_count) == (new.null_count, new.distinct_count)
        and old.mean_length == new.mean_length
        and math.isclose(old.mean or 0, new.mean or 0, rel_tol=1e-8)
        and (old.value_counts == new.value_counts or not is_complete)
    )


def check_empty(timeline: Timeline) -> Finding | None:
    """Flag a table that had rows and has none, unless it is often empty."""
    build = timeline.build
    known = [each for each in timeline.earlier_builds if each.row_count or each.is_empty]
    if not known or (previous := known[0]).is_empty or timeline.is_usually_empty:
        return None
    horizon = build.created_at - max(9 * WEEK, WINDOW_SIZE * timeline.usual_gap)
    recent = [each for each in known if each.created_at > horizon]
    period_count = sum(older.is_empty and not newer.is_empty for newer, older in pairwise(recent))
    weekdays = {each.created_at // DAY % 7 for each in recent if each.is_empty}
    is_off_day = (
        period_count > 2 and len(weekdays) <= 2 and build.created_at // DAY % 7 not in weekdays
    )
    # One earlier empty period may have been an incident, and empty weekends excuse no Wednesday.
    if period_count > 1 and not is_off_day:
        return None
    row_count = previous.table_row_count or previous.row_count
    qualifier = "" if previous.table_row_count else "about "
    message = f"rows fell from {qualifier}{row_count:,} to 0"
    anomaly = Anomaly("rows_fell", message, metric="rows", is_severe=row_count >= TINY_ROW_COUNT)
    return _create_finding(timeline, anomaly, EMPTY_CHECK, previous)


def check_schema(timeline: Timeline) -> Iterator[Finding]:
    build = timeline.build
    previous = next((each for each in timeline.earlier_builds if each.columns), None)
    if not (previous and build.columns):
        return
    lost_names = _list_lost_columns(previous, build)
    # A repair takes away the columns and types that came with the fault.
    for timestamp in {f.baseline_at for f in timeline.history.findings if f.check == "schema"}:
        baseline = timeline.builds_by_time.get(timestamp)
        if baseline and baseline.columns and not _list_lost_columns(baseline, build):
            lost_names = []
    for name in lost_names:
        old = previous.columns[name]
        if new := build.columns.get(name):
            message = f"{new.name}: {old.type} became {new.type}"
            anomaly = Anomaly("type_changed", message, new.name, is_severe=True)
        else:
            message = f"column {old.name} is gone"
            anomaly = Anomaly("column_vanished", message, old.name, is_severe=True)
        yield _create_finding(timeline, anomaly, "schema", previous)


def _list_lost_columns(old: Build, new: Build) -> list[str]:
    """Return the columns of `old` that `new` lacks, or has with another type."""
    present = set(map(get_top_level_column, new.columns)) | new.excluded_columns

    def is_lost(name: str, column: ColumnStatistics) -> bool:
        if current := new.columns.get(name):
            return bool(column.type and current.type) and column.type != current.type
        if (parent := get_top_level_column(name)) in present:
            return False
        # A partial job may have skipped a column that it was asked to read.
        return not new.is_partial or parent not in (new.included_columns or {parent})

    return [name for name, column in old.columns.items() if is_lost(name, column)]


def check_staleness(timeline: Timeline) -> Finding | None:
    """Flag data that has stayed the same for longer than it does in this table."""
    build, builds = timeline.build, timeline.comparable_builds
    if build.unchanged_since is None or build.row_count < max(timeline.rule.compare_min_rows, 1):
        return None
    # The last build of each earlier version, newest first.
    versions = list({each.changed_at: each for each in reversed(builds)}.values())[::-1][1:]
    horizon = build.changed_at - 3 * WEEK
    versions = [v for i, v in enumerate(versions) if i < WINDOW_SIZE or v.created_at > horizon]
    if len(versions) < WINDOW_SIZE // 2 or build.changed_at - versions[-1].changed_at < WEEK:
        return None
    if not (build.partition or _changes_many_rows(timeline, versions)):
        return None
    gaps = [newer.changed_at - older.changed_at for newer, older in pairwise(versions)]
    rests = sorted(each.created_at - each.changed_at for each in versions)
    # In two weeks a weekend shows twice, so a single longer rest was an incident.
    longest_rest = rests[-2 if build.changed_at - versions[-1].changed_at > 2 * WEEK else -1]
    due_seconds = max(DUE_FRACTION * median(gaps[:WINDOW_SIZE]), longest_rest + DAY / 2)
    rest_seconds = build.created_at - build.changed_at
    if not builds[0].created_at - build.changed_at < due_seconds <= rest_seconds:
        return None
    message = "the data is the same as in the build before, and usually it has changed by now"
    if build.partition:
        message = f"the newest partition is still {build.partition}, and usually there is a new one"
    return _create_finding(timeline, Anomaly("stale", message), "stale", builds[0])


def _changes_many_rows(timeline: Timeline, versions: list[Build]) -> bool:
    """A table that gains or edits only a few rows may have none, or undo them, by chance."""
    is_growing = timeline.has_grown(WINDOW_SIZE)
    return median_low(
        abs(new.row_count - old.row_count) >= TINY_ROW_COUNT
        or (not is_growing and _has_other_means(old, new))
        for new, old in pairwise(versions[:WINDOW_SIZE])
    )


def _has_other_means(old: Build, new: Build) -> bool:
    tolerance = min(TINY_ROW_COUNT / max(new.row_count, 1), _MAX_EDIT_SHARE)
    return any(
        not math.isclose(before or 0, after or 0, rel_tol=tolerance)
        for name, column in new.columns.items()
        if (other := old.columns.get(name))
        for before, after in ((other.mean, column.mean), (other.mean_length, column.mean_length))
    )


def check_rollback(timeline: Timeline) -> Finding | None:
    """Flag the data of an older build, unless it repairs an anomaly or the data often repeats."""
    build, versions = timeline.build, timeline.profiled_versions[1:]
    if build.unchanged_since is not None or build.is_sampled or build.row_count < TINY_ROW_COUNT:
        return None
    # Keys and constants are the same whenever the row count is, which happens by chance.
    if not any(1 < (each.distinct_count or 0) < build.row_count for each in build.columns.values()):
        return None
    index = next((i for i, each in enumerate(versions) if has_same_data(each, build)), None)
    if not index or build.partition or len(versions) < WINDOW_SIZE // 2:
        return None
    if any(each.anomalies for each in versions[:index]) or not _changes_many_rows(
        timeline, versions
    ):
        return None
    if any(has_same_data(*pair) for pair in combinations(versions[: 2 * WINDOW_SIZE], 2)):
        return None
    anomaly = Anomaly("rolled_back", f"the data is the same as {index + 1} builds before")
    return _create_finding(timeline, anomaly, "rollback", versions[0])


def is_still_present(timeline: Timeline, finding: Finding) -> bool | None:
    """Return whether the new build shows `finding` too, or None if it cannot tell."""
    build, baseline = timeline.build, timeline.builds_by_time.get(finding.baseline_at)
    if finding.check == EMPTY_CHECK:
        return build.is_empty if build.row_count or build.is_empty else None
    if not (build.columns and baseline):
        return None
    if finding.check == "schema":
        name = normalize_column_name(finding.anomaly.column or "")
        old, new = baseline.columns.get(name), build.columns.get(name)
        return not (old and new and old.type == new.type)
    return build.unchanged_since is not None


def _create_finding(timeline: Timeline, anomaly: Anomaly, check: str, baseline: Build) -> Finding:
    # These come before any metric's finding.
    return Finding(anomaly, check, timeline.build.created_at, baseline.created_at, strength=1000)
