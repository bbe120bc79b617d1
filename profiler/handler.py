"""The CloudEvent handler. It filters audit entries, and routes other events to a scheduler.

Most events are ignored, so the planner and the clients are imported only when one is not.
"""

import os
import sys
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import functions_framework
from cloudevents.exceptions import DataUnmarshallerError
from cloudevents.http import CloudEvent
from werkzeug.exceptions import InternalServerError

from profiler.clients import IMPORT_LOCK, CloudClients
from profiler.clock import Clock
from profiler.config.rules import Rules
from profiler.config.rules_file import find_rules
from profiler.config.settings import Settings
from profiler.errors import PermanentError, describe_error
from profiler.events import SWEEP_EVENT, TASK_EVENT, Ignored, filter_entry
from profiler.log import Log, write_log_entry

if TYPE_CHECKING:
    from profiler.scheduling.router import Router


class Handler:
    def __init__(
        self,
        settings: Settings,
        rules: Rules,
        cloud: CloudClients,
        clock: Clock,
        log: Log = write_log_entry,
    ) -> None:
        self._settings = settings
        self._rules = rules
        self._cloud = cloud
        self._clock = clock
        self._log = log

    def handle_event(self, event_type: str, body: object) -> None:
        """Raise only if the work could be neither finished nor enqueued."""
        if event_type == TASK_EVENT:
            self._router.execute_task(body)
        elif event_type == SWEEP_EVENT:
            self._router.start_sweep()
        else:
            entry = filter_entry(body, self._settings, self._rules)
            if isinstance(entry, Ignored):
                self._log(entry.to_log_entry())
            if entry.table and entry.write:
                self._router.submit_write(entry.table, entry.write)

    @cached_property
    def _router(self) -> Router:
        with IMPORT_LOCK:
            from profiler.scheduling.router import Router

        return Router(self._settings, self._rules, self._cloud, self._clock, self._log)


def create_entry_point() -> Callable[[CloudEvent], None]:
    try:
        settings, rules = Settings.read(os.environ), find_rules(os.environ)
    except PermanentError as error:
        write_log_entry({"severity": "ERROR", "message": "cannot start", "reason": str(error)})
        sys.exit(1)
    handler = Handler(settings, rules, CloudClients(settings.project, settings.endpoint), Clock())

    # Only the framework's parsing can raise these, since `main` turns its own errors into a 500.
    for error_type in (DataUnmarshallerError, RecursionError, TypeError, ValueError):
        functions_framework.errorhandler(error_type)(_ignore_unreadable_body)

    @functions_framework.cloud_event
    def main(event: CloudEvent) -> None:
        try:
            handler.handle_event(event["type"], event.data)
        except Exception as error:
            reason = describe_error(error)
            write_log_entry({"severity": "ERROR", "message": "will be retried", "reason": reason})
            raise InternalServerError(reason) from error

    return main


def _ignore_unreadable_body(error: Exception) -> str:
    """The framework's own response, a 500, would have the event redelivered for a day."""
    is_too_deep = isinstance(error.__context__ or error, RecursionError)
    problem = "is nested too deeply" if is_too_deep else "cannot be decoded"
    write_log_entry(Ignored(f"the body {problem}").to_log_entry())
    return "OK"
