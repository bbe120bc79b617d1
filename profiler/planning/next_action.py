"""Decides whether to run, poll or report a job, to wait, or to stop."""

from profiler.model.formatting import format_timestamp
from profiler.model.outcomes import ReasonCode
from profiler.model.writes import CLOCK_SKEW_SECONDS
from profiler.planning import eligibility, write_completion
from profiler.planning.actions import NextAction, PollJob, ReportJob, RequeueAfter, RunJob, Stop
from profiler.planning.desired_state import DesiredState
from profiler.planning.job_summaries import LEASE_SECONDS, is_lease_pending
from profiler.planning.observation import Observation
from profiler.planning.scan_selection import get_listing_scope
from profiler.state.document import JobSummary

MAX_JOBS_PER_REQUEST = 2
TIME_RESOLUTION_SECONDS = 0.001

SCAN_CHANGING = RequeueAfter(
    ReasonCode.SCAN_CHANGING, "The scan is still being created or changed."
)
_SPEC_UNSTABLE = Stop(
    ReasonCode.SPEC_UNSTABLE,
    "The spec changed during two jobs in a row. A later write gets a job of its own; "
    "if there was none, run `profiler sync`.",
    "WARNING",
)


def select_next_action(observation: Observation, desired: DesiredState) -> NextAction:
    """Return what follows for a table that is not in the middle of a write."""
    if stop := desired.skip or _check_scan_creation(observation, desired):
        return stop
    if desired.scan and not desired.scan.is_ready:
        return SCAN_CHANGING
    action = _select_job_action(observation, desired)
    grace_period = desired.grace_period
    if desired.row_policies_denied and (isinstance(action, RunJob) or grace_period.wait):
        return Stop(ReasonCode.DENIED, desired.row_policies_denied.reason, "ERROR")
    can_read_known_columns = desired.is_managed and bool(desired.spec.include)
    if grace_period.wait:
        # The known columns get a job at once, unless only the last job matters or one is allowed.
        is_urgent = observation.request.has_write and not observation.command
        runs_twice = (
            is_urgent and can_read_known_columns and not observation.rule.min_interval_minutes
        )
        if not (runs_twice and isinstance(action, RunJob | PollJob)):
            until = grace_period.wait.until or observation.now
            return get_interval_wait(observation, desired, until) or grace_period.wait
    elif grace_period.columns and not can_read_known_columns:
        return Stop(ReasonCode.UNSUITABLE, "its new columns may lack their tags")
    return action


def satisfies_request(observation: Observation, desired: DesiredState, job: JobSummary) -> bool:
    request = observation.request
    is_retried = job.has_failed and job.created_at < request.failed_jobs_retried_before
    is_recent = job.created_at >= request.min_job_created_at
    return is_recent and not is_retried and _is_usable(observation, desired, job)


def get_interval_wait(
    observation: Observation, desired: DesiredState, timestamp: float
) -> RequeueAfter | None:
    """Return the wait that applies if min_interval_minutes allows no job at `timestamp`."""
    interval_seconds = observation.rule.min_interval_minutes * 60
    if not (interval_seconds and desired.jobs) or (
        observation.command and observation.command.force
    ):
        return None
    until = desired.jobs[0].created_at + interval_seconds + CLOCK_SKEW_SECONDS
    reason = f"min_interval_minutes allows its next job at {format_timestamp(until)}"
    return RequeueAfter(ReasonCode.MIN_INTERVAL, reason, until) if until > timestamp else None


def _select_job_action(observation: Observation, desired: DesiredState) -> NextAction:
    request, jobs = observation.request, desired.jobs
    if (lease := observation.scan_state.lease) and is_lease_pending(observation.scan_state, jobs):
        until = lease.started_at + LEASE_SECONDS
        return RequeueAfter(ReasonCode.RUN_IN_PROGRESS, until=until, polls_from=lease.started_at)
    # Jobs side by side could end out of order, and leave the older profile showing.
    if active := next((job for job in jobs if job.is_active), None):
        return PollJob(active)
    if jobs:
        latest = jobs[0]
        follows_from = request.follows_jobs_from
        is_followed = follows_from is not None and latest.created_at >= follows_from
        if is_followed and _is_usable(observation, desired, latest):
            return ReportJob(latest)
        if satisfies_request(observation, desired, latest):
            if observation.command and observation.command.reports_existing_job:
                return ReportJob(latest)
            reason = "a job since the write has taken care of it"
            return Stop(ReasonCode.UP_TO_DATE, reason, job_id=latest.id)
    if request.job_count >= MAX_JOBS_PER_REQUEST:
        return _SPEC_UNSTABLE
    return (
        get_interval_wait(observation, desired, observation.now)
        or write_completion.get_job_wait(
            observation.state,
            request,
            observation.rules,
            observation.now,
            trusts_table=observation.trusts_table,
        )
        or RunJob()
    )


def _is_usable(observation: Observation, desired: DesiredState, job: JobSummary) -> bool:
    is_cancelled_by_us = job.has_failed and job.id in observation.scan_state.cancelled_job_ids
    return desired.has_desired_spec(job) and not is_cancelled_by_us


def _check_scan_creation(observation: Observation, desired: DesiredState) -> Stop | None:
    if desired.scan:
        return None
    table, resources, command = observation.table, observation.resources, observation.command
    if not desired.scans.managed:  # otherwise the scan only moves
        if not observation.request.may_create_scan:
            return Stop(ReasonCode.NOT_ELIGIBLE, "the table has no scan of ours")
        is_backfill = command is not None and not command.is_table_named
        if is_backfill and (stop := eligibility.check_backfill(table, observation.now)):
            return stop
    region = desired.scan_name.project_region
    scope = get_listing_scope(table, observation.rules, region.project)
    scan_count = resources.directory.count_scans(scope, region.region)
    return eligibility.check_capacity(region, scan_count, resources.deployment_project)
