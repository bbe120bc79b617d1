"""`profiler report`"""

import secrets
from collections.abc import Sequence
from pathlib import Path

import click

from profiler.cli.output import format_count, print_causes, print_json, print_line
from profiler.cli.report.page import Page, read_page
from profiler.cli.selection import list_table_aliases
from profiler.cli.session import TABLES_HELP, ExitCode, Session, with_session
from profiler.errors import PermanentError


@click.command(epilog=TABLES_HELP)
@click.argument("tables", nargs=-1)
@click.option(
    "--output",
    "-o",
    required=True,
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The HTML file to write or replace.",
)
@with_session
def report(session: Session, tables: tuple[str, ...], output: Path) -> ExitCode:
    """Write incidents and tables to one HTML file.

    The file loads nothing from the network, and holds no cell value. With no TABLES, it covers
    every table in the state bucket. If a table cannot be read, the file says so and the exit code
    is 1.
    """
    page = write_report(session, tables, output)
    errors = {str(table.name): table.reason for table in page.tables if table.state == "error"}
    table_count, incident_count = len(page.tables), len(page.incidents)
    if session.as_json:
        counts = {"tables": table_count, "incidents": incident_count}
        print_json({"output": str(output), **counts, "errors": errors})
    else:
        print_causes((name, reason, list_table_aliases(name)) for name, reason in errors.items())
        incidents = format_count(incident_count, "open incident")
        print_line(f"Wrote {output}: {format_count(table_count, 'table')}, {incidents}.")
    return ExitCode.TABLES_NEED_ATTENTION if errors else ExitCode.OK


def write_report(session: Session, patterns: Sequence[str], path: Path) -> Page:
    """Replace `path` atomically with the report of the tables that match `patterns`."""
    from profiler.cli.report.rendering import render_page

    if path.exists() and not path.is_file():
        raise PermanentError(f"Cannot write {path}: it is not a regular file.")
    target = path.resolve()
    temporary = target.with_name(f".profiler-report-{secrets.token_hex(4)}")
    try:
        # Created first, so that an unusable path fails before the tables are read.
        temporary.touch(target.stat().st_mode if target.exists() else 0o666, exist_ok=False)
        try:
            page = read_page(session, patterns)
            with temporary.open("w", encoding="utf-8", newline="") as file:
                file.writelines(render_page(page))
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise PermanentError(f"Cannot write {path}: {error.strerror}.") from error
    return page
