"""`--help`, `status` and `plan`, with a latency on every call and Dataplex's quotas."""

from collections.abc import Iterator
from statistics import median

from benchmarks.fixtures import build_orders_query
from benchmarks.real.processes import PROFILER, create_past_simulation, run_command
from benchmarks.report import Measure, Row
from benchmarks.virtual.simulation import NIGHT_COUNT

TABLE_COUNT = 800
HELP_RUN_COUNT = 15


def measure_commands() -> Iterator[Row]:
    with create_past_simulation() as simulation:
        flagged = simulation.add_tables(1, "flagged", rows=_build_query_with_lost_rows)
        simulation.add_history(simulation.add_tables(TABLE_COUNT - 1), flagged)
        simulation.clock.is_real = True
        url, calls = simulation.sandbox.url, simulation.sandbox.calls
        costs = (run_command([*PROFILER, "--help"], url, "Usage") for _ in range(HELP_RUN_COUNT))
        yield Measure("`--help`", "s", median(cost.seconds for cost in costs)).compare_with_maximum(
            0.2
        )
        for command, expected_pattern in {
            "status": rf"(?s)fresh, flagged.*{TABLE_COUNT} tables: {TABLE_COUNT} fresh",
            "plan": f"{TABLE_COUNT} tables: 0 jobs to run",
        }.items():
            calls.clear()
            cost = run_command([*PROFILER, command], url, expected_pattern)
            yield Measure(
                f"`{command}`, {TABLE_COUNT} tables", "s", cost.seconds
            ).compare_with_maximum(30)
            call_count = sum(call.name.startswith("dataplex.") for call in calls)
            yield Measure("Its Dataplex calls", "", call_count).compare_with_maximum(10)


def _build_query_with_lost_rows(build_index: int) -> str:
    limit = " LIMIT 500" if build_index == NIGHT_COUNT - 1 else ""
    return build_orders_query(0, build_index) + limit
