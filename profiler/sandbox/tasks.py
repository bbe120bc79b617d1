"""Cloud Tasks emulator: named tasks, scheduled HTTP delivery, rate limits and retries."""

import base64
import math
import re
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from urllib.parse import urlsplit

import requests

from profiler.model.names import ProjectRegion
from profiler.sandbox.api import ApiError, Json, Request, Route, format_rfc3339
from profiler.sandbox.behaviour import ApiBehaviour
from profiler.sandbox.clock import SandboxClock
from profiler.sandbox.server import LOOPBACK_HOSTS

STEP_QUEUE = "projects/example-project/locations/us-central1/queues/dataform-profiler-steps"
RUN_QUEUE = "projects/example-project/locations/us-central1/queues/dataform-profiler-runs"

_QUEUE = r"/v2/(projects/[^/]+/locations/[^/]+/queues/[^/:]+)"
_RUNS_PER_SECOND = 0.48
_DAY_SECONDS = 24 * 3600


@dataclass
class Queue:
    """The defaults are those that deploy.sh sets."""

    per_second: float
    min_backoff: float = 5
    max_backoff: float = 300
    max_attempts: int = 100
    max_retry_seconds: float = 2 * _DAY_SECONDS
    state: str = "RUNNING"
    next_slot: float = 0


@dataclass
class Task:
    name: str
    url: str
    headers: dict[str, str]
    body: bytes
    due: float
    attempts: int = 0
    ended: float = math.inf


def post_task(task: Task) -> int:
    try:
        return requests.post(
            task.url, task.body, headers=task.headers, timeout=600, allow_redirects=False
        ).status_code
    except requests.RequestException:
        return 503


class CloudTasks:
    def __init__(self, clock: SandboxClock, api_behaviour: ApiBehaviour) -> None:
        self.queues = {STEP_QUEUE: Queue(per_second=100), RUN_QUEUE: Queue(_RUNS_PER_SECOND)}
        self.tasks: dict[str, Task] = {}
        self.deliver: Callable[[Task], int] = post_task
        self.stopped = False
        self._clock = clock
        self._api_behaviour = api_behaviour
        self._slot_lock = threading.Lock()

    def create_run_queues(
        self, regions: Iterable[ProjectRegion], per_second: float = _RUNS_PER_SECOND
    ) -> dict[str, str]:
        """Create a run queue for each of `regions`. Return the variable that configures them."""
        regions = list(regions)
        self.queues |= {f"{RUN_QUEUE}-{p.project}-{p.region}": Queue(per_second) for p in regions}
        return {"PROFILER_PACED_REGIONS": ",".join(map(str, regions))}

    def get_routes(self) -> list[Route]:
        task = _QUEUE + "/tasks/([^/:]+)"
        return [
            Route("tasks.get", "GET", task, self._get_task, "cloudtasks.tasks.get"),
            Route(
                "tasks.create",
                "POST",
                _QUEUE + "/tasks",
                self._create_task,
                "cloudtasks.tasks.create",
            ),
            Route("tasks.get_queue", "GET", _QUEUE, self._get_queue, "cloudtasks.queues.get"),
        ]

    def _find_queue(self, request: Request) -> Queue:
        if request.path[0] not in self.queues:
            raise ApiError(404, "Queue does not exist.")
        return self.queues[request.path[0]]

    def _get_queue(self, request: Request) -> Json:
        queue = self._find_queue(request)
        limits = {"maxDispatchesPerSecond": queue.per_second}
        return {"name": request.path[0], "state": queue.state, "rateLimits": limits}

    def _get_task(self, request: Request) -> Json:
        task = self.tasks.get("/tasks/".join(request.path))
        if task is None or task.ended < math.inf:
            raise ApiError(404, "The task no longer exists.")
        return {
            "name": task.name,
            "scheduleTime": format_rfc3339(task.due),
            "dispatchCount": task.attempts,
        }

    def _create_task(self, request: Request) -> Json:
        queue, fields, now = self._find_queue(request), request.body["task"], self._clock.now()
        name, target = fields["name"], fields["httpRequest"]
        due = datetime.fromisoformat(fields["scheduleTime"]).timestamp()
        if not re.fullmatch(re.escape(request.path[0]) + r"/tasks/[\w-]{1,500}", name, re.ASCII):
            raise ApiError(400, "The task name is not valid.")
        if due > now + 30 * _DAY_SECONDS:
            raise ApiError(400, "The schedule time is more than 30 days ahead.")
        if urlsplit(target["url"]).hostname not in LOOPBACK_HOSTS:
            raise ApiError(400, "The sandbox delivers only to the loopback address.")
        previous = self.tasks.get(name)
        if previous and now < previous.ended + self._api_behaviour.task_names_kept_seconds:
            raise ApiError(409, "Requested entity already exists.")
        task = Task(name, target["url"], target["headers"], base64.b64decode(target["body"]), due)
        self.tasks[name] = task
        is_timer = b'"is_timer":true' in task.body and due > now  # a table's next deadline
        call_at = self._clock.call_in_background if is_timer else self._clock.call_at
        call_at(due, partial(self._dispatch_task, queue, task))
        return {"name": name}

    def _dispatch_task(self, queue: Queue, task: Task) -> None:
        while not self.stopped:
            self._clock.sleep_until(self._reserve_slot(queue))
            task.attempts += 1
            has_succeeded = 200 <= self.deliver(task) < 300
            now = self._clock.now()
            if has_succeeded or (
                task.attempts >= queue.max_attempts and now - task.due >= queue.max_retry_seconds
            ):
                task.ended = now
                return
            backoff_seconds = queue.min_backoff * 2 ** min(task.attempts - 1, 16)
            self._clock.sleep_until(now + min(backoff_seconds, queue.max_backoff))

    def _reserve_slot(self, queue: Queue) -> float:
        """Return the next dispatch time. As in a token bucket, an idle queue allows a burst."""
        with self._slot_lock:
            burst_seconds = (self._api_behaviour.queue_burst - 1) / queue.per_second
            slot = max(queue.next_slot, self._clock.now() - burst_seconds)
            queue.next_slot = slot + 1 / queue.per_second
        return slot
