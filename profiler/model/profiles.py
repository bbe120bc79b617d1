"""The result of a profile job."""

from msgspec import Struct


class NumericStatistics(Struct, frozen=True):
    mean: float
    deviation: float


class LengthStatistics(Struct, frozen=True):
    shortest: int
    mean: float
    longest: int


class ColumnProfile(Struct, frozen=True):
    name: str
    type: str
    null_ratio: float | None  # None if a partial result has no metrics for the column
    distinct_ratio: float | None
    # The remaining fields contain cell values, or can reveal them.
    top_values: tuple[tuple[str, int], ...] = ()
    value_range: tuple[float, float] | None = None
    numbers: NumericStatistics | None = None
    lengths: LengthStatistics | None = None

    def copy_without_values(self) -> ColumnProfile:
        return ColumnProfile(self.name, self.type, self.null_ratio, self.distinct_ratio)


class Profile(Struct, frozen=True):
    row_count: int  # the number of rows scanned, after sampling
    columns: tuple[ColumnProfile, ...]
    incremental: bool = False
