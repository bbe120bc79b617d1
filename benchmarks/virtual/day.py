"""A day of nightly rebuilds, one sweep and many unrelated queries, and the cost of 30."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from benchmarks.fixtures import BUCKET, create_table_name
from benchmarks.report import Measure, Row, require
from benchmarks.virtual import sweep
from benchmarks.virtual.implementations import PRODUCT, SCRIPTS_WITHOUT_LISTING, Implementation
from benchmarks.virtual.measurements import Usage, count_calls
from benchmarks.virtual.simulation import create_simulation, spread_rebuilds
from profiler.model.names import TableName
from profiler.sandbox import PROJECT
from profiler.sandbox.api import Json
from profiler.sandbox.audit import create_statement_entries
from profiler.sandbox.query_jobs import DATAFORM_ACCOUNT, QueryJob

QUERY_COUNT = 200_000
# Below the quotas, rebuilds and queries are independent, so a sample's usage is scaled up.
SAMPLED_TABLE_COUNT = 100
SAMPLED_QUERY_COUNT = 1000
PRODUCT_WITH_SINK = replace(PRODUCT, uses_sink=True)

_RESULT_TABLE = TableName(PROJECT, "_results", "anon")
_QUERY_MIX = (
    *[("analyst@example.com", "SELECT", _RESULT_TABLE)] * 17,
    ("analyst@example.com", "CREATE_TABLE_AS_SELECT", create_table_name(0, "scratch")),
    ("analyst@example.com", "MERGE", create_table_name(1, "scratch")),
    (DATAFORM_ACCOUNT, "SELECT", _RESULT_TABLE),
)

DAY_COUNT = 30
# List prices in US dollars. docs/benchmarks.md has their sources.
_INSTANCE_SECOND = 0.000024 + 0.0000025 / 2  # one vCPU and 512 MiB, as deploy.sh sets
_REQUEST = _TASK_OPERATION = 0.40 / 10**6
_SCHEDULER_JOB_MONTH = 0.10
_STORAGE_CLASS_A = 0.005 / 1000  # Standard storage in one region
_STORAGE_CLASS_B = 0.0004 / 1000
_STORAGE_GIB_MONTH = 0.02
_DCU_SECOND = 0.089 / 3600
_SOFT_DELETE_DAYS = 7  # a replaced object is billed for this long


def measure_day() -> Iterator[Row]:
    for trigger, product in (("sink", PRODUCT_WITH_SINK), ("audit trigger", PRODUCT)):
        usages = [simulate_day(each) for each in (product, *SCRIPTS_WITHOUT_LISTING)]
        for name, unit, key in (
            ("Requests", "", "requests"),
            ("Billed time", "s", "billed_seconds"),
        ):
            yield Measure(f"{name}, {trigger}", unit, *(own[key] for own in usages)).format_row()


@cache
def simulate_day(implementation: Implementation) -> Usage:
    with create_simulation(implementation) as simulation:
        simulation.add_history(names := simulation.add_tables(SAMPLED_TABLE_COUNT))
        simulation.run_night(spread_rebuilds(names, 4.5 * len(names)))  # 800 an hour
        simulation.get_results(names)
        weighted_usages = [(simulation.usage, sweep.TABLE_COUNT / SAMPLED_TABLE_COUNT)]
        simulation.run_night(entries=_create_query_entries(simulation.clock.now()))
        require(not simulation.sandbox.calls, "no API call for an unrelated query")
        weighted_usages.append((simulation.usage, QUERY_COUNT / SAMPLED_QUERY_COUNT))
    if implementation.scan_spec is None:
        weighted_usages.append((sweep.simulate_sweep().usage, 1))
    total: Usage = defaultdict(float)
    for usage, weight in weighted_usages:
        for key, value in usage.items():
            total[key] += weight * value
    return total


def _create_query_entries(now: float) -> Iterator[Json]:
    queries = itertools.islice(itertools.cycle(_QUERY_MIX), SAMPLED_QUERY_COUNT)
    for index, (account, statement, table) in enumerate(queries):
        job = QueryJob(PROJECT, "US", f"query_{index}", account, {}, now, now, statement, table)
        yield from create_statement_entries(job)


def estimate_monthly_cost() -> Iterator[Row]:
    objects = sweep.simulate_sweep().sandbox.storage.buckets[BUCKET].objects.values()
    mean_gib = sum(len(stored.content) for stored in objects) / len(objects) / 2**30
    usages = map(simulate_day, (PRODUCT, PRODUCT_WITH_SINK))
    bills = [_compute_bill(usage, len(objects), mean_gib) for usage in usages]
    for item in bills[0]:
        yield item, *(f"${bill[item]:,.2f}" for bill in bills)


def _compute_bill(day: Usage, object_count: int, mean_object_gib: float) -> dict[str, float]:
    version_count = object_count + _SOFT_DELETE_DAYS * day["storage.write"]
    daily_costs = {
        "Cloud Run": day["billed_seconds"] * _INSTANCE_SECOND + day["requests"] * _REQUEST,
        "Cloud Tasks": (count_calls(day, "tasks.") + day["task_deliveries"]) * _TASK_OPERATION,
        "Cloud Storage": (
            count_calls(day, "storage.write", "storage.list") * _STORAGE_CLASS_A
            + count_calls(day, "storage.read", "storage.get") * _STORAGE_CLASS_B
            + version_count * mean_object_gib * _STORAGE_GIB_MONTH / DAY_COUNT
        ),
        "Cloud Scheduler": _SCHEDULER_JOB_MONTH / DAY_COUNT,
    }
    daily_costs |= {
        "Total without Dataplex": sum(daily_costs.values()),
        "Dataplex, at one DCU for a minute per job": day["jobs"] * 60 * _DCU_SECOND,
        "Dataplex, at one DCU for each job's duration": day["job_seconds"] * _DCU_SECOND,
    }
    return {item: DAY_COUNT * cost for item, cost in daily_costs.items()}
