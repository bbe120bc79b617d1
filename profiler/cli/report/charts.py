"""The geometry of charts and sparklines. Coordinates are percentages, from the top left."""

import math
from collections.abc import Callable, Sequence
from string import ascii_lowercase

from msgspec import Struct

from profiler import anomalies
from profiler.cli.number_formats import format_integer, format_percent
from profiler.model.anomalies import Anomaly, MetricName
from profiler.model.history import Build, History

MAX_CHARTED_BUILDS = 60

_TITLES: dict[MetricName, str] = {
    "rows": "Rows",
    "table_rows": "Rows",
    "nulls": "Share of nulls",
    "distinct": "Distinct values",
    "top_share": "Share of the top value",
    "mean": "Mean",
    "largest": "Largest magnitude",
    "length": "Mean length",
}
_MIN_RELATIVE_SPAN = 0.2  # of the vertical axis, so that noise is not magnified
_MIN_BAND_HEIGHT = 6  # so that the line does not cover a narrow range

type Range = tuple[float, float]


class Point(Struct, frozen=True):
    x: float
    y: float
    label: str
    created_at: float
    is_anomalous: bool


class Chart(Struct, frozen=True):
    title: str
    points: list[Point]  # oldest first
    ticks: list[tuple[float, str]]  # y and label
    band: Range | None  # the top and the height of the expected range
    expected: str


def create_row_chart(history: History) -> Chart | None:
    series = anomalies.get_metric_series(history, "rows")
    title = "Rows in the profiled partition" if history.builds[-1].partition else "Rows"
    return _create_chart(history, Anomaly("rows_fell", "", metric="rows"), title, series, None)


def create_anomaly_chart(history: History, anomaly: Anomaly) -> Chart | None:
    if not (metric := anomaly.metric):
        return None
    series = anomalies.get_metric_series(history, metric, anomaly.column)
    expected = anomalies.get_expected_range(history, anomaly)
    title = f"{anomaly.column}: {_TITLES[metric].lower()}" if anomaly.column else _TITLES[metric]
    if anomaly.partition:
        title += " in the profiled partition"
    if metric in anomalies.RELATIVE_METRICS:
        if expected and (midpoint := abs(sum(expected) / 2)):
            series = [level and level / midpoint for level in series]
            expected = expected[0] / midpoint, expected[1] / midpoint
            title += ", relative to its usual level"
        else:
            title += ", relative to its peak"
    return _create_chart(history, anomaly, title, series, expected)


def encode_sparkline(series: Sequence[float | None], *, min_peak: float = 0) -> str:
    """Return a letter for each level, from `a` (0 or the minimum) to `z`, and `-` for None."""
    series = series[-MAX_CHARTED_BUILDS:]
    if not (levels := [level for level in series if level is not None]):
        return ""
    low, high = min(0, *levels), max(min_peak, *levels)
    scale = (len(ascii_lowercase) - 1) / (high - low) if high > low else 0
    letters = "".join(
        "-" if level is None else ascii_lowercase[round((level - low) * scale)] for level in series
    )
    return letters[:2] if len(set(letters)) == 1 else letters  # two points draw a constant


def _create_chart(
    history: History,
    anomaly: Anomaly,
    title: str,
    series: Sequence[float | None],
    expected: Range | None,
) -> Chart | None:
    recent = list(zip(history.builds, series, strict=True))[-MAX_CHARTED_BUILDS:]
    if not (samples := [(build, level) for build, level in recent if level is not None]):
        return None
    format_level = _select_formatter(anomaly.metric)
    ticks = _compute_ticks([*(level for _, level in samples), *(expected or ())], format_level)
    start, end = samples[0][0].created_at, samples[-1][0].created_at

    def to_y(level: float) -> float:
        return round(100 * (ticks[-1] - level) / (ticks[-1] - ticks[0]), 1)

    def create_point(build: Build, level: float) -> Point:
        x = round(100 * (build.created_at - start) / (end - start), 1) if end > start else 100
        is_anomalous = any(_is_same_metric(anomaly, each) for each in build.anomalies)
        return Point(x, to_y(level), format_level(level), build.created_at, is_anomalous)

    return Chart(
        title,
        [create_point(*sample) for sample in samples],
        [(to_y(tick), _format_tick(tick, format_level)) for tick in ticks],
        expected and _create_band(to_y(expected[1]), to_y(expected[0])),
        " to ".join(dict.fromkeys(map(format_level, expected or ()))),
    )


def _create_band(top: float, bottom: float) -> Range:
    height = max(bottom - top, _MIN_BAND_HEIGHT)
    return round((top + bottom - height) / 2, 1), round(height, 1)


def _is_same_metric(charted: Anomaly, other: Anomaly) -> bool:
    if charted.column is None:
        return other.metric in ("rows", "table_rows")
    return other.metric == charted.metric and charted.column in (other.column, *other.other_columns)


def _select_formatter(metric: MetricName | None) -> Callable[[float], str]:
    if metric in anomalies.RELATIVE_METRICS:
        return lambda ratio: f"×{float(f'{ratio:.3g}'):,g}"
    return format_percent if metric in ("nulls", "top_share") else format_integer


def _compute_ticks(levels: Sequence[float], format_level: Callable[[float], str]) -> list[float]:
    """Return two to five round levels, which enclose `levels`."""
    low, high = min(levels), max(levels)
    span = max(high - low, _MIN_RELATIVE_SPAN * max(abs(low), abs(high))) or 0.1
    magnitude = 10 ** math.floor(math.log10(span / 3))
    step = next(magnitude * factor for factor in (1, 2, 5, 10) if magnitude * factor >= span / 3)
    step = max(step, 1 if format_level is format_integer else 0.001)  # the labels' precision
    # Rounded, since 1.0000001 steps must not add a tick.
    first, last = math.floor(round(low / step, 2)), math.ceil(round(high / step, 2))
    if first == last:
        first, last = (first - 1, last) if first > 0 else (first, last + 1)
    return [index * step for index in range(first, last + 1)]


def _format_tick(level: float, format_level: Callable[[float], str]) -> str:
    if format_level is format_integer:
        for unit, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e5, "")):
            if level >= unit:
                return f"{level / unit:g}{suffix}" if suffix else f"{level / 1e3:g}k"
    return format_level(level).replace(".0%", "%")
