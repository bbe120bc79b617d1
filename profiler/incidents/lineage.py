"""Walks upstream from a fault, through the source tables in each document's recorded writes."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

from msgspec import Struct

from profiler.config.rules import Rules
from profiler.errors import PermanentError
from profiler.incidents import faults
from profiler.incidents.store import IncidentStore
from profiler.model.incidents import Fault
from profiler.model.names import TableName
from profiler.model.writes import CLOCK_SKEW_SECONDS
from profiler.state.document import TableState

MAX_UPSTREAM_TABLES = 200  # each costs a read

type Verdict = Literal["pending", "judged", "unprofiled"]


class Upstream(Struct, frozen=True):
    state: TableState
    verdict: Verdict  # on the data that the faulty build read
    is_direct: bool  # no judged table lies in between
    last_good_at: float  # the last good build read the table as it was at this time
    read_at: float  # and the faulty build as it was at this time


class Lineage:
    def __init__(self, store: IncidentStore, rules: Rules, now: float) -> None:
        self._store = store
        self._rules = rules
        self._now = now

    def walk(self, state: TableState, fault: Fault) -> Iterator[Upstream]:
        """Yield each upstream table once, nearest first."""
        read_at = get_read_time(state, fault)
        queue = deque([Upstream(state, "unprofiled", True, fault.last_good_at, read_at)])
        visited = {state.table}
        while queue:
            reader = queue.popleft()
            last_good_at = faults.find_write_time(reader.state, reader.last_good_at)
            read_at = reader.read_at
            if not fault.missed_build:
                read_at = faults.find_write_time(reader.state, read_at + CLOCK_SKEW_SECONDS)
            is_direct = reader.is_direct and reader.verdict == "unprofiled"
            for name in sorted(list_sources(reader.state, last_good_at, read_at) - visited):
                if len(visited) > MAX_UPSTREAM_TABLES:
                    return
                visited.add(name)
                with suppress(PermanentError):  # an unreadable document must not lose the alert
                    source = self._store.get_state(name)
                    verdict = (
                        self._get_schedule_verdict(source, fault)
                        if fault.missed_build
                        else self._get_profile_verdict(source, read_at)
                    )
                    queue.append(Upstream(source, verdict, is_direct, last_good_at, read_at))
                    yield queue[-1]

    def is_suspect(self, upstream: Upstream) -> bool:
        """Return whether it is unprofiled, and may have changed since the last good build."""
        is_unchecked = upstream.is_direct and upstream.verdict == "unprofiled"
        if not is_unchecked or upstream.state.table.is_temporary:
            return False
        with suppress(PermanentError):
            table = self._store.get_table(upstream.state.table)
            if table and table.type == "TABLE" and not table.is_streaming:
                return table.modified_at > upstream.last_good_at
        return True

    def _get_profile_verdict(self, state: TableState, read_at: float) -> Verdict:
        if not faults.is_monitored(state.table, self._rules):
            return "unprofiled"
        written_at = faults.find_write_time(state, read_at + CLOCK_SKEW_SECONDS)
        # Of two tables that read each other, only the later one waits.
        if any(fault.waiting_since and fault.started_at <= written_at for fault in state.faults):
            return "pending"
        if state.judged_at < written_at:
            return "pending" if state.is_verdict_pending else "unprofiled"
        with suppress(PermanentError):
            table = self._store.get_table(state.table)
            if table and state.judged_at < table.created_at <= read_at:
                is_profiled = state.writes and state.writes[-1].requests_job
                return "pending" if is_profiled else "unprofiled"  # its event is still to come
        return "judged"

    def _get_schedule_verdict(self, state: TableState, fault: Fault) -> Verdict:
        if not (schedule := faults.get_schedule(state, self._rules)):
            return "unprofiled"
        missed_build = faults.find_missed_build(state)
        is_earlier = fault.last_good_at < schedule.expected_at <= fault.started_at
        is_grouped = missed_build and missed_build.incident_id
        return "pending" if is_earlier and not is_grouped else "judged"


def get_read_time(state: TableState, fault: Fault) -> float:
    """Return when the table's flagged build read its sources, or its missed build would have."""
    if fault.missed_build:
        return fault.started_at + faults.MAX_RUN_SECONDS
    return max(fault.started_at, faults.find_write_time(state, state.judged_at))


def list_sources(state: TableState, after: float, until: float) -> set[TableName]:
    """Return what the writes in the interval read, or else what the last one before it did."""
    writes = [write for write in state.writes if write.source_tables]
    earlier = [write for write in writes if write.ended_at <= until] or writes[:1]
    selected = [write for write in earlier if write.ended_at > after] or earlier[-1:]
    return {name for write in selected for name in write.source_tables}
