"""Whether a metric has returned to normal, which closes a finding and must not open another."""

from statistics import median

from profiler.anomalies.metrics import METRICS, TABLE_ROWS, Metric
from profiler.anomalies.observations import Observation
from profiler.anomalies.series import MetricSeries
from profiler.anomalies.sources import ProfileSource
from profiler.model.history import Finding
from profiler.model.names import normalize_column_name

_UNDO_TOLERANCE = 0.2  # a delta undoes another if they cancel out to within this fraction


def is_still_present(source: ProfileSource, finding: Finding) -> bool | None:
    """Return whether the new build shows `finding` too, or None if it cannot tell."""
    metric, name = METRICS[finding.check], normalize_column_name(finding.anomaly.column or "")
    series = MetricSeries(source.timeline, metric, source.list_points(metric, name))
    if not (series.points and len(ends := _observe_since(source, finding, metric, name)) == 2):
        return None
    new, old = ends
    if (gap := series.compare_points(old, new)) is None:
        return None
    gap -= median(series.list_weekly_deltas(finding.baseline_at))
    delta, residual = series.get_delta(0) or 0, series.compute_residual(0)
    # In a table that has grown meanwhile, a repair does not lead back to the baseline.
    if metric is TABLE_ROWS and residual / finding.delta < _UNDO_TOLERANCE - 1:
        return False
    if finding.anomaly.is_severe:
        return gap / finding.delta > (0 if metric.is_severe(old, new, gap) else 0.5)
    # The same move, a day or a week later, has turned out to be a pattern.
    is_pattern = delta / finding.delta > 0.5 and abs(residual) < abs(delta) / 2
    return gap / finding.delta > 0.5 and not is_pattern


def is_repair(source: ProfileSource, series: MetricSeries, move: Finding) -> bool:
    """Return whether `move` undoes an open finding, or leads back to a level that was normal."""
    timeline, points, tolerance = series.timeline, series.points, abs(move.delta) / 2
    name = normalize_column_name(points[0].column.name)
    if any(
        finding.check == series.metric.key
        and finding.anomaly.partition in ("", points[1].build.partition)
        and -1 - _UNDO_TOLERANCE < move.delta / finding.delta < 0
        for finding in timeline.open_findings.get(name, [])
    ):
        return True
    # A limit in the rules holds for every other move.
    if move.is_breach or abs(series.get_delta(0) or 0) <= tolerance:
        return False
    levels = _list_normal_levels(series, tolerance)
    for finding in (*timeline.open_findings.get(name, []), *timeline.open_findings.get("", [])):
        levels += _observe_since(source, finding, series.metric, name)[1:]
    return any(_is_near(series, level, points[0], tolerance) for level in levels)


def _list_normal_levels(series: MetricSeries, tolerance: float) -> list[Observation]:
    """Return the good points in the window that the next build left by more than `tolerance`."""
    acceptances = series.timeline.history.acceptances
    levels: list[Observation] = []
    for index in reversed(series.window):
        new, old = series.points[index : index + 2]
        has_left = abs(series.get_unexplained(index) or 0) > tolerance and not _is_flagged(old)
        # A delta that itself went back is a repair, so the level that it left is not normal.
        if has_left and not any(_is_near(series, level, new, tolerance) for level in levels):
            levels.append(old)
        if acceptances and new.build.created_at <= acceptances[-1].accepted_at and _is_flagged(new):
            levels = [new]
    return levels


def _is_flagged(point: Observation) -> bool:
    name = point.column.name or None
    return any(name in (each.column, *each.other_columns) for each in point.build.anomalies)


def _is_near(series: MetricSeries, old: Observation, new: Observation, tolerance: float) -> bool:
    gap = series.compare_points(old, new)
    return gap is not None and abs(gap) < tolerance


def _observe_since(
    source: ProfileSource, finding: Finding, metric: Metric, name: str
) -> list[Observation]:
    baseline = source.timeline.builds_by_time.get(finding.baseline_at)
    return source.observe_since(baseline, metric, name) if baseline else []
