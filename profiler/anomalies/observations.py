"""One column in one build, and the deltas between two such observations.

A delta is on a scale where it means the same at any level: the logarithm for sizes and counts, and
the arcsine transform for shares. It is positive for a rise, and None if it cannot be known.
"""

import math
from collections.abc import Callable, Iterable
from functools import cached_property

from profiler.anomalies.builds import SPELLING_HASH_LENGTH
from profiler.model.anomalies import MetricName
from profiler.model.history import Build, ColumnStatistics

type Comparison = Callable[[Observation, Observation], float | None]

DISTINCT_ERROR = 0.02  # Dataplex's distinct counts are approximate
NO_COLUMN = ColumnStatistics("", "")


class Observation:
    def __init__(self, build: Build, column: ColumnStatistics = NO_COLUMN) -> None:
        self.build, self.column = build, column
        self.older: Observation | None = None  # the same column in the version before

    @cached_property
    def value_count(self) -> int:
        return self.build.scanned_row_count - (self.column.null_count or 0)

    @cached_property
    def null_share(self) -> float:
        return (self.column.null_count or 0) / max(self.build.scanned_row_count, 1)

    @cached_property
    def distinct_count(self) -> int:
        return self.column.distinct_count or 0

    @property
    def variant_share(self) -> float:
        return self.column.variant_count / self.build.scanned_row_count

    @property
    def is_unique(self) -> bool:
        """A sample can make any column look unique, so it never counts."""
        min_distinct_count = (1 - DISTINCT_ERROR) * self.build.scanned_row_count
        return not self.build.is_sampled and self.distinct_count >= min_distinct_count

    @cached_property
    def top_shares(self) -> dict[str, float]:
        """The transformed share of each top value, by hash."""
        counts = self.column.value_counts
        return {key: transform_share(count / self.value_count) for key, count in counts.items()}

    @cached_property
    def max_unlisted_share(self) -> float:
        """The largest transformed share that a value outside the top values can have."""
        is_truncated = self.distinct_count > len(self.top_shares)
        return min(self.top_shares.values(), default=0) if is_truncated else 0

    def get_share(self, value_hash: str) -> float:
        return self.column.value_counts.get(value_hash, 0) / self.build.scanned_row_count

    def collect_known_hashes(self) -> set[str]:
        """Return the top values of this build and of the earlier ones, about eight weeks' worth."""
        hashes, point = set(self.column.value_counts), self.older
        while point:
            hashes.update(point.column.value_counts)
            point = point.older
        return hashes

    def get_level(self, metric: MetricName) -> float | None:
        build, column = self.build, self.column
        match metric:
            case "rows":
                return build.row_count if build.has_profile else build.table_row_count
            case "table_rows":
                return build.table_row_count
            case "nulls":
                return None if column.null_count is None else self.null_share
            case "distinct":
                return column.distinct_count
            case "top_share":
                counts = column.value_counts.values()
                return max(counts) / build.scanned_row_count if counts else None
            case "mean":
                return column.mean
            case "largest":
                return column.largest
            case "length":
                return column.mean_length


def transform_share(share: float) -> float:
    """Return the arcsine transform of `share`, on which chance moves every share equally."""
    return math.asin(math.sqrt(min(max(share, 0), 1)))


def subtract_by(measure: Callable[[Observation], float | None]) -> Comparison:
    """Return the comparison that takes the difference of `measure`."""

    def compare_measures(old: Observation, new: Observation) -> float | None:
        before, after = measure(old), measure(new)
        return None if before is None or after is None else after - before

    return compare_measures


def compute_log(number: float | None, offset: float = 0) -> float | None:
    return math.log(number + offset) if number is not None and number + offset > 0 else None


def measure_size(point: Observation, size: float | None) -> float | None:
    """Return the logarithm of `size`. Among integers, 0 to 1 is no more than 1 to 3."""
    return compute_log(size, offset=point.column.type == "INTEGER")


def measure_mean(point: Observation) -> float | None:
    mean, deviation = point.column.mean, point.column.deviation or 0
    # The deviation keeps a mean near zero from making a huge ratio.
    return None if mean is None else measure_size(point, abs(mean) + deviation / 10)


def measure_repeats(point: Observation) -> float | None:
    """Return the transformed share of values that repeat another."""
    if not point.distinct_count:
        return None
    return transform_share(max(1 - point.distinct_count / point.value_count, DISTINCT_ERROR))


def compare_rows(old: Observation, new: Observation) -> float | None:
    if old.build.sampling_percent != new.build.sampling_percent and not new.build.partition:
        return None  # a table of one block is read whole, whatever the percentage
    if new.build.is_sampled and not (old.value_count and new.value_count):
        return None  # a sample that drew no block
    return math.log(max(new.build.row_count, 1) / max(old.build.row_count, 1))


def compare_blanks(old: Observation, new: Observation) -> float | None:
    if not (old.top_shares and new.top_shares):
        return None
    old_share, new_share = (
        transform_share(each.column.blank_count / each.value_count) for each in (old, new)
    )
    return _compare_bounded(old, new, old_share or None, new_share or None)


def compare_spelling(old: Observation, new: Observation) -> float | None:
    if not (old.column.mean_length and new.column.mean_length):
        return None
    return transform_share(sum(map(new.get_share, list_respelled(old, new))))


def compare_unseen(old: Observation, new: Observation) -> float | None:
    if not (old.column.mean_length and new.column.mean_length):
        return None
    floor = math.sin(old.max_unlisted_share) ** 2  # it may have been just outside the top values
    shares = map(new.get_share, list_unseen(old, new))
    return transform_share(sum(max(share - floor, 0) for share in shares))


def list_unseen(old: Observation, new: Observation) -> set[str]:
    """Return the hashes of the top values of `new` that no build up to `old` had."""
    added = new.column.value_counts.keys() - old.column.value_counts.keys()
    return added and added - old.collect_known_hashes()


def list_respelled(old: Observation, new: Observation) -> list[str]:
    """Return the hashes of the unseen values that are a known one in another case or padding."""
    if not (unseen := list_unseen(old, new)):
        return []
    known = {key[:SPELLING_HASH_LENGTH] for key in old.collect_known_hashes()}
    return [key for key in unseen if key[:SPELLING_HASH_LENGTH] in known]


def list_added_or_removed(old: Observation, new: Observation) -> Iterable[str]:
    return old.top_shares.keys() ^ new.top_shares.keys()


def list_retained(old: Observation, new: Observation) -> Iterable[str]:
    return old.top_shares.keys() & new.top_shares.keys()


def find_most_moved(old: Observation, new: Observation, hashes: Iterable[str]) -> tuple[float, str]:
    """Return the delta and hash of the value whose share is certain to have moved most."""
    deltas = (
        (_compare_bounded(old, new, old.top_shares.get(key), new.top_shares.get(key)), key)
        for key in hashes
    )
    # Two values that make up a column move equally, and then the one that fell is named.
    return max(deltas, key=lambda pair: (round(abs(pair[0]), 6), -pair[0], pair), default=(0, ""))


def _compare_bounded(
    old: Observation, new: Observation, old_share: float | None, new_share: float | None
) -> float:
    """Return the smallest possible delta. A share is None if the value is not a top value."""
    if old_share is None:
        return max((new_share or 0) - old.max_unlisted_share, 0)
    if new_share is None:
        return min(new.max_unlisted_share - old_share, 0)
    return new_share - old_share
