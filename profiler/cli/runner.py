"""Runs a command's tasks on the local scheduler, and prints their outcomes."""

import threading
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from profiler.cli.anomaly_entries import format_entry
from profiler.cli.calls import workers
from profiler.cli.output import (
    STYLES,
    create_text,
    format_count,
    print_causes,
    print_line,
    print_note,
    print_status_line,
    show_progress,
)
from profiler.cli.selection import format_short_name, list_table_aliases
from profiler.cli.session import ExitCode, Session
from profiler.first_tasks import create_write_tasks
from profiler.model.names import ScanKind, TableName
from profiler.model.outcomes import Outcome, Report, to_anomaly_entry
from profiler.model.tasks import CommandOptions, ProfileRequest, ReconcileTask
from profiler.model.writes import Write
from profiler.outcomes import create_timeout_outcome
from profiler.scheduling.local import LocalScheduler

DEFAULT_TIMEOUT_SECONDS = 24 * 3600
MAX_NOTICES = 5


def run_tasks(
    session: Session, tasks: Sequence[ReconcileTask], deadline: float | None = None
) -> list[Outcome]:
    """Return the outcome of each of `tasks`. A task unfinished at `deadline` gets a timeout."""
    outcomes: dict[tuple[TableName, ScanKind], Outcome] = {}
    notices: dict[tuple[TableName | None, str], None] = {}
    lock, project = threading.Lock(), session.settings.project

    def collect_report(report: Report) -> None:
        with lock:
            if isinstance(report, Outcome):
                advance()
                outcomes[report.table, report.kind] = report
            elif (report.table, report.reason) not in notices:
                notices[report.table, report.reason] = None
                prefix = f"{format_short_name(report.table, project)}: " if report.table else ""
                if len(notices) <= MAX_NOTICES:
                    print_note(prefix + report.reason)
                elif len(notices) == MAX_NOTICES + 1:
                    print_note("More tables are waiting too.")

    context = session.create_context(collect_report)
    if tasks:
        # Before the workers start, so that an unusable bucket is one error and not one per table.
        workers.call_with_retry(session, context.store.bucket.ensure_exists)
    deadline = deadline or session.clock.now() + DEFAULT_TIMEOUT_SECONDS
    with (
        show_progress("Profiling", len(tasks)) as advance,
        workers.create_pool(session) as executor,
    ):
        unfinished = LocalScheduler(context, deadline, executor).run(tasks)
    for task in unfinished:
        assert isinstance(task, ReconcileTask), "a command starts no sweep"
        owner = session.rules.get_rule(task.table).owner
        reason = "The time ran out before its job could start."
        outcome = create_timeout_outcome(task, reason, owner, is_running=task.is_poll)
        outcomes.setdefault((task.table, task.kind), outcome)
    return [outcomes[key] for key in sorted(outcomes)]


def replay_writes(
    session: Session, writes: Mapping[TableName, Write], deadline: float | None = None
) -> list[Outcome]:
    """Handle `writes` as the function would, with the options of an interactive command."""
    now, tasks = session.clock.now(), []
    for table, write in writes.items():
        request = ProfileRequest(has_write=True, may_create_scan=True, approves_new_columns=True)
        options = CommandOptions(request=request)
        tasks += create_write_tasks(table, write, session.rules, now, options)
    return run_tasks(session, tasks, deadline)


def print_outcomes(outcomes: Sequence[Outcome], project: str) -> None:
    def format_title(outcome: Outcome) -> str:
        return format_short_name(outcome.table, project, outcome.kind)

    for outcome in outcomes:
        if outcome.result != "failed":
            style = STYLES.get("warning" if outcome.severity == "WARNING" else outcome.result, "")
            reason = f": {outcome.reason}" if outcome.reason else ""
            print_status_line(create_text(outcome.result, style), format_title(outcome) + reason)
            anomalies = (format_entry(to_anomaly_entry(anomaly)) for anomaly in outcome.anomalies)
            unreported = [anomaly for anomaly in anomalies if anomaly not in outcome.reason]
            for detail in (*unreported, *outcome.broken_rules):
                print_line(detail, indent=10)
    failed = (outcome for outcome in outcomes if outcome.result == "failed")
    print_causes((format_title(o), o.reason, list_table_aliases(str(o.table))) for o in failed)
    if outcomes:
        result_counts = Counter(outcome.result for outcome in outcomes)
        parts = ", ".join(f"{count:,} {result}" for result, count in result_counts.most_common())
        print_line(
            f"{format_count(len({outcome.table for outcome in outcomes}), 'table')}: {parts}."
        )


def get_exit_code(outcomes: Iterable[Outcome]) -> ExitCode:
    is_success = all(outcome.result in ("profiled", "skipped") for outcome in outcomes)
    return ExitCode.OK if is_success else ExitCode.TABLES_NEED_ATTENTION
