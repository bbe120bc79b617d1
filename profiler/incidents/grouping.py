"""Assigns each fault to an incident: one upstream, one of the same source or run, or a new one."""

from collections.abc import Sequence
from itertools import islice

from msgspec.structs import replace

from profiler.config.rules import Rules
from profiler.incidents import faults, lineage
from profiler.incidents.lineage import Lineage, Upstream
from profiler.incidents.store import Claim, IncidentStore
from profiler.model.incidents import INCIDENT_ID_PREFIX, Fault, IncidentRecord
from profiler.model.names import TableName, compute_digest
from profiler.model.writes import CLOCK_SKEW_SECONDS
from profiler.state.document import TableState, get_source_digest

# A full region takes 35 minutes at the default run quota.
MAX_UPSTREAM_WAIT_SECONDS = 45 * 60
_MAX_SUSPECTS = 8  # each costs a write
_MAX_CLAIMS = 20
_MAX_READERS = 4
_OPENING_SECONDS = 60  # between a claim and its record, with retries
_MAX_SKIPPED_TABLES = 100  # a run that leaves out more counts as missed


class FaultGrouper:
    def __init__(self, store: IncidentStore, rules: Rules, now: float) -> None:
        self._store = store
        self._now = now
        self._lineage = Lineage(store, rules, now)

    def assign_faults(self, state: TableState, *, may_wait: bool = True) -> bool:
        """Return False if a fault still waits for the verdict on an upstream table."""
        for fault in state.faults:
            if fault.waiting_since:
                is_in_time = self._now < fault.waiting_since + MAX_UPSTREAM_WAIT_SECONDS
                self._assign_fault(state, fault, may_wait=may_wait and is_in_time)
        return not state.has_waiting_faults

    def detach_if_root_resumed(self, state: TableState) -> None:
        """Regroup a missed build if its incident's root was built again a whole run ago."""
        fault = faults.find_missed_build(state)
        record = self._store.load_record(fault.incident_id).value if fault else None
        if not (fault and record) or record.table == state.table:
            return
        root_times = faults.list_write_times(self._store.get_state(record.table))
        resumed_at = min((t for t in root_times if t > record.opened_at), default=self._now)
        if resumed_at + faults.MAX_RUN_SECONDS < self._now:
            fault.incident_id, fault.parent, fault.waiting_since = "", None, self._now

    def _assign_fault(self, state: TableState, fault: Fault, *, may_wait: bool) -> None:
        if self._join_without_lineage(state, fault):
            return
        visited = []
        for upstream in self._lineage.walk(state, fault):
            visited.append(upstream)
            is_settled = upstream.verdict != "pending" or not may_wait
            for other in upstream.state.open_faults if is_settled else ():
                if other.incident_id and _is_caused_by(fault, other, upstream):
                    self._join(fault, other.incident_id, upstream.state.table)
                    return
        if not (may_wait and any(upstream.verdict == "pending" for upstream in visited)):
            self._assign_top_fault(state, fault, visited)

    def _assign_top_fault(self, state: TableState, fault: Fault, visited: list[Upstream]) -> None:
        """No upstream incident explains `fault`, but other tables may share its cause."""
        if fault.missed_build:
            keys = [_get_run_key(state)] if self._is_run_missed(state) else []
            self._open_incident(Claim(state.table, fault), keys)
            return
        suspects = islice(filter(self._lineage.is_suspect, visited), _MAX_SUSPECTS)
        sources = [upstream.state.table for upstream in suspects]
        read_at = lineage.get_read_time(state, fault)
        source_count = len(lineage.list_sources(state, fault.last_good_at, read_at))
        claim = Claim(state.table, fault, has_one_source=source_count == 1)
        if not self._join_sibling(claim, sources):
            self._open_incident(claim, [source.scan_id for source in sources])

    def _join_without_lineage(self, state: TableState, fault: Fault) -> bool:
        if fault.missed_build:
            for claim in self._store.load_claims(_get_run_key(state)).value or ():
                distance = abs(claim.fault.started_at - fault.started_at)
                if distance <= faults.MAX_RUN_SECONDS and self._is_still_open(claim):
                    self._join(fault, claim.fault.incident_id, None)
                    return True
        elif fault.parent:
            # The build predates the parent's latest, so it does not show whether a repair worked.
            read_at = lineage.get_read_time(state, fault)
            if fault.is_closed or self._store.get_state(fault.parent).built_at > read_at:
                self._join(fault, fault.incident_id, fault.parent)
                return True
        else:
            for earlier in state.open_faults:
                if not earlier.waiting_since and earlier.symptoms & fault.symptoms:  # it got worse
                    self._join(fault, earlier.incident_id, earlier.parent)
                    return True
        return False

    def _join_sibling(self, own: Claim, sources: Sequence[TableName]) -> bool:
        for source in sources:
            for claim in self._store.load_claims(source.scan_id).value or ():
                incident_id = claim.fault.incident_id
                is_former = incident_id == own.fault.incident_id
                if is_former or not self._are_siblings(own, claim, source):
                    continue
                stored = self._store.load_record(incident_id)
                if stored.value and stored.value.shared_source in (None, *sources):
                    stored.value.shared_source = stored.value.shared_source or source
                    self._store.save_record(incident_id, stored)
                    self._join(own.fault, incident_id, None)
                    return True
                if not stored.value and self._now < claim.fault.joined_at + _OPENING_SECONDS:
                    return True  # `own.fault` keeps waiting
        return False

    def _are_siblings(self, first: Claim, second: Claim, source: TableName) -> bool:
        """A source that many tables read, such as a calendar, needs more evidence."""
        pair = first.fault, second.fault
        is_concurrent = max(f.last_good_at for f in pair) < min(f.started_at for f in pair)
        if first.table == second.table or not is_concurrent:
            return False
        if first.has_one_source or second.has_one_source or pair[0].symptoms & pair[1].symptoms:
            return True
        digest, summaries = get_source_digest(source), self._store.list_summaries()
        return sum(digest in summary.source_digests for summary in summaries) <= _MAX_READERS

    def _open_incident(self, claim: Claim, keys: Sequence[str]) -> None:
        """Claims come first. Of two tables that race for one, the loser retries and joins."""
        incident_id = INCIDENT_ID_PREFIX + compute_digest(claim.table, claim.fault.opened_at)[:10]
        fault = replace(claim.fault, incident_id=incident_id, joined_at=self._now)
        for key in sorted(keys):
            claims = self._store.load_claims(key)
            others = [each for each in claims.value or () if each.fault.incident_id != incident_id]
            if len(others) == len(claims.value or ()):
                claims.value = [*others, replace(claim, fault=fault)][-_MAX_CLAIMS:]
                self._store.save_claims(key, claims)
        stored = self._store.load_record(incident_id)
        stored.value = stored.value or IncidentRecord(incident_id, claim.table, fault, self._now)
        self._store.save_record(incident_id, stored)
        self._join(claim.fault, incident_id, None)

    def _join(self, fault: Fault, incident_id: str, parent: TableName | None) -> None:
        if fault.incident_id != incident_id:
            fault.incident_id, fault.joined_at = incident_id, self._now
        fault.parent, fault.waiting_since = parent, None

    def _is_still_open(self, claim: Claim) -> bool:
        state = self._store.get_state(claim.table)
        return state.built_at <= claim.fault.last_good_at and not state.is_retired

    def _is_run_missed(self, state: TableState) -> bool:
        """Return False if most tables of the last Dataform invocation have been built again."""
        invocation = next(reversed(state.summarize().invocations), None)
        summaries = self._store.list_summaries() if invocation else []
        peers = [each.invocations for each in summaries if invocation in each.invocations]
        skipped_count = sum(invocations[-1] == invocation for invocations in peers)
        return skipped_count >= min(len(peers) - skipped_count, _MAX_SKIPPED_TABLES)


def _get_run_key(state: TableState) -> str:
    origins = [write.origin for write in state.writes[-1:]]
    return "run-" + compute_digest([(origin.account, origin.repository) for origin in origins])


def _is_caused_by(fault: Fault, other: Fault, upstream: Upstream) -> bool:
    """An upstream fault that a good build has already read needs the same symptom to count."""
    is_new = other.started_at > upstream.last_good_at
    if fault.missed_build or other.missed_build:
        return bool(fault.missed_build and other.missed_build) and is_new and upstream.is_direct
    if other.started_at > min(upstream.read_at, fault.opened_at) + CLOCK_SKEW_SECONDS:
        return False
    if is_new:
        return upstream.is_direct or _are_similar(fault, other)
    return any(column for _, column in fault.symptoms & other.symptoms)


def _are_similar(first: Fault, second: Fault) -> bool:
    """Return whether they have a kind of anomaly or a column in common."""
    kinds, columns = ({symptom[index] for symptom in first.symptoms} for index in (0, 1))
    return any(kind in kinds or (column and column in columns) for kind, column in second.symptoms)
