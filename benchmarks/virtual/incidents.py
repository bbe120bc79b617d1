"""Grouping and missed builds on generated warehouses of 800 tables, beside three baselines."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import mean, median

from benchmarks.report import Measure, Row, create_headers, require
from benchmarks.virtual import incidents_schedules as schedules
from benchmarks.virtual.incidents_handler import measure_handler
from benchmarks.virtual.incidents_runs import Runs
from benchmarks.virtual.incidents_warehouse import InjectedFault, generate_faults, generate_models
from profiler.model.names import TableName

HEADERS = create_headers("Each build", "Schema, 5 hours", "TestGen")
SEEDS = range(3)
FAULTY_NIGHTS = range(1, 21)
FAULTS_PER_NIGHT = 3
SCHEMA_WINDOW_SECONDS = 5 * 3600


@dataclass
class Alert:
    root: TableName
    cause: InjectedFault  # of the build that opened it


def measure_incidents() -> Iterator[Row]:
    yield from _measure_grouping(1, "")
    yield from _measure_grouping(0.9, "With a tenth of the bad builds undetected: ")
    yield from _measure_missed_builds()
    yield from measure_handler()


def _measure_grouping(detection_ratio: float, prefix: str) -> Iterator[Row]:
    product, each_build, by_schema = list[Alert](), list[Alert](), list[Alert]()
    delays: list[float] = []
    for seed in SEEDS:
        runs = _run_warehouse(seed, detection_ratio)
        product += _list_product_alerts(runs, delays)
        each_build += [Alert(table, cause) for _, table, cause in runs.flagged_builds]
        by_schema += _group_by_schema(runs)
    faults = {alert.cause for alert in each_build}
    spreading = {fault for fault in faults if len(fault.flagged) > 1}
    rooted = {fault for fault in faults if fault.origin in fault.flagged}

    def count_alerts(alerts: list[Alert]) -> float:
        return sum(alert.cause in spreading for alert in alerts) / len(spreading)

    def get_root_percent(alerts: list[Alert]) -> float:
        relevant = [alert for alert in alerts if alert.cause in rooted]
        return 100 * mean(alert.root == alert.cause.origin for alert in relevant)

    def count_merged(alerts: list[Alert]) -> int:
        """A merged fault has no alert of its own."""
        return len(faults - {alert.cause for alert in alerts})

    def measure(name: str, unit: str, score: Callable[[list[Alert]], float]) -> Measure:
        return Measure(
            prefix + name, unit, score(product), score(each_build), score(by_schema), None
        )

    name = f"Alerts for one fault that spreads ({len(spreading)} faults)"
    yield measure(name, "", count_alerts).compare_with_maximum(1.2)
    name = f"Alerts that name the true root, if it is flagged ({len(rooted)} faults)"
    yield measure(name, "%", get_root_percent).compare_with_minimum(95)
    yield measure(
        f"Independent faults merged, of {len(faults)}", "", count_merged
    ).compare_with_maximum(0)
    name = "From the first flagged job's start to its alert, median"
    yield Measure(prefix + name, "min", median(delays) / 60, None, None, None).format_row()


def _run_warehouse(seed: int, detection_ratio: float) -> Runs:
    generator = random.Random(seed)
    models = generate_models(generator)
    runs = Runs(
        models,
        [*generate_faults(models, FAULTY_NIGHTS, FAULTS_PER_NIGHT, detection_ratio, generator)],
        seed,
    )
    for night in range(FAULTY_NIGHTS.stop + 3):
        runs.run_night(night)
    counts = Counter(entry["message"] for _, entry in runs.entries)
    require(counts.keys() == {"incident opened", "incident resolved"}, "no error in the log")
    require(counts["incident opened"] == counts["incident resolved"], "every incident to end")
    return runs


def _list_product_alerts(runs: Runs, delays: list[float]) -> Iterator[Alert]:
    for logged_at, entry in runs.entries:
        if entry["message"] == "incident opened":
            opened_at, cause = runs.openers[str(entry["incident"])]
            delays.append(logged_at - opened_at)
            yield Alert(TableName.parse(str(entry["table"])), cause)


def _group_by_schema(runs: Runs) -> Iterator[Alert]:
    """The first flagged table of a group is taken as its root."""
    opened_times = defaultdict[str, float](float)
    for flagged_at, table, cause in runs.flagged_builds:
        if flagged_at > opened_times[table.dataset] + SCHEMA_WINDOW_SECONDS:
            opened_times[table.dataset] = flagged_at
            yield Alert(table, cause)


def _measure_missed_builds() -> Iterator[Row]:
    rules = (schedules.list_product_deadlines, schedules.list_testgen_deadlines)
    product, testgen = (schedules.score_rule(rule, seed=0) for rule in rules)

    def measure(name: str, unit: str, value: Callable[[schedules.Score], float]) -> Measure:
        return Measure(name, unit, value(product), None, None, value(testgen))

    def get_delay_hours(score: schedules.Score, schedule: str) -> float:
        return mean(delay for each, delay in score.delays if each == schedule) / 3600

    name = f"Missed builds reported, of {product.miss_count:,}"
    yield measure(name, "%", lambda s: 100 * len(s.delays) / s.miss_count).compare_with_minimum(95)
    name = "False alarms in 100 table-days"
    yield measure(
        name, "", lambda s: 100 * s.false_alarm_count / s.table_days
    ).compare_with_maximum(0.2)
    name = "Mean delay, nightly tables"
    yield measure(name, "h", lambda s: get_delay_hours(s, "nightly")).compare_with_maximum(6)
    name = "Mean delay, weekday-only tables"
    limit = get_delay_hours(testgen, "weekdays") / 2
    yield measure(name, "h", lambda s: get_delay_hours(s, "weekdays")).compare_with_maximum(limit)
