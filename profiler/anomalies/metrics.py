"""The metrics that are judged, and how far each may move.

Deltas are on the scales of `observations.py`: 0.02 on a logarithm is 2%, and a transformed share of
0.1 leads from none to 1% of the rows.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from profiler.anomalies import observations
from profiler.anomalies.observations import (
    DISTINCT_ERROR,
    Comparison,
    Observation,
    compute_log,
    subtract_by,
    transform_share,
)
from profiler.anomalies.timeline import TINY_ROW_COUNT
from profiler.model.anomalies import AnomalyKind, MetricName

type Condition = Callable[[Observation, Observation, float], bool]
type HashSelector = Callable[[Observation, Observation], Iterable[str]]

# How many times its baseline delta a metric must move.
_STEADY = 3
_BURSTY = 6  # for metrics that are constant for long periods, such as nulls

_BLOCK_NOISE = 0.4  # the transformed share of one or two blocks in a sample of about ten
_MONTH_WRAP = math.log(31)  # from the last day of a month to the first


@dataclass(frozen=True, eq=False)
class Metric:
    key: str  # stored in open findings
    name: MetricName
    compare: Comparison
    fall_kind: AnomalyKind | None  # None if a move that way is no fault
    rise_kind: AnomalyKind | None
    multiplier: float
    min_delta: float  # a smaller delta is never flagged
    large_delta: float  # a delta that is large for any table
    row_noise: float = 1  # what chance does to few rows, in units of 1 / sqrt(rows)
    block_noise: float | None = None  # what one block does to a sample; None if unbounded
    follows_rows: bool = False  # lost or repeated rows move it too
    is_applicable: Condition = lambda old, new, delta: True
    is_severe: Condition = lambda old, new, delta: False
    severe_multiplier: float = _STEADY  # so that small bursts do not excuse a severe move
    select_hashes: HashSelector | None = None  # the values that it is about

    @property
    def is_row_count(self) -> bool:
        return self.name in ("rows", "table_rows")

    def get_kind(self, delta: float) -> AnomalyKind | None:
        return self.rise_kind if delta > 0 else self.fall_kind


def compute_duplicate_share(observation: Observation) -> float:
    """Return the share of rows that is certain to repeat a value."""
    duplicate_count = observation.value_count - observation.distinct_count
    return duplicate_count / observation.build.scanned_row_count - DISTINCT_ERROR


def _create_share_comparison(select_hashes: HashSelector) -> Comparison:
    def compare_shares(old: Observation, new: Observation) -> float | None:
        if not (old.top_shares and new.top_shares):
            return None
        return observations.find_most_moved(old, new, select_hashes(old, new))[0]

    return compare_shares


def _is_not_flag(old: Observation, new: Observation, _: float) -> bool:
    """Columns of one or two values, such as flags and batch ids, jump by nature."""
    return max(old.distinct_count, new.distinct_count) > 2


def _is_not_calendar(old: Observation, new: Observation, _: float) -> bool:
    return not (old.column.is_calendar and new.column.is_calendar)


def _is_category(old: Observation, new: Observation, delta: float) -> bool:
    return _is_not_flag(old, new, delta) and _is_not_calendar(old, new, delta)


def _can_be_default(old: Observation, new: Observation, delta: float) -> bool:
    return _is_not_flag(old, new, delta) or new.column.mean is None


def _has_scale(old: Observation, new: Observation, delta: float) -> bool:
    if delta < 0 and new.column.is_calendar:
        return False
    return _is_not_flag(old, new, delta) or abs(delta) > _MONTH_WRAP


def _has_steady_nulls(old: Observation, new: Observation, _: float) -> bool:
    """When nulls come or go, the count of distinct values follows them."""
    return abs(new.null_share - old.null_share) < 0.1


def _has_many_values(old: Observation, new: Observation, delta: float) -> bool:
    return _is_not_flag(old, new, delta) and _has_steady_nulls(old, new, delta)


def _has_even_lengths(old: Observation, new: Observation, delta: float) -> bool:
    """In free text, or among a few values, a new shortest value is no surprise."""
    is_even = (old.column.min_length or 0) >= 0.6 * (old.column.mean_length or 0)
    return is_even and _is_not_flag(old, new, delta) and old.value_count >= TINY_ROW_COUNT


def _has_new_text_values(old: Observation, new: Observation, delta: float) -> bool:
    return delta < 0 and bool(new.column.mean_length) and _is_not_calendar(old, new, delta)


def _is_tenfold(old: Observation, new: Observation, delta: float) -> bool:
    """Eightfold counts, since the mean also moves by itself. One outlier moves only `delta`."""
    low, high = sorted(abs(each.column.mean or 0) for each in (old, new))
    return abs(delta) > math.log(8) and high > 8 * low


# fmt: off
ROWS = Metric(
    "rows", "rows", observations.compare_rows, "rows_fell", "rows_rose",
    _STEADY, min_delta=0.01, large_delta=0.45, row_noise=0.15, block_noise=_BLOCK_NOISE,
    # Halved or doubled, less what the table does by itself.
    is_severe=lambda old, new, delta: abs(delta) > math.log(1.8),
)
TABLE_ROWS = replace(
    ROWS, key="table_rows", name="table_rows", block_noise=0,
    compare=subtract_by(lambda p: compute_log(p.build.table_row_count)),
)
NULLS = Metric(
    "nulls", "nulls", subtract_by(lambda p: transform_share(p.null_share)), None, "nulls_jumped",
    _BURSTY, min_delta=0.01, large_delta=0.3, row_noise=0.5, block_noise=_BLOCK_NOISE,
    is_severe=lambda old, new, delta: new.null_share - old.null_share > 0.2,
)
FINITENESS = Metric(
    "finiteness", "largest", subtract_by(lambda p: not p.column.is_finite), None, "not_finite",
    _STEADY, min_delta=0, large_delta=0.5, row_noise=0, block_noise=0,
)
BLANKS = Metric(
    "blanks", "top_share", observations.compare_blanks, None, "value_rose",
    _BURSTY, min_delta=0.02, large_delta=0.3, block_noise=_BLOCK_NOISE,
    is_applicable=_can_be_default,
)
SPELLING = Metric(
    "spelling", "distinct", observations.compare_spelling, None, "spelling_changed",
    _BURSTY, min_delta=0.02, large_delta=0.3, row_noise=2, block_noise=_BLOCK_NOISE,
)
LETTER_CASE = Metric(
    "letter_case", "distinct", subtract_by(lambda p: p.column.letter_case),
    "spelling_changed", "spelling_changed",
    _BURSTY, min_delta=0.15, large_delta=0.5,
)
MEAN = Metric(
    "mean", "mean", subtract_by(observations.measure_mean), "scale_changed", "scale_changed",
    _BURSTY, min_delta=1.2, large_delta=2, row_noise=2, block_noise=2,
    is_applicable=_has_scale, is_severe=_is_tenfold,
)
LARGEST = Metric(
    "largest", "largest", subtract_by(lambda p: observations.measure_size(p, p.column.largest)),
    None, "scale_changed",
    _STEADY, min_delta=2.2, large_delta=4, row_noise=0,
    is_applicable=_has_scale, is_severe=_is_tenfold,
)
DUPLICATES = Metric(
    "duplicates", "distinct", subtract_by(observations.measure_repeats), None, "not_unique",
    _STEADY, min_delta=0.005, large_delta=0.3, block_noise=0, follows_rows=True,
    is_applicable=lambda old, new, delta: old.is_unique,
    is_severe=lambda old, new, delta: compute_duplicate_share(new) > 0.05,
)
VALUE_SET = Metric(
    "value_set", "top_share", _create_share_comparison(observations.list_added_or_removed),
    "value_gone", "value_rose",
    _STEADY, min_delta=0.2, large_delta=0.45, follows_rows=True,
    is_applicable=_is_category, select_hashes=observations.list_added_or_removed,
)
DISTINCT = Metric(
    "distinct", "distinct", subtract_by(lambda p: compute_log(p.distinct_count)),
    "distinct_changed", "distinct_changed",
    _BURSTY, min_delta=0.5, large_delta=1, row_noise=2, follows_rows=True,
    is_applicable=_has_many_values,
)
VALUE_SHARE = Metric(
    "value_share", "top_share", _create_share_comparison(observations.list_retained),
    "value_fell", "value_rose",
    _BURSTY, min_delta=0.2, large_delta=0.5, row_noise=2, block_noise=_BLOCK_NOISE,
    follows_rows=True, is_applicable=_is_not_calendar, select_hashes=observations.list_retained,
)
LENGTH = Metric(
    "length", "length", subtract_by(lambda p: compute_log(p.column.mean_length, 1)),
    "length_changed", "length_changed",
    _STEADY, min_delta=0.005, large_delta=0.3, row_noise=2, follows_rows=True,
    is_applicable=_is_not_flag,
)
REPEATS = Metric(
    "repeats", "distinct", subtract_by(observations.measure_repeats),
    "distinct_changed", "distinct_changed",
    _STEADY, min_delta=0.005, large_delta=0.3, follows_rows=True, is_applicable=_has_steady_nulls,
)
UNSEEN = Metric(
    "unseen", "top_share", observations.compare_unseen, None, "value_rose",
    _STEADY, min_delta=0.2, large_delta=0.45, row_noise=0.5, follows_rows=True,
    is_applicable=_is_category, select_hashes=observations.list_unseen,
)
MIN_LENGTH = Metric(
    "min_length", "length", subtract_by(lambda p: compute_log(p.column.min_length, 1)),
    "length_changed", None,
    _BURSTY, min_delta=0.2, large_delta=0.5, row_noise=2, is_applicable=_has_even_lengths,
)
VARIANTS = replace(
    SPELLING, key="variants",
    compare=subtract_by(lambda p: transform_share(p.variant_share)),
)

# One fault moves several of a column's metrics. The first that moved explains it best.
COLUMN_METRICS = (
    NULLS, FINITENESS, BLANKS, LETTER_CASE, SPELLING, VARIANTS, MEAN, LARGEST, DUPLICATES,
    VALUE_SET, UNSEEN, DISTINCT, VALUE_SHARE, LENGTH, MIN_LENGTH, REPEATS,
)
# For the rows that a build added. A difference of two profiles is noisier than a profile.
INCREMENT_ROWS = replace(ROWS, row_noise=0.3)
INCREMENT_METRICS = (
    replace(NULLS, row_noise=3, severe_multiplier=_BURSTY),
    replace(BLANKS, row_noise=3),
    replace(MEAN, min_delta=0.6),
    replace(VALUE_SHARE, row_noise=3, is_applicable=_is_category),
    replace(LENGTH, row_noise=3),
    replace(REPEATS, row_noise=3, is_applicable=_has_new_text_values),
)
# fmt: on
METRICS = {metric.key: metric for metric in (TABLE_ROWS, ROWS, *COLUMN_METRICS)}
