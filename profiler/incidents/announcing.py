"""Logs `incident opened` and `incident resolved`: under a lease, and before it is recorded."""

from collections.abc import Sequence

from msgspec.structs import replace

from profiler import outcomes
from profiler.config.rules import Rules
from profiler.context import Context
from profiler.errors import PermanentError
from profiler.incidents import faults
from profiler.incidents.store import IncidentStore
from profiler.model.anomalies import Anomaly
from profiler.model.incidents import IncidentRecord
from profiler.model.names import TableName, compute_digest
from profiler.model.outcomes import Notice, to_anomaly_entry
from profiler.model.tasks import IncidentTask
from profiler.planning.protection import is_row_secured
from profiler.state.document import TableSummary

MAX_ANNOUNCEMENT_DELAY_SECONDS = 30 * 60
MAX_LISTED_TABLES = 100
_LEASE_SECONDS = 120  # longer than a task may take


def get_quiet_seconds(rules: Rules) -> float:
    """Return for how long no table may have joined an incident before it is announced."""
    return min(12 * rules.poll_seconds, 120)


def update_incident(task: IncidentTask, context: Context, logged: set[str], now: float) -> bool:
    """Announce or resolve the incident if that is due. Return whether to check it again soon.

    `logged` holds the keys of what earlier attempts of `task` have logged.
    """
    store, incident_id = IncidentStore(context), task.incident_id
    stored, summaries = store.load_record(incident_id), store.list_summaries()
    members = [summary.table for summary in summaries if incident_id in summary.incidents]
    record = stored.value or _recreate_record(incident_id, members, store)
    if not record or (record.is_announced and members):
        return False
    if not record.is_announced:
        if task.may_wait and _is_growing(record, summaries, context.rules, now):
            return True
        affected = sorted({record.table, *members} - {record.root})
        record.affected, record.affected_count = tuple(affected[:MAX_LISTED_TABLES]), len(affected)
    key = compute_digest(record.id, record.opened_at, record.is_announced)
    if key not in logged:
        if not store.acquire_lease(key, now, _LEASE_SECONDS):
            return True
        context.report(_create_notice(record, store, context))
        logged.add(key)
    stored.value = None if record.is_announced else replace(record, is_announced=True)
    store.save_record(incident_id, stored)
    return not (record.is_announced or members)


def hide_metrics(anomaly: Anomaly) -> Anomaly:
    return Anomaly(anomaly.kind, "the build changed; its metrics are hidden", since=anomaly.since)


def find_owner(record: IncidentRecord, store: IncidentStore, rules: Rules) -> str:
    for name in (record.root, record.table):
        try:
            table = store.get_table(name)
        except PermanentError:
            table = None
        if owner := rules.get_rule(name).owner or (table.owner if table else ""):
            return owner
    return ""


def _is_growing(
    record: IncidentRecord, summaries: Sequence[TableSummary], rules: Rules, now: float
) -> bool:
    if now >= record.opened_at + MAX_ANNOUNCEMENT_DELAY_SECONDS:
        return False
    joined_at = max((each.incidents.get(record.id, 0) for each in summaries), default=0)
    is_run_unfinished = any(
        each.is_verdict_pending and each.built_at > record.fault.started_at - faults.MAX_RUN_SECONDS
        for each in summaries
    )
    return is_run_unfinished or now < max(joined_at, record.opened_at) + get_quiet_seconds(rules)


def _recreate_record(
    incident_id: str, members: Sequence[TableName], store: IncidentStore
) -> IncidentRecord | None:
    """A table may have joined the incident while it was being resolved."""
    for table in members:
        for fault in store.get_state(table).open_faults:
            if fault.incident_id == incident_id:
                return IncidentRecord(incident_id, table, fault, fault.joined_at)
    return None


def _create_notice(record: IncidentRecord, store: IncidentStore, context: Context) -> Notice:
    anomalies = _load_anomalies(record, store, context)
    finding = outcomes.format_anomalies(anomalies) if anomalies else "its metrics were erased"
    if record.shared_source:
        cause = f"the likely cause is {record.root}, which is not profiled"
        finding = f"in {record.table}, {finding}; {cause}"
    details = {
        "incident": record.id,
        "changes": list(map(to_anomaly_entry, anomalies)),
        "affected": list(map(str, record.affected)),
        "affected_count": record.affected_count,
        "link": record.root.console_link,
    }
    if owner := find_owner(record, store, context.rules):
        details["owner"] = owner
    if record.is_announced:
        reason = f"Repaired or accepted: {finding}."
        return Notice("INFO", "incident resolved", reason, record.root, details=details)
    return Notice("WARNING", "incident opened", f"{finding}.", record.root, details=details)


def _load_anomalies(
    record: IncidentRecord, store: IncidentStore, context: Context
) -> tuple[Anomaly, ...]:
    """The history is their only copy, so erasing a protected column there is enough."""
    if record.fault.missed_build:
        return (record.fault.missed_build,)
    builds = context.store.load_history(record.table).value.builds
    opened_at = record.fault.opened_at
    anomalies = [
        anomaly
        for build in builds
        if build.created_at == opened_at
        for anomaly in build.anomalies
        if anomaly.since is None
    ]
    protection, rule = (
        store.get_state(record.table).protection,
        context.rules.get_rule(record.table),
    )
    return tuple(map(hide_metrics, anomalies) if is_row_secured(protection, rule) else anomalies)
