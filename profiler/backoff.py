"""When a table is reconciled again.

Due times derive from the state document or from a per-table grid, not from the current time. So
concurrent passes compute the same time, and the scheduler keeps only one of their tasks.
"""

import math
import random
import zlib

from msgspec.structs import replace

from profiler.model.names import TableName
from profiler.model.tasks import RetryState

# The longest intervals, in units of poll_seconds. A late poll is invisible while the labels are on.
MAX_BACKGROUND_BACKOFF = 30
MAX_INTERACTIVE_BACKOFF = 6

GIVE_UP_SECONDS = 24 * 3600
OUTAGE_SECONDS = 15 * 60
OUTAGE_REMINDER_SECONDS = 3600
MIN_OUTAGE_RETRIES = 3
MAX_CONFLICT_RETRIES = 10  # then a conflict counts as an ordinary transient error


def compute_poll_time(
    started_at: float,
    now: float,
    poll_seconds: float,
    *,
    is_awaited: bool,
    expected_seconds: float = 0,
) -> float:
    """Poll halfway through `expected_seconds`, just after them, and then at doubling intervals."""
    max_interval = _get_max_interval(poll_seconds, is_awaited=is_awaited)
    marks = (max(poll_seconds, expected_seconds / 2), expected_seconds + poll_seconds / 2)
    offset = 0.0
    while offset <= now - started_at + poll_seconds / 10:
        later_marks = (mark for mark in marks if expected_seconds and mark > offset)
        offset = min(next(later_marks, 2 * offset + poll_seconds), offset + max_interval)
    return started_at + offset


def record_failure(retry: RetryState, now: float) -> RetryState:
    return replace(retry, count=retry.count + 1, failing_since=retry.failing_since or now)


def compute_retry_time(
    retry: RetryState,
    now: float,
    poll_seconds: float,
    *,
    table: TableName | None = None,
    is_awaited: bool = False,
    table_failing_since: float | None = None,
) -> float:
    """With `table_failing_since`, a new task does not restart the backoff during an outage."""
    max_interval = _get_max_interval(poll_seconds, is_awaited=is_awaited)
    interval: float = min(poll_seconds * 2 ** min(retry.count - 1, 10), max_interval)
    is_joining_outage = now - (table_failing_since or now) > max_interval
    if table and (is_joining_outage or (retry.count > 1 and interval == max_interval)):
        # All of a table's tasks meet on one grid, and only the first to take a slot continues.
        # A new task aims for the slot that is taken, so it does not reset the outage's duration.
        earliest = now if retry.count == 1 else now + poll_seconds
        phase = zlib.crc32(str(table).encode()) / 1000
        return math.ceil((earliest - phase) / max_interval) * max_interval + phase
    return now + interval * (random.uniform(1, 1.5) if retry.count > 1 else 1)


def compute_conflict_delay(conflict_count: int) -> float:
    """An object takes one write a second, so writers spread out as their conflicts add up."""
    return random.uniform(1, 1 + conflict_count)


def is_outage_report_due(retry: RetryState, now: float) -> bool:
    return (
        retry.count >= MIN_OUTAGE_RETRIES
        and now >= retry.failing_since + OUTAGE_SECONDS
        and now >= retry.reported_at + OUTAGE_REMINDER_SECONDS
    )


def _get_max_interval(poll_seconds: float, *, is_awaited: bool) -> float:
    return poll_seconds * (MAX_INTERACTIVE_BACKOFF if is_awaited else MAX_BACKGROUND_BACKOFF)
