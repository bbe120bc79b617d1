"""Tracks a scan's jobs. The state document summarizes finished ones, so that each is read once."""

from collections.abc import Sequence

from profiler.config.rules import Rule
from profiler.model.names import get_top_level_column, normalize_column_name
from profiler.model.resources import Job, Scan, Spec, Table
from profiler.pii import classify_values
from profiler.planning.resource_cache import ResourceCache
from profiler.planning.spec import compute_spec_digest, find_read_columns, is_redacted
from profiler.state.document import JobSummary, ScanState, TableState, get_job_key

# A pass takes at most this long from saving its lease to the end of its Run call.
LEASE_SECONDS = 45


def refresh_jobs(
    state: TableState,
    scan_state: ScanState,
    scan: Scan | None,
    table: Table,
    rule: Rule,
    resources: ResourceCache,
    now: float,
) -> list[JobSummary]:
    """Return the active jobs and the summarized ones, newest first, and update `scan_state`."""
    if not (scan and scan.is_ready):
        scan_state.jobs, scan_state.lease = [], None
        return []
    known = {job.id: job for job in scan_state.jobs}
    latest_created_at = scan_state.jobs[0].created_at if known else 0
    if not scan_state.lease and abs(scan.last_job_created_at - latest_created_at) < 0.01:
        return scan_state.jobs
    listed = resources.list_jobs(scan.name)
    summaries = []
    for job in _select_relevant(listed):
        if job.id not in known:
            job = _read_in_full(job, scan, resources)
            known[job.id] = _summarize(job, table)
            _record_result(state, scan_state, job, rule)
        summaries.append(known[job.id])
    _drop_replaced_result(summaries, scan)
    scan_state.jobs = [job for job in summaries if not job.is_active]
    _release_lease(scan_state, summaries, now)
    return summaries


def is_lease_pending(scan_state: ScanState, jobs: Sequence[JobSummary]) -> bool:
    """Return whether a pass may have called Run, and its job is not listed yet."""
    lease = scan_state.lease
    return lease is not None and all(j.created_at <= lease.previous_job_created_at for j in jobs)


def _select_relevant(listed: Sequence[Job]) -> list[Job]:
    """Whether the console shows a partial result is unknown, so the latest whole one counts too."""
    finished = [job for job in listed if not job.is_active]
    succeeded = [job for job in finished if job.has_succeeded]
    whole = [job for job in succeeded if job.state == "SUCCEEDED"]
    relevant_ids = {job.id for job in finished[:1] + succeeded[:1] + whole[:1]}
    return [job for job in listed if job.is_active or job.id in relevant_ids]


def _read_in_full(job: Job, scan: Scan, resources: ResourceCache) -> Job:
    if job.is_active and job.created_at > scan.updated_at and not is_redacted(scan.spec):
        return Job(job.id, job.state, job.created_at, spec=scan.spec)
    return resources.get_job(scan.name, job.id) or job


def _summarize(job: Job, table: Table) -> JobSummary:
    if job.spec is None:
        return JobSummary(job.id, job.state, job.created_at, job.ended_at)
    # A result may be absent, or spell names in its own way, so the spec decides.
    names = job.spec.include - job.spec.exclude or _find_unrestricted_columns(job, job.spec, table)
    columns = set(map(normalize_column_name, names))
    result_paths = (
        (normalize_column_name(c.name) for c in job.profile.columns) if job.profile else ()
    )
    columns |= {path for path in result_paths if get_top_level_column(path) in columns}
    digest = compute_spec_digest(job.spec)
    return JobSummary(job.id, job.state, job.created_at, job.ended_at, frozenset(columns), digest)


def _find_unrestricted_columns(job: Job, spec: Spec, table: Table) -> set[str]:
    """Without an include list, a job read the columns that the table had at the time."""
    if job.profile:
        return {get_top_level_column(column.name.strip("`")) for column in job.profile.columns}
    return set(find_read_columns(spec, [column.name for column in table.columns]))


def _record_result(state: TableState, scan_state: ScanState, job: Job, rule: Rule) -> None:
    if job.broken_rules is not None:
        scan_state.broken_rules = job.broken_rules
    for column in job.profile.columns if job.profile and rule.detect_pii else ():
        name = get_top_level_column(column.name.strip("`"))
        if name not in state.protection.suspected_pii and (category := classify_values(column)):
            state.protection.suspected_pii[name] = f"one of its top values is {category}"


def _drop_replaced_result(summaries: list[JobSummary], scan: Scan) -> None:
    """A scan that comes with the partial result proves that this has replaced the whole one."""
    succeeded = [job for job in summaries if job.has_succeeded]
    if len(succeeded) == 2 and scan.result_columns:
        shown = set(map(get_top_level_column, scan.result_columns))
        if shown <= (succeeded[0].columns or set()):
            summaries.remove(succeeded[1])


def _release_lease(scan_state: ScanState, jobs: Sequence[JobSummary], now: float) -> None:
    if not (lease := scan_state.lease):
        return
    if is_lease_pending(scan_state, jobs):
        scan_state.lease = lease if now < lease.started_at + LEASE_SECONDS else None
    elif not jobs[0].is_active:
        if lease.table_row_count is not None and jobs[0].has_succeeded:
            scan_state.table_row_counts[get_job_key(jobs[0].id)] = lease.table_row_count
        scan_state.lease = None
