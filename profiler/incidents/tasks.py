"""Creates and executes the tasks that check a table's deadline, group its faults and announce."""

import math
from collections.abc import Iterable

from msgspec.structs import replace

from profiler import backoff, outcomes
from profiler.config.rules import Rules
from profiler.context import Context
from profiler.errors import ConflictError, TransientError, describe_error
from profiler.incidents import announcing, faults
from profiler.incidents.grouping import FaultGrouper
from profiler.incidents.store import IncidentStore
from profiler.model.names import TableName, compute_digest
from profiler.model.outcomes import Notice
from profiler.model.tasks import IncidentTask
from profiler.state.document import TableState

MAX_TIMER_SECONDS = 29 * 24 * 3600  # Cloud Tasks schedules at most 30 days ahead


def create_deadline_timer(state: TableState, rules: Rules, now: float) -> list[IncidentTask]:
    if not (schedule := faults.get_schedule(state, rules)):
        return []
    hop_count = max(now - state.built_at, 0) // MAX_TIMER_SECONDS + 1
    due_at = min(schedule.deadline, state.built_at + hop_count * MAX_TIMER_SECONDS)
    return [IncidentTask(due_at, state.table, is_timer=True)]


def create_follow_ups(
    state: TableState, former_ids: Iterable[str], rules: Rules, now: float
) -> list[IncidentTask]:
    """`former_ids` are the incidents that the table belonged to when its document was read."""
    incident_ids = {*former_ids, *state.incident_ids}
    tasks = [create_incident_task(each, rules, now) for each in sorted(incident_ids)]
    waiting_times = [fault.waiting_since for fault in state.faults if fault.waiting_since]
    if waiting_times or state.held_outcomes:
        since = min(waiting_times, default=now)
        due_at = backoff.compute_poll_time(since, now + 1, rules.poll_seconds, is_awaited=True)
        tasks.append(IncidentTask(due_at, state.table))
    return tasks


def create_incident_task(incident_id: str, rules: Rules, now: float) -> IncidentTask:
    """The due time is on a grid, so that all the members of an incident share one task."""
    interval = announcing.get_quiet_seconds(rules)
    return IncidentTask(math.ceil((now + 3) / interval) * interval, incident_id=incident_id)


def execute_incident_task(task: IncidentTask, context: Context) -> list[IncidentTask]:
    now, logged = max(context.clock.now(), task.due_at), set(task.retry.logged_outcome.split())
    try:
        if task.table:
            return _check_table(task, task.table, context, logged, now)
        if announcing.update_incident(task, context, logged, now):
            return [create_incident_task(task.incident_id, context.rules, now)]
        return []
    except Exception as error:
        retry = replace(task.retry, logged_outcome=" ".join(sorted(logged)))
        return _handle_error(replace(task, retry=retry, is_timer=False), error, context, now)


def _check_table(
    task: IncidentTask, name: TableName, context: Context, logged: set[str], now: float
) -> list[IncidentTask]:
    stored, rules = context.store.load_state(name), context.rules
    state, tasks = stored.value, list[IncidentTask]()
    built_at, former_ids = state.built_at, state.incident_ids
    schedule = faults.get_schedule(state, rules)
    if task.is_timer and not (schedule and schedule.deadline <= now):
        # The usual case: the next build has come, and has a timer of its own.
        is_hop = now >= built_at + MAX_TIMER_SECONDS
        return create_deadline_timer(state, rules, now) if is_hop else []
    store = IncidentStore(context)
    grouper = FaultGrouper(store, rules, now)
    faults.remove_closed_faults(state)
    if not state.has_waiting_faults:
        faults.record_missed_build(state, store.get_table(name), rules, now)
        grouper.detach_if_root_resumed(state)
    if grouper.assign_faults(state, may_wait=task.may_wait):
        _release_outcomes(state, context, logged)
    context.store.save_state(stored)
    if state.built_at != built_at:
        tasks += create_deadline_timer(state, rules, now)
    return tasks + create_follow_ups(state, former_ids, rules, now)


def _release_outcomes(state: TableState, context: Context, logged: set[str]) -> None:
    if not state.held_outcomes:
        return
    builds = context.store.load_history(state.table).value.builds
    builds_by_job = {build.job_id: build for build in builds}
    for outcome in state.held_outcomes:
        if build := builds_by_job.get(outcome.job):
            outcome = outcomes.add_anomalies(outcome, build.anomalies)
            outcome = replace(outcome, incident_id=state.find_incident_id(build.created_at))
        if (key := compute_digest(outcome)) not in logged:
            context.report(outcome)
            logged.add(key)
    state.held_outcomes = []


def _handle_error(
    task: IncidentTask, error: Exception, context: Context, now: float
) -> list[IncidentTask]:
    retry = task.retry
    if isinstance(error, ConflictError) and retry.conflict_count < backoff.MAX_CONFLICT_RETRIES:
        retry = replace(retry, conflict_count=retry.conflict_count + 1)
        due_at = now + backoff.compute_conflict_delay(retry.conflict_count)
        return [replace(task, due_at=due_at, retry=retry)]
    retry = backoff.record_failure(retry, now)
    is_retried = now < retry.failing_since + backoff.GIVE_UP_SECONDS
    is_retried &= isinstance(error, TransientError)
    if not is_retried or backoff.is_outage_report_due(retry, now):
        reason = f"Cannot update {task.incident_id or 'the incidents'}. {describe_error(error)}"
        context.report(Notice("ERROR", "delayed", reason, task.table, "outage"))
        retry = replace(retry, reported_at=now)
    due_at = backoff.compute_retry_time(retry, now, context.rules.poll_seconds)
    return [replace(task, due_at=due_at, retry=retry)] if is_retried else []
