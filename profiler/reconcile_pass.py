"""The bookkeeping of one pass over a table: its state document, follow-up tasks and errors."""

from contextlib import suppress

from msgspec.structs import replace

from profiler import backoff, outcomes
from profiler.context import Context
from profiler.errors import (
    ConflictError,
    PermanentError,
    ProfilerError,
    TransientError,
    describe_error,
)
from profiler.incidents import faults
from profiler.incidents.grouping import FaultGrouper
from profiler.incidents.store import IncidentStore
from profiler.incidents.tasks import create_deadline_timer, create_follow_ups
from profiler.model.names import compute_digest
from profiler.model.outcomes import Notice, Outcome, ReasonCode, Result, Severity
from profiler.model.tasks import IncidentTask, ProfileRequest, Purpose, ReconcileTask, RetryState
from profiler.planning import next_action, scan_updates, write_completion, write_log
from profiler.planning.actions import NextAction, RequeueAfter, Stop
from profiler.planning.observation import TABLE_GONE
from profiler.planning.plan import Plan
from profiler.state.document import TableState
from profiler.state.store import MIN_WRITE_INTERVAL_SECONDS, Stored

# How Run may be refused while another job is pending, or just after the scan was deleted.
RUN_REFUSALS = ("INVALID_ARGUMENT", "FAILED_PRECONDITION", "ALREADY_EXISTS", "NOT_FOUND")


class ReconcilePass:
    def __init__(self, task: ReconcileTask, context: Context) -> None:
        self.task = task
        self.context = context
        self.resources = context.create_resource_cache()
        self.plan: Plan | None = None
        self.has_called_run = False
        self._logged_outcome = task.retry.logged_outcome
        self._stored: Stored[TableState] | None = None
        self._has_tried_save = False
        self._is_task_recorded = False  # the saved document holds what the task carried
        self._written_at = 0.0
        self._former_incident_ids: set[str] = set()
        self._has_new_build = False

    @property
    def state(self) -> TableState:
        assert self._stored, "load_state must be called first"
        return self._stored.value

    @property
    def now(self) -> float:
        # A task may be delivered early, and must not schedule itself again.
        return max(self.context.clock.now(), self.task.due_at)

    def load_state(self) -> ReconcileTask | None:
        """Return a replacement task if BigQuery spells the table's name in another letter case."""
        name = self.task.table
        is_only_recorded = self.task.write and self.context.rules.get_skip_reason(name)
        table = None if is_only_recorded else self.resources.get_table(name)
        if table and table.name != name:
            return replace(self.task, table=table.name, due_at=self.now)
        self._stored = self.context.store.load_state(name)
        self._former_incident_ids = self.state.incident_ids
        return None

    def save_state(self) -> None:
        assert self._stored, "load_state must be called first"
        self._has_tried_save = True
        if self.context.store.save_state(self._stored):
            self._written_at = self.context.clock.now()
        self._is_task_recorded = True

    def note_wait(self, action: NextAction) -> None:
        """Log a long wait when it begins."""
        request = self.plan.observation.request if self.plan and self.plan.observation else None
        if not (request and isinstance(action, RequeueAfter) and action.reason):
            return
        if action is not next_action.SCAN_CHANGING and request.waiting_for is not action.code:
            request.waiting_for = action.code
            self.context.report(Notice("INFO", "waiting", action.reason, self.task.table))

    def report_once(self, outcome: Outcome) -> None:
        """Log `outcome`, unless an earlier attempt of this task has."""
        digest = compute_digest(outcome.result, outcome.job, outcome.reason)
        if digest != self._logged_outcome:
            self.context.report(outcome)
            self._logged_outcome = digest

    def record_builds(self) -> None:
        state, built_at = self.state, self.state.built_at
        faults.remove_closed_faults(state)
        faults.record_builds(
            state, self.resources.get_cached_table(state.table), self.context.rules
        )
        self._has_new_build = state.built_at != built_at

    def report_with_incident(self, outcome: Outcome) -> None:
        """Log `outcome` with the open anomalies, or hold it until their incident is known."""
        state, observation = self.state, self.plan.observation if self.plan else None
        is_judged = outcome.result == "profiled" or outcome.reason_code is ReasonCode.EMPTY
        if observation and is_judged and (anomalies := outcomes.get_open_anomalies(observation)):
            grouper = FaultGrouper(IncidentStore(self.context), self.context.rules, self.now)
            if not grouper.assign_faults(state) and not self.task.command:
                state.held_outcomes.append(outcome)
                return
            outcome = outcomes.add_anomalies(outcome, anomalies)
            outcome = replace(outcome, incident_id=state.find_incident_id(state.judged_at))
        self.report_once(outcome)

    def close_request(self, plan: Plan) -> None:
        scan_state = self.state.get_scan_state(self.task.kind)
        if plan.desired and self.task.kind == "profile":
            self.state.pending_warnings = []
        if plan.keeps_request and plan.observation:
            request = plan.observation.request
            request.follows_jobs_from, request.job_count, request.is_missed = None, 0, False
        elif not self.task.command and (plan.observation or _ends_request(plan.next_action)):
            scan_state.request = None

    def create_task(
        self, purpose: Purpose, due_at: float, *, resets_retry: bool = False
    ) -> ReconcileTask:
        task = self.task
        keeps_retry = task.retry.is_run_failure and not resets_retry
        retry = replace(task.retry, conflict_count=0) if keeps_retry else RetryState()
        due_at = max(due_at, self._written_at + MIN_WRITE_INTERVAL_SECONDS)
        return ReconcileTask(
            task.table, due_at, purpose, task.kind, retry=retry, command=task.command
        )

    def create_timers(self) -> list[ReconcileTask]:
        """Polls and runs follow a pass that has already created them."""
        task = self.task
        is_continuation = task.is_poll or task.purpose == "run"
        if not self._stored or task.command or task.kind != "profile" or is_continuation:
            return []
        due_at = write_completion.compute_recheck_time(self.state, self.context.rules, self.now)
        return [ReconcileTask(task.table, due_at, "recheck")] if due_at else []

    def create_incident_tasks(self) -> list[IncidentTask]:
        """A command announces nothing: the function's next pass or sweep does."""
        if not self._stored or self.task.command:
            return []
        state, rules = self.state, self.context.rules
        tasks = create_follow_ups(state, self._former_incident_ids, rules, self.now)
        # A task that is delivered again finds its write recorded, but perhaps without a timer.
        if self._has_new_build or self.task.write:
            tasks += create_deadline_timer(state, rules, self.now)
        return tasks

    def requeue_after(self, wait: RequeueAfter) -> list[ReconcileTask]:
        if wait.code is ReasonCode.MIN_INTERVAL and self.task.command:
            outcome = self.create_outcome("skipped", "INFO", wait.reason)
            self.context.report(replace(outcome, reason_code=wait.code))
            return []
        due_times = [wait.until] if wait.until is not None else []
        if wait.polls_from is not None:
            if not due_times and self.now > wait.polls_from + backoff.GIVE_UP_SECONDS:
                return self.give_up(wait.reason)
            poll_seconds = self.context.rules.poll_seconds
            due_times.append(
                backoff.compute_poll_time(wait.polls_from, self.now, poll_seconds, is_awaited=True)
            )
        return [self.create_task("prepare", min(due_times))]

    def wait_for_operation(self, operation: str | None) -> list[ReconcileTask]:
        """A scan that never takes its change is an outage, so this is a retry too."""
        is_unfinished = operation is None and not (self.plan and self.plan.desired)
        operation = self.task.operation if is_unfinished else operation or ""
        tasks = self._retry(next_action.SCAN_CHANGING.reason, self.task.retry)
        return [replace(task, purpose="prepare", operation=operation) for task in tasks]

    def give_up(self, problem: str) -> list[ReconcileTask]:
        owner = self.create_outcome("failed", "ERROR").owner
        self.context.report(outcomes.create_timeout_outcome(self.task, problem, owner))
        return []

    def create_outcome(self, result: Result, severity: Severity, reason: str = "") -> Outcome:
        table = self.resources.get_cached_table(self.task.table)
        owner = self.context.rules.get_rule(self.task.table).owner
        owner = owner or (table.owner if table else "")
        state = self._stored.value if self._stored else None
        return outcomes.create_outcome(self.task, state, result, severity, reason, owner)

    def handle_error(self, error: Exception) -> list[ReconcileTask]:
        """Retry a transient error. Log any other as `failed`, since a retry would only hide it."""
        if isinstance(error, ProfilerError) and self._stored and not self._has_tried_save:
            if isinstance(error, TransientError) and (request := self._get_stored_request()):
                request.failing_since = request.failing_since or self.now
            self._salvage()
        retry = replace(self.task.retry, logged_outcome=self._logged_outcome)
        if isinstance(error, ConflictError) and retry.conflict_count < backoff.MAX_CONFLICT_RETRIES:
            retry = replace(retry, conflict_count=retry.conflict_count + 1)
            due_at = self.now + backoff.compute_conflict_delay(retry.conflict_count)
            return [replace(self.task, due_at=due_at, retry=retry)]
        if self.task.purpose == "run":
            retry = replace(retry, is_run_failure=True)
        if isinstance(error, TransientError):
            return self._retry(str(error), retry)
        reason = describe_error(error)
        if isinstance(error, PermanentError) and error.status:
            if self._is_table_gone():
                return [replace(self.task, due_at=self.now + MIN_WRITE_INTERVAL_SECONDS)]
            is_refusal = error.status in (RUN_REFUSALS if self.has_called_run else ("NOT_FOUND",))
            if is_refusal and not retry.was_refused:
                return self._retry(reason, replace(retry, was_refused=True))
            if self.plan and self.plan.observation and self.plan.desired:
                reason += outcomes.format_tag_advice(self.plan.observation, self.plan.desired)
        self.context.report(self.create_outcome("failed", "ERROR", reason))
        return []

    def _salvage(self) -> None:
        """After a failed read, keep what was learned, and unpublish what is now protected."""
        state, table = self.state, self.resources.get_cached_table(self.task.table)
        label_keys: list[str] = []
        if table and self.task.kind == "profile":
            rule = self.context.rules.get_rule(table.name)
            label_keys = scan_updates.find_exposing_label_keys(state, table, rule)
        if label_keys:
            write_log.record_label_patch(state, self.now, removes_labels=True)
        with suppress(ProfilerError):
            self.save_state()
        self._is_task_recorded &= self.plan is not None or self._holds_task()
        if table and label_keys:
            with suppress(ProfilerError):
                self.context.cloud.bigquery.patch_labels(table, dict.fromkeys(label_keys))

    def _holds_task(self) -> bool:
        """Return whether the planner got as far as recording the task before its read failed."""
        write, request = self.task.write, self._get_stored_request()
        if write is None:
            return request is not None
        # Another statement of the same script may be recorded, without having requested a job.
        is_recorded = any(
            write.is_same_build(recorded) and recorded.requests_job >= write.requests_job
            for recorded in self.state.writes
        )
        return is_recorded and (not write.requests_job or bool(request and request.has_write))

    def _get_stored_request(self) -> ProfileRequest | None:
        return self.state.get_scan_state(self.task.kind).request if self._stored else None

    def _retry(self, problem: str, retry: RetryState) -> list[ReconcileTask]:
        task, now = self.task, self.now
        retry = backoff.record_failure(retry, now)
        if now >= retry.failing_since + backoff.GIVE_UP_SECONDS and not task.command:
            return self.give_up(problem)
        if backoff.is_outage_report_due(retry, now):
            minutes = (now - retry.failing_since) / 60
            reason = (
                f"Calls have been failing for {minutes:.0f} minutes, and are retried. {problem}"
            )
            self.context.report(Notice("ERROR", "delayed", reason, task.table, "outage"))
            retry = replace(retry, reported_at=now)
        request = None if task.command else self._get_stored_request()
        due_at = backoff.compute_retry_time(
            retry,
            now,
            self.context.rules.poll_seconds,
            table=task.table,
            is_awaited=task.command is not None,
            table_failing_since=request.failing_since if request else None,
        )
        if self._is_task_recorded:
            operation = "" if self.plan and self.plan.desired else task.operation
            task = self.create_task(task.purpose if task.is_poll else "prepare", due_at)
            return [replace(task, retry=retry, operation=operation)]
        return [replace(task, due_at=due_at, retry=retry)]

    def _is_table_gone(self) -> bool:
        """How Dataplex reports a table that was just dropped is not documented."""
        with suppress(ProfilerError):
            return self.context.cloud.bigquery.get_table(self.task.table) is None
        return False


def _ends_request(action: NextAction) -> bool:
    return isinstance(action, Stop) and action.code in (TABLE_GONE.code, ReasonCode.DISABLED)
