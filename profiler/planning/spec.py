"""The spec that a table should be profiled with: which columns, which rows, and which sample."""

import math
from collections.abc import Iterable

from msgspec.structs import replace

from profiler.config.rules import Rule
from profiler.model.names import TableName, compute_digest, normalize_column_name
from profiler.model.partitions import Partition
from profiler.model.resources import Spec, Table
from profiler.planning.row_filters import build_row_filter, split_row_filter

GIB = 2**30
MIN_SAMPLE_ROWS = 100

_REDACTED_PREFIX = "sha256:"
# Coarse, so that a table's growth rarely changes its spec.
_PERCENTS = (100, 50, 20, 10, 5, 2, 1, 0.5, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002, 0.001)


def build_spec(table: Table, rule: Rule, include: frozenset[str], exclude: frozenset[str]) -> Spec:
    if include:
        return replace(build_row_spec(table, rule), include=include, exclude=exclude)
    # An empty include list means all columns, and Dataplex may refuse equal lists. So a scan with
    # nothing to profile gets a filter that admits no row, in case someone runs it.
    unsupported = {column.name for column in table.columns if column.bignumeric}
    return Spec(exclude=exclude | unsupported, row_filter=build_row_filter(table, "FALSE"))


def build_row_spec(table: Table, rule: Rule, partition: Partition | None = None) -> Spec:
    """Return the spec without its column lists."""
    size = partition.size if partition else estimate_table_bytes(table)
    row_count = partition.row_count if partition else table.row_count
    period = partition.period if partition else None
    return Spec(
        sampling_percent=_compute_sampling_percent(size, row_count, rule),
        row_filter=build_row_filter(table, rule.row_filter.strip(), period),
        export_table=rule.export_table and TableName.parse(rule.export_table).resource,
        catalog=rule.catalog,
    )


def estimate_table_bytes(table: Table) -> int | None:
    """BigQuery reports 0 bytes for some kinds of table, such as Iceberg's."""
    if table.size_bytes:
        return table.size_bytes
    return table.row_count and table.row_count * sum(column.width for column in table.columns)


def estimate_read_bytes(table: Table, spec: Spec, partition: Partition | None = None) -> int:
    """Return an upper bound, which ignores excluded columns and the user's row filter."""
    size = partition.size if partition else estimate_table_bytes(table)
    return math.ceil((size or 0) * spec.sampling_percent / 100)


def find_read_columns(spec: Spec, names: Iterable[str]) -> list[str]:
    include, exclude = (set(map(normalize_column_name, s)) for s in (spec.include, spec.exclude))
    return [
        name
        for name in names
        if (key := normalize_column_name(name)) not in exclude and (not include or key in include)
    ]


def redact_spec(spec: Spec) -> Spec:
    """Return `spec` with a digest in place of its row filter, which is SQL."""
    if not spec.row_filter or is_redacted(spec):
        return spec
    return replace(spec, row_filter=_REDACTED_PREFIX + compute_digest(spec.row_filter))


def is_redacted(spec: Spec) -> bool:
    return spec.row_filter.startswith(_REDACTED_PREFIX)


def compute_spec_digest(spec: Spec, *, as_partition: bool = False) -> str:
    """Return a value that is equal for two specs if their jobs produce the same kind of profile.

    Which partition a spec selects is no difference. `as_partition` treats it as selecting one.
    """
    period, condition = split_row_filter(spec.row_filter)
    rows = "partition" if period or as_partition else float(spec.sampling_percent)
    columns = spec.include - spec.exclude
    return compute_digest(columns, rows, condition, spec.export_table, spec.catalog)


def _compute_sampling_percent(size: int | None, row_count: int | None, rule: Rule) -> float:
    max_percent = 100 * rule.max_scan_gib * GIB / (size or 1)
    percent = round(rule.sampling_percent, 3) or next(
        (step for step in _PERCENTS if step <= max_percent), _PERCENTS[-1]
    )
    # A sample is random, so aim at twice the minimum.
    min_percent = 0 if row_count is None else 100 * 2 * MIN_SAMPLE_ROWS / max(row_count, 1)
    if percent >= min_percent:
        return percent
    return next((step for step in reversed(_PERCENTS) if step >= min_percent), 100)
