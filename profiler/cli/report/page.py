"""Reads everything that the report shows. It writes nothing."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from msgspec import Struct

from profiler.cli.calls.workers import call_with_retry, map_concurrently
from profiler.cli.open_incidents import load_open_incidents
from profiler.cli.report.incidents import IncidentView, create_incident_view, get_evidence_table
from profiler.cli.report.tables import TableView, read_table_view
from profiler.cli.selection import TablePattern
from profiler.cli.session import Session
from profiler.context import Context
from profiler.errors import PermanentError
from profiler.model.anomalies import MISSED_BUILD_KINDS
from profiler.model.incidents import Incident
from profiler.model.names import TableName

# Most urgent first.
STATE_ORDER = (
    "anomalous",
    "dropped",
    "overdue",
    "error",
    "failed",
    "stale",
    "unpublished",
    "never profiled",
    "running",
    "postponed",
    "fresh",
    "skipped",
)


class Page(Struct, frozen=True):
    project: str
    patterns: Sequence[str]
    generated_at: float
    incidents: list[IncidentView]  # the largest first
    tables: list[TableView]  # in `STATE_ORDER`

    @property
    def state_counts(self) -> Counter[str]:
        return Counter(table.state for table in self.tables)


def read_page(session: Session, patterns: Sequence[str]) -> Page:
    context = session.create_context(lists_once=True)
    names = _select_stored_tables(session, context, patterns)
    incidents = [
        incident
        for incident in load_open_incidents(session)
        if not names.isdisjoint((incident.table, *incident.affected))
    ]
    incidents.sort(key=lambda incident: (-len(incident.affected), -incident.opened_at))
    # An incident may have started outside `names`.
    read_names = sorted(names.union(map(get_evidence_table, incidents)))
    read_view = partial(read_table_view, context)
    views = {
        view.name: view
        for view in map_concurrently(session, "Reading tables", read_names, read_view)
    }
    for incident in reversed(incidents):
        _mark_members(incident, views)
    # A table that was dropped without an incident leaves only its state document.
    listed = {
        name: view
        for name, view in views.items()
        if name in names and (view.state != "dropped" or view.incident_id)
    }
    return Page(
        session.settings.project,
        patterns,
        session.clock.now(),
        [create_incident_view(each, views[get_evidence_table(each)], listed) for each in incidents],
        sorted(listed.values(), key=lambda view: STATE_ORDER.index(view.state)),
    )


def _select_stored_tables(
    session: Session, context: Context, patterns: Sequence[str]
) -> set[TableName]:
    parsed = [TablePattern.parse(text, session.settings.project) for text in patterns]
    stored = [each.table for each in call_with_retry(session, context.store.list_summaries)]
    for pattern in parsed:
        if not any(map(pattern.matches, stored)):
            raise PermanentError(
                f"No table in the state bucket matches {pattern}. `profiler sync` adds tables."
            )
    return {name for name in stored if not parsed or any(p.matches(name) for p in parsed)}


def _mark_members(incident: Incident, views: dict[TableName, TableView]) -> None:
    for name, anomalies in incident.anomalies_by_table.items():
        if not (view := views.get(name)):
            continue
        view.incident_id = incident.id
        for anomaly in anomalies:
            if anomaly.kind in MISSED_BUILD_KINDS and view.state != "error":
                view.state, view.reason = anomaly.kind, anomaly.message
