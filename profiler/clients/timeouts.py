"""The timeout of an API call: CALL_SECONDS, capped by the deadline of the current request."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from profiler.errors import TransientError

CALL_SECONDS = 20  # Cloud Tasks rejects a timeout above 30 s

# The monotonic deadline, and the timeout that it was computed from.
_deadline = ContextVar("deadline", default=(math.inf, math.inf))


@contextmanager
def limit_request_time(seconds: float) -> Iterator[None]:
    token = _deadline.set((time.monotonic() + seconds, seconds))
    try:
        yield
    finally:
        _deadline.reset(token)


def get_call_timeout() -> float:
    deadline, timeout_seconds = _deadline.get()
    if (remaining_seconds := deadline - time.monotonic()) <= 0:
        raise TransientError(
            f"Request timeout of {timeout_seconds:g} s exceeded before an API call."
        )
    return min(CALL_SECONDS, remaining_seconds)
