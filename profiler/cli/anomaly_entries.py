"""A table's anomalies and broken quality rules, as the commands print them."""

from collections.abc import Iterable

from msgspec import Struct
from rich.text import Text

from profiler.cli.output import create_text
from profiler.cli.table_plans import TablePlan
from profiler.model.anomalies import Anomaly
from profiler.model.outcomes import to_anomaly_entry
from profiler.planning.protection import is_row_secured
from profiler.planning.resource_cache import Denied

type Entry = dict[str, object]


class DetectionResult(Struct, frozen=True):
    """The field names are those of `--json`."""

    changes: list[Entry] = []
    broken_rules: tuple[str, ...] = ()


def get_detection_result(table_plan: TablePlan) -> DetectionResult:
    entries = create_entries(table_plan.get_open_anomalies(), table_plan)
    return DetectionResult(entries, table_plan.get_broken_rules())


def explain_hidden_metrics(table_plan: TablePlan) -> str | None:
    """Return why none of the table's metrics may be shown, or None if they may."""
    observation = table_plan.observation
    if not observation or observation.rule.allow_row_security or observation.table.type != "TABLE":
        return None
    policies = table_plan.resources.has_row_policies(table_plan.name)
    if policies is True or is_row_secured(table_plan.state.protection, observation.rule):
        return "The table has or had row access policies. allow_row_security overrides this."
    if isinstance(policies, Denied):
        return f"The table may have row access policies. {policies.reason}"
    return None


def create_entries(anomalies: Iterable[Anomaly], table_plan: TablePlan) -> list[Entry]:
    """Hidden metrics are removed from an entry, but the entry stays, so that the gate holds."""
    if (anomalies := list(anomalies)) and explain_hidden_metrics(table_plan):
        message = "the build changed; its metrics are hidden"
        anomalies = [Anomaly(anomaly.kind, message, since=anomaly.since) for anomaly in anomalies]
    return list(map(to_anomaly_entry, anomalies))


def format_entry(entry: Entry) -> str:
    value = entry.get("value")
    value_text = "" if value is None else f" (the value is {abbreviate_value(str(value))})"
    since_text = f", since {entry['since']}" if "since" in entry else ""
    return f"{entry['message']}{value_text}{since_text}"


def format_result(result: DetectionResult) -> list[Text]:
    flagged = [
        (create_text("flagged: ", "yellow"), format_entry(entry)) for entry in result.changes
    ]
    broken = [(create_text("broken rule: ", "red"), rule) for rule in result.broken_rules]
    return [prefix + create_text(message) for prefix, message in (*flagged, *broken)]


def abbreviate_value(value: str, max_length: int = 40) -> str:
    """Return a cell value for display, in quotes if it is empty or has outer spaces."""
    if len(value) > max_length:
        return value[: max_length - 1] + "…"
    return value if value and value == value.strip() else f'"{value}"'
