"""Lists managed scans, and waits for Dataplex operations."""

from collections.abc import Sequence

from profiler.cli.calls.regions import list_scans_by_region
from profiler.cli.selection import TablePattern
from profiler.cli.session import Session
from profiler.errors import PermanentError
from profiler.model.names import TableName
from profiler.model.resources import Scan

_OPERATION_TIMEOUT_SECONDS = 300


def list_managed_scans(
    session: Session, tables: Sequence[str], regions: Sequence[str]
) -> tuple[list[tuple[TableName, Scan]], dict[str, str]]:
    """Return the managed scans of `tables` (default: all), and each unreadable region's error."""
    project = session.settings.project
    patterns = [TablePattern.parse(table, project) for table in tables]
    scans, unreadable = list_scans_by_region(session, regions, session.projects)
    managed = [
        (scan.table, scan)
        for region_scans in scans.values()
        for scan in region_scans
        if scan.table
        and scan.is_managed_by(project)
        and (not patterns or any(pattern.matches(scan.table) for pattern in patterns))
    ]
    return managed, {scope.format_title(project): reason for scope, reason in unreadable.items()}


def wait_for_operation(session: Session, operation: str) -> None:
    clock = session.clock
    deadline = clock.now() + _OPERATION_TIMEOUT_SECONDS
    while operation and not session.cloud.dataplex.is_finished(operation):
        if clock.now() > deadline or session.rate_limiter.stopped:
            raise PermanentError(
                f"The Dataplex operation {operation} has not finished. Retry later."
            )
        clock.sleep_until(clock.now() + 1)
