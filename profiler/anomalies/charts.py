"""A metric over a table's builds, for charts."""

from profiler.anomalies.observations import NO_COLUMN, Observation
from profiler.anomalies.timeline import WINDOW_SIZE
from profiler.model.anomalies import Anomaly, MetricName
from profiler.model.history import History
from profiler.model.names import normalize_column_name

# In a constant column these would give the value away.
RELATIVE_METRICS: frozenset[MetricName] = frozenset({"mean", "largest", "length"})


def get_metric_series(
    history: History, metric: MetricName, column: str | None = None
) -> list[float | None]:
    """Return `metric` for each build, or None. `RELATIVE_METRICS` are shares of their peak."""
    name = normalize_column_name(column or "")
    levels = [
        Observation(build, build.columns.get(name, NO_COLUMN)).get_level(metric)
        for build in history.builds
    ]
    if metric not in RELATIVE_METRICS:
        return levels
    peak = max((abs(level) for level in levels if level), default=1)
    return [level and level / peak for level in levels]


def get_expected_range(history: History, anomaly: Anomaly) -> tuple[float, float] | None:
    """Return the range of `anomaly.metric` in the good builds before it, as the series has it."""
    if not (anomaly.metric and history.builds):
        return None
    first = next(
        (b for b in reversed(history.builds) if anomaly in b.anomalies), history.builds[-1]
    )
    opened_at = first.created_at if anomaly.since is None else anomaly.since
    series = get_metric_series(history, anomaly.metric, anomaly.column)
    levels = [
        level
        for build, level in zip(history.builds, series, strict=True)
        if level is not None
        and build.created_at < opened_at
        and (anomaly.metric == "table_rows" or bool(build.partition) == bool(anomaly.partition))
        and not any(each.metric == anomaly.metric for each in build.anomalies)
    ][-WINDOW_SIZE:]
    return (min(levels), max(levels)) if levels else None
