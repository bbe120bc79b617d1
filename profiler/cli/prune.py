"""`profiler prune`"""

import click
from msgspec import Struct

from profiler.cli.calls.regions import region_option
from profiler.cli.calls.workers import map_concurrently
from profiler.cli.managed_scans import list_managed_scans, wait_for_operation
from profiler.cli.output import create_text, format_count, print_causes, print_json, print_line
from profiler.cli.selection import format_short_name, list_table_aliases
from profiler.cli.session import TABLES_HELP, ExitCode, Session, defaults_option, with_session
from profiler.context import Context
from profiler.errors import PermanentError
from profiler.model.names import ScanName, TableName, get_published_label_keys
from profiler.model.resources import STANDBY_LABEL
from profiler.planning.scan_selection import get_managed_scan_name
from profiler.state import migration


class Candidate(Struct):
    table: TableName
    scan: ScanName
    is_selected: bool = False
    is_deleted: bool = False
    error: str | None = None
    operation: str = ""


@click.command(epilog=TABLES_HELP)
@click.argument("tables", nargs=-1)
@click.option(
    "--all", "selects_all", is_flag=True, help="Also select the scans of TABLES that still exist."
)
@click.option("--yes", "-y", is_flag=True, help="Delete. Without this, it only lists.")
@region_option
@defaults_option
@with_session
def prune(
    session: Session,
    tables: tuple[str, ...],
    selects_all: bool,
    yes: bool,
    regions: tuple[str, ...],
    defaults: bool,
) -> ExitCode:
    """List or delete the managed scans that are no longer used.

    Those are the scans of tables that were dropped or have become views, scans that have moved, and
    the standby scans of earlier versions. A scan is deleted with its jobs and the labels that name
    it. The table's protection record and history stay in the state bucket. External scans are never
    changed. Exits with 1 if a table or region could not be checked.
    """
    if selects_all and not tables:
        raise click.UsageError("--all needs TABLES; '*' means the whole project.")
    if yes:
        session.announce_rules(may_be_missing=defaults)
    scans, unreadable = list_managed_scans(session, tables, regions)
    context = session.create_context()
    candidates = [
        Candidate(table, scan.name, STANDBY_LABEL in scan.labels) for table, scan in scans
    ]

    def process_candidate(candidate: Candidate) -> None:
        try:
            _prune_scan(context, candidate, selects_all=selects_all, deletes=yes)
        except PermanentError as error:
            candidate.error = str(error)  # an unreadable table keeps its scan

    map_concurrently(session, "Checking tables", candidates, process_candidate)
    map_concurrently(
        session,
        "Deleting",
        [c for c in candidates if c.operation],
        lambda c: _wait_for_deletion(session, c),
    )
    reported = sorted((c for c in candidates if c.is_selected or c.error), key=lambda c: c.table)
    _print_results(session, reported, unreadable, yes)
    return (
        ExitCode.TABLES_NEED_ATTENTION
        if unreadable or any(c.error for c in reported)
        else ExitCode.OK
    )


def _prune_scan(
    context: Context, candidate: Candidate, *, selects_all: bool, deletes: bool
) -> None:
    from profiler.cli.calls.admin import delete_scan

    cloud, resources = context.cloud, context.create_resource_cache()
    table = resources.get_table(candidate.table)
    is_gone = table is None or table.type != "TABLE"
    is_replaced = (
        table is not None
        and not is_gone
        and (
            candidate.scan != get_managed_scan_name(table, context.rules, cloud.project)
            and resources.get_state(candidate.table).profile.scan not in (None, candidate.scan)
        )
    )
    candidate.is_selected |= is_gone or is_replaced or selects_all
    if not (candidate.is_selected and deletes):
        return
    _import_protection(context, candidate)
    if (
        table
        and ScanName.from_labels(table.labels, "profile", context.scan_projects) == candidate.scan
    ):
        cloud.bigquery.patch_labels(table, dict.fromkeys(get_published_label_keys("profile")))
    candidate.operation = delete_scan(cloud, candidate.scan)
    candidate.is_deleted = not candidate.operation


def _import_protection(context: Context, candidate: Candidate) -> None:
    """Copy the scan's excluded columns to the state document: the scan may be their only record."""
    stored = context.store.load_state(candidate.table)
    if not stored.value.is_imported and (scan := context.cloud.dataplex.get_scan(candidate.scan)):
        migration.import_protection(stored.value, scan)
        context.store.save_state(stored)


def _wait_for_deletion(session: Session, candidate: Candidate) -> None:
    try:
        wait_for_operation(session, candidate.operation)
        candidate.is_deleted = True
    except PermanentError as error:
        candidate.error = str(error)


def _print_results(
    session: Session, reported: list[Candidate], unreadable: dict[str, str], yes: bool
) -> None:
    if session.as_json:
        scans = [
            {"table": str(c.table), "scan": str(c.scan), "deleted": c.is_deleted, "error": c.error}
            for c in reported
        ]
        print_json({"scans": scans, "unreadable_regions": unreadable})
        return
    project = session.settings.project
    prunable = [c for c in reported if not c.error]
    for candidate in prunable:
        print_line(create_text(format_short_name(candidate.table, project), "bold"))
        print_line(
            f"{candidate.scan.project_region.format_title(project)}/{candidate.scan.id}", indent=2
        )
    print_causes(
        (format_short_name(c.table, project), c.error, list_table_aliases(str(c.table)))
        for c in reported
        if c.error
    )
    print_causes((region, reason, [region]) for region, reason in unreadable.items())
    if yes or not prunable:
        print_line(
            f"Deleted {format_count(len(prunable), 'scan')}." if yes else "No scan to delete."
        )
    else:
        print_line(f"{format_count(len(prunable), 'scan')} can be deleted. Pass --yes to delete.")
