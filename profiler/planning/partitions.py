"""Selects the newest complete partition of a time-partitioned table, from free metadata."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from profiler.config.rules import Rule
from profiler.errors import PermanentError
from profiler.model.names import normalize_column_name
from profiler.model.partitions import Partition, Period
from profiler.model.resources import Table
from profiler.planning.resource_cache import ResourceCache
from profiler.planning.spec import GIB, estimate_table_bytes

MAX_PROBES = 36  # partitions whose metadata is read before the sample is used instead
# A partition's date may be local, and no time zone is further ahead of UTC.
MAX_LEAD_SECONDS = 14 * 3600
# Builds do not end at the same time each period. For a daily partition this is one hour.
SCHEDULE_SLACK_RATIO = 1 / 24


def uses_partition_scope(table: Table, rule: Rule, hidden_columns: frozenset[str]) -> bool:
    if not table.partitioning or rule.profile_scope == "table":
        return False
    column = normalize_column_name(table.partitioning.column.name)
    if column in hidden_columns:
        return False  # a partition's name is a value of that column
    if rule.profile_scope == "latest_partition":
        return True
    # A fixed sample, or a filter on the partition column, has already chosen the rows.
    pattern = rf"(?<!\w)({re.escape(column)}|_partitiondate)(?!\w)"
    if rule.sampling_percent or re.search(pattern, normalize_column_name(rule.row_filter)):
        return False
    return (estimate_table_bytes(table) or 0) > rule.max_scan_gib * GIB


def select_partition(table: Table, resources: ResourceCache, now: float) -> Partition | None:
    """Return None if BigQuery's metadata names no complete partition."""
    newer = None
    for partition in _read_partitions(table, resources, now):
        if newer and _is_written_in_full(newer, partition):
            return newer
        if partition.period.end.timestamp() <= now:
            return partition
        newer = partition
    return None


def prefer_repaired(
    newest: Partition,
    flagged_names: Iterable[str],
    last_job_at: float,
    table: Table,
    resources: ResourceCache,
) -> Partition:
    """Return a flagged partition that was rewritten since the last job, if `newest` was not."""
    if newest.modified_at is None or newest.modified_at > last_job_at:
        return newest
    ids = (re.sub(r"\D", "", name) for name in sorted(flagged_names))
    for period in filter(None, (Period.from_id(each, newest.period.grain) for each in ids)):
        partition = resources.get_partition(table.name, period)
        if partition and partition.row_count and (partition.modified_at or 0) > last_job_at:
            return partition
    return newest


def _is_written_in_full(partition: Partition, previous: Partition) -> bool:
    """Return whether `previous` was finished by the same point of its period.

    Then a partition is written at once, and is complete although its period has not ended.
    """
    if partition.modified_at is None or previous.modified_at is None:
        return False
    start, previous_start = partition.period.start.timestamp(), previous.period.start.timestamp()
    slack_seconds = partition.period.seconds * SCHEDULE_SLACK_RATIO
    return previous.modified_at - previous_start <= partition.modified_at - start + slack_seconds


def _read_partitions(table: Table, resources: ResourceCache, now: float) -> Iterator[Partition]:
    """Yield the partitions that have rows, newest first, apart from those dated in the future."""
    assert table.partitioning, "uses_partition_scope must be checked first"
    grain = table.partitioning.grain
    newest = Period.from_timestamp(now + MAX_LEAD_SECONDS, grain)
    listed: list[Period] = []
    # Google no longer documents either call, so each is used only if it works.
    with suppress(PermanentError):
        parsed = (Period.from_id(each, grain) for each in resources.list_partitions(table.name))
        listed = sorted(filter(None, parsed), reverse=True)
    candidates = (
        [period for period in listed if period <= newest][:MAX_PROBES]
        if listed
        else newest.list_backwards(MAX_PROBES + int(MAX_LEAD_SECONDS // newest.seconds))
    )
    for period in candidates:
        described = None
        with suppress(PermanentError):
            described = resources.get_partition(table.name, period)
        # An answer that ignores the decorator describes the whole table.
        if described and (described.row_count != table.row_count or len(listed) == 1):
            if described.row_count:
                yield described
        elif listed:
            yield Partition(period, (estimate_table_bytes(table) or 0) // len(listed))
