"""Records a plan in the state document before it is executed, so that a pass saves only once."""

from profiler.model.formatting import format_names
from profiler.model.names import TableName
from profiler.model.outcomes import ReasonCode
from profiler.planning import (
    new_columns,
    next_action,
    write_log,
)
from profiler.planning.actions import PollJob, ReportJob, RequeueAfter, RunJob, Stop
from profiler.planning.desired_state import DesiredState
from profiler.planning.observation import Observation, compute_enforcement_digest
from profiler.planning.plan import Plan
from profiler.state.document import RunLease, TableState

_WRITE_WAITS = (ReasonCode.SCRIPT_RUNNING, ReasonCode.SETTLING, ReasonCode.UNREPORTED_WRITE)


def record_plan(
    plan: Plan, observation: Observation, desired: DesiredState, *, may_run: bool
) -> None:
    state, scan_state, now = observation.state, observation.scan_state, observation.now
    request, action = observation.request, plan.next_action
    request.failing_since = None
    if plan.labels_to_set or plan.labels_to_remove:
        write_log.record_label_patch(state, now, removes_labels=bool(plan.labels_to_remove))
    if plan.labels_to_set:
        scan_state.labelled_scan = scan_state.last_published_scan = desired.scan_name
    cancelled = {*scan_state.cancelled_job_ids, *plan.cancel_job_ids}
    scan_state.cancelled_job_ids = [job.id for job in desired.jobs if job.id in cancelled]
    is_held = isinstance(action, RequeueAfter) and action.code in _WRITE_WAITS
    if is_held:
        request.held_since = request.held_since or now
    elif not isinstance(action, RunJob):  # the bound holds until the job has started
        request.held_since = None
    if isinstance(action, PollJob) and request.follows_jobs_from is None:
        is_ours_to_report = request.has_write or observation.command
        if is_ours_to_report and next_action.satisfies_request(observation, desired, action.job):
            request.follows_jobs_from = action.job.created_at
    if isinstance(action, RunJob) and not plan.scan_update:
        if may_run:
            _take_lease(observation, desired)
        elif request.run_requested_at is None:
            request.run_requested_at = now
    if observation.kind == "profile":
        if not (plan.labels_to_remove or plan.cancel_job_ids or plan.scan_update):
            digest = compute_enforcement_digest(state, observation.table, observation.rules)
            state.enforced_exclusions = digest
        _warn_of_stored_values(state, desired, observation.table.name)
        if isinstance(action, ReportJob | Stop):
            new_columns.warn_of_unconfirmed_columns(state, desired.grace_period)


def _take_lease(observation: Observation, desired: DesiredState) -> None:
    table, request = observation.table, observation.request
    previous_created_at = desired.jobs[0].created_at if desired.jobs else 0
    row_count = None if table.is_streaming else table.row_count
    observation.scan_state.lease = RunLease(observation.now, previous_created_at, row_count)
    follows_from = previous_created_at + next_action.TIME_RESOLUTION_SECONDS
    # Neither the repetition of a failed Run nor a job on the known columns counts.
    is_attempt = request.follows_jobs_from != follows_from and not desired.grace_period.wait
    request.job_count += is_attempt
    request.follows_jobs_from, request.held_since = follows_from, None


def _warn_of_stored_values(state: TableState, desired: DesiredState, table: TableName) -> None:
    is_row_secured = desired.is_table_blocked and state.protection.has_row_security
    for job in desired.jobs:
        if not (desired.is_managed and job.has_succeeded and job.columns):
            continue
        held = job.columns if is_row_secured else job.columns & desired.hidden_columns
        if names := sorted(name for name in held if f"stored:{name}" not in state.warning_keys):
            state.warning_keys.update(f"stored:{name}" for name in names)
            suspected = state.protection.suspected_pii
            described = [f"{n}: {suspected[n]}" if n in suspected else n for n in names]
            state.pending_warnings.append(
                f"The stored job {job.id} still holds values of what is now excluded "
                f"({format_names(described)}). To remove them, run "
                f"`profiler prune --all '{table}' --yes`, and then `profiler sync '{table}'`."
            )
