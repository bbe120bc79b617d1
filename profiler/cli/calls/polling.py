"""Polling with backoff, and starting a run at most once."""

from collections.abc import Callable
from typing import Any

from profiler.cli.output import print_note
from profiler.cli.session import Session
from profiler.errors import PermanentError, ProfilerError, TransientError

MAX_POLL_INTERVAL_SECONDS = 30
SEARCH_TIMEOUT_SECONDS = 60
# Compiling or starting a large project can exceed the default call timeout.
LONG_TIMEOUT: dict[str, Any] = {"timeout": 300}


def poll_until[T](session: Session, fetch: Callable[[], T | None], deadline: float) -> T | None:
    """Return the first result of `fetch` that is not None, or None after a call at `deadline`."""
    clock, interval_seconds, is_failing = session.clock, 1.0, False
    while True:
        try:
            if (result := fetch()) is not None:
                return result
            is_failing = False
        except TransientError as error:
            if not is_failing:
                print_note(f"{error} Retrying.")
            is_failing = True
        if clock.now() >= deadline:
            return None
        clock.sleep_until(min(clock.now() + interval_seconds, deadline))
        interval_seconds = min(interval_seconds * 1.5, MAX_POLL_INTERVAL_SECONDS)


def start_once(session: Session, start: Callable[[], str], find: Callable[[], str | None]) -> str:
    """Call `start` once and return the run's name. After an ambiguous error, poll `find` for it.

    The start calls take no request id and listings can lag, so a retry could start a second run.
    """
    try:
        return start()
    except TransientError as error:
        if error.status == "RESOURCE_EXHAUSTED":
            raise  # the request was rejected, so nothing started
        print_note(f"{error} Checking whether the build started.")
    try:
        if name := poll_until(session, find, session.clock.now() + SEARCH_TIMEOUT_SECONDS):
            return name
    except ProfilerError as error:
        print_note(str(error))
    raise PermanentError(
        "The build may or may not have started, so the request was not retried. "
        "Check the console before you run this command again."
    )
