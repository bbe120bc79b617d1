"""`profiler incidents`"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import click

from profiler.cli.anomaly_entries import format_entry
from profiler.cli.open_incidents import load_open_incidents
from profiler.cli.output import create_text, format_count, print_json, print_line
from profiler.cli.selection import format_short_name
from profiler.cli.session import Session, with_session
from profiler.model.formatting import format_timestamp
from profiler.model.incidents import Incident
from profiler.model.names import TableName
from profiler.model.outcomes import to_anomaly_entry

MAX_TREE_LINES = 40


@click.command("incidents")
@with_session
def list_incidents(session: Session) -> None:
    """Print each open incident as a tree, from its root table to the affected ones.

    An incident is a flagged build, a build that did not come or a dropped table, together with the
    tables that it has spread to. It is open until they are repaired, or until `profiler accept`.
    """
    incidents = load_open_incidents(session)
    if session.as_json:
        print_json({"incidents": list(map(to_incident_entry, incidents))})
    else:
        print_incidents(incidents, session.settings.project)
        print_line(f"{format_count(len(incidents), 'open incident')}.")


def to_incident_entry(incident: Incident) -> dict[str, object]:
    return {
        "id": incident.id,
        "table": str(incident.table),
        "changes": list(map(to_anomaly_entry, incident.anomalies)),
        "affected": list(map(str, incident.affected)),
        "opened_at": format_timestamp(incident.opened_at),
        "owner": incident.owner or None,
    }


def print_incidents(incidents: Sequence[Incident], project: str) -> None:
    for incident in incidents:
        print_line()
        details = [f"since {format_timestamp(incident.opened_at)}"]
        details.append(format_count(len(incident.affected), "affected table"))
        details += [f"owner {incident.owner}"] if incident.owner else []
        print_line(create_text(incident.id, "bold yellow"), f" {', '.join(details)}")
        print_line(create_text(format_short_name(incident.table, project), "bold"))
        for finding in _describe_root(incident):
            print_line(finding, indent=2)
        rows = list(_walk_tree(incident))
        for prefix, table in rows[:MAX_TREE_LINES]:
            messages = [anomaly.message for anomaly in incident.anomalies_by_table[table][:1]]
            line = ": ".join([format_short_name(table, project), *messages])
            print_line(create_text(prefix, "dim"), line, wrap=False)
        if len(rows) > MAX_TREE_LINES:
            print_line(f"and {len(rows) - MAX_TREE_LINES:,} more; --json lists all", indent=4)
    if incidents:
        print_line()


def _describe_root(incident: Incident) -> list[str]:
    if not incident.is_root_profiled:
        return ["the likely cause; it is not profiled"]
    if incident.table not in incident.anomalies_by_table:
        return ["no longer flagged; the tables below have not been rebuilt since"]
    return [format_entry(to_anomaly_entry(anomaly)) for anomaly in incident.anomalies]


def _walk_tree(incident: Incident) -> Iterator[tuple[str, TableName]]:
    """Yield each affected table, depth first, with the lines to draw before it."""
    children = defaultdict[TableName, list[TableName]](list)
    for upstream, downstream in incident.edges:
        children[upstream].append(downstream)
    stack = [("", "", incident.table)]
    while stack:
        prefix, indent, table = stack.pop()
        if prefix:
            yield prefix, table
        for index, child in enumerate(reversed(children[table])):
            branch, continuation = ("├── ", "│   ") if index else ("└── ", "    ")
            stack.append((indent + branch, indent + continuation, child))
