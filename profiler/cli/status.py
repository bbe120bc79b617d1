"""`profiler status`"""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime

import click
from msgspec.structs import asdict, replace
from rich.console import Group
from rich.padding import Padding
from rich.text import Text

from profiler.cli import anomaly_entries
from profiler.cli.anomaly_entries import DetectionResult
from profiler.cli.gate import fail_on_change_option, print_flagged
from profiler.cli.incidents import print_incidents, to_incident_entry
from profiler.cli.open_incidents import load_open_incidents
from profiler.cli.output import (
    create_status_text,
    create_text,
    format_count,
    print_json,
    print_line,
    print_table,
)
from profiler.cli.overview import Overview, read_overview
from profiler.cli.selection import TablePattern
from profiler.cli.session import TABLES_HELP, ExitCode, Session, with_session
from profiler.cli.table_status import TableStatus
from profiler.model.anomalies import MISSED_BUILD_KINDS, Anomaly
from profiler.model.incidents import Incident
from profiler.model.names import TableName
from profiler.model.outcomes import to_anomaly_entry

_STATE_WIDTH = 14  # with the age and the gaps, this leaves a name 50 of a terminal's 80 columns
_NOTES_WIDTH = 72
_AGE_UNITS = (("days", 86400), ("h", 3600), ("min", 60))


@click.command("status", epilog=TABLES_HELP)
@click.argument("tables", nargs=-1)
@click.option(
    "--check",
    is_flag=True,
    help="Exit with 1 unless all that can be profiled are fresh or postponed.",
)
@fail_on_change_option
@click.option("--freshness-only", is_flag=True, help="Omit the anomalies and the incidents.")
@with_session
def show_status(
    session: Session,
    tables: tuple[str, ...],
    check: bool,
    fail_on_change: bool,
    freshness_only: bool,
) -> ExitCode:
    """Say whether each profile is fresh, and which incidents are open.

    A table is fresh, stale, running, failed, unpublished or never profiled; overdue or dropped, if
    its regular build has not come; postponed, if it is within min_interval_minutes of its last
    job; or skipped, if it is opted out or has nothing to profile. With no TABLES, it takes every
    table of the project.
    """
    if fail_on_change and freshness_only:
        raise click.UsageError("--fail-on-change needs the judging that --freshness-only omits.")
    overview = read_overview(session, tables, judging="none" if freshness_only else "all")
    incidents, missed_builds = _load_selected_incidents(session, tables, overview)
    overview = _add_missed_builds(overview, missed_builds)
    incidents = [] if freshness_only else incidents
    incident_ids = {str(table): each.id for each in incidents for table in each.anomalies_by_table}
    state_counts = Counter(status.state for status in overview.tables)
    flagged = [table for table, result in overview.get_profile_results().items() if result.changes]
    if session.as_json:
        entries = [
            _create_entry(status, overview.get_result(status), missed_builds.get(status.table))
            | {"incident": incident_ids.get(status.table)}
            for status in overview.tables
        ]
        incident_entries = list(map(to_incident_entry, incidents))
        print_json({"tables": entries, "states": state_counts, "incidents": incident_entries})
    else:
        _print_tables(session, overview, incident_ids)
        print_incidents(incidents, session.settings.project)
        tally = ", ".join(f"{count:,} {state}" for state, count in state_counts.most_common())
        print_line(f"{format_count(overview.totals.tables, 'table')}: {tally}.")
        print_flagged(flagged, session.settings.project)
    if fail_on_change and flagged:
        return ExitCode.CHANGED
    is_not_fresh = check and state_counts.keys() - {"fresh", "postponed", "skipped"}
    return ExitCode.TABLES_NEED_ATTENTION if is_not_fresh or overview.errors else ExitCode.OK


def _load_selected_incidents(
    session: Session, tables: Sequence[str], overview: Overview
) -> tuple[list[Incident], dict[str, Anomaly]]:
    """Return the incidents that include one of `tables`, and those tables' missed builds."""
    patterns = [TablePattern.parse(table, session.settings.project) for table in tables or ["*"]]
    readable = (TableName.parse(each.table) for each in overview.tables if each.state != "error")
    incidents, missed_builds = [], dict[str, Anomaly]()
    for incident in load_open_incidents(session, readable):
        members = (incident.table, *incident.affected)
        selected = [name for name in members if any(each.matches(name) for each in patterns)]
        incidents += [incident] if selected else []
        for name in selected:
            found = incident.anomalies_by_table.get(name, ())
            missed_builds |= {str(name): each for each in found if each.kind in MISSED_BUILD_KINDS}
    return incidents, missed_builds


def _add_missed_builds(overview: Overview, missed_builds: dict[str, Anomaly]) -> Overview:
    unlisted = sorted(missed_builds.keys() - {status.table for status in overview.tables})
    statuses = [*overview.tables, *(TableStatus(table, "dropped") for table in unlisted)]
    for index, status in enumerate(statuses):
        if status.kind == "profile" and (anomaly := missed_builds.get(status.table)):
            statuses[index] = replace(status, state=anomaly.kind, reason=anomaly.message)
    totals = replace(overview.totals, tables=overview.totals.tables + len(unlisted))
    return replace(overview, tables=statuses, totals=totals)


def _create_entry(
    status: TableStatus, result: DetectionResult | None, missed_build: Anomaly | None
) -> dict[str, object]:
    entry = asdict(status) | dict.fromkeys(("flagged", *DetectionResult.__struct_fields__))
    if result:
        entry |= {"flagged": bool(result.changes)} | asdict(result)
    if missed_build and status.kind == "profile":
        entry["changes"] = [to_anomaly_entry(missed_build), *(entry["changes"] or ())]
    return entry


def _print_tables(session: Session, overview: Overview, incident_ids: dict[str, str]) -> None:
    project, now = session.settings.project, session.clock.now()
    readable = [status for status in overview.tables if status.state != "error"]
    readable.sort(key=lambda status: incident_ids.get(status.table, "~"))
    rows = []
    for status in readable:
        result = overview.get_result(status) or DetectionResult()
        title, state = _format_cells(status, result, project)
        rows.append((title, state, _format_age(status, now)))
    if rows:
        name_width = max(create_text(status.format_title(project)).cell_len for status in readable)
        widths = {"Table": max(name_width, _NOTES_WIDTH), "State": _STATE_WIDTH}
        print_table(("Table", "State", "Profiled"), rows, widths)
    overview.print_errors(project)


def _format_cells(status: TableStatus, result: DetectionResult, project: str) -> tuple[Group, Text]:
    """Notes go below the name, since beside it they would leave it too little width."""
    notes = [create_text(status.reason, "dim")] if status.reason else []
    notes += anomaly_entries.format_result(result)
    state = create_status_text(status.state)
    if result.changes:
        state += create_text(", flagged", "yellow")
    if result.broken_rules:
        state += create_text(", broken", "red")
    indented = (Padding.indent(note, 2) for note in notes)
    return Group(create_text(status.format_title(project)), *indented), state


def _format_age(status: TableStatus, now: float) -> str:
    if not status.profiled_at:
        return ""
    seconds = now - datetime.fromisoformat(status.profiled_at).timestamp()
    ages = (f"{seconds // n:.0f} {unit} ago" for unit, n in _AGE_UNITS if seconds >= 2 * n)
    return next(ages, "just now")
