"""The plans of many tables. It uses the same planner as the function, and writes nothing."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from profiler.cli.anomaly_entries import DetectionResult, get_detection_result
from profiler.cli.calls.workers import map_concurrently
from profiler.cli.config_lint import RulesLinter
from profiler.cli.output import format_count, format_size, print_causes
from profiler.cli.selection import Selection, list_table_aliases, select_tables
from profiler.cli.session import Session
from profiler.cli.table_plans import TablePlan, create_sync_task
from profiler.cli.table_status import TableStatus, describe_table
from profiler.context import Context
from profiler.errors import PermanentError
from profiler.model.names import ProjectRegion, ScanKind, TableName
from profiler.model.resources import MAX_SCANS_PER_REGION
from profiler.model.tasks import ReconcileTask
from profiler.planning.actions import Stop

# Which tables' anomalies to return: none, those of tables that need no work, or all.
type Judging = Literal["none", "untouched", "all"]
type DetectionResults = dict[tuple[str, ScanKind], DetectionResult]


class RegionTotal(Struct):
    scans: int
    new_scans: int = 0
    limit: int = MAX_SCANS_PER_REGION

    @property
    def excess_count(self) -> int:
        return max(0, self.scans + self.new_scans - self.limit)


class Totals(Struct, frozen=True):
    tables: int
    jobs: int
    bytes_to_read: int
    regions: dict[str, RegionTotal]

    def format_lines(self) -> list[str]:
        reading = f", reading up to {format_size(self.bytes_to_read)}" if self.jobs else ""
        lines = [
            f"{format_count(self.tables, 'table')}: "
            f"{format_count(self.jobs, 'job')} to run{reading}."
        ]
        for name, region in self.regions.items():
            line = f"{name}: {format_count(region.scans, 'scan')} and {region.new_scans:,} new"
            excess = f" That is {region.excess_count:,} too many." if region.excess_count else ""
            lines.append(f"{line}, of a limit of {region.limit:,}.{excess}")
        return lines


class Overview(Struct, frozen=True):
    tables: list[TableStatus]
    totals: Totals
    regions: dict[ProjectRegion, RegionTotal]
    tasks: list[ReconcileTask]  # they execute the plans
    config_warnings: list[str]
    results: DetectionResults

    def get_result(self, status: TableStatus) -> DetectionResult | None:
        return self.results.get((status.table, status.kind))

    def get_profile_results(self) -> dict[str, DetectionResult]:
        results = self.results.items()
        return {table: result for (table, kind), result in results if kind == "profile"}

    @property
    def errors(self) -> list[TableStatus]:
        return [status for status in self.tables if status.state == "error"]

    def print_errors(self, project: str) -> None:
        print_causes(
            (e.format_title(project), e.reason, list_table_aliases(e.table)) for e in self.errors
        )


class _TableOverview(Struct):
    statuses: list[TableStatus] = []
    tasks: list[ReconcileTask] = []
    region: ProjectRegion | None = None  # of our scan
    results: DetectionResults = {}


def read_overview(
    session: Session, patterns: Sequence[str], *, force: bool = False, judging: Judging = "none"
) -> Overview:
    session.rules  # noqa: B018 (a bad rules file is reported before any call)
    return plan_tables(session, select_tables(session, patterns), force=force, judging=judging)


def plan_tables(
    session: Session, selection: Selection, *, force: bool = False, judging: Judging
) -> Overview:
    linter, context = RulesLinter(session.rules), session.create_context(lists_once=True)

    def plan_table(name: TableName) -> _TableOverview:
        is_named = name in selection.named
        try:
            return _plan_table(context, name, linter, judging, force=force, is_named=is_named)
        except PermanentError as error:
            if error.status == "UNAUTHENTICATED":
                raise
            return _TableOverview([TableStatus(str(name), "error", reason=str(error))])

    planned = map_concurrently(session, "Reading tables", selection.tables, plan_table)
    statuses = [status for table in planned for status in table.statuses]
    statuses += [TableStatus(n, "error", reason=r) for n, r in selection.unreadable.items()]
    new_counts = Counter(table.region for table in planned if table.statuses[0].creates_scan)
    regions = {
        region: RegionTotal(
            context.directory.count_scans(region, region.region), new_counts[region]
        )
        for region in sorted({table.region for table in planned if table.region})
    }
    project = session.settings.project
    totals = Totals(
        tables=len(selection.tables),
        jobs=sum(status.action == "profile" for status in statuses),
        bytes_to_read=sum(status.bytes_to_read for status in statuses),
        regions={region.format_title(project): total for region, total in regions.items()},
    )
    tasks = [task for table in planned for task in table.tasks]
    results = {key: result for table in planned for key, result in table.results.items()}
    return Overview(statuses, totals, regions, tasks, linter.get_warnings(), results)


def _plan_table(
    context: Context,
    name: TableName,
    linter: RulesLinter,
    judging: Judging,
    *,
    force: bool,
    is_named: bool,
) -> _TableOverview:
    profile = TablePlan(context, name, force=force, is_named=is_named)
    linter.add_table(name, profile.table)
    table_plans, overview = [profile], _TableOverview()
    if profile.observation and profile.observation.rule.quality:
        quality = TablePlan(context, name, "quality", force=force, is_named=is_named)
        table_plans += [quality] if quality.desired else []
    for table_plan in table_plans:
        status, action = describe_table(table_plan), table_plan.plan.next_action
        overview.statuses.append(status)
        # A table that would fail gets a task too, which reports that.
        needs_task = status.needs_work or (isinstance(action, Stop) and action.result == "failed")
        if table_plan.desired and needs_task:
            task = create_sync_task(
                table_plan.name, context.clock.now(), status.kind, force=force, is_named=is_named
            )
            region = table_plan.desired.scan_name.project_region
            overview.tasks.append(replace(task, scan_region=region))
        if judging == "all" or (judging == "untouched" and not needs_task):
            overview.results[status.table, status.kind] = get_detection_result(table_plan)
    if profile.desired and overview.statuses[0].scan:
        overview.region = profile.desired.scans.managed_name.project_region
    return overview
