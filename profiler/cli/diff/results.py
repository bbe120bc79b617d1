"""The results of `diff`. The field names are those of `--json`."""

from collections import Counter
from typing import Literal

from msgspec import Struct

from profiler.cli.anomaly_entries import Entry
from profiler.cli.profile_reader import ShownColumn

# unjudged: a current profile is missing or unreadable. skipped: the table is never judged.
type DiffState = Literal[
    "anomalous", "unjudged", "only_in_b", "only_in_a", "skipped", "different", "unchanged"
]


class ProfileSummary(Struct, frozen=True):
    table: str
    job: str
    profiled_at: str
    stale: bool
    rows: int
    rows_scanned: int
    sampling_percent: float
    filtered: bool


class ColumnDiff(Struct, frozen=True):
    name: str
    a: ShownColumn | None
    b: ShownColumn | None
    differences: list[str]


class TableDiff(Struct, frozen=True):
    name: str  # without the dataset
    state: DiffState
    reason: str = ""  # why the table was not judged, or was judged only in part
    changes: list[Entry] = []  # the anomalies of B
    a: ProfileSummary | None = None  # None unless both tables have a profile
    b: ProfileSummary | None = None
    columns: list[ColumnDiff] = []
    left_out: list[str] = []

    @property
    def differing_columns(self) -> list[ColumnDiff]:
        return [column for column in self.columns if column.differences]


class DatasetDiff(Struct, frozen=True):
    a: str
    b: str
    tables: list[TableDiff]

    def select_tables(self, *states: DiffState) -> list[TableDiff]:
        return [table for state in states for table in self.tables if table.state == state]

    def count_states(self) -> Counter[DiffState]:
        return Counter(table.state for table in self.tables)
