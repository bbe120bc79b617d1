"""The deployed scheduler. Cloud Tasks does the waiting, so no request sleeps.

A queue keeps only the first task of a name. A task is named by its content, so repeated deliveries
and concurrent passes that compute the same follow-up create it once.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from profiler import backoff, outcomes
from profiler.clients.timeouts import limit_request_time
from profiler.config.settings import Queues
from profiler.context import Context
from profiler.errors import ProfilerError
from profiler.events import TASK_EVENT
from profiler.model.names import compute_digest
from profiler.model.outcomes import Notice
from profiler.model.tasks import ReconcileTask, RetryState, Task
from profiler.model.writes import CLOCK_SKEW_SECONDS
from profiler.scheduling import payloads
from profiler.scheduling.dispatch import execute_task

# A full region takes 35 minutes at the default quota, so one wave of rebuilds never waits so long.
BACKLOG_SECONDS = 45 * 60
TASK_TIMEOUT_SECONDS = 100


class CloudTasksScheduler:
    def __init__(self, context: Context, queues: Queues) -> None:
        self._context = context
        self._queues = queues

    def submit(self, tasks: Iterable[Task]) -> None:
        for task in tasks:
            # By the write alone, so that an event that is delivered again creates no second task.
            has_write = isinstance(task, ReconcileTask) and task.write
            key = replace(task, due_at=0) if has_write else task
            self._enqueue(task, self._queues.steps, compute_digest(key))

    def execute(self, body: object) -> None:
        context = self._context
        try:
            task = payloads.decode_task(body)
        except ValueError as error:
            context.report(Notice("WARNING", "ignored", f"not a valid task ({error!s:.200})"))
            return
        if isinstance(task, ReconcileTask) and task.purpose == "run":
            self._report_backlog(task, task.due_at)
        with limit_request_time(TASK_TIMEOUT_SECONDS):
            follow_ups = execute_task(task, context)
        try:
            for follow_up in follow_ups:
                self._enqueue_follow_up(follow_up, task)
        except ProfilerError as error:
            is_overdue = context.clock.now() > task.due_at + backoff.GIVE_UP_SECONDS
            if not (is_overdue and isinstance(task, ReconcileTask)):
                raise
            # Cloud Tasks would drop this task in the end without a log entry.
            owner = context.rules.get_rule(task.table).owner
            context.report(outcomes.create_timeout_outcome(task, str(error), owner))

    def _enqueue_follow_up(self, task: Task, parent: Task) -> None:
        queue = self._queues.steps
        if isinstance(task, ReconcileTask) and task.scan_region:
            queue = self._queues.get_run_queue(task.scan_region)
            if (
                task.run_requested_at is not None
                and task.retry.conflict_count == 0
                and not (isinstance(parent, ReconcileTask) and parent.purpose == "run")
            ):
                self._enqueue_run(task, queue, task.run_requested_at)
                return
        # A name stays taken after its task has run, so only a task in the future can be shared.
        if task.due_at > self._context.clock.now() + 2 * CLOCK_SKEW_SECONDS:
            key: object = replace(task, retry=RetryState())
        else:
            key = (replace(task, due_at=0), parent)
        self._enqueue(task, queue, compute_digest(key))

    def _enqueue_run(self, task: ReconcileTask, queue: str, requested_at: float) -> None:
        """Keep one task for each table in the run queue, however often the table is written."""
        period = max(self._context.clock.now() - requested_at, 0) // BACKLOG_SECONDS
        self._report_backlog(task, requested_at)
        name = compute_digest(task.table, task.kind, requested_at, period)
        if not self._enqueue(task, queue, name):
            # That task may have failed without a trace in the state document, so check back.
            due_at = requested_at + (period + 1) * BACKLOG_SECONDS + CLOCK_SKEW_SECONDS
            check = ReconcileTask(task.table, due_at, kind=task.kind)
            self._enqueue(check, self._queues.steps, compute_digest(check))

    def _report_backlog(self, task: ReconcileTask, waiting_since: float) -> None:
        if (waited_seconds := self._context.clock.now() - waiting_since) > BACKLOG_SECONDS:
            reason = (
                f"A job has waited {waited_seconds / 60:.0f} minutes for its turn. Unless the run "
                "queue is paused, raise Dataplex's run quota and RUNS_PER_MINUTE, or set "
                "min_interval_minutes for the tables that are built most often."
            )
            self._context.report(Notice("ERROR", "delayed", reason, task.table, "backlog"))

    def _enqueue(self, task: Task, queue: str, name: str) -> bool:
        body = payloads.encode_task(task)
        return self._context.cloud.tasks.enqueue(
            self._queues, queue, name, task.due_at, TASK_EVENT, body
        )
