"""`build_plan`: the one decision behind the function, `plan`, `status`, `sync` and `build`.

It reads through a `ResourceCache` and makes no API write. It updates the state document in memory
as it learns things, so that a caller can save what was learned even if a later read fails.
"""

from profiler.config.rules import Rules
from profiler.model.names import get_published_label_keys
from profiler.model.outcomes import ReasonCode
from profiler.model.tasks import ReconcileTask
from profiler.model.writes import CLOCK_SKEW_SECONDS
from profiler.planning import (
    desired_state,
    next_action,
    scan_selection,
    scan_updates,
    write_completion,
    write_log,
)
from profiler.planning.actions import NextAction, PollJob, ReportJob, RequeueAfter, RunJob, Stop
from profiler.planning.desired_state import DesiredState
from profiler.planning.observation import (
    NOT_REQUESTED,
    Observation,
    compute_enforcement_digest,
    observe_table,
)
from profiler.planning.plan import Plan
from profiler.planning.plan_record import record_plan
from profiler.planning.resource_cache import ResourceCache
from profiler.state.document import JobSummary, TableState

_POSTPONEMENTS = (ReasonCode.MIN_INTERVAL, ReasonCode.NEW_COLUMNS)


def build_plan(
    task: ReconcileTask, state: TableState, resources: ResourceCache, rules: Rules, now: float
) -> Plan:
    observation = observe_table(task, state, resources, rules, now)
    if not isinstance(observation, Observation):
        return Plan(observation)
    row_filter = observation.rule.row_filter.strip()
    if task.operation and not resources.is_operation_finished(task.operation, row_filter):
        return Plan(next_action.SCAN_CHANGING, observation)
    if task.is_poll and (job := _find_job_to_poll(observation)):
        return Plan(PollJob(job), observation)

    continues_request = task.purpose == "run" or task.is_poll or bool(task.operation)
    scans = scan_selection.find_scans(
        state, task.kind, observation.table, rules, resources, lists_scans=not continues_request
    )
    if task.kind == "profile":
        desired = desired_state.build_profile_state(observation, scans, resources.bucket_label)
    elif not (quality := desired_state.build_quality_state(observation, scans)):
        return Plan(NOT_REQUESTED, observation)
    else:
        desired = quality
    _update_request(observation, desired)
    plan = _plan_writes(observation, desired)
    record_plan(plan, observation, desired, may_run=task.purpose == "run")
    return plan


def _find_job_to_poll(observation: Observation) -> JobSummary | None:
    """Return the active job if nothing is newly protected. That is most polls."""
    state, scan = observation.state, observation.scan_state.scan
    digest = compute_enforcement_digest(state, observation.table, observation.rules)
    if not scan or (observation.kind == "profile" and digest != state.enforced_exclusions):
        return None
    active = (job for job in observation.resources.list_jobs(scan) if job.is_active)
    return next((JobSummary(job.id, job.state, job.created_at) for job in active), None)


def _update_request(observation: Observation, desired: DesiredState) -> None:
    """Raise the time from which a job satisfies the request."""
    state, request, command = observation.state, observation.request, observation.command
    times = [w.ended_at + CLOCK_SKEW_SECONDS for w in state.writes if w.requests_job]
    times = times if request.has_write else []
    if request.includes_all_changes:
        times.append(write_completion.compute_changed_at(state, observation.table))
        if command and command.force and desired.jobs:
            times.append(desired.jobs[0].created_at + next_action.TIME_RESOLUTION_SECONDS)
        request.is_missed |= not command and _is_rebuild_missed(observation, desired)
    request.min_job_created_at = max(request.min_job_created_at, *times, 0)
    request.includes_all_changes = False


def _is_rebuild_missed(observation: Observation, desired: DesiredState) -> bool:
    state, table = observation.state, observation.table
    has_labels = get_published_label_keys(observation.kind)[-1] in table.labels
    if has_labels or desired.skip or not desired.jobs or "rebuild" not in observation.rule.on:
        return False
    # A table that we see for the first time may have been rebuilt with its creation time kept.
    is_first_read = not state.change.earliest and not scan_updates.is_exposing(desired)
    replaced_at = state.change.latest if is_first_read else state.replaced_at
    is_reported = write_log.is_change_reported(state, table, observation.rules)
    return replaced_at > desired.jobs[0].created_at and not is_reported


def _plan_writes(observation: Observation, desired: DesiredState) -> Plan:
    state, request, table = observation.state, observation.request, observation.table
    write_wait = write_completion.get_write_wait(
        state,
        request,
        table,
        observation.resources,
        observation.rules,
        observation.now,
        trusts_table=observation.trusts_table,
    )
    if write_wait and write_wait.code is ReasonCode.UNREPORTED_WRITE:
        changed_at = write_completion.compute_changed_at(state, table)
        request.min_job_created_at = max(request.min_job_created_at, changed_at)
    action = next_action.select_next_action(observation, desired)

    is_final = isinstance(action, ReportJob | Stop)
    is_postponed = isinstance(action, RequeueAfter) and action.code in _POSTPONEMENTS
    is_exposing = scan_updates.is_exposing(desired)
    is_unsafe = is_exposing or (
        not (is_final or is_postponed)
        and scan_updates.reads_unscreened_column(observation, desired)
    )
    labels = {} if is_unsafe else scan_updates.plan_labels_to_set(observation, desired)
    if labels and desired.row_policies_denied:
        action, labels = Stop(ReasonCode.DENIED, desired.row_policies_denied.reason, "ERROR"), {}
    # A job that was created during a script does not cover it, so the function keeps waiting.
    awaits_script = not observation.command and any(write.is_unfinished for write in state.writes)
    has_work_after_wait = bool(write_wait and (labels or awaits_script))
    keeps_request = isinstance(action, ReportJob) and (
        has_work_after_wait or not next_action.satisfies_request(observation, desired, action.job)
    )
    if write_wait:
        action = write_wait if _must_wait(action, has_work=has_work_after_wait) else action
        labels = {}
    removes_labels = not labels and scan_updates.has_invalid_labels(
        observation, desired, is_unsafe=is_unsafe
    )
    is_published = table.has_labels_for(desired.scan_name, "profile")
    is_urgent = is_exposing or not is_published or any(job.is_active for job in desired.jobs)
    bucket_label, runs_job = observation.resources.bucket_label, isinstance(action, RunJob)
    if runs_job:
        desired = desired_state.narrow_to_partition(observation, desired)
    return Plan(
        action,
        observation,
        desired,
        cancel_job_ids=tuple(job.id for job in scan_updates.find_jobs_to_cancel(desired)),
        labels_to_remove=tuple(get_published_label_keys("profile")) if removes_labels else (),
        removes_labels_in_advance=not is_urgent,
        scan_update=scan_updates.plan_scan_update(
            observation, desired, bucket_label, runs_job=runs_job
        ),
        labels_to_set=labels,
        keeps_request=keeps_request,
    )


def _must_wait(action: NextAction, *, has_work: bool) -> bool:
    """Return whether `action` depends on a table that may be half-built."""
    match action:
        case ReportJob() | Stop(code=ReasonCode.DISABLED):
            return False
        case Stop(code=ReasonCode.UP_TO_DATE):
            return has_work
    return True
