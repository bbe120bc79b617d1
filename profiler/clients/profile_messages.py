"""Reads a profile from its raw protocol buffer."""

import math
from typing import Any

from profiler.model.profiles import ColumnProfile, LengthStatistics, NumericStatistics, Profile


def read_profile(raw: Any) -> Profile:
    columns = tuple(map(_parse_column, raw.profile.fields))
    return Profile(raw.row_count, columns, bool(raw.scanned_data.incremental_field.field))


def _parse_column(field: Any) -> ColumnProfile:
    statistics = field.profile
    kind = f"ARRAY<{field.type_}>" if field.mode == "REPEATED" else field.type_
    if not field.HasField("profile") or math.isnan(statistics.null_ratio):
        return ColumnProfile(field.name, kind, None, None)
    # Nested, JSON and repeated columns have no distinct ratio, which reads as 0.
    distinct = statistics.distinct_ratio if statistics.distinct_ratio > 0 else None
    top = tuple((entry.value, entry.count) for entry in statistics.top_n_values)
    value_range = numbers = lengths = None
    if (which := statistics.WhichOneof("field_info")) == "string_profile":
        text = statistics.string_profile
        lengths = LengthStatistics(text.min_length, text.average_length, text.max_length)
    elif which:
        found = getattr(statistics, which)
        value_range = (found.min_, found.max_)
        numbers = NumericStatistics(found.average, found.standard_deviation)
    return ColumnProfile(
        field.name, kind, statistics.null_ratio, distinct, top, value_range, numbers, lengths
    )
