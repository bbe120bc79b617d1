"""`profiler forget`"""

import sys

import click
from msgspec import Struct
from msgspec.structs import replace

from profiler.cli.calls.regions import region_option
from profiler.cli.calls.workers import call_with_retry, map_concurrently
from profiler.cli.managed_scans import list_managed_scans, wait_for_operation
from profiler.cli.output import create_text, format_count, print_causes, print_json, print_line
from profiler.cli.selection import TablePattern, format_short_name, list_table_aliases
from profiler.cli.session import TABLES_HELP, ExitCode, Session, defaults_option, with_session
from profiler.cli.table_plans import TablePlan
from profiler.context import Context
from profiler.errors import PermanentError
from profiler.model.names import ScanName, TableName, normalize_column_name
from profiler.model.resources import ScanUpdate
from profiler.planning import protection
from profiler.planning.desired_state import DesiredState
from profiler.planning.observation import Observation
from profiler.state.document import ProtectionRecord


class Release(Struct):
    """What would be erased from one table's protection record. Field names are those of --json."""

    table: str
    scan: str
    columns: list[str] = []
    row_security: bool = False
    failed_script: bool = False  # the hold on columns that a failed script added
    kept: list[str] = []  # matched, but still excluded by a tag or a rule
    forgotten: bool = False
    error: str | None = None

    @property
    def has_changes(self) -> bool:
        return bool(self.columns or self.row_security or self.failed_script)


@click.command(epilog=TABLES_HELP)
@click.argument("tables", nargs=-1, required=True)
@click.option(
    "--column",
    "columns",
    multiple=True,
    metavar="PATTERN",
    help="Forget only these columns. May be repeated.",
)
@click.option("--yes", "-y", is_flag=True, help="Skip the confirmation prompt.")
@region_option
@defaults_option
@with_session
def forget(
    session: Session,
    tables: tuple[str, ...],
    columns: tuple[str, ...],
    yes: bool,
    regions: tuple[str, ...],
    defaults: bool,
) -> ExitCode:
    """Allow previously excluded columns and tables to be profiled again.

    It prints what it would release, and asks for confirmation. Without a terminal or --yes, it only
    prints. Whatever a tag, a row access policy or a rule currently protects stays excluded. The
    next job reads the released columns.
    """
    if "" in columns:
        raise click.UsageError("--column is empty.")
    session.announce_rules(may_be_missing=defaults)
    context, project = session.create_context(), session.settings.project
    scans, unreadable = list_managed_scans(session, tables, regions)
    patterns = [TablePattern.parse(table, project) for table in tables]
    stored = [summary.table for summary in call_with_retry(session, context.store.list_summaries)]
    names = {table for table, _ in scans}
    names |= {table for table in stored if any(pattern.matches(table) for pattern in patterns)}
    if not (names or unreadable):
        raise PermanentError(f"No table of {', '.join(tables):.200} has a protection record.")

    def preview_release(name: TableName) -> Release:
        return _forget_table(session, context, name, columns, expected=None)

    releases = map_concurrently(session, "Reading tables", sorted(names), preview_release)
    pending = [release for release in releases if release.has_changes]
    if not session.as_json:
        _print_releases(releases, project)

    def apply_release(previewed: Release) -> None:
        result = _forget_table(
            session, context, TableName.parse(previewed.table), columns, expected=previewed
        )
        previewed.forgotten, previewed.error = result.forgotten, result.error

    should_prompt = bool(pending) and not (yes or session.as_json) and sys.stdin.isatty()
    if yes or (should_prompt and click.confirm("Forget these?", err=True)):
        map_concurrently(session, "Forgetting", pending, apply_release)
    _print_summary(session, releases, unreadable)
    return (
        ExitCode.TABLES_NEED_ATTENTION
        if unreadable or any(r.error for r in releases)
        else ExitCode.OK
    )


def _forget_table(
    session: Session,
    context: Context,
    name: TableName,
    patterns: tuple[str, ...],
    *,
    expected: Release | None,
) -> Release:
    """Compute the release. Apply it only if it equals `expected`: a tag may be new."""
    release = Release(str(name), "")
    try:
        table_plan = TablePlan(context, name, is_named=False)
        observation, desired = table_plan.observation, table_plan.desired
        if not (observation and desired):
            return release  # the table is gone
        release = _erase_exclusions(observation, desired, patterns)
        if expected is None:
            return release
        if release != expected:
            raise PermanentError("The table or its record has changed. Run this again.")
        # Update the scan first: its excludeFields would restore the exclusions erased from the
        # document.
        released = set(map(normalize_column_name, release.columns))
        for scan in desired.scans.managed:
            _update_scan(session, scan.name, released)
        context.store.save_state(table_plan.stored)
        release.forgotten = True
    except PermanentError as error:
        release.error = str(error)
    return release


def _erase_exclusions(
    observation: Observation, desired: DesiredState, patterns: tuple[str, ...]
) -> Release:
    """Erase from the in-memory state the exclusions that match `patterns` and no longer apply."""
    state, table, rule = observation.state, observation.table, observation.rule
    record, current = state.protection, ProtectionRecord()
    protection.record_protection(current, table, rule)
    matched = set(filter(protection.compile_patterns(patterns or ("*",)).match, record.all_columns))
    released = matched - current.all_columns
    record.columns -= released
    record.inherited -= released
    record.suspected_pii = {n: r for n, r in record.suspected_pii.items() if n not in released}
    state.warning_keys -= {f"stored:{name}" for name in released}
    column_names = {normalize_column_name(column.name): column.name for column in table.columns}
    release = Release(str(table.name), str(desired.scan_name))
    release.columns = sorted(column_names.get(name, name) for name in released)
    release.kept = sorted(column_names.get(name, name) for name in matched - released)
    if patterns:
        return release
    if record.has_row_security and observation.resources.has_row_policies(table.name) is False:
        record.has_row_security, release.row_security = False, True
    if desired.grace_period.columns and state.writes and state.writes[-1].result == "failed":
        state.writes[-1].result, release.failed_script = "succeeded", True
    return release


def _update_scan(session: Session, name: ScanName, released: set[str]) -> None:
    dataplex = session.cloud.dataplex
    if not (scan := dataplex.get_scan(name)):
        return
    exclude = frozenset(n for n in scan.spec.exclude if normalize_column_name(n) not in released)
    if exclude != scan.spec.exclude:
        # The scan must not read a column before the planner has decided that it may.
        include = scan.spec.include - scan.spec.exclude
        row_filter = scan.spec.row_filter if include else "FALSE"
        spec = replace(scan.spec, include=include, exclude=exclude, row_filter=row_filter)
        wait_for_operation(session, dataplex.update_scan(ScanUpdate(name, spec, scan.labels)))


def _print_releases(releases: list[Release], project: str) -> None:
    for release in releases:
        if release.has_changes or release.kept:
            print_line(create_text(format_short_name(release.table, project), "bold"))
        if release.columns:
            print_line(f"releases {', '.join(release.columns)}", indent=2)
        if release.row_security:
            print_line("releases the table, which had row access policies", indent=2)
        if release.failed_script:
            print_line("releases the columns that a failed script added", indent=2)
        if release.kept:
            print_line(
                f"keeps {', '.join(release.kept)}: a tag, a rule or its name still excludes it",
                indent=2,
            )


def _print_summary(session: Session, releases: list[Release], unreadable: dict[str, str]) -> None:
    if session.as_json:
        reported = [r for r in releases if r.has_changes or r.kept or r.error]
        print_json({"scans": reported, "unreadable_regions": unreadable})
        return
    project = session.settings.project
    print_causes(
        (format_short_name(r.table, project), r.error, list_table_aliases(r.table))
        for r in releases
        if r.error
    )
    print_causes((region, reason, [region]) for region, reason in unreadable.items())
    if forgotten := {release.table for release in releases if release.forgotten}:
        print_line(
            f"Forgotten for {format_count(len(forgotten), 'table')}. Now run `profiler sync`."
        )
    elif any(release.has_changes and not release.error for release in releases):
        print_line("Nothing was changed. Pass --yes to forget these.")
    elif not any(release.error for release in releases):
        print_line("There is nothing to forget.")
