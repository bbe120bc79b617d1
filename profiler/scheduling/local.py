"""The local scheduler, for commands and for a function without queues. It sleeps between tasks."""

import heapq
import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait

from msgspec.structs import replace

from profiler.context import Context
from profiler.model.names import ProjectRegion
from profiler.model.tasks import IncidentTask, ReconcileTask, Task
from profiler.scheduling.dispatch import execute_task
from profiler.state.store import MIN_WRITE_INTERVAL_SECONDS

# How many minutes of the run quota may be on their way to a job. More would only spend the read
# and write quotas early, and delay the first jobs.
MAX_MINUTES_AHEAD = 2
INCIDENT_STEP_SECONDS = 4


class RunLimiter:
    """One region's run quota. A task counts until a minute after it ends, as Run comes last."""

    def __init__(self, runs_per_minute: int) -> None:
        self._runs_per_minute = runs_per_minute
        self._active_count = 0
        self._release_times: deque[float] = deque()

    def acquire(self, now: float) -> float | None:
        """Return None if the task may begin, or else the time to try again."""
        while self._release_times and self._release_times[0] <= now:
            self._release_times.popleft()
        if self._active_count + len(self._release_times) < self._runs_per_minute:
            self._active_count += 1
            return None
        return self._release_times[0] if self._release_times else now + 60

    def release(self, now: float) -> None:
        self._active_count -= 1
        self._release_times.append(now + 60)


class LocalScheduler:
    def __init__(self, context: Context, deadline: float, executor: Executor | None = None) -> None:
        """No pass begins after `deadline`. Without `executor`, tasks run in the calling thread."""
        self._context = context
        self._deadline = deadline
        self._executor = executor
        self._queue: list[tuple[float, int, Task, ProjectRegion | None]] = []
        self._sequence = itertools.count()
        self._unfinished: list[Task] = []
        self._starting_counts: Counter[ProjectRegion | None] = Counter()
        self._limiters = defaultdict[ProjectRegion | None, RunLimiter](
            lambda: RunLimiter(context.settings.runs_per_minute)
        )

    def run(self, tasks: Iterable[Task]) -> list[Task]:
        """Execute `tasks` and their follow-ups. Return those that are due after the deadline."""
        clock = self._context.clock
        backlog = defaultdict[ProjectRegion | None, deque[Task]](deque)
        for task in tasks:
            backlog[task.scan_region if isinstance(task, ReconcileTask) else None].append(task)
        running: dict[Future[list[Task]], Callable[[list[Task]], None]] = {}
        while self._admit_task(backlog) or running:
            while self._queue and self._queue[0][0] <= clock.now():
                self._start_next(running)
            if running:
                timeout = self._queue[0][0] - clock.now() if self._queue else None
                for future in wait(running, timeout, FIRST_COMPLETED).done:
                    running.pop(future)(future.result())
            elif self._queue:
                clock.sleep_until(self._queue[0][0])
        return self._unfinished

    def _admit_task(self, backlog: dict[ProjectRegion | None, deque[Task]]) -> bool:
        max_count = MAX_MINUTES_AHEAD * self._context.settings.runs_per_minute
        for region, tasks in backlog.items():
            while tasks and self._starting_counts[region] < max_count:
                self._schedule(tasks.popleft(), region)
        return bool(self._queue) or any(backlog.values())

    def _schedule(self, task: Task, region: ProjectRegion | None) -> None:
        now = self._context.clock.now()
        deadline = self._deadline
        if isinstance(task, IncidentTask):
            if task.is_timer and task.due_at > now:
                return  # the sweep finds a missed build
            task = self._limit_wait(task, now)
            deadline += 3 * INCIDENT_STEP_SECONDS
        if _is_poll(task) and now < self._deadline < task.due_at:
            task = replace(task, due_at=self._deadline)  # one last poll
        if max(task.due_at, now) > deadline:
            self._unfinished.append(task)
            return
        self._starting_counts[region] += not _is_poll(task)
        heapq.heappush(self._queue, (task.due_at, next(self._sequence), task, region))

    def _limit_wait(self, task: IncidentTask, now: float) -> IncidentTask:
        """A build that the last poll flags is grouped in one more step, and then announced."""
        last_due_at = self._deadline + (1 if task.table else 2) * INCIDENT_STEP_SECONDS
        if task.due_at <= last_due_at or not task.may_wait:
            return task
        due_at = max(last_due_at, now + MIN_WRITE_INTERVAL_SECONDS)
        return replace(task, due_at=due_at, may_wait=False)

    def _start_next(self, running: dict[Future[list[Task]], Callable[[list[Task]], None]]) -> None:
        clock = self._context.clock
        _, _, task, region = heapq.heappop(self._queue)
        limiter = None
        if isinstance(task, ReconcileTask) and task.purpose == "run":
            limiter = self._limiters[task.scan_region]

        def finish(follow_ups: list[Task]) -> None:
            self._starting_counts[region] -= not _is_poll(task)
            if limiter:
                limiter.release(clock.now())
            for follow_up in follow_ups:
                self._schedule(follow_up, region)

        if limiter and (retry_at := limiter.acquire(clock.now())):
            limiter = None
            finish([replace(task, due_at=retry_at)])
        elif self._executor:
            running[self._executor.submit(execute_task, task, self._context)] = finish
        else:
            finish(execute_task(task, self._context))


def _is_poll(task: Task) -> bool:
    return isinstance(task, ReconcileTask) and task.is_poll
