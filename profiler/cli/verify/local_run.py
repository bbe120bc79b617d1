"""Profiles the tables of one build from this machine, as the function would."""

import copy
from collections.abc import Sequence
from functools import partial

from profiler.cli.calls.admin import decode_response
from profiler.cli.calls.workers import call_with_retry
from profiler.cli.checks import Check
from profiler.cli.runner import replay_writes
from profiler.cli.session import Session
from profiler.cli.verify.audit_log import AuditResult, wait_for_entries
from profiler.cli.verify.diagnosis import explain_timeout, find_logged_cause
from profiler.cli.verify.scratch import ScratchDataset
from profiler.cli.verify.stages import LogEntry, StageTracker
from profiler.config.rules import Options, Rules, Section
from profiler.model.writes import Write


def profile_locally(
    scratch: ScratchDataset, trackers: Sequence[StageTracker], timeout_seconds: float
) -> None:
    """Start from the script's audit entries if they can be read, or else from its end time."""
    session, script = _create_session(trackers[0].deployment.session, scratch), trackers[0].script
    audit = wait_for_entries(session, script, "rebuild", [tracker.table for tracker in trackers])
    now, writes = session.clock.now(), {}
    for tracker in trackers:
        tracker.checks["entry"] = _check_entry(tracker, audit, max(0, now - script.ended_at))
        if tracker.pending_stage:
            fallback = Write(script.ended_at, "rebuild", requests_job=True)
            writes[tracker.table] = audit.writes.get(tracker.table, fallback)
    outcomes = replay_writes(session, writes, now + timeout_seconds)
    timestamp = {"timestamp": session.clock.now()}
    log = [decode_response(outcome.to_log_entry() | timestamp, LogEntry) for outcome in outcomes]
    for tracker in trackers:
        call_with_retry(session, partial(tracker.update_stages, log))
        cause = find_logged_cause(tracker, scratch, is_deployed=False)
        tracker.stop_tracking(cause or explain_timeout(tracker, faults=[]))


def _check_entry(tracker: StageTracker, audit: AuditResult, seconds: float) -> Check:
    if tracker.table in audit.writes:
        return Check("ok", "The function's filter accepts the audit entry.", seconds=seconds)
    if audit.read_error:
        return Check("unchecked", "The audit entry could not be read.", details=[audit.read_error])
    finding = "The function's filter accepts none of the script's audit entries. Please report it."
    return Check("problem", finding, details=audit.ignore_reasons)


def _create_session(session: Session, scratch: ScratchDataset) -> Session:
    """Copy `session` without waits, keeping only the rules that locate the scans."""
    rules, local_session = session.rules, copy.copy(session)
    options = Options(settle_seconds=0, tag_wait_seconds=0, poll_seconds=0.5, regions=rules.regions)
    sections = [
        Section("", (name.project, name.dataset, name.table), {"scan_project": project})
        for name in scratch.tables
        if (project := rules.get_rule(name).scan_project)
    ]
    local_session.rules = Rules(options, sections)
    return local_session
