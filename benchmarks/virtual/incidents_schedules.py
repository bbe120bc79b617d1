"""Generated build times with missed builds, under the learned schedules and TestGen's rule."""

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from profiler.config.rules import Rules
from profiler.incidents import faults
from profiler.incidents.announcing import get_quiet_seconds
from profiler.model.names import TableName
from profiler.model.writes import Write
from profiler.sandbox import PROJECT
from profiler.state.document import TableState

HOUR = 3600
DAY = 24 * HOUR
MONDAY = 1_799_020_800
TABLE_COUNTS = {
    "nightly": 480,
    "weekdays": 140,
    "hourly": 20,
    "weekly": 40,
    "monthly": 40,
    "irregular": 80,
}
MISS_RATIO = 0.02  # of the planned builds begin an outage of one to three builds
MANUAL_RATIO = 0.03  # are followed by a manual one
LATE_RATIO = 0.02  # are late by up to an eighth of the usual gap, and at most 3 hours
WARM_UP_SECONDS, WARM_UP_BUILD_COUNT = 14 * DAY, 7  # neither rule is scored before both

_MONTH_STARTS = (0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365, 396, 424, 455)

type DeadlineRule = Callable[[list[float]], Iterator[float]]


@dataclass
class Score:
    miss_count: int = 0
    false_alarm_count: int = 0
    table_days: float = 0
    delays: list[tuple[str, float]] = field(default_factory=list)  # of reported misses, by schedule


def list_product_deadlines(times: list[float]) -> Iterator[float]:
    state, rules = TableState.create(TableName(PROJECT, "shop", "orders")), Rules()
    for time in times:
        state.writes = [Write(time, "rebuild")]
        faults.record_builds(state, None, rules)
        schedule = faults.get_schedule(state, rules)
        yield schedule.deadline if schedule else math.inf


def list_testgen_deadlines(times: list[float]) -> Iterator[float]:
    """The 95th percentile never exceeds 1.25 times the longest gap, so only the latter counts."""
    gaps = [later - earlier for earlier, later in pairwise(times)]
    for index, time in enumerate(times):
        recent = gaps[max(0, index - 40) : index]
        yield time + 1.25 * max(recent) if len(recent) >= 5 else math.inf


def score_rule(list_deadlines: DeadlineRule, seed: int) -> Score:
    generator, score = random.Random(seed), Score()
    is_product = list_deadlines is list_product_deadlines
    announcement_seconds = 2 * get_quiet_seconds(Rules()) if is_product else 0
    for schedule, table_count in TABLE_COUNTS.items():
        for _ in range(table_count):
            times, missed_times, scored_from = _generate_builds(schedule, generator)
            score.table_days += max(times[-1] - scored_from, 0) / DAY
            for (last, following), deadline in zip(
                pairwise(times), list_deadlines(times), strict=False
            ):
                missed_at = next((t for t in missed_times if last < t < following), None)
                if missed_at:
                    score.miss_count += 1
                    if deadline < following:
                        delay = max(deadline - missed_at, 0) + announcement_seconds
                        score.delays.append((schedule, delay))
                elif last >= scored_from:
                    score.false_alarm_count += deadline < following
    return score


def _generate_builds(
    schedule: str, generator: random.Random
) -> tuple[list[float], list[float], float]:
    """Return the times of the builds and of the missed ones, and the end of the warm-up."""
    planned = [MONDAY + offset for offset in _plan_offsets(schedule, generator)]
    scored_from = max(planned[0] + WARM_UP_SECONDS, planned[WARM_UP_BUILD_COUNT])
    gap = min(later - earlier for earlier, later in pairwise(planned))
    times, missed_times, skip_count = [], [], 0
    for planned_at in planned:
        is_scored = schedule != "irregular" and planned_at > scored_from
        if is_scored and not skip_count and generator.random() < MISS_RATIO:
            skip_count = generator.randint(1, 3)
        if skip_count:
            skip_count -= 1
            missed_times.append(planned_at)
            continue
        is_late = generator.random() < LATE_RATIO
        max_delay = min(gap / 8, 3 * HOUR) if is_late else min(gap / 12, HOUR / 2)
        times.append(planned_at + generator.uniform(0, max_delay))
        if generator.random() < MANUAL_RATIO:
            times.append(times[-1] + generator.uniform(0.05, 0.5) * min(gap, DAY))
    return sorted(times), missed_times, scored_from


def _plan_offsets(schedule: str, generator: random.Random) -> list[float]:
    start = generator.uniform(0, 6 * HOUR)
    match schedule:
        case "hourly":
            return [start + hour * HOUR for hour in range(35 * 24)]
        case "weekly":
            return [start + week * 7 * DAY for week in range(26)]
        case "monthly":
            return [start + day * DAY for day in _MONTH_STARTS]
        case "irregular":
            return sorted(generator.uniform(0, 70 * DAY) for _ in range(generator.randint(10, 200)))
    days = (day for day in range(70) if schedule == "nightly" or day % 7 < 5)
    return [start + day * DAY for day in days]
