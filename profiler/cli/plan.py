"""`profiler plan`"""

from collections import defaultdict

import click

from profiler.cli.output import create_status_text, create_text, format_size, print_json, print_line
from profiler.cli.overview import read_overview
from profiler.cli.session import TABLES_HELP, ExitCode, Session, with_session
from profiler.cli.table_status import TableStatus

_MAX_COLUMNS_SHOWN = 12


@click.command(epilog=TABLES_HELP)
@click.argument("tables", nargs=-1)
@click.option("--force", is_flag=True, help="Plan for `sync --force`.")
@with_session
def plan(session: Session, tables: tuple[str, ...], force: bool) -> ExitCode:
    """Show what `sync` would do, and why. Writes nothing.

    With no TABLES, it selects every table of the project. Exits with 1 if a table cannot be read.
    """
    session.announce_rules(may_be_missing=True)
    overview, project = read_overview(session, tables, force=force), session.settings.project
    if session.as_json:
        print_json(
            {
                "tables": overview.tables,
                "totals": overview.totals,
                "slips": overview.config_warnings,
            }
        )
    else:
        for status in overview.tables:
            if status.state != "error":
                _print_table_plan(status, project)
        overview.print_errors(project)
        print_line()
        for warning in overview.config_warnings:
            print_line(create_text(warning, "yellow"))
        for line in overview.totals.format_lines():
            print_line(line)
    return ExitCode.TABLES_NEED_ATTENTION if overview.errors else ExitCode.OK


def _print_table_plan(status: TableStatus, project: str) -> None:
    action = create_status_text(status.action)
    print_line(
        create_text(status.format_title(project), "bold"),
        "  ",
        action,
        f": {status.reason or status.state}",
    )
    if status.state == "skipped" and not (status.needs_work or status.left_out):
        return
    ownership = " (not ours)" if status.foreign_scan else " (new)" if status.creates_scan else ""
    print_line(f"scan {status.scan}{ownership}", indent=2)
    is_unsampled = status.sampling_percent == 100
    details = [
        f"{status.scan_project}/{status.region}".removeprefix(f"{project}/"),
        "no sampling" if is_unsampled else f"{status.sampling_percent:g}% sample",
    ]
    if status.partition:
        details.append(f"partition {status.partition}")
    if status.action == "profile":
        details.append(f"reads up to {format_size(status.bytes_to_read)}")
    print_line(", ".join(details), indent=2)
    if status.row_filter:
        print_line(f"rows where {' '.join(status.row_filter.split())}", indent=2)
    columns_by_reason = defaultdict(list)
    for name, reason in status.why_left_out.items():
        columns_by_reason[reason].append(name)
    for reason, names in columns_by_reason.items():
        omitted_count = len(names) - _MAX_COLUMNS_SHOWN
        suffix = f" and {omitted_count:,} more (see --json)" if omitted_count > 0 else ""
        print_line(f"excludes {', '.join(names[:_MAX_COLUMNS_SHOWN])}{suffix}: {reason}", indent=2)
