"""Tables with thousands of columns, and the function's peak memory while it judges them."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest.mock import patch

from benchmarks.real.processes import DEPLOYED_ENVIRON, create_past_simulation, read_peak_mebibytes
from benchmarks.real.server import post_events
from benchmarks.report import Measure, Row, require
from benchmarks.virtual.simulation import NIGHT_COUNT, Simulation, spread_rebuilds
from profiler.judging import MAX_IMPORTED_COLUMN_PROFILES
from profiler.model.names import TableName
from profiler.sandbox import scanning
from profiler.sandbox.api import Json
from profiler.sandbox.local_function import serve_function
from profiler.sandbox.warehouse import Rows, Warehouse

COLUMN_COUNT = 10_000
TABLE_COUNT = 2


def measure_memory() -> Iterator[Row]:
    with (
        create_past_simulation(extra_night_count=1) as simulation,
        add_wide_tables(simulation, TABLE_COUNT, COLUMN_COUNT) as names,
    ):
        # The jobs take a minute, so their polls are left for the real server.
        simulation.run_night(spread_rebuilds(names, 0), drain_seconds=30)
        tasks = simulation.sandbox.tasks.tasks.values()
        polls = [(task.body, task.headers) for task in tasks if b'"poll"' in task.body]
        simulation.clock.is_real = True
        with (
            serve_function(simulation.sandbox.url, queued=True, environ=DEPLOYED_ENVIRON) as server,
            ThreadPoolExecutor(TABLE_COUNT) as executor,
        ):
            list(executor.map(lambda poll: post_events(server.url, [poll]), polls))
            mebibytes = read_peak_mebibytes(server.pid)
            entries = [server.read_log_entry() for _ in names]
    require(all(entry.get("changes") for entry in entries), f"flagged builds, but got {entries}")
    name = f"Peak memory, judging {TABLE_COUNT} tables of {COLUMN_COUNT:,} columns at once"
    yield Measure(name, "MiB", mebibytes).compare_with_maximum(400)


@contextmanager
def add_wide_tables(
    simulation: Simulation, table_count: int, column_count: int
) -> Iterator[list[TableName]]:
    """Add tables with a history. The first build after it loses most of its rows."""
    schema = [{"name": f"c{i}", "type": "STRING", "mode": "NULLABLE"} for i in range(column_count)]

    def create_rows(build_index: int) -> Rows:
        row_count = 1000 if build_index == NIGHT_COUNT else 5000 + 7 * build_index
        relation = simulation.sandbox.warehouse.select(f"FROM range({row_count})").relation
        return Rows(relation, row_count, schema)

    with patch.object(scanning, "compute_profile", _create_profile):
        names = simulation.add_tables(table_count, rows=create_rows)
        import_interval = MAX_IMPORTED_COLUMN_PROFILES // column_count
        simulation.add_history(names, template_count=1, import_interval=import_interval)
        yield names


def _create_profile(warehouse: Warehouse, relation: str, fields: list[Json]) -> Json:
    """Return synthetic metrics, since DuckDB takes seconds for each profile of this width."""
    row_count = scanning.count_rows(warehouse, relation)
    top_values = [{"value": f"v{i}", "count": row_count // 50, "ratio": 0.02} for i in range(10)]
    metrics = {
        "distinctRatio": 50 / row_count,
        "topNValues": top_values,
        "stringProfile": {"minLength": 2, "maxLength": 3, "averageLength": 2.8},
    }
    profiles = [field | {"profile": metrics} for field in fields]
    return {"rowCount": str(row_count), "profile": {"fields": profiles}}
