"""The demo: two Dataform runs and one incident, through the real function and its queues."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

from profiler.cli.accept import accept_selected, select_anomalies
from profiler.cli.history import print_timeline, read_timeline
from profiler.cli.incidents import print_incidents
from profiler.cli.open_incidents import load_open_incidents
from profiler.cli.output import create_status_text, create_text, format_count, print_line
from profiler.cli.report.command import write_report
from profiler.cli.selection import format_short_name
from profiler.cli.session import Session
from profiler.cli.show import print_profile, read_profile
from profiler.config.rules_file import parse_rules
from profiler.errors import PermanentError
from profiler.model.names import TableName
from profiler.sandbox import PROJECT, Sandbox, samples
from profiler.sandbox.api import Json
from profiler.sandbox.local_function import (
    LocalFunction,
    create_environ,
    post_entry,
    serve_function,
)

_RULES = """
settle_seconds = 0.1
poll_seconds = 0.2
tag_wait_seconds = 0
defaults.owner = "sales-data"
"""


def run_steps(report_path: Path) -> None:
    with (
        Sandbox() as sandbox,
        serve_function(sandbox.url, queued=True, rules=_RULES) as function,
    ):
        print_line(f"Sandbox at {sandbox.url}, function at {function.url}.")
        with sandbox.lock:
            night_count = samples.profile_past_nights(sandbox)
        print_line(f"shop.orders and two tables below it start with {night_count} made-up nights.")
        session = Session(create_environ(sandbox.url), sandbox.clock, as_json=False)
        session.rules = parse_rules(_RULES)
        _run_good_build(sandbox, function)
        alert = _run_bad_build(sandbox, function)
        _show_incident(session, alert)
        write_report(session, (), report_path)  # while the incident is open
        _accept_incident(session, alert["incident"])
        _print_heading("6. The builds of shop.orders (`profiler history`).")
        print_timeline(read_timeline(session, samples.ORDERS, None, values=False))
        _print_heading("7. Its fresh profile (`profiler show`).")
        print_profile(read_profile(session, samples.ORDERS, values=False))
        _print_heading("8. The HTML report, as of step 4 (`profiler report`).")
        print_line(f"Wrote {report_path}. Open it in a browser.", indent=3)


def _run_good_build(sandbox: Sandbox, function: LocalFunction) -> None:
    _print_heading(
        "1. Dataform builds three tables and a temporary one; an analyst builds another."
    )
    temporary = TableName(PROJECT, "shop", "orders_df_temp_1_empty")
    scratch, query = TableName(PROJECT, "shop", "scratch"), samples.build_orders_query(9)
    with sandbox.lock:
        entries = [
            *samples.create_tables(sandbox.bigquery),
            *sandbox.bigquery.rebuild(temporary, query),
            *sandbox.bigquery.rebuild(scratch, query, account="analyst@example.com"),
        ]
    logs = _deliver_entries(function, entries, lambda logs: len(_get_results(logs)) == 3)
    ignored = Counter(entry["reason"] for entry in logs if entry["message"] == "ignored")
    summary = f"Of {len(entries)} audit entries, the function ignored {ignored.total()}:"
    print_line(summary, indent=3)
    for reason, count in ignored.most_common():
        print_line(f"{count:2} x {reason}", indent=5)
    for scan in sandbox.dataplex.scans:
        if result := _get_results(logs).get(str(scan.table)):
            protected = scan.spec.get("excludeFields", {}).get("fieldNames")
            suffix = f", without {', '.join(protected)} (policy tag)" if protected else ""
            description = f" {format_short_name(scan.table, PROJECT)} in {scan.location}{suffix}"
            print_line(create_status_text(result), description, indent=3)


def _run_bad_build(sandbox: Sandbox, function: LocalFunction) -> Json:
    """Return the log entry that the alert fires on."""

    def print_labels(stage: str) -> None:
        print_line(f"Labels of shop.orders {stage}:", indent=3)
        for key, value in sorted(sandbox.bigquery.tables[samples.ORDERS].labels.items()):
            print_line(f"{key} = {value}", indent=5)

    def count_jobs() -> int:
        return sum(len(scan.jobs) for scan in sandbox.dataplex.scans)

    _print_heading("2. Dataform rebuilds shop.orders and those below it. Every event comes twice.")
    earlier_job_count, query = count_jobs(), samples.build_orders_query(5040, is_in_cents=True)
    print_labels("before")
    with sandbox.lock:
        entries = samples.rebuild_order_tables(sandbox.bigquery, query)
    print_labels("after the rebuild")
    logs = _deliver_entries(function, entries * 2, lambda logs: "affected" in logs[-1])
    print_labels("after the function")
    job_count = count_jobs() - earlier_job_count
    print_line(f"{format_count(job_count, 'job')} ran, for 3 rebuilds.", indent=3)
    return logs[-1]


def _show_incident(session: Session, alert: Json) -> None:
    _print_heading("3. That run brought cents for dollars. The function raised one alert:")
    title = f" {alert['message']}: {alert['table']}"
    print_line(create_text(alert["severity"], "yellow"), title, indent=3)
    print_line(alert["reason"], indent=5)
    _print_heading("4. Where the fault began, and where it has spread (`profiler incidents`).")
    print_incidents(load_open_incidents(session), PROJECT)


def _accept_incident(session: Session, incident_id: str) -> None:
    print_line(create_text(f"5. It was intended (`profiler accept {incident_id}`).", "bold"))
    selected = select_anomalies(session, [incident_id])
    accept_selected(session, selected, "Totals are in cents now.")
    remaining = format_count(len(load_open_incidents(session)), "open incident")
    print_line(f"Accepted {format_count(len(selected), 'table')}; {remaining}.", indent=3)


def _deliver_entries(
    function: LocalFunction, entries: list[Json], is_done: Callable[[list[Json]], bool]
) -> list[Json]:
    """Return the function's log, up to the entry with which `is_done` holds."""
    for entry in entries:
        if (status := post_entry(function.url, entry)) != 200:
            raise PermanentError(f"The function answered {status}.")
    logs: list[Json] = []
    while not (logs and is_done(logs)):
        logs.append(function.read_log_entry())
        if logs[-1]["severity"] == "ERROR":
            raise PermanentError(f"The function logged an error: {logs[-1]['reason']}")
    return logs


def _get_results(logs: list[Json]) -> dict[str, str]:
    return {entry["table"]: entry["outcome"] for entry in logs if "outcome" in entry}


def _print_heading(text: str) -> None:
    print_line()
    print_line(create_text(text, "bold"))
