"""Nightly runs through the product's incident code and state store, with given verdicts.

A night of 800 tables takes the whole handler about a minute, which is too slow for hundreds of
faults. So Dataplex, the detector and HTTP are left out: the job queue is modelled here.
"""

import heapq
import itertools
import random
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, cast

from benchmarks.virtual.incidents_warehouse import InjectedFault, Model
from profiler.clients.storage import StoredObject
from profiler.clock import Clock
from profiler.config.rules_file import parse_rules
from profiler.config.settings import Settings
from profiler.context import Context
from profiler.incidents import faults, tasks
from profiler.incidents.grouping import FaultGrouper
from profiler.incidents.store import IncidentStore
from profiler.model.anomalies import Anomaly
from profiler.model.history import Build, Finding, History
from profiler.model.names import TableName
from profiler.model.outcomes import Report
from profiler.model.tasks import IncidentTask, ProfileRequest
from profiler.model.writes import Write
from profiler.planning import write_log
from profiler.sandbox import PROJECT

if TYPE_CHECKING:
    from profiler.clients import CloudClients

DAY = 86400
START = 1_800_000_000
RUNS_PER_SECOND = 0.48  # of the run queue
JOB_SECONDS = (60, 300)


class _MemoryStorage:
    """Tasks run one at a time here, so no write can conflict."""

    def __init__(self) -> None:
        self.objects: dict[str, tuple[bytes, Mapping[str, str]]] = {}

    def read_object(self, bucket: str, name: str) -> StoredObject | None:
        return StoredObject(self.objects[name][0], 1) if name in self.objects else None

    def write_object(
        self, bucket: str, name: str, content: bytes, generation: int, metadata: dict[str, str]
    ) -> int:
        self.objects[name] = content, metadata
        return 1

    def delete_object(self, bucket: str, name: str, generation: int) -> None:
        del self.objects[name]

    def list_objects(self, bucket: str, prefix: str, **_: object) -> dict[str, Mapping[str, str]]:
        return {name: each[1] for name, each in self.objects.items() if name.startswith(prefix)}


class Runs(Clock):
    def __init__(self, models: list[Model], injected: list[InjectedFault], seed: int) -> None:
        self.entries: list[tuple[float, dict[str, object]]] = []  # the log
        self.flagged_builds: list[tuple[float, TableName, InjectedFault]] = []  # the newest
        self.openers: dict[str, tuple[float, InjectedFault]] = {}  # by incident
        self._models, self._injected, self._generator = models, injected, random.Random(seed)
        self._agenda: list[tuple[float, int, Callable[[], None]]] = []
        self._now, self._order, self._task_names = float(START), itertools.count(), set[object]()
        self._opened_times: dict[tuple[TableName, InjectedFault], float] = {}
        self._causes: dict[tuple[TableName, float], InjectedFault] = {}  # by `Fault.opened_at`

        def get_table(name: TableName) -> None:
            """Nothing is known of a source's modification time, which is the worse case."""

        bigquery = SimpleNamespace(get_table=get_table)
        cloud = SimpleNamespace(project=PROJECT, storage=_MemoryStorage(), bigquery=bigquery)
        environ = {"PROJECT_ID": PROJECT, "PROFILER_STATE_BUCKET": "state"}
        self._context = Context(
            Settings.read(environ, ("PROJECT_ID",)),
            parse_rules("defaults.max_age_hours = 0"),
            cast("CloudClients", cloud),
            self,
            self._log,
        )

    def now(self) -> float:
        return self._now

    def run_night(self, night: int) -> None:
        next_run_at = 0.0
        for model in self._models:
            ended_at = START + night * DAY + model.end_offset
            self._call_at(ended_at + 12, partial(self._record_write, model, ended_at))
            if model.is_profiled:
                next_run_at = max(next_run_at + 1 / RUNS_PER_SECOND, ended_at + 13)
                judged_at = next_run_at + self._generator.uniform(*JOB_SECONDS)
                self._call_at(judged_at, partial(self._judge, model.name, night, next_run_at))
        while self._agenda:
            self._now, _, action = heapq.heappop(self._agenda)
            action()
        store = IncidentStore(self._context)
        for incident_id in store.list_record_ids():
            if record := store.load_record(incident_id).value:
                opened_at = record.fault.opened_at
                self.openers[incident_id] = opened_at, self._causes[record.table, opened_at]

    def _record_write(self, model: Model, ended_at: float) -> None:
        store, sources = self._context.store, tuple(model.sources)
        if model.uses_temporary_table:
            stored = store.load_state(TableName(PROJECT, f"_script{next(self._order)}", "staged"))
            write_log.record_write(stored.value, Write(ended_at - 5, source_tables=sources))
            store.save_state(stored)
            sources = (stored.value.table,)
        stored = store.load_state(model.name)
        write = Write(ended_at, "rebuild", requests_job=model.is_profiled, source_tables=sources)
        write_log.record_write(stored.value, write)
        stored.value.profile.request = ProfileRequest(has_write=True) if model.is_profiled else None
        faults.remove_closed_faults(stored.value)
        faults.record_builds(stored.value, None, self._context.rules)
        store.save_state(stored)

    def _judge(self, name: TableName, night: int, job_created_at: float) -> None:
        context, store = self._context, self._context.store
        stored, history = store.load_state(name), store.load_history(name)
        state, former_ids = stored.value, stored.value.incident_ids
        causes = [each for each in self._injected if night in each.nights and name in each.flagged]
        findings = []
        for cause in causes:
            opened_at = self._opened_times.setdefault((name, cause), job_created_at)
            self._causes[name, opened_at] = cause
            kind, column = cause.flagged[name]
            findings.append(Finding(Anomaly(kind, kind, column or None), kind, opened_at, 0))
        state.anomalies = tuple(finding.anomaly for finding in findings)
        build = Build("job", job_created_at, 1, anomalies=state.anomalies)
        builds = (*history.value.builds[-3:], build)
        history.value = History(table=str(name), builds=builds, findings=(*findings,))
        store.save_history(name, history)
        faults.record_anomalies(state, history.value, self._now)
        state.profile.request = None
        if causes:
            self.flagged_builds.append((self._now, name, causes[-1]))
            FaultGrouper(IncidentStore(context), context.rules, self._now).assign_faults(state)
        store.save_state(stored)
        self._enqueue(tasks.create_follow_ups(state, former_ids, context.rules, self._now))

    def _enqueue(self, follow_ups: Iterable[IncidentTask]) -> None:
        for task in follow_ups:
            if task not in self._task_names:
                self._task_names.add(task)
                self._call_at(task.due_at, partial(self._execute_task, task))

    def _execute_task(self, task: IncidentTask) -> None:
        self._enqueue(tasks.execute_incident_task(task, self._context))

    def _call_at(self, timestamp: float, action: Callable[[], None]) -> None:
        heapq.heappush(self._agenda, (timestamp, next(self._order), action))

    def _log(self, report: Report) -> None:
        self.entries.append((self._now, report.to_log_entry()))
