"""What a simulation records, and the statistics that several sections share."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import quantiles

from profiler.sandbox.jobs import StoredJob

BILLING_INCREMENT_SECONDS = 0.1

# Totals by key: each API call's name, "requests", "billed_seconds", "task_deliveries", "jobs"
# and "job_seconds".
type Usage = defaultdict[str, float]


@dataclass(frozen=True)
class RebuildResult:
    """The timeline of a table's last rebuild."""

    rebuilt_at: float
    labelled_at: float
    job_ended_at: float
    jobs: list[StoredJob]

    @property
    def blank_seconds(self) -> float:
        return self.labelled_at - self.rebuilt_at

    @property
    def stale_seconds(self) -> float:
        return max(self.labelled_at, self.job_ended_at) - self.rebuilt_at


def round_billed_seconds(seconds: float) -> float:
    return BILLING_INCREMENT_SECONDS * max(1, math.ceil(seconds / BILLING_INCREMENT_SECONDS))


def count_calls(usage: Usage, *prefixes: str) -> float:
    return sum(count for key, count in usage.items() if key.startswith(prefixes))


def compute_blank_p95(results: Iterable[RebuildResult]) -> float:
    return quantiles((result.blank_seconds for result in results), n=20, method="inclusive")[-1]


def compute_last_start(results: Sequence[RebuildResult]) -> float:
    """Return the seconds from the first rebuild to the creation of the last job."""
    return max(r.jobs[-1].created_at for r in results) - min(r.rebuilt_at for r in results)
