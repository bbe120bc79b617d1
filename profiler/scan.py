"""The main job: ensure a table's scan, publish it, run it, poll it and report on it.

`reconcile_table` makes one pass and returns the tasks that continue the work. It never sleeps, and
any pass may be repeated. Cloud Storage takes one write a second to an object, so a pass saves the
state document once: before its first API write, or after its outcome if it makes none.
"""

from contextlib import suppress

from msgspec.structs import replace

from profiler import backoff, judging, outcomes
from profiler.context import Context
from profiler.errors import PermanentError, ProfilerError
from profiler.incidents import faults
from profiler.model.outcomes import Outcome, ReasonCode
from profiler.model.tasks import ReconcileTask, Task
from profiler.planning import next_action
from profiler.planning.actions import PollJob, ReportJob, RequeueAfter, RunJob, Stop
from profiler.planning.plan import Plan
from profiler.planning.planner import build_plan
from profiler.reconcile_pass import ReconcilePass
from profiler.state.document import JobSummary


def reconcile_table(task: ReconcileTask, context: Context) -> list[Task]:
    current = ReconcilePass(task, context)
    try:
        follow_ups = _reconcile(current)
    except Exception as error:
        follow_ups = current.handle_error(error)
    return [*follow_ups, *current.create_timers(), *current.create_incident_tasks()]


def _reconcile(current: ReconcilePass) -> list[ReconcileTask]:
    if renamed_task := current.load_state():
        return [renamed_task]
    context = current.context
    plan = current.plan = build_plan(
        current.task, current.state, current.resources, context.rules, context.clock.now()
    )
    current.record_builds()
    action = plan.next_action
    if isinstance(action, ReportJob | Stop) and not plan.has_writes:
        return report_result(current, plan, action)

    if isinstance(action, RequeueAfter) and action.code is ReasonCode.MIN_INTERVAL:
        judge_builds(current, plan)  # the next outcome may be weeks away
    current.note_wait(action)
    try:
        current.save_state()
    except ProfilerError:
        if not plan.removes_labels_in_advance:
            remove_exposed_labels(current, plan)
        raise
    remove_exposed_labels(current, plan)
    operation = ensure_scan(current, plan)
    apply_published_labels(current, plan)
    if operation is not None or action is next_action.SCAN_CHANGING:
        return current.wait_for_operation(operation)
    match action:
        case RunJob():
            return run_scan(current, plan)
        case PollJob(job):
            return poll_job(current, plan, job)
        case RequeueAfter():
            return current.requeue_after(action)
        case ReportJob() | Stop():
            # The outcome needs a save of its own.
            return [current.create_task("await", current.now)]


def remove_exposed_labels(current: ReconcilePass, plan: Plan) -> None:
    """Unpublish a profile that shows an excluded column, and cancel jobs that are reading one."""
    if not (plan.observation and plan.desired):
        return
    cloud = current.context.cloud
    if plan.labels_to_remove:
        cloud.bigquery.patch_labels(plan.observation.table, dict.fromkeys(plan.labels_to_remove))
    for job_id in plan.cancel_job_ids:
        # It may just have ended. Either way the labels stay off until a newer job succeeds.
        with suppress(PermanentError):
            cloud.dataplex.cancel_job(plan.desired.scan_name, job_id)


def ensure_scan(current: ReconcilePass, plan: Plan) -> str | None:
    """Create or update our scan. Return the operation ("" if done), or None if nothing changed."""
    if not (update := plan.scan_update):
        return None
    dataplex = current.context.cloud.dataplex
    if update.is_creation:
        return dataplex.create_scan(update, current.task.table)
    return dataplex.update_scan(update)


def apply_published_labels(current: ReconcilePass, plan: Plan) -> None:
    """The labels name the scan, so the console shows its last profile until the new job ends."""
    if plan.observation and plan.labels_to_set:
        current.context.cloud.bigquery.patch_labels(plan.observation.table, plan.labels_to_set)


def run_scan(current: ReconcilePass, plan: Plan) -> list[ReconcileTask]:
    """Start a job. Only a "run" task may, since only it has waited for the run quota."""
    assert plan.observation, "a plan that runs a job has read the table"
    assert plan.desired, "a plan that runs a job has selected a scan"
    scan_name = plan.desired.scan_name
    if current.task.purpose != "run":
        task = current.create_task("run", current.now)
        requested_at = plan.observation.request.run_requested_at
        return [replace(task, scan_region=scan_name.project_region, run_requested_at=requested_at)]
    current.has_called_run = True
    job = current.context.cloud.dataplex.run_scan(scan_name, plan.desired.spec.row_filter)
    return poll_job(current, plan, JobSummary(job.id, job.state, job.created_at))


def poll_job(current: ReconcilePass, plan: Plan, job: JobSummary) -> list[ReconcileTask]:
    """Schedule the next poll of `job`, by the duration of the last successful one."""
    if current.now > job.created_at + backoff.GIVE_UP_SECONDS and not current.task.command:
        return current.give_up("The job has not ended; see it in the console.")
    is_awaited = current.task.purpose == "await"
    if plan.observation and plan.desired:
        is_awaited = not plan.is_last_job(job)
    finished_jobs = current.state.get_scan_state(current.task.kind).jobs
    durations = (old.ended_at - old.created_at for old in finished_jobs if old.has_succeeded)
    due_at = backoff.compute_poll_time(
        job.created_at,
        current.now,
        current.context.rules.poll_seconds,
        is_awaited=is_awaited or current.task.command is not None,
        expected_seconds=round(next(durations, 0)),
    )
    return [current.create_task("await" if is_awaited else "poll", due_at, resets_retry=True)]


def report_result(
    current: ReconcilePass, plan: Plan, action: ReportJob | Stop
) -> list[ReconcileTask]:
    """Judge the build and log the outcome. The save comes last, so a crash loses no outcome."""
    observation, desired = plan.observation, plan.desired
    was_ever_empty = bool(current.state.empty_build_at)
    if isinstance(action, ReportJob):
        assert observation, "a plan that reports a job has read the table"
        assert desired, "a plan that reports a job has selected a scan"
        outcome = current.create_outcome("profiled", "INFO")
        outcome = outcomes.create_job_outcome(outcome, observation, desired, action.job)
        judge_builds(current, plan)
    else:
        judge_builds(current, plan)
        outcome = current.create_outcome(action.result, action.severity, action.reason)
        outcome = outcomes.create_stop_outcome(
            outcome, plan, action, is_empty_unexpected=not was_ever_empty
        )
    if _is_worth_logging(current, outcome):
        current.report_with_incident(outcome)
    current.close_request(plan)
    current.save_state()
    return [current.create_task("prepare", current.now)] if plan.keeps_request else []


def judge_builds(current: ReconcilePass, plan: Plan) -> None:
    observation, desired, store = plan.observation, plan.desired, current.context.store
    if not (observation and desired and judging.is_history_outdated(observation, desired)):
        return
    history = store.load_history(current.task.table)
    history.value = judging.update_history(history.value, observation, desired)
    store.save_history(current.task.table, history)
    judging.record_history(history.value, observation, desired)
    faults.record_anomalies(current.state, history.value, current.now)


def _is_worth_logging(current: ReconcilePass, outcome: Outcome) -> bool:
    """A command and a write that requested a job always get an outcome, the sweep only if due."""
    if outcome.reason_code is ReasonCode.NOT_REQUESTED:
        return False
    task = current.task
    request = current.state.get_scan_state(task.kind).request
    has_write = (task.write and task.write.requests_job) or (request and request.has_write)
    is_routine = outcome.result == "skipped" and outcome.severity == "INFO"
    return bool(task.command or has_write or not is_routine)
