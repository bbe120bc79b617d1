"""Faults, which each table's state document holds, and the incidents that group them."""

from msgspec import Struct

from profiler.model.anomalies import Anomaly
from profiler.model.names import TableName

INCIDENT_ID_PREFIX = "inc-"  # a dataset's name has no dash, so an id is never a table pattern


class Schedule(Struct, frozen=True):
    """When a table's next build is expected, and from when it is overdue."""

    expected_at: float
    deadline: float


class Fault(Struct, omit_defaults=True):
    """The anomalies that one build of a table opened, or a build that did not come."""

    opened_at: float  # the build's time in the history
    started_at: float  # the end of the write that caused it, or when the build was expected
    last_good_at: float  # the end of the write before that
    symptoms: frozenset[tuple[str, str]] = frozenset()  # each anomaly's kind and column
    missed_build: Anomaly | None = None  # "overdue" or "dropped"
    incident_id: str = ""
    joined_at: float = 0
    parent: TableName | None = None  # the flagged upstream table through which it joined
    waiting_since: float | None = None  # set while its incident has to be determined
    is_closed: bool = False


class IncidentRecord(Struct, omit_defaults=True):
    """The stored part of an incident. It holds neither its members nor any metric."""

    id: str
    table: TableName  # whose fault opened it
    fault: Fault
    opened_at: float
    shared_source: TableName | None = None  # an unprofiled table that several members read
    is_announced: bool = False
    affected: tuple[TableName, ...] = ()  # the first few, when it was announced
    affected_count: int = 0

    @property
    def root(self) -> TableName:
        return self.shared_source or self.table


class Incident(Struct, frozen=True, kw_only=True):
    """An open incident, as commands show it."""

    id: str
    table: TableName  # the root
    is_root_profiled: bool  # if not, it is only the likely cause
    anomalies: tuple[Anomaly, ...]  # of the root, or else of the first table that is still flagged
    affected: tuple[TableName, ...]  # the other tables
    edges: tuple[tuple[TableName, TableName], ...]  # (upstream, downstream); a tree from the root
    anomalies_by_table: dict[TableName, tuple[Anomaly, ...]]  # without a repaired root
    fault_times: dict[TableName, set[float]]  # the `opened_at` of each table's faults
    opened_at: float
    owner: str = ""
