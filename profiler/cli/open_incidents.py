"""Loads the open incidents for commands. It writes nothing.

What no function has done yet is done in memory, so overdue and dropped tables are included, and
no deployment is needed.
"""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from profiler.anomalies.grouping import remove_columns
from profiler.cli.anomaly_entries import explain_hidden_metrics
from profiler.cli.calls.workers import call_with_retry, map_concurrently
from profiler.cli.session import Session
from profiler.cli.table_plans import TablePlan
from profiler.config.rules import Rules
from profiler.context import Context
from profiler.errors import PermanentError
from profiler.incidents import announcing, faults, lineage
from profiler.incidents.grouping import FaultGrouper
from profiler.incidents.store import IncidentStore
from profiler.model.anomalies import Anomaly
from profiler.model.incidents import Fault, Incident, IncidentRecord
from profiler.model.names import TableName, get_top_level_column
from profiler.planning.protection import is_row_secured
from profiler.state.document import TableState
from profiler.state.store import Stored


class _DryRunStore(IncidentStore):
    """A change stays in the cached copy."""

    def _save[T](self, prefix: str, key: str, stored: Stored[T | None]) -> None:
        pass


def load_open_incidents(session: Session, tables: Iterable[TableName] = ()) -> list[Incident]:
    """Return all open incidents, oldest first.

    `tables` are checked against max_age_hours even if they have no state document.
    """
    context = session.create_context(lists_once=True)
    rules, now, store = session.rules, session.clock.now(), _DryRunStore(context)
    summaries = call_with_retry(session, store.list_summaries)
    names = {summary.table for summary in summaries if faults.needs_check(summary, rules, now)}
    undocumented = set(tables) - {summary.table for summary in summaries}
    names.update(name for name in undocumented if rules.get_rule(name).max_age_hours)

    check_table = partial(_check_table, store=store, context=context)
    checked = map_concurrently(session, "Reading incidents", sorted(names), check_table)
    states = [state for state in checked if state and state.open_faults]
    states.sort(key=lambda state: state.open_faults[-1].started_at)  # upstream tables first
    return call_with_retry(session, lambda: _group_faults(states, store, rules, now))


def _check_table(name: TableName, store: IncidentStore, context: Context) -> TableState | None:
    try:
        state = store.get_state(name)
    except PermanentError:
        return None  # `status` names a document that cannot be read
    with suppress(PermanentError):
        faults.record_missed_build(state, store.get_table(name), context.rules, context.clock.now())
    if state.anomalies:
        state.anomalies = _remove_protected_metrics(state, context)
    for fault in state.open_faults:
        fault.is_closed = not _list_fault_anomalies(state, fault)
    return state


def _remove_protected_metrics(state: TableState, context: Context) -> tuple[Anomaly, ...]:
    """A column or the table may have been protected since the build was judged."""
    with suppress(PermanentError):
        table_plan = TablePlan(context, state.table)
        record, rule = state.protection, context.rules.get_rule(state.table)
        if not (explain_hidden_metrics(table_plan) or is_row_secured(record, rule)):
            hidden = table_plan.desired.hidden_columns if table_plan.desired else record.all_columns
            shown = (
                remove_columns(anomaly, lambda name: get_top_level_column(name) in hidden)
                for anomaly in state.anomalies
            )
            return tuple(filter(None, shown))
    return tuple(map(announcing.hide_metrics, state.anomalies))


def _group_faults(
    states: list[TableState], store: IncidentStore, rules: Rules, now: float
) -> list[Incident]:
    grouper = FaultGrouper(store, rules, now)
    members = defaultdict[str, list[tuple[TableState, Fault]]](list)
    for state in states:
        grouper.assign_faults(state, may_wait=False)
        for fault in state.open_faults:
            members[fault.incident_id].append((state, fault))
    incidents = []
    for incident_id, faulty in members.items():
        state, fault = faulty[0]
        record = store.load_record(incident_id).value
        record = record or IncidentRecord(incident_id, state.table, fault, fault.opened_at)
        incidents.append(_create_incident(record, faulty, store, rules))
    return sorted(incidents, key=lambda incident: (incident.opened_at, incident.table))


def _create_incident(
    record: IncidentRecord,
    members: list[tuple[TableState, Fault]],
    store: IncidentStore,
    rules: Rules,
) -> Incident:
    anomalies: dict[TableName, tuple[Anomaly, ...]] = {}
    parents = _find_parents(record.root, members)
    fault_times = defaultdict[TableName, set[float]](set)
    for state, fault in members:
        fault_times[state.table].add(fault.opened_at)
        own = tuple(_list_fault_anomalies(state, fault))
        anomalies[state.table] = anomalies.get(state.table, ()) + own
    return Incident(
        id=record.id,
        table=record.root,
        is_root_profiled=record.shared_source is None,
        anomalies=anomalies.get(record.table) or next(iter(anomalies.values())),
        affected=tuple(sorted(parents)),
        edges=tuple((parent, table) for table, parent in sorted(parents.items())),
        anomalies_by_table=anomalies,
        fault_times=fault_times,
        opened_at=min(record.opened_at, record.fault.opened_at),
        owner=announcing.find_owner(record, store, rules),
    )


def _list_fault_anomalies(state: TableState, fault: Fault) -> list[Anomaly]:
    if fault.missed_build:
        return [fault.missed_build]
    # An anomaly of the latest build has no `since`.
    return [each for each in state.anomalies if (each.since or state.judged_at) == fault.opened_at]


def _find_parents(
    root: TableName, members: list[tuple[TableState, Fault]]
) -> dict[TableName, TableName]:
    """Return the table that each member but `root` is shown below. It has no cycle."""
    tables, parents = {state.table for state, _ in members}, dict[TableName, TableName]()

    def is_below(table: TableName, ancestor: TableName) -> bool:
        while table != ancestor and table in parents:
            table = parents[table]
        return table == ancestor

    for state, fault in members:
        sources = lineage.list_sources(state, fault.last_good_at, fault.started_at)
        # `fault.parent` is further upstream if the table in between was judged later.
        nearest_first = sorted(sources, key=lambda name: (name != fault.parent, name))
        candidates = (name for name in (*nearest_first, fault.parent) if name and name in tables)
        if state.table != root:
            parents[state.table] = next(
                (c for c in candidates if not is_below(c, state.table)), root
            )
    return parents
