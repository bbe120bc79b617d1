"""The cost of single rebuilds, which are far enough apart not to reach a quota."""

import random
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from statistics import mean

from benchmarks.report import Measure, Row, format_amount
from benchmarks.virtual.implementations import PRODUCT, SCRIPTS, Implementation
from benchmarks.virtual.measurements import RebuildResult, Usage, count_calls
from benchmarks.virtual.simulation import NIGHT_COUNT, create_simulation, spread_rebuilds

TABLE_COUNT = 100
TABLE_COUNTS_BY_GIGABYTES = {0.1: 600, 5: 150, 100: 40, 1000: 9, 20_000: 1}
PARTITION_COUNT, PARTITION_BYTES = 700, 300 * 2**20

_ALL = (PRODUCT, *SCRIPTS)


def measure_rebuilds() -> Iterator[Row]:
    # First, so that importing the clients is not billed to the rebuilds below.
    first_profile_seconds = [_time_first_profile(each) for each in _ALL]
    results, usages, (import_usage, *_) = zip(*map(_simulate_night, _ALL), strict=True)
    billed_seconds = (usage["billed_seconds"] / TABLE_COUNT for usage in usages)
    yield Measure("Billed time per rebuild", "s", *billed_seconds).compare_with_maximum(3)
    call_counts = (count_calls(usage, "dataplex.") / TABLE_COUNT for usage in usages)
    yield Measure("Dataplex calls per rebuild", "", *call_counts).compare_with_maximum(8)
    blank = (round(mean(result.blank_seconds for result in own), 1) for own in results)
    yield Measure("Profile tab blank", "s", *blank).compare_with_maximum(
        11.3
    )  # as previously published
    stale = [mean(result.stale_seconds for result in own) for own in results]
    yield Measure("Time to a fresh profile", "s", *stale).compare_with_maximum(stale[1])
    yield Measure("Time to a new table's first profile", "s", *first_profile_seconds).format_row()
    name = f"Billed time of the one rebuild that imports {NIGHT_COUNT} profiles"
    yield Measure(name, "s", import_usage["billed_seconds"] / TABLE_COUNT, None, None).format_row()


def _simulate_night(implementation: Implementation) -> tuple[list[RebuildResult], Usage, Usage]:
    """Return the results and the usage of an ordinary night, and the usage of the import."""
    rng = random.Random(0)
    with create_simulation(implementation) as simulation:
        names = simulation.add_tables(TABLE_COUNT)
        # No copies: the duration of a table's last job decides when the next one is polled.
        simulation.add_history(names, template_count=TABLE_COUNT)
        import_usage = simulation.usage
        # In order and with one seed, so that a table's job is as long for every implementation.
        simulation.sandbox.timing.job_seconds = partial(random.Random(1).uniform, 60, 300)
        simulation.run_night([(60 * i + rng.uniform(0, 30), name) for i, name in enumerate(names)])
        return simulation.get_results(names), simulation.usage, import_usage


def _time_first_profile(implementation: Implementation) -> float:
    with create_simulation(implementation, job_seconds=180) as simulation:
        simulation.run_night(spread_rebuilds(names := simulation.add_tables(1), 0))
        return simulation.get_results(names)[0].stale_seconds


def measure_bytes() -> Iterator[Row]:
    """Compute the bytes from each job's spec. How many Dataplex really reads is unknown."""
    totals = [0.0, 0.0]
    for size, table_count in TABLE_COUNTS_BY_GIGABYTES.items():
        scanned = [_compute_gigabytes(each, size) for each in (PRODUCT, SCRIPTS[0])]
        totals = [total + table_count * own for total, own in zip(totals, scanned, strict=True)]
        yield Measure(f"One table of {format_amount(size, 'GB')}", "GB", *scanned).format_row()
    yield Measure("A mix of 800 tables", "GB", *totals).format_row()
    scanned = [_compute_partitioned_gigabytes(each) for each in (PRODUCT, SCRIPTS[0])]
    name = f"{PARTITION_COUNT} daily partitions of 300 MiB"
    yield Measure(name, "GB", *scanned).compare_with_maximum(PARTITION_BYTES / 10**9)


def _compute_partitioned_gigabytes(implementation: Implementation) -> float:
    """Return the table's size times the share of its rows that the job read."""
    row_count, byte_count = PARTITION_COUNT * 1000, PARTITION_COUNT * PARTITION_BYTES
    properties = {"numBytes": str(byte_count), "timePartitioning": {"type": "DAY", "field": "day"}}
    with create_simulation(implementation) as simulation:
        today = datetime.fromtimestamp(simulation.clock.now(), UTC).date()
        day = f"DATE '{today}' - (i % {PARTITION_COUNT})::INTEGER"
        query = f"SELECT {day} AS day, i AS id FROM range({row_count}) t(i)"
        names = simulation.add_tables(1, rows=lambda _: query, properties=properties)
        simulation.run_night(spread_rebuilds(names, 0))
        [result] = simulation.get_results(names)
        read_count = sum(int(job.get_result()["rowCount"]) for job in result.jobs)
    return byte_count * read_count // row_count / 10**9


def _compute_gigabytes(implementation: Implementation, table_gigabytes: float) -> float:
    byte_count = round(table_gigabytes * 10**9)
    properties = {"numBytes": str(byte_count), "numRows": str(byte_count // 200)}
    with create_simulation(implementation) as simulation:
        names = simulation.add_tables(
            1, rows=lambda _: "FROM range(1000000)", properties=properties
        )
        simulation.run_night(spread_rebuilds(names, 0))
        [result] = simulation.get_results(names)
    percent = sum(float(job.spec.get("samplingPercent", 100)) for job in result.jobs)
    return round(table_gigabytes * percent / 100, 3)
