"""One metric of one column over the builds, and whether its latest delta is unusual."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from statistics import median

from profiler.anomalies.metrics import TABLE_ROWS, Metric
from profiler.anomalies.observations import Observation
from profiler.anomalies.timeline import DAY, DUE_FRACTION, WEEK, WINDOW_SIZE, Timeline

_PERIODS = (DAY, WEEK, 30.4 * DAY)
_PHASE_TOLERANCE = 1 / 12  # of a period: two hours of a day, or February's missing days
_PATTERN_ERROR = 0.1  # a pattern repeats to within this fraction
_MAX_PHASE_BUILDS = 6  # nightly builds have no more within the tolerance of a month
_MARGINS = {"low": 2, "normal": 1, "high": 0.6}
_ORDINARY_WIDTH = 30  # more columns give chance more tries, so the margin grows from here


class MetricSeries:
    """Index 0 is the new build, and delta `index` leads from build `index + 1` to that build."""

    def __init__(self, timeline: Timeline, metric: Metric, points: Sequence[Observation]) -> None:
        self.timeline, self.metric, self.points = timeline, metric, points
        self.window = range(1, min(WINDOW_SIZE + 1, len(points) - 1))
        self._deltas: dict[int, float | None] = {}

    def compare_points(self, old: Observation, new: Observation) -> float | None:
        if self.metric.block_noise is None and (old.build.is_sampled or new.build.is_sampled):
            return None
        return self.metric.compare(old, new)

    def get_delta(self, index: int) -> float | None:
        if index + 1 >= len(self.points):
            return None
        if index not in self._deltas:
            self._deltas[index] = self.compare_points(self.points[index + 1], self.points[index])
        return self._deltas[index]

    def is_outlier(self) -> bool:
        """Return whether the new delta exceeds the threshold, before any pattern excuses it."""
        size = abs(self.get_delta(0) or 0)
        return size > self._compute_threshold(0, WINDOW_SIZE) and size > self.threshold

    def find_deviation(self) -> float:
        """Return the part of the new delta that nothing explains, or 0 within the threshold."""
        if not (self.metric.is_row_count or self.is_outlier()):
            return 0
        delta, residual = self.get_delta(0) or 0, self.compute_residual(0)
        if not self.metric.is_row_count and residual * delta < 0:
            return 0
        drift = self._compute_drift()
        explained = _PATTERN_ERROR * abs(delta - residual) + abs(drift) * (drift * residual > 0)
        return residual if abs(residual) - explained > self.threshold else 0

    @cached_property
    def threshold(self) -> float:
        deltas = [delta for i in self.window if (delta := self.get_unexplained(i)) is not None]
        return self._compute_threshold(self._compute_baseline_delta(deltas), len(deltas))

    def get_unexplained(self, index: int) -> float | None:
        """Return an earlier delta. Of rows, a weekend dip is taken off, or it would hide a loss."""
        delta = self.get_delta(index)
        return self.compute_residual(index) if delta and self.metric.is_row_count else delta

    def compute_residual(self, index: int) -> float:
        """Return delta `index`, less what recurs at that time of day, week or month."""
        if (delta := self.get_delta(index)) is None:
            return 0
        # A median needs two periods to agree, so one earlier incident excuses nothing.
        expected = [0, *(median(self._list_repeats(index, period)) for period in _PERIODS)]
        if index == 0:
            previous_at = self.points[1].build.created_at
            weekly = self.list_weekly_deltas(previous_at)
            expected.append(median(weekly))
            is_due = self.timeline.build.created_at - previous_at > DUE_FRACTION * DAY
            spread = max(weekly) - min(weekly)
            is_certain = abs(median(weekly)) > max(self.metric.large_delta, 3 * spread)
            if (
                self.metric.is_row_count
                and is_due
                and is_certain
                and not self.timeline.is_candidate
            ):
                return delta - median(weekly)  # a Monday at Sunday's level has lost rows
        return min((delta - each for each in expected), key=abs)

    def list_weekly_deltas(self, start_at: float) -> list[float]:
        """Return how far the metric moved from the weekday of `start_at` to today's in 3 weeks."""
        elapsed = (self.timeline.build.created_at - start_at + DAY / 2) % WEEK - DAY / 2
        deltas = []
        for start in (start_at - WEEK, start_at - 2 * WEEK, start_at - 3 * WEEK):
            old, new = (self._find_point_at(time) for time in (start, start + elapsed))
            deltas.append((old and new and self.compare_points(old, new)) or 0)
        return deltas

    def get_block_noise(self, known_count: int = 1) -> float:
        """Return what a sample's blocks can do: up to twice as much until the history shows it."""
        if not any(point.build.is_sampled for point in self.points[:2]):
            return 0
        return (self.metric.block_noise or 0) * min(math.sqrt(WINDOW_SIZE / known_count), 2)

    def _compute_drift(self) -> float:
        """Return the usual delta of the builds that were skipped, or brought nothing new."""
        times = [point.build.changed_at for point in self.points[: WINDOW_SIZE + 2]]
        latest_gap, *gaps = (newer - older for newer, older in pairwise(times))
        missed_count = latest_gap / (median(gaps or [0]) or self.timeline.usual_gap) - 1
        return median([self.get_delta(i) or 0 for i in self.window] or [0]) * max(missed_count, 0)

    def _find_point_at(self, timestamp: float) -> Observation | None:
        """Return the point that was current at `timestamp`, allowing for a late build."""
        latest = timestamp + min(self.timeline.usual_gap, DAY) / 2
        return next((point for point in self.points if point.build.changed_at <= latest), None)

    def _list_repeats(self, index: int, period: float) -> list[float]:
        """Return the deltas most like delta `index` at its phase in three other periods."""
        delta, tolerance, repeats = self.get_delta(index) or 0, period * _PHASE_TOLERANCE, []
        for count in (1, 2, 3, -1, -2):
            center = self._ages[index] + count * period
            start, end = (bisect_left(self._ages, center + side * tolerance) for side in (-1, 1))
            deltas = [self.get_delta(each) or 0 for each in range(max(start, 1), end)]
            if index and abs(delta) < _PATTERN_ERROR and len(deltas) > _MAX_PHASE_BUILDS:
                deltas = [0]  # one of so many would match by chance, and shrink the threshold
            if deltas or index == 0:
                repeats.append(min(deltas, key=lambda other: abs(other - delta), default=0))
        return repeats[:3] or [0.0]

    @cached_property
    def _ages(self) -> list[float]:
        now = self.timeline.build.created_at
        return [now - point.build.created_at for point in self.points[:-1]]

    def _compute_baseline_delta(self, deltas: Sequence[float]) -> float:
        """Return the largest of `deltas`, less one large rise and one large fall.

        Those may be an earlier incident and its repair. They are not if every delta is large and
        the deltas do not cancel out.
        """
        sizes, ordered = list(map(abs, deltas)), sorted(deltas)
        large_delta = self.metric.large_delta
        # Nor may one middling delta be enough to excuse a very large one.
        candidates = [min(size, large_delta / 2) for size in sizes if size < large_delta]
        if len(deltas) > 1:
            candidates += [ordered[-2], -ordered[1], min(*sizes, abs(sum(deltas)))]
        return max(candidates, default=0)

    def _compute_threshold(self, baseline_delta: float, known_count: int) -> float:
        metric, known_count = self.metric, max(known_count, 1)
        is_severe = metric.is_severe(self.points[1], self.points[0], self.get_delta(0) or 0)
        multiplier = metric.severe_multiplier if is_severe else metric.multiplier
        threshold = multiplier * baseline_delta * math.sqrt(WINDOW_SIZE / known_count)
        threshold += self.get_block_noise(known_count)
        threshold += metric.row_noise / math.sqrt(max(min(map(self._get_size, self.points[:2])), 1))
        # The less is known, the closer the smallest flagged delta comes to a large one.
        uncertainty = (WINDOW_SIZE / known_count - 1) / (WINDOW_SIZE - 1)
        threshold += metric.min_delta + (metric.large_delta - metric.min_delta) * uncertainty
        width = 0 if self.metric.is_row_count else len(self.timeline.build.columns)
        width_margin = math.log(max(width, _ORDINARY_WIDTH), _ORDINARY_WIDTH)
        return threshold * width_margin * _MARGINS[self.timeline.rule.sensitivity]

    def _get_size(self, point: Observation) -> int:
        if self.metric is TABLE_ROWS:
            return point.build.table_row_count or 0
        return point.build.scanned_row_count if self.metric.name == "nulls" else point.value_count
