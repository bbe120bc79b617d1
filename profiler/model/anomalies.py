"""What is wrong with a table, as logs, commands and reports show it."""

from typing import Literal

from msgspec import Struct

type AnomalyKind = Literal[
    "rows_fell",
    "rows_rose",
    "stale",
    "rolled_back",
    "column_vanished",
    "type_changed",
    "nulls_jumped",
    "nulls_crept",
    "not_unique",
    "not_finite",
    "distinct_changed",
    "value_gone",
    "value_rose",
    "value_fell",
    "spelling_changed",
    "scale_changed",
    "length_changed",
    "overdue",
    "dropped",
]
type MetricName = Literal[
    "rows", "table_rows", "nulls", "distinct", "top_share", "mean", "largest", "length"
]

MISSED_BUILD_KINDS = ("overdue", "dropped")


class Anomaly(Struct, frozen=True, omit_defaults=True):
    kind: AnomalyKind
    message: str  # never holds a cell value
    column: str | None = None
    since: float | None = None  # when an earlier build first showed it
    metric: MetricName | None = None  # the one to chart
    other_columns: tuple[str, ...] = ()  # the first few that moved for the same reason
    value_hash: str | None = None  # of the cell value that `message` withholds
    is_severe: bool = False  # it stays open until the data returns or it is accepted
    partition: str = ""
