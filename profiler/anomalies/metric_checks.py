"""Opens a finding when a metric moves too far."""

import math
from collections.abc import Iterator
from itertools import pairwise

from msgspec.structs import replace

from profiler.anomalies import messages
from profiler.anomalies.metrics import (
    DUPLICATES,
    MEAN,
    METRICS,
    NULLS,
    ROWS,
    TABLE_ROWS,
    compute_duplicate_share,
)
from profiler.anomalies.observations import transform_share
from profiler.anomalies.repairs import is_repair
from profiler.anomalies.series import MetricSeries
from profiler.anomalies.sources import ProfileSource
from profiler.anomalies.timeline import MIN_BUILD_COUNT, TINY_ROW_COUNT, WINDOW_SIZE
from profiler.model.anomalies import AnomalyKind
from profiler.model.history import Finding
from profiler.model.names import normalize_column_name

# These decide where the rules set no limit and the window is less than half full.
_DEFAULT_LIMIT_PERCENT = {TABLE_ROWS: 50, ROWS: 50, NULLS: 20, DUPLICATES: 5}
_ONE_HOUR_DELTA = 1 / 24  # a day of 23 or 25 hours
_MIN_LIMIT_ROWS = 100  # a percentage of fewer rows says little


class MetricChecker:
    def __init__(self, source: ProfileSource) -> None:
        self.source, self.timeline, self.rule = source, source.timeline, source.timeline.rule

    def find_anomalies(self) -> Iterator[Finding]:
        """Yield the findings that the new build opens."""
        cause, reported = None, []
        for series in self._list_row_series():
            if finding := self._check_series(series):
                cause = finding  # even of a repair, which moves the columns too
                if not (self._is_tolerated(finding) or is_repair(self.source, series, finding)):
                    reported.append(finding)
        yield from reported
        for name in self.timeline.build.columns:
            finding = self._check_column(name)
            if not finding or self._is_tolerated(finding):
                continue
            if not (cause and self._is_effect(finding, cause)):
                yield finding
            elif cause in reported or (
                finding.anomaly.is_severe and finding.anomaly.kind != "scale_changed"
            ):
                yield replace(finding, is_effect=True)

    def _list_row_series(self) -> Iterator[MetricSeries]:
        for metric in self.source.list_row_metrics():
            points = self.source.list_points(metric, "")
            if len(points) > 1:
                new_count, old_count = (point.get_level(metric.name) or 0 for point in points[:2])
                is_tiny = max(new_count, old_count) < TINY_ROW_COUNT
                if not is_tiny and old_count >= self.rule.compare_min_rows:
                    yield MetricSeries(self.timeline, metric, points)

    def _check_column(self, name: str) -> Finding | None:
        """Return the finding that explains the column best: the most serious, then the first."""
        if len(points := self.source.list_points(NULLS, name)) < 2:
            return None
        findings = []
        for metric in self.source.column_metrics:
            series = MetricSeries(self.timeline, metric, points)
            finding = self._check_series(series) or self._check_creep(series)
            if finding and not is_repair(self.source, series, finding):
                findings.append(finding)
        return max(findings, key=lambda finding: finding.anomaly.is_severe, default=None)

    def _check_series(self, series: MetricSeries) -> Finding | None:
        metric, (new, old) = series.metric, series.points[:2]
        delta = series.get_delta(0)
        if delta is None or not (metric.get_kind(delta) and metric.is_applicable(old, new, delta)):
            return None
        is_breach = self._exceeds_limit(series, self._get_limit_percent(metric.get_kind(delta)))
        if not (is_breach or self._is_plainly_wrong(series)):
            if len(self.source.list_builds(metric)) < MIN_BUILD_COUNT:
                return None
            self.timeline.has_outlier |= series.is_outlier()
            delta = series.find_deviation()
        if not (delta and (kind := metric.get_kind(delta))):
            return None
        return self._create_finding(series, kind, delta, is_breach=is_breach)

    def _is_plainly_wrong(self, series: MetricSeries) -> bool:
        """Return whether the new delta is wrong whatever the threshold is."""
        if len(series.window) < WINDOW_SIZE // 2:
            return self._exceeds_limit(series, _DEFAULT_LIMIT_PERCENT.get(series.metric, 0))
        if series.metric is not TABLE_ROWS or self.timeline.is_candidate:
            return False
        new_count, old_count = (point.build.table_row_count or 0 for point in series.points[:2])
        # A table that has only grown may lose one row, which is a correction.
        return new_count < old_count - 1 and self.timeline.has_grown(4 * WINDOW_SIZE)

    def _get_limit_percent(self, kind: AnomalyKind | None) -> float:
        """Return the limit that the rules set for `kind`, or 0."""
        return {
            "rows_fell": self.rule.max_row_drop_percent,
            "nulls_jumped": self.rule.max_null_rise_percent,
            "not_unique": self.rule.max_duplicate_percent,
        }.get(kind or "", 0)

    def _is_tolerated(self, finding: Finding) -> bool:
        """Return whether `finding` is within a limit in the rules, or is a change of the clocks."""
        if self._get_limit_percent(finding.anomaly.kind):
            return not finding.is_breach
        is_one_hour = abs(abs(finding.delta) - _ONE_HOUR_DELTA) < _ONE_HOUR_DELTA / 10
        is_daily = finding.check == ROWS.key or not self.timeline.has_grown(WINDOW_SIZE)
        return finding.anomaly.column is None and is_one_hour and is_daily

    def _exceeds_limit(self, series: MetricSeries, percent: float, start: int = 1) -> bool:
        if not percent or self.source.is_increment:
            return False
        new, old = series.points[0], series.points[start]
        min_row_count = self.rule.compare_min_rows or _MIN_LIMIT_ROWS
        slack, limit = series.get_block_noise(), percent / 100
        if series.metric.is_row_count:
            is_large_enough = (old.get_level(series.metric.name) or 0) >= min_row_count
            return is_large_enough and math.exp((series.get_delta(0) or 0) + slack) < 1 - limit
        if min(old.build.scanned_row_count, new.build.scanned_row_count) < min_row_count:
            return False
        if series.metric is NULLS:
            return transform_share(new.null_share) - slack > transform_share(old.null_share + limit)
        return compute_duplicate_share(new) > limit

    def _check_creep(self, series: MetricSeries) -> Finding | None:
        """Flag nulls that rose in small steps, by more than one build may add."""
        if series.metric is not NULLS:
            return None
        shares = [point.null_share for point in series.points[: WINDOW_SIZE + 1]]
        name = normalize_column_name(series.points[0].column.name)
        if shares[0] <= shares[1] or name in self.timeline.open_findings:
            return None
        percent = max(self.rule.max_null_rise_percent, _DEFAULT_LIMIT_PERCENT[NULLS])
        steps = [newer - older for newer, older in pairwise(shares)]
        for start in range(MIN_BUILD_COUNT, len(shares)):
            rise = shares[0] - shares[start]
            is_even = -rise / start / 2 <= min(steps[:start]) and max(steps[:start]) < rise / 3
            if is_even and self._exceeds_limit(series, percent, start):
                delta = series.compare_points(series.points[start], series.points[0]) or 0
                return self._create_finding(series, "nulls_crept", delta, start=start)
        return None

    def _create_finding(
        self,
        series: MetricSeries,
        kind: AnomalyKind,
        delta: float,
        *,
        start: int = 1,
        is_breach: bool = False,
    ) -> Finding:
        metric, new, old = series.metric, series.points[0], series.points[start]
        is_tiny = max(old.build.row_count, new.build.row_count) < _MIN_LIMIT_ROWS
        is_severe = is_breach or (
            metric.is_severe(old, new, delta) and not (is_tiny or self.source.is_increment)
        )
        anomaly = messages.describe_delta(series, kind, delta, start)
        if self.source.is_increment:
            anomaly = replace(anomaly, message=f"{anomaly.message}, among the added rows")
        partition = "" if metric is TABLE_ROWS else new.build.partition
        return Finding(
            replace(anomaly, is_severe=is_severe, partition=partition),
            metric.key,
            opened_at=self.timeline.build.created_at,
            baseline_at=old.build.created_at,
            delta=delta,
            strength=abs(delta) / metric.large_delta,
            is_breach=is_breach,
            is_increment=self.source.is_increment,
        )

    def _is_effect(self, finding: Finding, cause: Finding) -> bool:
        """Return whether the lost or added rows of `cause` explain `finding`."""
        if finding.is_breach:
            return False
        if finding.anomaly.kind == "not_unique":
            return cause.delta > 0  # losing rows makes no duplicates
        metric = METRICS[finding.check]
        # Row numbers and running totals grow and shrink with the table.
        is_proportional = (
            metric.rise_kind == MEAN.rise_kind and 0 < finding.delta / cause.delta < 1.5
        )
        return metric.follows_rows or finding.strength < 1 or is_proportional
