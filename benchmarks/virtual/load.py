"""The product under load: a burst of rebuilds, busy tables, and a Dataplex outage."""

import itertools
from collections import Counter
from collections.abc import Iterator
from statistics import mean

from benchmarks.report import Measure, Row, require
from benchmarks.virtual.implementations import PRODUCT, SCRIPTS_WITHOUT_LISTING, Implementation
from benchmarks.virtual.measurements import RebuildResult, compute_blank_p95, compute_last_start
from benchmarks.virtual.simulation import DAY, HOUR, create_simulation, spread_rebuilds
from profiler.sandbox import Call
from profiler.sandbox.api import ApiError
from profiler.sandbox.tasks import RUN_QUEUE

BURST_TABLE_COUNT = 800
BUSY_TABLE_COUNT, BUSY_HOURS = 200, 3
NIGHTLY_TABLES_PER_HOUR = 7  # coprime with the 12 rebuilds an hour, so that their phases vary
OUTAGE_TABLE_COUNT, OUTAGE_HOURS = 10, 6

# Each `at_most` target in this module is the result that was published for the previous release.


def measure_burst() -> Iterator[Row]:
    results = [_simulate_burst(each) for each in (PRODUCT, *SCRIPTS_WITHOUT_LISTING)]
    counts = (sum(len(result.jobs) == 1 for result in own) for own in results)
    yield Measure("Tables profiled, with one job each", "", *counts).compare_with_minimum(
        BURST_TABLE_COUNT
    )
    start_times = [round(compute_last_start(own)) for own in results]
    yield Measure("Start of the last job", "s", *start_times).compare_with_maximum(1674)
    blank = (round(compute_blank_p95(own), 1) for own in results)
    yield Measure("Profile tab blank, p95", "s", *blank).compare_with_maximum(11.3)
    stale = (mean(result.stale_seconds for result in own) for own in results)
    yield Measure("Time to a fresh profile, mean", "s", *stale).format_row()


def _simulate_burst(implementation: Implementation) -> list[RebuildResult]:
    with create_simulation(implementation) as simulation:
        simulation.add_history(names := simulation.add_tables(BURST_TABLE_COUNT))
        simulation.run_night(spread_rebuilds(names, 600))
        return simulation.get_results(names)


def measure_busy_tables() -> Iterator[Row]:
    """Rebuild tables every 5 minutes, which exceeds the run quota, and nightly ones between."""
    with create_simulation(job_seconds=60) as simulation:
        names = simulation.add_tables(BUSY_TABLE_COUNT + BUSY_HOURS * NIGHTLY_TABLES_PER_HOUR)
        simulation.add_history(names)
        busy, nightly = names[:BUSY_TABLE_COUNT], names[BUSY_TABLE_COUNT:]
        groups = (nightly, busy * (BUSY_HOURS * 12))
        simulation.run_night([r for own in groups for r in spread_rebuilds(own, BUSY_HOURS * HOUR)])
        results = simulation.get_results(names)[BUSY_TABLE_COUNT:]
    waits = [round((result.jobs[-1].created_at - result.rebuilt_at) / 60, 2) for result in results]
    *_, previous, last = map(max, itertools.batched(waits, NIGHTLY_TABLES_PER_HOUR, strict=True))
    yield Measure(
        "Another table's wait for its job, worst", "min", max(waits)
    ).compare_with_maximum(8.2)
    last_wait = Measure("The same in the last hour", "min", last)
    yield last_wait.compare_with_reference(1.1, previous, "the previous hour's")
    tasks = simulation.sandbox.tasks.tasks.values()
    task_count = sum(task.attempts for task in tasks if task.name.startswith(RUN_QUEUE))
    tasks_per_job = round(task_count / simulation.usage["jobs"], 2)
    yield Measure("Run-queue tasks per job", "", tasks_per_job).compare_with_maximum(1.15)


def measure_outage() -> Iterator[Row]:
    with create_simulation(job_seconds=60) as simulation:
        simulation.add_history(names := simulation.add_tables(OUTAGE_TABLE_COUNT))
        started_at = simulation.started_at + DAY
        ended_at = started_at + OUTAGE_HOURS * HOUR

        def inject_error(call: Call) -> ApiError | None:
            is_failing = call.name.startswith("dataplex.") and call.called_at < ended_at
            return ApiError(503) if is_failing else None

        simulation.sandbox.faults.append(inject_error)
        rebuilds = names * (OUTAGE_HOURS * 4)  # every 15 minutes
        simulation.run_night(spread_rebuilds(rebuilds, OUTAGE_HOURS * HOUR))
        results = simulation.get_results(names)
    hourly_calls = Counter(
        (call.called_at - started_at) // HOUR for call in simulation.sandbox.calls
    )
    call_count = round(hourly_calls[OUTAGE_HOURS - 1] / OUTAGE_TABLE_COUNT)
    yield Measure("API calls per table in the last hour", "", call_count).compare_with_maximum(152)
    alert_times = [at for at, entry in simulation.logs if entry.get("trouble") == "outage"]
    require(alert_times, "a log entry for the outage")
    minutes = round((alert_times[0] - started_at) / 60, 1)
    yield Measure("Time to the first ERROR entry", "min", minutes).compare_with_maximum(18.5)
    minutes = round((max(r.rebuilt_at + r.stale_seconds for r in results) - ended_at) / 60, 1)
    yield Measure("From its end until every profile is fresh", "min", minutes).compare_with_maximum(
        23.5
    )
