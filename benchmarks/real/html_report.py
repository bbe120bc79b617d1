"""`profiler report`: its time, the file's size, and the time until Chromium can search it."""

import math
import random
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from benchmarks import fixtures
from benchmarks.real.processes import PROFILER, create_past_simulation, run_command
from benchmarks.report import Measure, Row, require
from benchmarks.virtual.simulation import DAY
from profiler.model.history import Build, History, decode_history, encode_history

TABLE_COUNT = 800
SCALE_FACTOR = 10
COLUMN_COUNT = 30
BUILD_COUNT = 60


class _Result(NamedTuple):
    write_seconds: float
    megabytes: float
    open_seconds: float


def measure_report() -> Iterator[Row]:
    small, large = _measure(TABLE_COUNT), _measure(TABLE_COUNT * SCALE_FACTOR)
    measures = (("Written in", "s", 60), ("File size", "MB", 10), ("Searchable after", "s", 2))
    for (title, unit, limit), base, scaled in zip(measures, small, large, strict=True):
        yield Measure(f"{title}, {TABLE_COUNT} tables", unit, base).compare_with_maximum(limit)
        scaled_measure = Measure(f"{title}, {TABLE_COUNT * SCALE_FACTOR:,} tables", unit, scaled)
        yield scaled_measure.compare_with_reference(SCALE_FACTOR, base, f"{TABLE_COUNT} tables'")


def _measure(table_count: int) -> _Result:
    """One table is profiled. The others are copies of it, written straight into the bucket."""
    with create_past_simulation() as simulation, tempfile.TemporaryDirectory() as directory:
        sandbox, path = simulation.sandbox, Path(directory, "report.html")
        simulation.add_history(simulation.add_tables(1, "template", rows=_build_query))
        objects = sandbox.storage.buckets[fixtures.BUCKET].objects
        [stored] = [each for name, each in objects.items() if name.startswith("history/")]
        history = _vary_history(decode_history(stored.content))
        # The report reads no hashes, so all the copies can share one history.
        stored.content = b"{}"
        names = [fixtures.create_table_name(index) for index in range(table_count - 1)]
        fixtures.copy_table(sandbox, sandbox.dataplex.scans[0], names)
        content = encode_history(history)
        for name, each in objects.items():
            each.content = content if name.startswith("history/") else each.content
        simulation.clock.is_real = True
        command = [*PROFILER, "report", "--output", str(path)]
        cost = run_command(command, sandbox.url, f"{table_count:,} tables")
        return _Result(
            cost.seconds, path.stat().st_size / 1e6, _time_opening(path, names[-1].table)
        )


def _build_query(build_index: int) -> str:
    columns = (
        f"(i + {build_index}) % {100 + n} AS measure_number_{n}" for n in range(COLUMN_COUNT)
    )
    return f"SELECT {', '.join(columns)} FROM range({2000 + build_index}) t(i)"


def _vary_history(history: History) -> History:
    """Return BUILD_COUNT builds in which every metric varies, the worst case for the size."""
    latest, rng = history.builds[-1], random.Random(0)

    def create_build(age_days: int) -> Build:
        columns = {
            name: replace(
                column,
                null_count=rng.randrange(500),
                distinct_count=rng.randrange(50, 1500),
                mean=math.exp(rng.random()),
            )
            for name, column in latest.columns.items()
        }
        created_at, row_count = latest.created_at - age_days * DAY, rng.randrange(1500, 2500)
        return replace(latest, created_at=created_at, row_count=row_count, columns=columns)

    return replace(history, builds=tuple(map(create_build, reversed(range(BUILD_COUNT)))))


def _time_opening(path: Path, table: str) -> float:
    """Return the seconds from navigation until a search has found `table`."""
    from playwright.sync_api import sync_playwright

    require(executable := shutil.which("chromium"), "chromium on PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=executable).new_page()
        started_at = time.monotonic()
        page.goto(path.as_uri(), timeout=0)
        page.fill("#search", table)
        page.get_by_text("Showing 1 of 1").wait_for()
        seconds = time.monotonic() - started_at
        page.click("#list a")
        page.locator(".columns").wait_for()
        require(page.locator(".columns tbody tr").count() == COLUMN_COUNT, "every column")
        return seconds
