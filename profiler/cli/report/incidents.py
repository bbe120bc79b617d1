"""What the report shows of one incident: its messages, a chart, and its lineage as a tree."""

from collections import defaultdict, deque
from collections.abc import Mapping

from msgspec import Struct

from profiler.cli.report.charts import Chart
from profiler.cli.report.tables import TableView
from profiler.model.anomalies import MISSED_BUILD_KINDS
from profiler.model.incidents import Incident
from profiler.model.names import TableName

_MAX_TREE_NODES = 8  # further tables are folded into a list
_MAX_MESSAGES = 4  # the table's details have the others


class LineageNode(Struct):
    name: TableName
    table: TableView | None  # None if the report does not list it
    children: list[LineageNode] = []


class IncidentView(Struct, frozen=True):
    incident: Incident
    evidence_table: TableName  # the one that `messages` and `chart` describe
    messages: list[str]
    chart: Chart | None
    root: LineageNode
    folded: list[LineageNode]


def get_evidence_table(incident: Incident) -> TableName:
    """Return the root, or the first flagged table if the root is unprofiled or repaired."""
    flagged = incident.anomalies_by_table
    return incident.table if incident.table in flagged else next(iter(flagged))


def create_incident_view(
    incident: Incident, evidence: TableView, listed: Mapping[TableName, TableView]
) -> IncidentView:
    stored = incident.anomalies_by_table[evidence.name]
    # The stored anomalies may name a column that was tagged since; those of `evidence` do not.
    kinds = {anomaly.kind for anomaly in stored}
    fault_times = {None, *incident.fault_times[evidence.name]}
    shown = [anomaly for anomaly in stored if anomaly.kind in MISSED_BUILD_KINDS]
    shown += [a for a in evidence.anomalies if a.kind in kinds and a.since in fault_times]
    messages = [anomaly.message for anomaly in shown[:_MAX_MESSAGES]]
    if len(shown) > _MAX_MESSAGES:
        messages.append(f"and {len(shown) - _MAX_MESSAGES} more")
    return IncidentView(
        incident,
        evidence.name,
        messages or ["The build changed; its metrics are hidden."],
        next(filter(None, map(evidence.anomaly_charts.get, shown)), None),
        *_create_lineage(incident, listed),
    )


def _create_lineage(
    incident: Incident, listed: Mapping[TableName, TableView]
) -> tuple[LineageNode, list[LineageNode]]:
    """Return the tree of the tables nearest to the root, and the remaining tables."""
    downstream = defaultdict[TableName, list[TableName]](list)
    for parent, child in incident.edges:
        downstream[parent].append(child)
    remaining = {name: LineageNode(name, listed.get(name)) for name in incident.affected}
    root = LineageNode(incident.table, listed.get(incident.table))
    queue, node_count = deque([root]), 1
    while queue:
        node = queue.popleft()
        names = [name for name in downstream[node.name] if name in remaining]
        node.children = [remaining.pop(name) for name in names[: _MAX_TREE_NODES - node_count]]
        node_count += len(node.children)
        queue += node.children
    return root, list(remaining.values())
