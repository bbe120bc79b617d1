"""Reduces a job's profile to a `Build`, which holds no cell value."""

import hashlib
import math
import re
from base64 import urlsafe_b64encode
from collections.abc import Iterable
from itertools import pairwise

from msgspec.structs import replace

from profiler.model.anomalies import Anomaly
from profiler.model.history import Build, ColumnStatistics
from profiler.model.names import normalize_column_name
from profiler.model.profiles import ColumnProfile, Profile

SPELLING_HASH_LENGTH = 4  # spellings of one value share this prefix of their hashes

_MAX_TOP_VALUES = 20_000  # for all columns together, so that a wide table keeps enough builds
_BLANK_VALUES = ("", "0", "0.0")
_CALENDAR_NAME = re.compile(r"(\b|_)(year|quarter|month|week|day|date|weekday|doy|dow)(\b|_)")
_CALENDAR_VALUE = re.compile(r"(19|20)\d\d[-/](\d\d|[QW]\d)")


def create_build(
    table: str,
    *,
    job_id: str,
    created_at: float,
    profile: Profile | None,
    is_partial: bool = False,
    table_row_count: int | None = None,
    sampling_percent: float = 100,
    row_filter: str = "",
    partition: str = "",
    included_columns: Iterable[str] = (),
    excluded_columns: Iterable[str] = (),
) -> Build:
    """Return the build that one successful job describes. `table` salts the hashes.

    `row_filter` is without our own partition condition. `included_columns` is the spec's include
    list, if it has one. `excluded_columns` exist in the table but were not read. Both hold
    normalized top-level names. A `sampling_percent` of 0 means 100, as in Dataplex.
    """
    build = Build(
        job_id,
        created_at,
        row_count=table_row_count or 0,
        sampling_percent=sampling_percent or 100,
        partition=partition,
        table_row_count=table_row_count,
        filter_hash=_hash_text(table, row_filter)[:12] if row_filter else "",
        is_partial=is_partial,
        has_profile=profile is not None,
        included_columns=frozenset(included_columns),
        excluded_columns=frozenset(excluded_columns),
    )
    if profile is None:
        return build
    row_count = round(profile.row_count * 100 / build.sampling_percent)
    if not (row_filter or partition or profile.incremental):
        if not build.is_sampled:
            table_row_count = row_count
        elif table_row_count is not None:
            row_count = table_row_count
    top_value_count = max(_MAX_TOP_VALUES // max(len(profile.columns), 1), 1)
    columns = {
        name: _summarize_column(table, column, profile.row_count, top_value_count)
        for column in profile.columns
        if (name := normalize_column_name(column.name)).partition(".")[0]
        not in build.excluded_columns
    }
    return replace(
        build,
        row_count=row_count,
        table_row_count=table_row_count,
        scanned_row_count=profile.row_count,
        is_incremental=profile.incremental,
        columns=columns,
    )


def create_empty_build(created_at: float) -> Build:
    return Build("", created_at, row_count=0, table_row_count=0, has_profile=False)


def find_value(table: str, anomaly: Anomaly, profiles: Iterable[Profile]) -> str | None:
    """Return the top value in `profiles` that has `anomaly.value_hash`, or None."""
    if anomaly.value_hash is None:
        return None
    # An anomaly of the row count names the value of the first of its other columns.
    names = [anomaly.column] if anomaly.column else anomaly.other_columns[:1]
    values = (
        value
        for profile in profiles
        for column in profile.columns
        if normalize_column_name(column.name) in map(normalize_column_name, names)
        for value, _ in column.top_values
    )
    return next((value for value in values if hash_value(table, value) == anomaly.value_hash), None)


def hash_value(table: str, value: str) -> str:
    spelling_hash = _hash_text(table, value.casefold().strip())[:SPELLING_HASH_LENGTH]
    return spelling_hash + _hash_text(table, value)[-2:]


def _hash_text(table: str, text: str) -> str:
    digest = hashlib.blake2s(f"{table}\0{text}".encode(errors="replace"), digest_size=12).digest()
    return urlsafe_b64encode(digest).decode()


def _summarize_column(
    table: str, column: ColumnProfile, row_count: int, top_value_count: int
) -> ColumnStatistics:
    if column.null_ratio is None:
        return ColumnStatistics(column.name, column.type)
    null_count = round(column.null_ratio * row_count)
    if null_count >= row_count:  # without values, a mean of 0 says nothing
        return ColumnStatistics(column.name, column.type, row_count)
    distinct_count = min(round((column.distinct_ratio or 0) * row_count), row_count - null_count)
    top_values = [(value, count) for value, count in column.top_values if count > 0]
    statistics = ColumnStatistics(
        column.name,
        column.type,
        null_count,
        distinct_count or None,
        {hash_value(table, value): count for value, count in top_values[:top_value_count]},
        blank_count=sum(count for value, count in top_values if value in _BLANK_VALUES),
        is_calendar=_is_calendar(column),
    )
    return _add_numbers(_add_lengths(statistics, column), column)


def _add_lengths(statistics: ColumnStatistics, column: ColumnProfile) -> ColumnStatistics:
    if not column.lengths:
        return statistics
    top_values = column.top_values
    case_sum = sum(count * (value.islower() - value.isupper()) for value, count in top_values)
    # In this order a value comes just before its longer forms, and before its commoner spellings.
    ordered = sorted((value.casefold().strip(), count) for value, count in top_values)
    return replace(
        statistics,
        mean_length=round(column.lengths.mean, 8),
        min_length=column.lengths.shortest,
        letter_case=round(case_sum / max(sum(count for _, count in top_values), 1), 2),
        variant_count=sum(
            count
            for (value, count), (following, _) in pairwise(ordered)
            if value and following.startswith(value)
        ),
    )


def _add_numbers(statistics: ColumnStatistics, column: ColumnProfile) -> ColumnStatistics:
    if not (column.numbers and column.value_range):
        return statistics
    mean, deviation = column.numbers.mean, column.numbers.deviation
    if not all(map(math.isfinite, (mean, *column.value_range))):
        return replace(statistics, is_finite=False)
    is_constant = column.value_range[0] == column.value_range[1]
    return replace(
        statistics,
        # The last digits of a sum depend on the order of the rows.
        mean=_round_magnitude(mean) if is_constant else float(f"{mean:.9g}"),
        deviation=float(f"{deviation:.3g}") if math.isfinite(deviation) else 0.0,
        largest=_round_magnitude(max(map(abs, column.value_range))),
    )


def _round_magnitude(number: float) -> float:
    """Round `number` toward zero to a power of 2 ** (1 / 4), so that it is no cell's value."""
    if not number:
        return 0.0
    magnitude = 2 ** (math.floor(4 * math.log2(abs(number)) - 1e-9) / 4)
    return math.copysign(float(f"{magnitude:.3g}"), number)


def _is_calendar(column: ColumnProfile) -> bool:
    if _CALENDAR_NAME.search(column.name.lower()) and column.type != "FLOAT":
        return True
    return bool(column.top_values and _CALENDAR_VALUE.match(column.top_values[0][0]))
