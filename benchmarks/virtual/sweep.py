"""The daily sweep over fresh tables."""

from collections.abc import Iterator
from functools import cache

from benchmarks.report import Measure, Row, require
from benchmarks.virtual.measurements import count_calls
from benchmarks.virtual.simulation import Simulation, create_simulation

TABLE_COUNT = 800

_WRITE_CALLS = ("bigquery.patch", "dataplex.create", "dataplex.update", "dataplex.delete")


def measure_sweep() -> Iterator[Row]:
    sweep = simulate_sweep()
    write_count = count_calls(sweep.usage, "dataplex.run", *_WRITE_CALLS)
    yield Measure("Jobs, and writes to tables and scans", "", write_count).compare_with_maximum(0)
    yield Measure("Dataplex calls", "", count_calls(sweep.usage, "dataplex.")).format_row()
    yield Measure("Billed time", "s", sweep.usage["billed_seconds"]).format_row()
    minutes = (sweep.sandbox.calls[-1].called_at - sweep.started_at) / 60
    yield Measure("Duration", "min", minutes).format_row()


@cache
def simulate_sweep() -> Simulation:
    with create_simulation() as simulation:
        simulation.add_history(simulation.add_tables(TABLE_COUNT))
        simulation.run_night(has_sweep=True)
    read_tables = {call.path for call in simulation.sandbox.calls if call.name == "bigquery.get"}
    require(len(read_tables) == TABLE_COUNT, "the sweep to read every table")
    return simulation
