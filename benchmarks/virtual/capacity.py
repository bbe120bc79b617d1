"""More tables than one region can hold scans for: in several scan projects, or refused."""

import random
from collections.abc import Iterator

from benchmarks.fixtures import DEFAULT_REGION
from benchmarks.report import Measure, Row, require
from benchmarks.virtual import measurements
from benchmarks.virtual.implementations import create_product
from benchmarks.virtual.simulation import create_simulation, spread_rebuilds
from profiler.config.settings import RUNS_PER_MINUTE
from profiler.model.names import ProjectRegion
from profiler.model.resources import MAX_SCANS_PER_REGION

TABLES_PER_PROJECT = 750
REFUSED_COUNT = 1000
REBUILT_COUNT = 250  # of those that have a scan in the full region


def measure_capacity() -> Iterator[Row]:
    yield _measure_scan_projects()
    yield _measure_full_region()


def _measure_scan_projects() -> Row:
    regions = {"mart": DEFAULT_REGION, "other": ProjectRegion("scans-2", DEFAULT_REGION.region)}
    rules = '[[tables]]\nmatch = "*.other_*.*"\nscan_project = "scans-2"\n'
    with create_simulation(create_product(rules, list(regions.values()))) as simulation:
        groups = [
            simulation.add_tables(TABLES_PER_PROJECT, key, region=regions[key]) for key in regions
        ]
        simulation.add_history(*groups)
        simulation.run_night([r for names in groups for r in spread_rebuilds(names, 600)])
        results = [simulation.get_results(names) for names in groups]
    table_count = TABLES_PER_PROJECT * len(regions)
    require(simulation.usage["jobs"] == table_count, "one job for each table")
    name = f"Start of the last job, {table_count:,} tables in {len(regions)} scan projects"
    last_start = Measure(name, "s", max(map(measurements.compute_last_start, results)))
    return last_start.compare_with_reference(
        1.1, 60 * TABLES_PER_PROJECT / RUNS_PER_MINUTE, "the run quota's"
    )


def _measure_full_region() -> Row:
    with create_simulation() as simulation:
        simulation.add_history(names := simulation.add_tables(MAX_SCANS_PER_REGION))
        rebuilt = names[:REBUILT_COUNT]
        shuffled = rebuilt + simulation.add_tables(REFUSED_COUNT, "refused")
        random.Random(0).shuffle(shuffled)
        simulation.run_night(spread_rebuilds(shuffled, 600))
        blank_seconds = measurements.compute_blank_p95(simulation.get_results(rebuilt))
    failure_count = sum(entry.get("outcome") == "failed" for _, entry in simulation.logs)
    require(failure_count == REFUSED_COUNT, f"a failure per refused table: {failure_count}")
    name = f"Profile tab blank, p95, while a full region refuses {REFUSED_COUNT:,} tables"
    return Measure(name, "s", blank_seconds).compare_with_maximum(30)
