"""Time and memory of the commands, for an input and for one of 10 times its size."""

import math
import sys
from collections.abc import Iterator, Sequence

from benchmarks.real.processes import Cost, create_past_simulation, run_command
from benchmarks.real.wide_tables import add_wide_tables
from benchmarks.report import Row, format_amount, format_verdict
from benchmarks.virtual.simulation import Simulation
from profiler.model.names import ProjectRegion, TableName
from profiler.sandbox import PROJECT

HEADERS = ("Command", "Time", "At 10x", "Memory", "At 10x", "Growth at most 10x")
TABLE_COUNT = 300
COLUMN_COUNT = 1000

_REGIONS = ("europe-west1", "europe-west2", "europe-west3", "europe-west4")  # 1,000 scans each
_RULES = "settle_seconds = 0\ntag_wait_seconds = 0\npoll_seconds = 0.05\n"
_MAIN_WITHOUT_QUOTAS = """
import os
from profiler.__main__ import main
from profiler.cli.calls.rate_limiter import CALLS_PER_MINUTE
os.environ["PROFILER_RUNS_PER_MINUTE"] = "99999"
CALLS_PER_MINUTE.update(dict.fromkeys(CALLS_PER_MINUTE, 10**9))
main()
"""


def measure_growth() -> Iterator[Row]:
    for unit, size, measure_size in (
        ("tables", TABLE_COUNT, _measure_tables),
        ("columns", COLUMN_COUNT, _measure_columns),
    ):
        large_costs = measure_size(10 * size)
        for command, small in measure_size(size).items():
            large = large_costs[command]
            growth = max(large.seconds / small.seconds, large.mebibytes / small.mebibytes)
            yield (
                f"`{command}`, {size:,} {unit}",
                *(format_amount(cost.seconds, "s") for cost in (small, large)),
                *(format_amount(cost.mebibytes, "MiB") for cost in (small, large)),
                format_verdict(growth <= 10),
            )


def _measure_tables(table_count: int) -> dict[str, Cost]:
    with create_past_simulation() as simulation:
        group_size = table_count // len(_REGIONS)
        groups = [
            simulation.add_tables(group_size, f"mart{index}", region=ProjectRegion(PROJECT, region))
            for index, region in enumerate(_REGIONS)
        ]
        simulation.add_history(*groups, template_count=1)
        stale = [name for names in groups for name in names][::20]
        return _run_commands(simulation, stale, ("plan", "status", "sync"))


def _measure_columns(column_count: int) -> dict[str, Cost]:
    with (
        create_past_simulation() as simulation,
        add_wide_tables(simulation, 1, column_count) as names,
    ):
        return _run_commands(simulation, names, ("status", "sync", "show", "history"))


def _run_commands(
    simulation: Simulation, stale: Sequence[TableName], commands: Sequence[str]
) -> dict[str, Cost]:
    """Rebuild the `stale` tables without events. Run `commands` without latency or quotas."""
    sandbox = simulation.sandbox
    for name in stale:
        sandbox.bigquery.rebuild(name)
    simulation.clock.is_real = True
    sandbox.timing.call_seconds, sandbox.timing.job_seconds = 0, lambda: 0
    sandbox.dataplex.per_minute = dict.fromkeys(sandbox.dataplex.per_minute, math.inf)
    invocations = {
        "plan": ([], f": {len(stale):,} jobs? to run"),
        "status": ([], f"tables?: (.* )?{len(stale):,} stale"),
        "sync": (["--yes"], f"tables?: {len(stale):,} profiled"),
        "show": ([str(stale[0])], r"\bc9\b"),
        "history": ([str(stale[0])], "5,007"),
    }
    program = [sys.executable, "-c", _MAIN_WITHOUT_QUOTAS]
    return {
        command: run_command([*program, command, *arguments], sandbox.url, pattern, _RULES)
        for command, (arguments, pattern) in invocations.items()
        if command in commands
    }
