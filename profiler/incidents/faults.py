"""Opens and closes the faults in one table's state document. It makes no API call."""

from collections.abc import Iterator

from profiler.config.rules import Rules
from profiler.incidents import schedules
from profiler.model.anomalies import Anomaly
from profiler.model.formatting import format_timestamp
from profiler.model.history import History
from profiler.model.incidents import Fault, Schedule
from profiler.model.names import TableName
from profiler.model.resources import Table
from profiler.planning import write_log
from profiler.state.document import TableState, TableSummary

MAX_RUN_SECONDS = 6 * schedules.HOUR  # builds that are due this close may belong to one run


def is_monitored(name: TableName, rules: Rules, table: Table | None = None) -> bool:
    is_opted_out = table and (table.type != "TABLE" or table.is_opted_out)
    return rules.get_rule(name).compare and not (is_opted_out or rules.get_skip_reason(name))


def record_builds(state: TableState, table: Table | None, rules: Rules) -> None:
    """Learn from the builds since the last pass, which also end a missed build."""
    if not is_monitored(state.table, rules, table):
        for fault in state.faults:
            fault.is_closed = True
        state.schedule = None
        return
    times = [w.ended_at for w in state.writes if w.kind != "ddl" and not w.is_unfinished]
    if table and not write_log.is_change_reported(state, table, rules):
        times.append(state.change.latest)
    if not (times := sorted(time for time in times if time > state.built_at)):
        return
    for time in times:
        if time >= max(state.build_times, default=0) + schedules.MIN_BUILD_GAP_SECONDS:
            state.build_times = [*state.build_times, time][-schedules.MAX_BUILD_TIMES :]
    state.built_at, state.is_retired = times[-1], False
    state.schedule = schedules.learn_schedule(state.build_times)
    if missed_build := find_missed_build(state):
        missed_build.is_closed = True


def get_schedule(state: TableState | TableSummary, rules: Rules) -> Schedule | None:
    max_age_hours = rules.get_rule(state.table).max_age_hours
    if state.is_retired or max_age_hours == 0 or not is_monitored(state.table, rules):
        return None
    if max_age_hours is None or not state.built_at:
        return state.schedule
    deadline = state.built_at + max_age_hours * schedules.HOUR
    return Schedule(deadline, deadline)


def needs_check(state: TableState | TableSummary, rules: Rules, now: float) -> bool:
    """Return whether the table has a fault, or may be missing a build."""
    schedule = get_schedule(state, rules)
    return state.has_faults or (schedule is not None and schedule.expected_at <= now)


def find_missed_build(state: TableState) -> Fault | None:
    return next((fault for fault in state.open_faults if fault.missed_build), None)


def record_missed_build(state: TableState, table: Table | None, rules: Rules, now: float) -> None:
    """`table` is None if it is gone. It is read because its event may have been lost."""
    if table:
        write_log.record_table_change(state, table, rules, now)
    record_builds(state, table, rules)
    schedule, fault = get_schedule(state, rules), find_missed_build(state)
    # A pipeline may drop a table and create it again, so that counts only once a build is due.
    is_missed = schedule and now >= (schedule.deadline if table else schedule.expected_at)
    is_building = table and any(write.is_unfinished for write in state.writes)
    if not (schedule and is_missed and is_monitored(state.table, rules, table)):
        if fault:
            fault.is_closed = True
        return
    if not fault and not is_building:
        expected_at = schedule.expected_at
        fault = Fault(expected_at, expected_at, state.built_at, waiting_since=now)
        state.faults.append(fault)
    if fault:
        last_build = f"the last build ended at {format_timestamp(state.built_at)}"
        overdue = f"a build was due at {format_timestamp(fault.started_at)}, and {last_build}"
        fault.missed_build = (
            Anomaly("overdue", overdue, is_severe=True)
            if table
            else Anomaly("dropped", f"the table is gone; {last_build}", is_severe=True)
        )


def record_anomalies(state: TableState, history: History, now: float) -> None:
    """Keep one fault for each build that has opened anomalies which are still open."""
    state.judged_at = history.builds[-1].created_at if history.builds else 0
    symptoms: dict[float, set[tuple[str, str]]] = {}
    for finding in history.findings if state.anomalies else ():
        anomaly = finding.anomaly
        symptoms.setdefault(finding.opened_at, set()).add((anomaly.kind, anomaly.column or ""))
    for fault in state.open_faults:
        if not fault.missed_build:
            fault.symptoms = frozenset(symptoms.pop(fault.opened_at, ()))
            fault.is_closed = not fault.symptoms
            if fault.parent and not fault.is_closed:  # its root may have been repaired
                fault.waiting_since = fault.waiting_since or now
    for opened_at in sorted(symptoms):
        build_times = (build.created_at for build in history.builds)
        judged_at = max((time for time in build_times if time < opened_at), default=0)
        later_writes = (time for time in list_write_times(state) if judged_at < time <= opened_at)
        started_at = min(later_writes, default=opened_at)
        last_good_at = find_write_time(state, judged_at)
        state.faults.append(
            Fault(
                opened_at,
                started_at,
                last_good_at,
                frozenset(symptoms[opened_at]),
                waiting_since=now,
            )
        )


def remove_closed_faults(state: TableState) -> None:
    """A fault that closed while it was waiting stays until it has an incident."""
    if not state.held_outcomes:
        state.faults = [f for f in state.faults if not f.is_closed or f.waiting_since]


def list_write_times(state: TableState) -> Iterator[float]:
    yield from (write.ended_at for write in state.writes)
    yield from filter(None, (*state.build_times, state.built_at))


def find_write_time(state: TableState, before: float) -> float:
    """Return when the data that the table held at `before` was written; `before` if unknown."""
    return max((time for time in list_write_times(state) if time <= before), default=before)
