"""Where a metric's points come from: whole profiles, or the rows that each build added.

One bad day hardly moves the profile of a table that holds a year. But counts and sums subtract, so
two profiles of a table that only grows give the profile of the added rows.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from statistics import median

from msgspec.structs import replace

from profiler.anomalies import metrics
from profiler.anomalies.metrics import Metric
from profiler.anomalies.observations import NO_COLUMN, Observation
from profiler.anomalies.timeline import TINY_ROW_COUNT, WINDOW_SIZE, Timeline, is_comparable
from profiler.model.history import Build, ColumnStatistics

_MAX_GAP_RATIO = 1.5  # after a much longer or shorter gap, other rows are added than usual


class ProfileSource:
    """Lists of points are newest first. A `name` of "" stands for the table itself."""

    is_increment = False
    column_metrics: Sequence[Metric] = metrics.COLUMN_METRICS

    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline

    def list_row_metrics(self) -> Sequence[Metric]:
        build = self.timeline.build
        is_whole = build.table_row_count is not None and not (build.partition or build.filter_hash)
        return (metrics.TABLE_ROWS,) if is_whole else (metrics.TABLE_ROWS, metrics.ROWS)

    def list_builds(self, metric: Metric) -> Sequence[Build]:
        """Return the earlier builds that have `metric`, reruns included."""
        is_total = metric is metrics.TABLE_ROWS
        return self.timeline.counted_builds if is_total else self.timeline.comparable_builds

    def list_points(self, metric: Metric, name: str) -> list[Observation]:
        """Return the new build's point and the earlier ones, or nothing without the first."""
        timeline = self.timeline
        is_total = metric is metrics.TABLE_ROWS
        builds = timeline.counted_versions if is_total else timeline.profiled_versions
        points = self._observe_builds(name, builds)
        return points if points and points[0].build is timeline.build else []

    def observe_since(self, baseline: Build, metric: Metric, name: str) -> list[Observation]:
        """Return the points of the new build and of `baseline`, if they can be compared."""
        if metric is metrics.TABLE_ROWS or is_comparable(baseline, self.timeline.build):
            return self._observe_builds(name, [self.timeline.build, baseline])
        return []

    def _observe_builds(self, name: str, builds: Sequence[Build]) -> list[Observation]:
        if not name:
            return list(map(Observation, builds))
        current = self.timeline.build.columns.get(name)
        min_row_count = self.timeline.rule.compare_min_rows or TINY_ROW_COUNT
        points = [
            Observation(build, column)
            for build in builds
            if (column := build.columns.get(name))
            and current
            and column.type == current.type
            and column.null_count is not None
            and build.scanned_row_count >= min_row_count
        ]
        for newer, older in pairwise(points):
            newer.older = older
        return points


class IncrementSource(ProfileSource):
    is_increment = True
    column_metrics = metrics.INCREMENT_METRICS

    def is_applicable(self) -> bool:
        """Return whether the table only grows, and the new build came after the usual gap."""
        builds = self.timeline.profiled_versions[: WINDOW_SIZE + 2]
        if any(build.is_sampled or build.partition or build.filter_hash for build in builds):
            return False
        if len(builds) < WINDOW_SIZE or not self.timeline.has_grown(WINDOW_SIZE, max_fall_count=1):
            return False
        gaps = [newer.changed_at - older.changed_at for newer, older in pairwise(builds)]
        shortest, longest = min(gaps[:2]), max(gaps[:2])
        return longest / _MAX_GAP_RATIO < median(gaps) < shortest * _MAX_GAP_RATIO

    def list_row_metrics(self) -> Sequence[Metric]:
        return (metrics.INCREMENT_ROWS,)

    def list_points(self, metric: Metric, name: str) -> list[Observation]:
        return _subtract_points(super().list_points(metric, name))

    def observe_since(self, baseline: Build, metric: Metric, name: str) -> list[Observation]:
        """Return all that was added since `baseline`, and what `baseline` itself added."""
        builds = self.timeline.profiled_versions
        later_count = sum(build.created_at > baseline.created_at for build in builds)
        older = builds[later_count : later_count + 2]
        points = _subtract_points(self._observe_builds(name, [builds[0], *older]))
        if points and not name:
            average = points[0].build.row_count // max(later_count, 1)
            points[0] = Observation(replace(points[0].build, row_count=average))
        return points


class Increment(Observation):
    """The rows that were added between two observations."""

    def __init__(self, old: Observation, new: Observation) -> None:
        row_count = new.build.row_count - old.build.row_count
        self.build = replace(new.build, row_count=row_count, scanned_row_count=row_count)
        self._old, self._new = old, new

    @cached_property
    def column(self) -> ColumnStatistics:  # type: ignore[override]
        old, new = self._old.column, self._new.column
        if new is NO_COLUMN:
            return new
        value_count = min(
            max(self._new.value_count - self._old.value_count, 0), self.build.row_count
        )
        nulls_only = ColumnStatistics(new.name, new.type, self.build.row_count - value_count)
        if not value_count:
            return nulls_only
        counts = {
            key: count - old.value_counts[key]
            for key, count in new.value_counts.items()
            if key in old.value_counts
        }
        mean = self._subtract_means(old.mean, new.mean)
        mean_length = self._subtract_means(old.mean_length, new.mean_length)
        # Added rows cannot do any of this, so earlier rows were rewritten. `largest` is rounded.
        if min([*counts.values(), mean_length or 0]) < 0 or abs(mean or 0) > 2 * (new.largest or 0):
            return nulls_only
        # The new values, and as many known ones as tell a category from a flag.
        known_count = min(max(sum(map(bool, counts.values())), 1), 3)
        distinct_count = max(self._new.distinct_count - self._old.distinct_count, 0) + known_count
        # Blanks that were outside the top values have an unknown count.
        is_blank_count_known = old.blank_count or self._old.distinct_count == len(old.value_counts)
        return replace(
            new,
            null_count=nulls_only.null_count,
            distinct_count=min(distinct_count, value_count),
            value_counts=counts,
            mean=mean,
            mean_length=mean_length,
            blank_count=max(new.blank_count - old.blank_count, 0) if is_blank_count_known else 0,
        )

    def _subtract_means(self, old_mean: float | None, new_mean: float | None) -> float | None:
        if old_mean is None or new_mean is None:
            return None
        old_count, new_count = self._old.value_count, self._new.value_count
        return (new_mean * new_count - old_mean * old_count) / (new_count - old_count)


def _subtract_points(points: Sequence[Observation]) -> list[Observation]:
    increments = [Increment(old, new) for new, old in pairwise(points)]
    if not increments or increments[0].build.row_count < TINY_ROW_COUNT:
        return []
    return [each for each in increments if each.build.row_count >= TINY_ROW_COUNT]
