"""Reads a script's audit entries from Cloud Logging, and applies the function's filter."""

from collections.abc import Sequence

from msgspec import Struct

from profiler.cli.calls.admin import lacks_project_permission, read_log
from profiler.cli.calls.polling import poll_until
from profiler.cli.session import Session
from profiler.cli.verify.scratch import Script
from profiler.config.rules_file import parse_rules
from profiler.config.settings import Settings
from profiler.errors import ProfilerError
from profiler.events import Accepted, Ignored, filter_entry
from profiler.model.names import TableName
from profiler.model.writes import CLOCK_SKEW_SECONDS, Write, WriteKind

_TIMEOUT_SECONDS = 120
_PERMISSION = "logging.privateLogEntries.list"
_JOB = "protoPayload.metadata.jobChange.job"
_RULES = parse_rules('[defaults]\non = ["rebuild", "incremental"]')


class AuditResult(Struct, frozen=True):
    writes: dict[TableName, Write] = {}  # from the entries that the filter accepts
    ignore_reasons: Sequence[str] = ()
    read_error: str = ""  # why the log gives no evidence either way


def wait_for_entries(
    session: Session, script: Script, kind: WriteKind, tables: Sequence[TableName]
) -> AuditResult:
    """Poll until the filter accepts a write of `kind` to each of `tables`, in one dataset."""
    project, decisions = script.name.project, list[Accepted | Ignored]()
    # Without this permission, Logging omits the entries and returns no error.
    if lacks_project_permission(session.cloud, project, _PERMISSION):
        return AuditResult(read_error=f"You lack {_PERMISSION} (roles/logging.privateLogViewer).")
    job_name = f"projects/{project}/jobs/{script.name.id}"
    # Match the SQL too, because an entry may lack the fields that are being tested.
    log_filter = (
        f'logName="projects/{project}/logs/cloudaudit.googleapis.com%2Fdata_access" AND '
        f'({_JOB}.jobName="{job_name}" OR {_JOB}.jobStats.parentJobName="{job_name}" OR '
        f'{_JOB}.jobConfig.queryConfig.query=~"{tables[0].dataset}")'
    )
    settings = Settings(project, (script.account.lower() or "*",))
    since, until = script.started_at - CLOCK_SKEW_SECONDS, script.ended_at + CLOCK_SKEW_SECONDS

    def get_writes() -> dict[TableName, Write]:
        accepted = (d for d in decisions if isinstance(d, Accepted) and d.write.kind == kind)
        return {d.table: d.write for d in accepted if since <= d.write.ended_at <= until}

    def read_entries() -> bool | None:
        entries = read_log(session.cloud, project, since, log_filter)
        decisions[:] = (filter_entry(entry, settings, _RULES) for entry in entries)
        return get_writes().keys() >= set(tables) or None

    try:
        poll_until(session, read_entries, script.observed_at + _TIMEOUT_SECONDS)
    except ProfilerError as error:
        return AuditResult(read_error=str(error))
    if not decisions:
        return AuditResult(read_error="The log has no entry of the script; it may not store them.")
    reasons = {decision.reason for decision in decisions if isinstance(decision, Ignored)}
    return AuditResult(get_writes(), sorted(reasons))
