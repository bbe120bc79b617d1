"""Adds a table's new builds to its history, where each is judged once."""

from profiler import anomalies
from profiler.model.history import Build, History
from profiler.model.names import normalize_column_name
from profiler.model.resources import Job
from profiler.model.writes import CLOCK_SKEW_SECONDS
from profiler.planning import protection
from profiler.planning.desired_state import DesiredState
from profiler.planning.observation import Observation
from profiler.planning.row_filters import split_row_filter
from profiler.planning.spec import find_read_columns
from profiler.state.document import get_job_key

# Bounds on the import of jobs that the history lacks, since each costs a Dataplex read.
MAX_IMPORTED_JOBS = 20
MAX_IMPORTED_COLUMN_PROFILES = 50_000


def is_history_outdated(observation: Observation, desired: DesiredState) -> bool:
    state = observation.state
    if observation.kind != "profile":
        return False
    digest = protection.compute_exclusion_digest(
        state.protection, observation.table, observation.rule
    )
    has_history = bool(state.profile.judged_job_id or state.empty_build_at)
    return (
        _get_latest_job_id(desired) not in ("", state.profile.judged_job_id)
        or _get_empty_build_time(observation, desired) > state.empty_build_at
        or (has_history and digest != state.erased_exclusions)
    )


def update_history(history: History, observation: Observation, desired: DesiredState) -> History:
    """Return `history` with the missing builds, and without the metrics of hidden columns."""
    state, rule = observation.state, observation.rule
    is_row_secured = protection.is_row_secured(state.protection, rule)

    def is_hidden(column: str) -> bool:
        return is_row_secured or column in desired.hidden_columns

    if _get_latest_job_id(desired) not in ("", state.profile.judged_job_id):
        for job in _find_missing_jobs(history, observation, desired):
            full_job = observation.resources.pop_job(desired.scan_name, job.id)
            if full_job and full_job.profile:
                history = anomalies.add_build(
                    history, create_job_build(full_job, observation), rule
                )
    if (emptied_at := _get_empty_build_time(observation, desired)) > state.empty_build_at:
        history = anomalies.add_build(history, anomalies.create_empty_build(emptied_at), rule)
    return anomalies.erase_columns(history, is_hidden)


def record_history(history: History, observation: Observation, desired: DesiredState) -> None:
    """Record in the state document that `history` is up to date."""
    state, rule = observation.state, observation.rule
    state.anomalies = anomalies.get_open_anomalies(history, rule)
    state.profile.judged_job_id = _get_latest_job_id(desired) or state.profile.judged_job_id
    state.profile.table_row_counts = {}
    state.empty_build_at = max(state.empty_build_at, _get_empty_build_time(observation, desired))
    state.erased_exclusions = protection.compute_exclusion_digest(
        state.protection, observation.table, rule
    )


def _get_latest_job_id(desired: DesiredState) -> str:
    job = desired.latest_successful_job
    return job.id if job else ""


def _get_empty_build_time(observation: Observation, desired: DesiredState) -> float:
    """An empty table gets no job, so its build is dated by the change. Return 0 if it has rows."""
    if desired.is_table_blocked or not observation.table.is_empty:
        return 0
    # After the last job even if the clocks differ, since a job needs rows.
    job_times = (job.created_at + CLOCK_SKEW_SECONDS for job in desired.jobs if job.has_succeeded)
    return max(observation.state.change.latest, *job_times, 0)


def _find_missing_jobs(
    history: History, observation: Observation, desired: DesiredState
) -> list[Job]:
    """Return the successful jobs after the history's last build, oldest first."""
    last_build_at = history.builds[-1].created_at if history.builds else 0
    listed = observation.resources.list_jobs(desired.scan_name)
    missing = [job for job in listed if job.has_succeeded and job.created_at > last_build_at]
    column_count = max(len(observation.table.columns), 1)
    max_count = min(MAX_IMPORTED_JOBS, max(MAX_IMPORTED_COLUMN_PROFILES // column_count, 2))
    return missing[:max_count][::-1]


def create_job_build(job: Job, observation: Observation) -> Build:
    table, spec = observation.table, job.spec
    names = [column.name for column in table.columns]
    read_names = set(find_read_columns(spec, names) if spec else names)
    excluded = {*(spec.exclude if spec else ()), *(set(names) - read_names)}
    period, condition = split_row_filter(spec.row_filter if spec else "")
    return anomalies.create_build(
        str(table.name),
        job_id=job.id,
        created_at=job.created_at,
        profile=job.profile,
        is_partial=job.state == "SUCCEEDED_WITH_ERRORS",
        table_row_count=observation.state.profile.table_row_counts.get(get_job_key(job.id)),
        sampling_percent=spec.sampling_percent if spec else 100,
        row_filter=condition,
        partition=period.name if period else "",
        included_columns=frozenset(map(normalize_column_name, spec.include if spec else ())),
        excluded_columns=frozenset(map(normalize_column_name, excluded)),
    )
