"""Clocks that can also start something at a given moment."""

import heapq
import itertools
import math
import threading
from collections.abc import Callable

from profiler.clock import Clock

type _Agenda = list[tuple[float, int, Callable[[], None]]]


class RealClock(Clock):
    def call_at(self, timestamp: float, action: Callable[[], object]) -> None:
        timer = threading.Timer(timestamp - self.now(), action)
        timer.daemon = True
        timer.start()

    call_in_background = call_at


class VirtualClock(Clock):
    """Runs many activities side by side in virtual time, in a repeatable order.

    Each has a thread, but only one runs at a time: to sleep is to wake whichever is due next.
    """

    def __init__(self, start: float = 1_800_000_000) -> None:
        self._now = start
        self._event_heap: _Agenda = []
        self._background: _Agenda = []
        self._event_sequence = itertools.count()
        self._lock = threading.Lock()
        self._errors: list[Exception] = []

    def now(self) -> float:
        return self._now

    def call_at(self, timestamp: float, action: Callable[[], object]) -> None:
        self._start_at(timestamp, action, self._event_heap)

    def call_in_background(self, timestamp: float, action: Callable[[], object]) -> None:
        """`finish` does not wait for `action`, but it runs if `moment` is reached."""
        self._start_at(timestamp, action, self._background)

    def _start_at(self, timestamp: float, action: Callable[[], object], agenda: _Agenda) -> None:
        def run() -> None:
            try:
                action()
            except Exception as error:
                self._errors.append(error)
            finally:
                with self._lock:
                    self._wake_next()

        with self._lock:
            self._schedule_event(timestamp, threading.Thread(target=run, daemon=True).start, agenda)

    def sleep_until(self, timestamp: float) -> None:
        woken = threading.Event()
        with self._lock:
            self._schedule_event(timestamp, woken.set, self._event_heap)
            self._wake_next()
        woken.wait()

    def finish(self) -> None:
        """Let everything that is planned run to its end."""
        self.sleep_until(math.inf)
        if self._errors:
            raise self._errors.pop(0)

    def _schedule_event(self, timestamp: float, wake: Callable[[], None], agenda: _Agenda) -> None:
        heapq.heappush(agenda, (max(timestamp, self._now), next(self._event_sequence), wake))

    def _wake_next(self) -> None:
        if self._event_heap:
            is_background = self._background and self._background[0] < self._event_heap[0]
            is_finished = self._event_heap[0][0] == math.inf
            agenda = self._background if is_background and not is_finished else self._event_heap
            timestamp, _, wake = heapq.heappop(agenda)
            if timestamp < math.inf:
                self._now = timestamp
            wake()


class SkewedClock(Clock):
    """A service's own idea of the time."""

    def __init__(self, clock: Clock, ahead: Callable[[], float]) -> None:
        self._clock = clock
        self._ahead = ahead

    def now(self) -> float:
        return self._clock.now() + self._ahead()


type SandboxClock = RealClock | VirtualClock
