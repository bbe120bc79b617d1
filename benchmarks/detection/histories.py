"""Builds a table night after night, injects faults, and profiles each build as the sandbox does."""

import json
import random
import tempfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import duckdb

from benchmarks.detection import cases, faults
from benchmarks.detection.cases import BadBuild, Case, Snapshot
from benchmarks.detection.files import parse_profile
from benchmarks.detection.sources import Source
from profiler.sandbox import scanning
from profiler.sandbox.warehouse import Rows, Warehouse

DAY = 86400
BUILD_COUNT = 130
FIRST_SCORED_INDEX = 28
FAULTY_NIGHT_COUNT = 6
ALL_DAYS = 1000
SHAPES = {"one day": 1, "28 days": 28, "all days": ALL_DAYS}  # how many days a build holds

# The long table starts with this many days. It is sampled as one of 700 partitions of 300 MiB is.
LONG_TABLE_DAYS = 200
LONG_TABLE_BYTES = 700 * 300 * 2**20
SAMPLING_PERCENT = 2.3


def generate_cases(source: Source) -> Iterator[Case]:
    with closing(Warehouse()) as warehouse:
        rows = _load_rows(warehouse, source)
        for shape, day_count in SHAPES.items():
            table = _Table(warehouse, rows, cases.INJECTED, day_count, FIRST_SCORED_INDEX)
            yield table.create_case(f"{source.name}, {shape}")
        for scenario in (cases.NEWEST_PARTITION, cases.BLOCK_SAMPLE, cases.WHOLE_TABLE):
            table = _Table(warehouse, rows, scenario, ALL_DAYS, LONG_TABLE_DAYS)
            yield table.create_case(source.name)


def _load_rows(warehouse: Warehouse, source: Source) -> Rows:
    """The warehouse may not read files, so the rows are prepared outside it."""
    files = {name: f"'{path}'" for name, path in source.locate_files().items()}
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "rows.parquet")
        rows = f"SELECT *, row_number() OVER () AS _row FROM ({source.query.format_map(files)})"
        duckdb.execute(f"COPY ({rows} WHERE _day >= 0) TO '{path}'")
        return warehouse.read_parquet(path.read_bytes())


@dataclass(frozen=True)
class _Table:
    warehouse: Warehouse
    rows: Rows
    scenario: str
    day_count: int
    initial_day_count: int

    def create_case(self, name: str) -> Case:
        snapshots = [self._take_snapshot(night) for night in range(BUILD_COUNT)]
        generator = random.Random(name)
        nights = generator.sample(range(FIRST_SCORED_INDEX, BUILD_COUNT - 1), FAULTY_NIGHT_COUNT)
        bad_builds = [bad for n in nights for bad in self._inject_faults(snapshots, n, generator)]
        return Case(name, self.scenario, snapshots, bad_builds, FIRST_SCORED_INDEX)

    def _inject_faults(
        self, snapshots: list[Snapshot], night: int, generator: random.Random
    ) -> Iterator[BadBuild]:
        is_injected = self.scenario == cases.INJECTED
        if is_injected:
            repeated = replace(snapshots[night - 1], created_at=night * DAY)
            yield BadBuild("yesterday's data again", night, repeated)
        # The three scopes of the long table get the same faults, chosen by its newest day.
        reference = self if is_injected else replace(self, scenario=cases.NEWEST_PARTITION)
        good = reference._take_snapshot(night)
        strengths = faults.STRENGTHS if is_injected else faults.NEWEST_DAY_STRENGTHS
        for fault in faults.choose_faults(good.profile, generator, strengths):
            if fault.strength == "newest" and self.day_count == 1:
                continue
            bad = reference._take_snapshot(night, fault.query)
            if bad.profile != good.profile:  # 0 times 100, for one, is no fault
                snapshot = bad if reference == self else self._take_snapshot(night, fault.query)
                yield BadBuild(fault.kind, night, snapshot)

    def _take_snapshot(self, night: int, query: str = "FROM {rows}") -> Snapshot:
        newest_day = self.initial_day_count - 1 + night
        aged = f"SELECT *, {newest_day} - _day AS _age FROM {self.rows.relation}"
        held = f"({aged} WHERE _age >= 0 AND _age < {self.day_count})"
        table = f"({query.replace('{rows}', held)})"
        relation, percent, partition = table, 100.0, ""
        if self.scenario == cases.NEWEST_PARTITION:
            relation = f"(FROM {table} WHERE _age = 0)"
            partition = datetime.fromtimestamp(night * DAY, UTC).date().isoformat()
        elif self.scenario == cases.BLOCK_SAMPLE:
            stored = self.warehouse.select(f"FROM {table} ORDER BY _day, _row")
            percent = SAMPLING_PERCENT
            spec = {"samplingPercent": percent}
            relation = scanning.select_rows(
                self.warehouse, stored.relation, spec, None, LONG_TABLE_BYTES
            )
            self.warehouse.discard(stored)
        fields = [field for field in self.rows.schema if not field["name"].startswith("_")]
        profile = parse_profile(
            json.dumps(scanning.compute_profile(self.warehouse, relation, fields))
        )
        row_count = scanning.count_rows(self.warehouse, table)
        return Snapshot(night * DAY, profile, row_count, percent, partition)
