"""Runs one implementation against its own sandbox in virtual time, one night at a time."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

from cloudevents.http import from_http
from google.api_core.exceptions import GoogleAPICallError

from benchmarks import fixtures
from benchmarks.report import require
from benchmarks.virtual.implementations import PRODUCT, Implementation
from benchmarks.virtual.measurements import RebuildResult, Usage, round_billed_seconds
from benchmarks.virtual.runtime import SimulationClock, get_client_cpu_seconds, use_direct_transport
from profiler.errors import ProfilerError
from profiler.model.names import ProjectRegion, TableName
from profiler.sandbox import PROJECT, Sandbox
from profiler.sandbox.api import Json
from profiler.sandbox.audit import create_sweep_headers, deliver_entry
from profiler.sandbox.behaviour import Timing
from profiler.sandbox.scans import StoredScan
from profiler.sandbox.warehouse import Rows

HOUR = 3600
DAY = 24 * HOUR
NIGHT_COUNT = 20
EVENT_DELAY_SECONDS = 2
# A timer that is due after the deadline is billed as one read of the table's state.
TIMER_BILLED_SECONDS = 0.1

type Schedule = Sequence[tuple[float, TableName]]  # rebuilds, by their offset in seconds
type RowSource = Callable[[int], str | Rows]  # by the index of the build


def spread_rebuilds(names: Sequence[TableName], seconds: float) -> Schedule:
    return [(seconds * index / len(names), name) for index, name in enumerate(names)]


class Simulation:
    """`usage`, `logs` and the sandbox's calls and tasks describe the latest `run_night`."""

    def __init__(
        self, implementation: Implementation, sandbox: Sandbox, clock: SimulationClock
    ) -> None:
        self.sandbox = sandbox
        self.clock = clock
        self.started_at = clock.now()
        self.usage: Usage = defaultdict(float)
        self.logs: list[tuple[float, Mapping[str, object]]] = []
        self._implementation = implementation
        self._row_sources: dict[TableName, RowSource] = {}
        self._regions: dict[TableName, ProjectRegion] = {}
        self._build_counts: defaultdict[TableName, int] = defaultdict(int)
        self._handle_event = implementation.create_handler(
            sandbox, lambda entry: self.logs.append((clock.now(), entry))
        )
        sandbox.tasks.deliver = lambda task: self._post_event(task.headers, task.body)

    def add_tables(
        self,
        count: int,
        dataset_prefix: str = "mart",
        *,
        region: ProjectRegion = fixtures.DEFAULT_REGION,
        rows: RowSource | None = None,
        properties: Json | None = None,
    ) -> list[TableName]:
        """Add tables without a scan. `add_history` creates their scans in `region`."""
        names = [fixtures.create_table_name(index, dataset_prefix) for index in range(count)]
        location = "US" if region.region == fixtures.DEFAULT_REGION.region else region.region
        for index, name in enumerate(names):
            orders = partial(fixtures.build_orders_query, index % fixtures.VARIANT_COUNT)
            self._row_sources[name] = rows or orders
            self._regions[name] = region
            self.sandbox.bigquery.rebuild(
                name, self._row_sources[name](0), location=location, properties=properties
            )
        return names

    def add_history(
        self, *groups: Sequence[TableName], template_count: int = 10, import_interval: int = 20
    ) -> None:
        """Give each table a scan, and for the product a history of NIGHT_COUNT builds.

        The product imports the jobs of each group's first `template_count` tables, on the last
        night and every `import_interval` nights before it. The other tables are copies of those.
        """
        spec = self._implementation.scan_spec
        copies: dict[TableName, list[TableName]] = {}
        scans: dict[TableName, StoredScan] = {}
        for group in groups:
            for index, name in enumerate(group if spec else group[:template_count]):
                scans[name] = fixtures.add_scan(self.sandbox, name, self._regions[name], spec)
                copies[name] = list(group[index + template_count :: template_count])
        if spec:
            return
        for remaining_nights in reversed(range(NIGHT_COUNT)):
            if remaining_nights % import_interval == 0:
                self.run_night(spread_rebuilds(list(scans), 5 * len(scans)))
            else:
                self._profile_without_events(scans)
        for template, names in copies.items():
            fixtures.copy_table(self.sandbox, scans[template], names)
            self._row_sources |= dict.fromkeys(names, self._row_sources[template])
            self._build_counts |= dict.fromkeys(names, NIGHT_COUNT)

    def run_night(
        self,
        schedule: Schedule = (),
        *,
        entries: Iterable[Json] = (),
        has_sweep: bool = False,
        drain_seconds: float = 2 * HOUR,
    ) -> None:
        """Start a day after the last night, and stop `drain_seconds` after the last rebuild."""
        self._start_night()
        self.usage, self.logs = defaultdict(float), []
        self.sandbox.calls.clear()
        self.sandbox.tasks.tasks.clear()
        last_offset = max((offset for offset, _ in schedule), default=0)
        self.clock.deadline = self.started_at + last_offset + drain_seconds
        for offset, name in schedule:
            self.clock.call_at(self.started_at + offset, partial(self._rebuild_table, name))
        self._send_entries(entries)
        if has_sweep:
            self._post_event(create_sweep_headers(), b"{}")
        self.clock.finish()
        self.clock.sleep_until(self.clock.deadline)  # the short script leaves its jobs running
        self._record_usage()

    def get_results(self, names: Iterable[TableName]) -> list[RebuildResult]:
        """Raise `WorkNotDoneError` unless each table's last rebuild is profiled and published."""
        tables = self.sandbox.bigquery.tables
        labelled_at: dict[TableName, float] = {}
        for call in self.sandbox.calls:
            is_patch = call.name == "bigquery.patch" and call.status == 200
            if is_patch and call.called_at >= tables[name := TableName(*call.path)].written_at:
                labelled_at.setdefault(name, call.called_at)
        scans = {scan.table: scan for scan in self.sandbox.dataplex.scans}
        results = []
        for name in names:
            require(name in scans, f"a scan of {name}")
            scan, table = scans[name], tables[name]
            jobs = [job for job in scan.jobs if job.created_at >= self.started_at]
            end_times = [j.ended for j in jobs if j.has_succeeded and j.source is table and j.ended]
            require(end_times, f"a profile of the last rebuild of {name}")
            require(table.labels == fixtures.get_published_labels(scan), f"labels on {name}")
            results.append(RebuildResult(table.written_at, labelled_at[name], end_times[0], jobs))
        return results

    def _start_night(self) -> None:
        self.started_at += DAY
        self.clock.sleep_until(self.started_at)

    def _profile_without_events(self, scans: Mapping[TableName, StoredScan]) -> None:
        self._start_night()
        for name, scan in scans.items():
            self._rebuild_table(name, labels=fixtures.get_published_labels(scan))
        self.clock.sleep_until(self.started_at + 10)
        for scan in scans.values():
            self.sandbox.dataplex.start_job(scan)

    def _record_usage(self) -> None:
        usage = self.usage
        for call in self.sandbox.calls:
            usage[call.name] += 1
        tasks = self.sandbox.tasks.tasks.values()
        timer_count = sum(task.due > self.clock.deadline for task in tasks)
        usage["requests"] += timer_count
        usage["billed_seconds"] += timer_count * TIMER_BILLED_SECONDS
        usage["task_deliveries"] = timer_count + sum(task.attempts for task in tasks)
        for job in (job for scan in self.sandbox.dataplex.scans for job in scan.jobs):
            if job.ended and job.created_at >= self.started_at:
                usage["jobs"] += 1
                usage["job_seconds"] += job.ended - job.created_at

    def _rebuild_table(self, name: TableName, labels: dict[str, str] | None = None) -> None:
        """A rebuild that keeps its `labels` is from before the deployment, and sends no event."""
        rows = self._row_sources[name](self._build_counts[name])
        self._build_counts[name] += 1
        entries = self.sandbox.bigquery.rebuild(name, rows, labels=labels)
        self._send_entries(() if labels else entries)

    def _send_entries(self, entries: Iterable[Json]) -> None:
        for event in filter(None, map(self._implementation.create_event, entries)):
            deliver = partial(deliver_entry, event, self._post_event, self.clock)
            self.clock.call_at(self.clock.now() + EVENT_DELAY_SECONDS, deliver)

    def _post_event(self, headers: Mapping[str, str], body: bytes) -> int:
        """Bill the virtual duration, plus the CPU time, which the virtual clock omits."""
        started_at, cpu_seconds = self.clock.now(), get_client_cpu_seconds()
        try:
            event = from_http(dict(headers), body)
            self._handle_event(event["type"], event.data)
        except ProfilerError, GoogleAPICallError:
            return 500
        finally:
            seconds = self.clock.now() - started_at + get_client_cpu_seconds() - cpu_seconds
            self.usage["requests"] += 1
            self.usage["billed_seconds"] += round_billed_seconds(seconds)
        return 200


@contextmanager
def create_simulation(
    implementation: Implementation = PRODUCT,
    job_seconds: float | None = None,
    start_at: float = 1_800_000_000,
) -> Iterator[Simulation]:
    """If `job_seconds` is None, each job takes from 1 to 5 minutes."""
    clock, rng = SimulationClock(start_at), random.Random(0)
    timing = Timing(call_seconds=0.05, operation_seconds=3)
    timing.job_seconds = lambda: job_seconds or rng.uniform(60, 300)
    with Sandbox(clock=clock, timing=timing) as sandbox, use_direct_transport(sandbox):
        sandbox.storage.add_bucket(PROJECT, fixtures.BUCKET)
        sandbox.bigquery.script_lag = 0.5
        yield Simulation(implementation, sandbox, clock)
