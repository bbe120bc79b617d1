"""Each section verifies its own results, so a tiny run shows that it still works."""

import pytest

from benchmarks import fixtures
from benchmarks.detection import histories, scoring, sources
from benchmarks.real.server import copy_uploaded_files
from benchmarks.sections import SECTIONS, run_section
from benchmarks.virtual import day, sweep
from benchmarks.virtual.simulation import create_simulation
from profiler.model.history import decode_history
from profiler.sandbox import PROJECT

TINY_SIZES = {
    "fixtures": {"VARIANT_COUNT": 1},
    "virtual.rebuilds": {"TABLE_COUNT": 2},
    "virtual.load": {"BURST_TABLE_COUNT": 3, "BUSY_TABLE_COUNT": 1, "OUTAGE_TABLE_COUNT": 1},
    "virtual.day": {"SAMPLED_TABLE_COUNT": 1, "SAMPLED_QUERY_COUNT": 20},
    "virtual.sweep": {"TABLE_COUNT": 3},
    "virtual.capacity": {"TABLES_PER_PROJECT": 2, "REFUSED_COUNT": 2, "REBUILT_COUNT": 2},
    "real.server": {"START_COUNT": 1, "BATCH_COUNT": 1},
    "real.commands": {"TABLE_COUNT": 3, "HELP_RUN_COUNT": 1},
    "real.wide_tables": {"COLUMN_COUNT": 10},
    "real.growth": {"TABLE_COUNT": 4, "COLUMN_COUNT": 10},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in SECTIONS if name not in ("detection", "pii")])
def test_section_completes_at_tiny_size(name, monkeypatch):
    for module, constants in TINY_SIZES.items():
        for constant, value in constants.items():
            monkeypatch.setattr(f"benchmarks.{module}.{constant}", value)
    day.simulate_day.cache_clear()
    sweep.simulate_sweep.cache_clear()
    _, headers, rows = run_section(name)
    assert {len(row) for row in rows} == {len(headers)}


def test_copied_table_has_history_that_product_would_store(monkeypatch):
    monkeypatch.setattr("benchmarks.virtual.simulation.NIGHT_COUNT", 2)

    def read_columns(template_count):
        with create_simulation() as simulation:
            names = simulation.add_tables(2, rows=lambda i: fixtures.build_orders_query(0, i))
            simulation.add_history(names, template_count=template_count)
            objects = simulation.sandbox.storage.buckets[fixtures.BUCKET].objects
        history = decode_history(objects[f"history/{PROJECT}/{names[1].scan_id}.json"].content)
        return history.table, [build.columns for build in history.builds]

    assert read_columns(template_count=1) == read_columns(template_count=2)


def test_night_counts_timer_after_deadline_without_waiting_for_it():
    with create_simulation() as simulation:
        schedule = [(0, *simulation.add_tables(1))]
        simulation.run_night(schedule, drain_seconds=30)
    tasks = simulation.sandbox.tasks.tasks.values()
    assert any(task.attempts == 0 for task in tasks)
    assert simulation.usage["task_deliveries"] == len(tasks)
    assert simulation.clock.now() == simulation.started_at + 30


def test_upload_has_function_sources_and_no_bytecode(tmp_path):
    copy_uploaded_files(tmp_path)
    assert (tmp_path / "profiler/handler.py").exists()
    assert not [*tmp_path.glob("profiler/cli"), *tmp_path.rglob("*.pyc")]


@pytest.mark.slow
def test_detection_scores_synthetic_table(monkeypatch):
    query = "SELECT i AS id, 'kind' || i % 4 AS kind, i // 200 AS _day FROM range(14000) t(i)"
    monkeypatch.setattr(scoring, "SOURCES", [sources.Source("synthetic", "duckdb", {}, query)])
    monkeypatch.setattr(histories, "SHAPES", {"one day": 1})
    monkeypatch.setattr(histories, "BUILD_COUNT", histories.FIRST_SCORED_INDEX + 2)
    monkeypatch.setattr(histories, "FAULTY_NIGHT_COUNT", 1)
    monkeypatch.setattr(histories, "LONG_TABLE_DAYS", 30)
    results = {measure: product for measure, _, product, *_ in scoring.measure_detection()}
    assert results[f"Injected faults: {scoring.FALSE_ALARMS}"] == "0.0%"
    assert results["Injected faults: caught, by kind: join fan-out"] == "100.0%"
    assert results["Newest day, newest partition: caught, by kind: nulls"] == "100.0%"
