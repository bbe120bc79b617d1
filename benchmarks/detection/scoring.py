"""Judges every good and bad build with the default rules, and with the baseline."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

from benchmarks.detection import cases, z_score
from benchmarks.detection.cases import Case, Snapshot
from benchmarks.detection.histories import generate_cases
from benchmarks.detection.sources import SOURCES
from benchmarks.report import Row, format_verdict
from profiler.anomalies import History, add_build, create_build
from profiler.config.rules import Rule

HEADERS = ("Measure", "Builds", "Product", "z-score of 3", "Target", "Result")

CAUGHT = "caught"
FALSE_ALARMS = "good builds with a false alarm"
GATE_FAILURES = "good builds that fail the gate"
REPAIRS = "repairs with an alarm"
TARGETS = {
    (cases.INJECTED, CAUGHT): 85,
    (cases.INJECTED, FALSE_ALARMS): 0.7,
    (cases.INJECTED, GATE_FAILURES): 3,
    (cases.INJECTED, REPAIRS): 5,
    (cases.NEWEST_PARTITION, CAUGHT): 75,
    (cases.NEWEST_PARTITION, FALSE_ALARMS): 1,
    (cases.WHOLE_TABLE, CAUGHT): 60,
    (cases.WHOLE_TABLE, FALSE_ALARMS): 1,
    (cases.REAL_ERRORS, CAUGHT): 85,
    (cases.REAL_ERRORS, FALSE_ALARMS): 0.5,
}

type Score = tuple[bool, bool]  # the product's and the baseline's


def measure_detection() -> Iterator[Row]:
    return score_cases(case for source in SOURCES for case in generate_cases(source))


def score_cases(all_cases: Iterable[Case]) -> Iterator[Row]:
    scores = defaultdict[tuple[str, str], list[Score]](list)
    for case in all_cases:
        for measure, score in _score_case(case):
            scores[case.scenario, measure].append(score)
            if measure in (CAUGHT, FALSE_ALARMS):
                scores[case.scenario, f"{measure}, in {case.name}"].append(score)
    for key in sorted(scores, key=lambda key: ("," in key[1], key)):
        yield _create_row(key, scores[key])


def _score_case(case: Case) -> Iterator[tuple[str, Score]]:
    history = History(table=case.name)
    for index, snapshot in enumerate(case.snapshots):
        earlier = case.snapshots[:index]
        for bad in (each for each in case.bad_builds if each.index == index):
            with_fault = _add_snapshot(history, bad.snapshot)
            is_caught = _score_alarm(with_fault, [*earlier, bad.snapshot])
            yield CAUGHT, is_caught
            if case.scenario != cases.BLOCK_SAMPLE:
                yield f"{CAUGHT}, by kind: {bad.kind}", is_caught
            if case.scenario == cases.INJECTED:
                for repair in case.snapshots[index + 1 : index + 2]:
                    repaired = _add_snapshot(with_fault, repair)
                    yield REPAIRS, _score_alarm(repaired, [*earlier, bad.snapshot, repair])
        history = _add_snapshot(history, snapshot)
        if index >= case.first_scored_index:
            yield from _score_labelled(case, history, [*earlier, snapshot])


def _score_labelled(
    case: Case, history: History, snapshots: Sequence[Snapshot]
) -> Iterator[tuple[str, Score]]:
    if snapshots[-1].label.startswith("error"):
        yield CAUGHT, _score_alarm(history, snapshots)
    elif snapshots[-1].label == "good":
        yield FALSE_ALARMS, _score_alarm(history, snapshots)
        # Nobody accepts anything here, so a real table's deliberate change would stay open.
        if case.scenario != cases.REAL_ERRORS:
            outliers = z_score.find_outliers([each.profile for each in snapshots])
            yield GATE_FAILURES, (bool(history.builds[-1].anomalies), bool(outliers))


def _add_snapshot(history: History, snapshot: Snapshot) -> History:
    build = create_build(
        history.table,
        job_id=str(snapshot.created_at),
        created_at=snapshot.created_at,
        profile=snapshot.profile,
        table_row_count=snapshot.table_row_count,
        sampling_percent=snapshot.sampling_percent,
        partition=snapshot.partition,
    )
    return add_build(history, build, Rule())


def _score_alarm(history: History, snapshots: Sequence[Snapshot]) -> Score:
    """Return whether the latest build raised an alarm that the build before it did not."""
    profiles = [each.profile for each in snapshots]
    new_outliers = z_score.find_outliers(profiles) - z_score.find_outliers(profiles[:-1])
    is_new = any(anomaly.since is None for anomaly in history.builds[-1].anomalies)
    return is_new, bool(new_outliers)


def _create_row(key: tuple[str, str], scores: Sequence[Score]) -> Row:
    product, baseline = (100 * fmean(side) for side in zip(*scores, strict=True))
    cells = (": ".join(key), f"{len(scores):,}", f"{product:.1f}%", f"{baseline:.1f}%")
    if (target := TARGETS.get(key)) is None:
        return (*cells, "-", "-")
    if key[1] == CAUGHT:
        return (*cells, f"at least {target}%", format_verdict(product >= target))
    return (*cells, f"at most {target}%", format_verdict(product <= target))
