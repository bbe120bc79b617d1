"""The daily sweep: a repair task for every table that we profile, and each region's capacity."""

from collections.abc import Sequence

from msgspec.structs import replace

from profiler import backoff
from profiler.context import Context
from profiler.errors import PermanentError, ProfilerError, TransientError
from profiler.first_tasks import add_quality_task
from profiler.incidents.faults import needs_check
from profiler.incidents.store import IncidentStore
from profiler.incidents.tasks import create_incident_task
from profiler.model.names import ALL_REGIONS, ProjectRegion, TableName
from profiler.model.outcomes import Notice
from profiler.model.resources import MAX_SCANS_PER_REGION
from profiler.model.tasks import IncidentTask, ReconcileTask, RetryState, SweepTask, Task
from profiler.planning.eligibility import format_capacity_advice

NEAR_LIMIT_RATIO = 0.9
BATCH_SIZE = 50  # so that a request ends in time
PAGE_SIZE = 1000
# Between tables, in units of poll_seconds. The default stays just within the run quota.
TABLE_GAP = 0.2


def create_sweep_tasks(context: Context) -> list[Task]:
    now = context.clock.now()
    return [*(SweepTask(now, project) for project in context.scan_projects), SweepTask(now)]


def run_sweep(task: SweepTask, context: Context) -> list[Task]:
    now = context.clock.now()
    try:
        if task.project is None:
            return _sweep_bucket(task, context)
        if task.region:
            return _sweep_region(task, ProjectRegion(task.project, task.region), context)
        listing = context.cloud.dataplex.read_listing(ProjectRegion(task.project, ALL_REGIONS))
        managed = (s for s in listing.scans if s.is_managed_by(context.settings.project))
        # An unreachable region gets a task too, which is retried and then reported.
        regions = {scan.name.location for scan in managed}.union(listing.unreachable_regions)
        return [SweepTask(now, task.project, region) for region in sorted(regions)]
    except ProfilerError as error:
        retry = backoff.record_failure(task.retry, now)
        if isinstance(error, TransientError) and now < retry.failing_since + backoff.OUTAGE_SECONDS:
            due_at = backoff.compute_retry_time(retry, now, context.rules.poll_seconds)
            return [replace(task, due_at=due_at, retry=retry)]
        scope = "/".join(filter(None, (task.project, task.region))) or "the state bucket"
        reason = f"The sweep of {scope} stopped. {error}"
        context.report(Notice("ERROR", "sweep failed", reason, alert_type="sweep"))
        return []


def _sweep_bucket(task: SweepTask, context: Context) -> list[Task]:
    """Reach the tables that no listing of our scans leads to, missed builds and incidents."""
    rules, now = context.rules, context.clock.now()
    listed = context.store.list_summaries(after_scan_id=task.after_scan_id, max_count=PAGE_SIZE)
    batch = [s for s in listed if s.needs_bucket_sweep or needs_check(s, rules, now)][:BATCH_SIZE]
    tables = [summary.table for summary in batch if summary.needs_bucket_sweep]
    tasks = _create_repair_tasks(tables, context)
    tasks += [IncidentTask(now, each.table) for each in batch if needs_check(each, rules, now)]
    if len(batch) == BATCH_SIZE or len(listed) == PAGE_SIZE:
        last = batch[-1] if len(batch) == BATCH_SIZE else listed[-1]
        return [*tasks, _create_next_batch(task, last.table, len(tables), context)]
    # A command may have opened an incident, or closed one.
    incident_ids = IncidentStore(context).list_record_ids()
    return [*tasks, *(create_incident_task(each, rules, now) for each in incident_ids)]


def _sweep_region(task: SweepTask, region: ProjectRegion, context: Context) -> list[Task]:
    project, scans = context.settings.project, context.cloud.dataplex.list_scans(region)
    managed = {s.name.id: s.table for s in scans if s.table and s.is_managed_by(project)}
    remaining = [managed[scan_id] for scan_id in sorted(managed) if scan_id > task.after_scan_id]
    tables = remaining[:BATCH_SIZE]
    is_near_limit = len(scans) >= NEAR_LIMIT_RATIO * MAX_SCANS_PER_REGION
    dropped_count = task.dropped_count
    if is_near_limit:
        dropped_count += sum(_is_dropped(table, context) for table in tables)
    tasks = _create_repair_tasks(tables, context)
    if len(remaining) > BATCH_SIZE:
        task = replace(task, dropped_count=dropped_count)
        return [*tasks, _create_next_batch(task, tables[-1], BATCH_SIZE, context)]
    usage = f"{region.format_title(project)} holds {len(scans):,} of {MAX_SCANS_PER_REGION:,} scans"
    context.report(Notice("INFO", "swept", f"{usage}; {len(managed):,} are ours."))
    if is_near_limit:
        advice = format_capacity_advice(region, project)
        reason = f"{usage}; {dropped_count:,} belong to dropped tables. {advice}"
        context.report(Notice("WARNING", "region filling up", reason, alert_type="region"))
    return tasks


def _create_repair_tasks(tables: Sequence[TableName], context: Context) -> list[Task]:
    now, gap_seconds = context.clock.now(), context.rules.poll_seconds * TABLE_GAP
    tasks = (
        ReconcileTask(table, now + index * gap_seconds, "repair")
        for index, table in enumerate(tables)
    )
    return [each for task in tasks for each in add_quality_task(task, context.rules)]


def _create_next_batch(
    task: SweepTask, last_table: TableName, table_count: int, context: Context
) -> SweepTask:
    due_at = context.clock.now() + table_count * context.rules.poll_seconds * TABLE_GAP
    return replace(task, due_at=due_at, after_scan_id=last_table.scan_id, retry=RetryState())


def _is_dropped(table: TableName, context: Context) -> bool:
    try:
        return context.cloud.bigquery.get_table(table) is None
    except PermanentError:
        return False  # the table's own task reports that
