"""The baseline: flag any metric that is 3 standard deviations from its mean over 14 builds."""

from collections.abc import Sequence
from math import isclose
from statistics import fmean, stdev

from profiler.model.profiles import Profile

BUILDS = 14
DEVIATIONS = 3

type Key = tuple[str, str]  # a column and a metric


def find_outliers(profiles: Sequence[Profile]) -> set[Key]:
    """The metrics that stand out in the last profile. In a constant one, any move does."""
    *earlier, latest = map(_list_metrics, profiles[-BUILDS - 1 :])
    found = set()
    for key, value in latest.items():
        past = [metrics[key] for metrics in earlier if key in metrics]
        if len(past) < 2 or isclose(value, mean := fmean(past)):
            continue
        if abs(value - mean) > DEVIATIONS * stdev(past):
            found.add(key)
    return found


def _list_metrics(profile: Profile) -> dict[Key, float]:
    metrics: dict[Key, float] = {("", "rows"): profile.row_count}
    for column in profile.columns:
        found = {
            "nulls": column.null_ratio or 0,
            "distinct": round((column.distinct_ratio or 0) * profile.row_count),
        }
        if column.numbers and column.value_range:
            found |= {"mean": column.numbers.mean, "deviation": column.numbers.deviation}
            found |= zip(("min", "max"), column.value_range, strict=True)
        if lengths := column.lengths:
            found |= {"mean": lengths.mean, "min": lengths.shortest, "max": lengths.longest}
        metrics |= {(column.name, name): value for name, value in found.items()}
    return metrics
