"""`profiler accept`"""

import sys
from collections.abc import Sequence
from functools import partial

import click
from msgspec import Struct
from msgspec.structs import replace

from profiler import anomalies
from profiler.cli.calls.workers import call_with_retry, map_concurrently
from profiler.cli.open_incidents import load_open_incidents
from profiler.cli.output import create_text, format_count, print_json, print_line, print_note
from profiler.cli.selection import TablePattern, format_short_name
from profiler.cli.session import TABLES_HELP, Session, with_session
from profiler.context import Context
from profiler.errors import PermanentError
from profiler.incidents import faults
from profiler.incidents.store import IncidentStore
from profiler.model.anomalies import MISSED_BUILD_KINDS, Anomaly
from profiler.model.incidents import INCIDENT_ID_PREFIX, Incident
from profiler.model.names import TableName, get_top_level_column, normalize_column_name
from profiler.planning.protection import compile_patterns


class Selected(Struct, frozen=True):
    """What is to be accepted of one table in one incident."""

    incident: Incident
    table: TableName
    anomalies: list[Anomaly]


@click.command("accept", epilog=TABLES_HELP)
@click.argument("targets", nargs=-1, required=True, metavar="TABLES_OR_INCIDENT")
@click.option("--reason", required=True, help="Why it was intended. `profiler history` shows it.")
@click.option("--column", "columns", multiple=True, metavar="PATTERN", help="Only these columns.")
@click.option("--yes", "-y", is_flag=True, help="Skip the confirmation prompt.")
@with_session
def run_accept(
    session: Session, targets: tuple[str, ...], reason: str, columns: tuple[str, ...], yes: bool
) -> None:
    """Close an incident because the change was intended, and make the new level the baseline.

    Accepting a table also accepts the tables below it in its incident. An overdue or dropped table
    is not expected any more, until it is built again.
    """
    if not reason.strip() or "" in columns:
        raise click.UsageError("--column is empty." if reason.strip() else "--reason is empty.")
    project, selected = session.settings.project, select_anomalies(session, targets, columns)
    for each in selected:
        line = f"{format_short_name(each.table, project)}: {each.anomalies[0].message}"
        if not session.as_json:
            print_line(create_text(each.incident.id, "yellow"), f" {line}")
    tables = format_count(len({each.table for each in selected}), "table")
    if not yes:
        if not sys.stdin.isatty():
            raise PermanentError(f"Nothing was changed. Pass --yes to accept {tables}.")
        click.confirm(f"Accept {tables}?", abort=True, err=True)
    accept_selected(session, selected, reason, columns)
    if session.as_json:
        entries = [{"incident": each.incident.id, "table": str(each.table)} for each in selected]
        print_json({"accepted": entries})
    else:
        print_note(f"Accepted {tables}.")


def select_anomalies(
    session: Session, targets: Sequence[str], columns: Sequence[str] = ()
) -> list[Selected]:
    ids = {target for target in targets if _is_incident_id(target)}
    patterns = [TablePattern.parse(t, session.settings.project) for t in targets if t not in ids]
    incidents = load_open_incidents(
        session, filter(None, (pattern.exact_name for pattern in patterns))
    )
    if unknown := ids - {incident.id for incident in incidents}:
        raise PermanentError(f"{min(unknown):.40} is not open. `profiler incidents` lists those.")
    selected = []
    for incident in incidents:
        members = (incident.table, *incident.affected)
        tables = {t for t in members if incident.id in ids or any(p.matches(t) for p in patterns)}
        while downstream := {down for up, down in incident.edges if up in tables} - tables:
            tables |= downstream
        for table, found in incident.anomalies_by_table.items():
            matching = [anomaly for anomaly in found if _matches_columns(anomaly, columns)]
            if table in tables and matching:
                selected.append(Selected(incident, table, matching))
    if not selected:
        scope = f" in the columns {', '.join(columns):.200}" if columns else ""
        raise PermanentError(
            f"{', '.join(targets):.200} has no open incident{scope}. If `profiler status` flags a "
            "build that is not recorded yet, run `profiler sync` first."
        )
    return selected


def accept_selected(
    session: Session, selected: Sequence[Selected], reason: str, columns: Sequence[str] = ()
) -> None:
    context = session.create_context()
    map_concurrently(
        session, "Accepting", selected, lambda each: _accept_table(context, each, reason, columns)
    )
    for incident_id in {each.incident.id for each in selected}:
        call_with_retry(session, partial(_withdraw_if_unannounced, context, incident_id))


def _accept_table(
    context: Context, selected: Selected, reason: str, columns: Sequence[str]
) -> None:
    """Accept only the faults that were shown, whatever a later build has opened since."""
    name, now, store = selected.table, context.clock.now(), context.store
    stored, history = store.load_state(name), store.load_history(name)
    state, opened_times = stored.value, selected.incident.fault_times[name]
    if selected.anomalies[0].kind in MISSED_BUILD_KINDS:
        table = context.cloud.bigquery.get_table(name)
        faults.record_missed_build(state, table, context.rules, now)
        if missed_build := faults.find_missed_build(state):
            missed_build.is_closed, missed_build.waiting_since, state.is_retired = True, None, True
            acceptances = (*history.value.acceptances, anomalies.Acceptance(now, reason[:1000]))
            is_recorded = any(a.accepted_at > missed_build.started_at for a in acceptances[:-1])
            if not is_recorded:  # by an attempt that then failed to save the document
                history.value = replace(history.value, acceptances=acceptances)
    else:
        shown = {each.anomaly for each in history.value.findings if each.opened_at in opened_times}
        history.value = anomalies.accept_anomalies(
            history.value,
            accepted_at=now,
            reason=reason,
            is_accepted=lambda anomaly: anomaly in shown and _matches_columns(anomaly, columns),
        )
        state.anomalies = anomalies.get_open_anomalies(history.value, context.rules.get_rule(name))
        faults.record_anomalies(state, history.value, now)
    store.save_history(name, history)
    store.save_state(stored)


def _withdraw_if_unannounced(context: Context, incident_id: str) -> None:
    store = IncidentStore(context)
    record = store.load_record(incident_id)
    if record.value and not record.value.is_announced:
        record.value = None
        if not any(incident_id in summary.incidents for summary in store.list_summaries()):
            store.save_record(incident_id, record)


def _matches_columns(anomaly: Anomaly, patterns: Sequence[str]) -> bool:
    names = [normalize_column_name(n) for n in (anomaly.column, *anomaly.other_columns) if n]
    names += [get_top_level_column(name) for name in names]
    return not patterns or any(map(compile_patterns(tuple(patterns)).match, names))


def _is_incident_id(target: str) -> bool:
    return target.startswith(INCIDENT_ID_PREFIX) and not {".", ":"} & set(target)
