"""The clock is injected, so that tests can replace it with a virtual clock."""

import time


class Clock:
    def now(self) -> float:
        return time.time()

    def sleep_until(self, timestamp: float) -> None:
        time.sleep(max(0.0, timestamp - self.now()))
