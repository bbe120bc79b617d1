"""Hands the function's work to Cloud Tasks or, without queues, to the local scheduler."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from profiler.clock import Clock
from profiler.config.rules import Rules
from profiler.config.settings import Settings
from profiler.context import Context
from profiler.errors import TransientError
from profiler.first_tasks import create_write_tasks
from profiler.log import Log
from profiler.model.names import TableName
from profiler.model.tasks import Task
from profiler.model.writes import Write
from profiler.scheduling.cloud_tasks import CloudTasksScheduler
from profiler.scheduling.inline import run_in_request
from profiler.sweep import create_sweep_tasks

if TYPE_CHECKING:
    from profiler.clients import CloudClients

# Eventarc drops an event after one day, so an entry of twice that age was sent by a person.
REPLAYED_AGE_SECONDS = 2 * 24 * 3600


class Router:
    def __init__(
        self, settings: Settings, rules: Rules, cloud: CloudClients, clock: Clock, log: Log
    ) -> None:
        self._context = Context(
            settings, rules, cloud, clock, lambda report: log(report.to_log_entry())
        )
        queues = settings.queues
        self._cloud_tasks = CloudTasksScheduler(self._context, queues) if queues else None

    def submit_write(self, table: TableName, write: Write) -> None:
        now = self._context.clock.now()
        write = replace(write, is_replayed=write.ended_at < now - REPLAYED_AGE_SECONDS)
        self._submit(create_write_tasks(table, write, self._context.rules, now))

    def start_sweep(self) -> None:
        self._submit(create_sweep_tasks(self._context))

    def execute_task(self, body: object) -> None:
        if not self._cloud_tasks:
            raise TransientError("A task arrived, but the queue variables are not set.")
        self._cloud_tasks.execute(body)

    def _submit(self, tasks: Sequence[Task]) -> None:
        if self._cloud_tasks:
            self._cloud_tasks.submit(tasks)
        else:
            run_in_request(tasks, self._context)
