"""What an anomaly's message says: what moved, how much, and what is usual. Never a cell value."""

import math
from collections.abc import Callable

from profiler.anomalies import metrics, observations
from profiler.anomalies.observations import Observation
from profiler.anomalies.series import MetricSeries
from profiler.anomalies.timeline import WINDOW_SIZE
from profiler.model.anomalies import Anomaly, AnomalyKind

type LevelGetter = Callable[[Observation], float]
type Formatter = Callable[[float], str]

_MIN_USUAL_COUNT = 3  # fewer builds are not called usual
_MAX_RATIO = 100_000
_SIZE_WORDS = {
    "mean": ("the average value is", "larger", "smaller"),
    "largest": ("the extreme value is", "larger", "smaller"),
    "length": ("the average value is", "longer", "shorter"),
}


def describe_delta(series: MetricSeries, kind: AnomalyKind, delta: float, start: int) -> Anomaly:
    """Return the anomaly for the move from build `start` of `series` to the new build."""
    metric, new, old = series.metric, series.points[0], series.points[start]
    if metric.is_row_count:
        return _describe_rows(series, kind, delta)
    value_hash = None
    if kind == "nulls_crept":
        shares = f"from {_format_percent(old.null_share)} to {_format_percent(new.null_share)}"
        text = f"nulls crept {shares} over {start} builds"
    elif metric is metrics.SPELLING:
        hashes = sorted(observations.list_respelled(old, new))
        share = _format_percent(sum(map(new.get_share, hashes)))
        text = f"at least {share} of rows hold a known value in another case or padding"
        value_hash = hashes[0]
    elif metric.select_hashes:
        _, value_hash = observations.find_most_moved(old, new, metric.select_hashes(old, new))
        text = _describe_value(series, value_hash)
    else:
        text = _describe_column(series)
    name = new.column.name
    return Anomaly(kind, f"{name}: {text}", name, metric=metric.name, value_hash=value_hash)


def _describe_rows(series: MetricSeries, kind: AnomalyKind, delta: float) -> Anomaly:
    build, name = series.points[0].build, series.metric.name
    is_total = name == "table_rows" and bool(build.partition or build.filter_hash)
    formatter = "about {:,.0f}".format if series.get_block_noise() else _format_count
    subject = "the table's rows" if is_total else "rows"
    message = _describe_level(series, subject, lambda each: each.get_level(name) or 0, formatter)
    if abs(delta - (series.get_delta(0) or 0)) > abs(delta) / 2:  # a pattern was expected
        row_count = series.points[0].get_level(name) or 0
        expected = float(f"{row_count / math.exp(delta):.2g}")
        message = f"{subject} {formatter(row_count)}, usually about {expected:,.0f} at this time"
    return Anomaly(kind, message, metric="table_rows" if is_total else "rows")


def _describe_column(series: MetricSeries) -> str:
    metric, (new, old) = series.metric, series.points[:2]
    has_risen = (series.get_delta(0) or 0) > 0
    match metric.key:
        case "nulls":
            return _describe_level(series, "nulls", lambda each: each.null_share, _format_percent)
        case "finiteness":
            return "holds NaN or infinite values, and usually does not"
        case "blanks":
            subject = "zeros" if new.column.mean_length is None else "blanks"
            return _describe_level(series, subject, _get_blank_share, _format_percent)
        case "duplicates":
            share = new.distinct_count / new.build.scanned_row_count
            return f"was unique, now {_format_percent(share)} distinct"
        case "min_length":
            return "the shortest value is far shorter than usual"
        case "variants":
            percent = _format_percent(new.variant_share)
            return f"at least {percent} of rows hold a common value in another case, or truncated"
        case "letter_case":
            case = "lower" if has_risen else "upper"
            return f"the commonest values have far more {case} case than usual"
        case "mean" | "largest" | "length":
            subject, more, less = _SIZE_WORDS[metric.key]
            old_size, new_size = (abs(each.get_level(metric.name) or 0) for each in (old, new))
            amount = _format_ratio(old_size, new_size, has_risen=has_risen)
            return f"{subject} {amount} {more if has_risen else less} than usual"
    # Repeats move when the distinct values do, or when the rows do without them.
    distinct_delta = math.log(new.distinct_count / old.distinct_count)
    row_delta = math.log(new.value_count / old.value_count)
    if metric is metrics.DISTINCT or abs(distinct_delta) > abs(row_delta):
        return _describe_level(series, "distinct values", _get_distinct_count, _format_count)
    return _describe_level(series, "rows per value", _get_rows_per_value, "{:,.2f}".format)


def _describe_value(series: MetricSeries, value_hash: str) -> str:
    new, old = series.points[:2]
    before, after = (_format_percent(each.get_share(value_hash)) for each in (old, new))
    if value_hash not in new.top_shares:
        state = "now rare" if new.max_unlisted_share else "gone"
        return f"a value that held {before} of rows is {state}"
    if value_hash not in old.top_shares:
        state = "rare" if old.max_unlisted_share else "absent"
        return f"a value that was {state} holds {after} of rows"
    subject = "one value's share of rows"
    return _describe_level(series, subject, lambda p: p.get_share(value_hash), _format_percent)


def _describe_level(
    series: MetricSeries, subject: str, get_level: LevelGetter, format_level: Formatter
) -> str:
    new, old = series.points[:2]
    # A build that is nearer to the new level than to the old one was an incident too.
    tolerance = abs(series.get_delta(0) or 0) / 2
    usual = [
        get_level(point)
        for point in series.points[1 : WINDOW_SIZE + 1]
        if (gap := series.compare_points(point, old)) is not None and abs(gap) < tolerance
    ]
    before, after = get_level(old), get_level(new)
    if len(usual) < _MIN_USUAL_COUNT or min(usual) <= after <= max(usual):
        verb = "rose" if after > before else "fell"
        return f"{subject} {verb} from {format_level(before)} to {format_level(after)}"
    bounds = dict.fromkeys((format_level(min(usual)), format_level(max(usual))))
    return f"{subject} {format_level(after)}, usually {' to '.join(bounds)}"


def _get_blank_share(point: Observation) -> float:
    return point.column.blank_count / point.build.scanned_row_count


def _get_distinct_count(point: Observation) -> float:
    return point.distinct_count


def _get_rows_per_value(point: Observation) -> float:
    return point.value_count / point.distinct_count


def _format_ratio(old: float, new: float, *, has_risen: bool) -> str:
    """Return only a ratio, since a constant column's mean is its value."""
    low, high = (old, new) if has_risen else (new, old)
    if not low < high < low * _MAX_RATIO:
        return "far"
    if high < 2 * low:
        return _format_percent(abs(new / old - 1))
    return f"about {float(f'{high / low:.2g}'):,g} times"


def _format_count(number: float) -> str:
    return f"{number:,.0f}"


def _format_percent(share: float) -> str:
    """Rounding must not turn "a few" into "none", or "nearly all" into "all"."""
    if 0 < share < 0.095:
        return f"{max(100 * share, 0.01):.2g}%"
    return f"{min(share, 0.999):.1%}" if 0.995 <= share < 1 else f"{share:.0%}"
