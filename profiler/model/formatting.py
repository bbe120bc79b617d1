"""Formats timestamps and lists of names for log entries and messages."""

from collections.abc import Sequence
from datetime import UTC, datetime

_MAX_LISTED_NAMES = 5


def format_timestamp(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def format_names(names: Sequence[str]) -> str:
    """Return the first few of `names`, and the number of omitted ones."""
    omitted_count = len(names) - _MAX_LISTED_NAMES
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return ", ".join(names[:_MAX_LISTED_NAMES]) + suffix
