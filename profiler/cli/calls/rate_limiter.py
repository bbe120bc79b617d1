"""Limits a command's calls to Dataplex's per-caller quotas, in each project and region."""

import threading
from collections import defaultdict, deque

from profiler.clock import Clock
from profiler.errors import TransientError
from profiler.model.names import ProjectRegion

CALLS_PER_MINUTE = {"read": 600, "write": 100}

_WINDOW_SECONDS = 61  # one extra second, because request latency varies


class RateLimiter:
    def __init__(self, clock: Clock) -> None:
        self.stopped = False
        self._clock = clock
        self._call_times: defaultdict[tuple[str, ProjectRegion], deque[float]] = defaultdict(deque)
        self._lock = threading.Lock()

    def acquire_slot(self, quota: str, scope: ProjectRegion) -> None:
        with self._lock:
            call_times, allowed_at = self._call_times[quota, scope], self._clock.now()
            if len(call_times) >= CALLS_PER_MINUTE[quota]:
                allowed_at = max(allowed_at, call_times.popleft() + _WINDOW_SECONDS)
            call_times.append(allowed_at)
        # Sleep in short intervals, so that an interrupt stops this thread promptly.
        while (now := self._clock.now()) < allowed_at:
            if self.stopped:
                raise TransientError("Interrupted.")
            self._clock.sleep_until(min(allowed_at, now + 0.25))
