"""Describes how a column differs between two profiles. No description holds a cell value."""

import math
from collections.abc import Iterator

from profiler.anomalies.observations import DISTINCT_ERROR
from profiler.cli.number_formats import format_percent
from profiler.cli.output import format_count
from profiler.model.profiles import ColumnProfile

_MAX_TOP_VALUES = 10  # Dataplex's limit for each column

# Smaller differences are not reported, since no two builds agree exactly.
_MEAN_TOLERANCE = 0.01
_SHARE_TOLERANCE = 0.01

type RowCounts = tuple[int, int]  # scanned in A and in B


def describe_differences(
    a: ColumnProfile, b: ColumnProfile, row_counts: RowCounts
) -> Iterator[str]:
    if a.type != b.type:
        yield f"type {a.type} to {b.type}"
    if format_percent(a.null_ratio) != format_percent(b.null_ratio):
        yield "nulls"
    ratios = (a.distinct_ratio or 0, b.distinct_ratio or 0)
    counts = [round(ratio * count) for ratio, count in zip(ratios, row_counts, strict=True)]
    # As a table grows, a key keeps its distinct ratio and a category keeps its distinct count.
    if not any(math.isclose(*pair, rel_tol=DISTINCT_ERROR) for pair in (ratios, counts)):
        yield "distinct"
    elif max(ratios) >= 1 - DISTINCT_ERROR and abs(ratios[0] - ratios[1]) > DISTINCT_ERROR:
        yield f"unique only in {'A' if ratios[0] > ratios[1] else 'B'}"
    if a.numbers and b.numbers:
        deviation = min(a.numbers.deviation, b.numbers.deviation)
        yield from _compare_means("mean", a.numbers.mean, b.numbers.mean, deviation)
    if a.lengths and b.lengths:
        yield from _compare_means("length", a.lengths.mean, b.lengths.mean, deviation=0)
    if a.type == b.type and a.top_values and b.top_values:
        yield from _compare_top_values(dict(a.top_values), dict(b.top_values), row_counts)


def _compare_means(metric: str, a: float, b: float, deviation: float) -> Iterator[str]:
    # `deviation` keeps the tolerance of a mean near zero above its noise.
    if not math.isfinite(a + b) or abs(a - b) <= _MEAN_TOLERANCE * max(abs(a), abs(b), deviation):
        return
    # A ratio of 0 would disclose the mean itself.
    yield f"{metric} ×{float(f'{b / a:.3g}'):,g}" if a * b > 0 else metric


def _compare_top_values(
    a: dict[str, int], b: dict[str, int], row_counts: RowCounts
) -> Iterator[str]:
    shares_a = {value: count / row_counts[0] for value, count in a.items()}
    shares_b = {value: count / row_counts[1] for value, count in b.items()}
    for side, own, other in (("A", shares_a, shares_b), ("B", shares_b, shares_a)):
        # If `other` is truncated, only a value above its smallest share is known to be rarer there.
        is_complete = len(other) < _MAX_TOP_VALUES
        min_share = 0 if is_complete else min(other.values()) + _SHARE_TOLERANCE
        unmatched = [own[value] for value in own if value not in other and own[value] > min_share]
        if unmatched:
            count_text = format_count(len(unmatched), "value" if is_complete else "top value")
            yield f"{count_text} only in {side} ({format_percent(sum(unmatched))})"
    common = [(shares_a[value], shares_b[value]) for value in a if value in b]
    share_a, share_b = max(common, key=lambda pair: abs(pair[0] - pair[1]), default=(0, 0))
    if abs(share_a - share_b) > _SHARE_TOLERANCE:
        yield f"a value's share {format_percent(share_a)} to {format_percent(share_b)}"
