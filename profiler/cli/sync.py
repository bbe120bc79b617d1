"""`profiler sync`"""

import sys

import click
from msgspec.structs import replace

from profiler.cli import gate
from profiler.cli.output import (
    create_status_text,
    format_count,
    print_json,
    print_line,
    print_note,
    print_status_line,
)
from profiler.cli.overview import Overview, read_overview
from profiler.cli.runner import get_exit_code, print_outcomes, run_tasks
from profiler.cli.session import TABLES_HELP, ExitCode, Session, defaults_option, with_session
from profiler.cli.table_status import TableStatus
from profiler.errors import PermanentError
from profiler.model.outcomes import Outcome, ReasonCode
from profiler.planning.eligibility import format_capacity_advice

MAX_TABLES_WITHOUT_CONFIRMATION = 5


@click.command(epilog=TABLES_HELP)
@click.argument("tables", nargs=-1)
@click.option("--force", is_flag=True, help="Profile fresh tables too, ignoring the interval.")
@click.option(
    "--yes",
    "-y",
    is_flag=True,
    help=f"Skip the prompt for over {MAX_TABLES_WITHOUT_CONFIRMATION} tables.",
)
@click.option(
    "--timeout",
    type=click.IntRange(1, 10080),
    default=1440,
    metavar="MINUTES",
    help="The maximum time to wait for jobs. [default: 1440]",
)
@gate.fail_on_change_option
@defaults_option
@with_session
def sync(
    session: Session,
    tables: tuple[str, ...],
    force: bool,
    yes: bool,
    timeout: int,
    fail_on_change: bool,
    defaults: bool,
) -> ExitCode:
    """Profile what is stale, failed or new, and restore labels.

    It is safe to interrupt and to run again. With no TABLES, it selects every table of the project,
    but gives no new scan to a date shard or to a table that expires within two days. Exits with 1
    if a table failed, or was still running at the timeout.
    """
    session.announce_rules(may_be_missing=defaults)
    overview = read_overview(
        session, tables, force=force, judging="untouched" if fail_on_change else "none"
    )
    for line in (*overview.config_warnings, *overview.totals.format_lines()):
        print_note(line)
    _check_capacity(overview, session.settings.project)
    table_count = len({task.table for task in overview.tasks})
    if table_count > MAX_TABLES_WITHOUT_CONFIRMATION and not yes:
        _confirm_sync(table_count)
    deadline = session.clock.now() + timeout * 60
    statuses = {(status.table, status.kind): status for status in overview.tables}
    outcomes = [
        _explain_restored_labels(outcome, statuses.get((str(outcome.table), outcome.kind)))
        for outcome in run_tasks(session, overview.tasks, deadline)
    ]
    gate_result = gate.check_gate(session, outcomes, overview) if fail_on_change else None
    _print_results(session, overview, outcomes, gate_result)
    exit_code = ExitCode.TABLES_NEED_ATTENTION if overview.errors else get_exit_code(outcomes)
    return gate_result.get_exit_code(exit_code) if gate_result else exit_code


def _check_capacity(overview: Overview, project: str) -> None:
    for scope, total in overview.regions.items():
        if total.new_scans and total.excess_count:
            raise PermanentError(
                f"{scope.format_title(project)} has no capacity for "
                f"{format_count(total.new_scans, 'new scan')}, so "
                f"nothing was started. Name fewer tables, or turn some off in the rules file. "
                f"{format_capacity_advice(scope, project)}"
            )


def _confirm_sync(table_count: int) -> None:
    if not sys.stdin.isatty():
        raise PermanentError(
            f"This would work on {format_count(table_count, 'table')}. Pass --yes to continue."
        )
    click.confirm(f"Work on {format_count(table_count, 'table')}?", abort=True, err=True)


def _explain_restored_labels(outcome: Outcome, status: TableStatus | None) -> Outcome:
    if outcome.reason_code is ReasonCode.UP_TO_DATE and status and status.state == "unpublished":
        return replace(outcome, reason="no job was needed; the labels are back")
    return outcome


def _print_results(
    session: Session, overview: Overview, outcomes: list[Outcome], gate_result: gate.Gate | None
) -> None:
    project = session.settings.project
    finished_keys = {(str(outcome.table), outcome.kind) for outcome in outcomes}
    untouched = [
        status
        for status in overview.tables
        if (status.table, status.kind) not in finished_keys and not status.needs_work
    ]
    if session.as_json:
        entries = [outcome.to_log_entry() for outcome in outcomes]
        print_json({"outcomes": entries, "untouched": untouched, "gate": gate_result})
        return
    for status in untouched:
        if status.state not in ("fresh", "error"):
            print_status_line(
                create_status_text("skipped"), f"{status.format_title(project)}: {status.reason}"
            )
    overview.print_errors(project)
    print_outcomes(outcomes, project)
    if not outcomes and not overview.errors:
        print_line("Nothing to do.")
    if gate_result:
        gate_result.print_result(outcomes, project)
