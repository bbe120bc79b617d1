"""Opens a table's anomalies, and closes them when the data returns or someone accepts them."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from profiler.anomalies import repairs, table_checks
from profiler.anomalies.grouping import MAX_LISTED_COLUMNS, group_findings, rank_findings
from profiler.anomalies.metric_checks import MetricChecker
from profiler.anomalies.metrics import METRICS
from profiler.anomalies.retention import trim_history
from profiler.anomalies.sources import IncrementSource, ProfileSource
from profiler.anomalies.timeline import DAY, Timeline
from profiler.config.rules import Rule
from profiler.model.anomalies import Anomaly
from profiler.model.history import Acceptance, Build, Finding, History
from profiler.model.names import get_top_level_column

# A mild anomaly is the new normal once it has lasted for both of these.
_MILD_BUILD_COUNT = 3
_MILD_SECONDS = 3 * DAY
_MAX_FINDINGS = 500
_MAX_REASON_LENGTH = 1000


def add_build(history: History, build: Build, rule: Rule) -> History:
    """Return `history` with `build` judged and stored. A build that it has changes nothing."""
    if any(_is_same_build(stored, build) for stored in history.builds):
        return history
    findings = history.findings
    # A build that is older than the latest cannot say what is open now.
    if not history.builds or build.created_at >= history.builds[-1].created_at:
        build, findings = _judge_build(history, build, rule)
    build = replace(build, included_columns=frozenset(), excluded_columns=frozenset())
    builds = tuple(sorted((*history.builds, build), key=lambda each: each.created_at))
    return trim_history(replace(history, builds=builds, findings=findings))


def get_open_anomalies(history: History, rule: Rule) -> tuple[Anomaly, ...]:
    """Return what fails the gate now, strongest first."""
    return group_findings(history.findings) if rule.compare else ()


def accept_anomalies(
    history: History, *, accepted_at: float, reason: str, is_accepted: Callable[[Anomaly], bool]
) -> History:
    """Close the open anomalies that `is_accepted` selects, and make their level the baseline.

    `is_accepted` gets each column's anomaly by itself, so one column of a group can be accepted.
    If it selects nothing, nothing is recorded.
    """
    remaining = tuple(each for each in history.findings if not is_accepted(each.anomaly))
    if len(remaining) == len(history.findings):
        return history
    names = (each.anomaly.column for each in history.findings if is_accepted(each.anomaly))
    columns = tuple(dict.fromkeys(filter(None, names)))[:MAX_LISTED_COLUMNS]
    acceptances = (
        *history.acceptances,
        Acceptance(accepted_at, reason[:_MAX_REASON_LENGTH], columns),
    )
    return trim_history(replace(history, findings=remaining, acceptances=acceptances))


def judge_candidate(history: History, build: Build, rule: Rule) -> tuple[Anomaly, ...]:
    """Return the anomalies that `build`, of a copy of the table, would add to `history`."""
    if not (rule.compare and history.builds):
        return ()
    created_at = max(build.created_at, history.builds[-1].created_at)
    timeline = Timeline(history, replace(build, created_at=created_at), rule, is_candidate=True)
    return group_findings(tuple(_find_anomalies(ProfileSource(timeline))))


def _is_same_build(stored: Build, build: Build) -> bool:
    return stored.job_id == build.job_id and (
        bool(build.job_id) or stored.created_at == build.created_at
    )


def _judge_build(history: History, build: Build, rule: Rule) -> tuple[Build, tuple[Finding, ...]]:
    """Return `build` with its anomalies, and the findings that are open after it."""
    unchanged_since = table_checks.find_unchanged_since(Timeline(history, build, rule))
    build = replace(build, unchanged_since=unchanged_since)
    if not rule.compare:
        return build, ()
    timeline = Timeline(history, build, rule)
    carried = list(_carry_findings(timeline))
    profiles, increments = ProfileSource(timeline), IncrementSource(timeline)
    opened = list(_find_anomalies(profiles))
    # A repair rewrites earlier rows, so the difference from a bad build is not the added rows.
    may_be_repair = len(carried) < len(history.findings) or any(
        finding.anomaly.since is None for finding in history.findings
    )
    if not (opened or may_be_repair) and increments.is_applicable():
        opened += MetricChecker(increments).find_anomalies()
    # A bad build that comes again is one incident, not two.
    if not opened and all(finding.opened_at < build.changed_at for finding in carried):
        repeats = table_checks.check_staleness(timeline), table_checks.check_rollback(timeline)
        opened += filter(None, repeats)
    findings = rank_findings([*carried, *opened])[:_MAX_FINDINGS]
    anomalies = group_findings(findings)
    return replace(build, anomalies=anomalies, has_outlier=timeline.has_outlier), findings


def _find_anomalies(source: ProfileSource) -> Iterator[Finding]:
    if source.timeline.build.is_empty:
        yield from filter(None, [table_checks.check_empty(source.timeline)])
    else:
        yield from table_checks.check_schema(source.timeline)
        if not source.timeline.is_usually_empty:
            yield from MetricChecker(source).find_anomalies()


def _carry_findings(timeline: Timeline) -> Iterator[Finding]:
    """Yield the findings of earlier builds that stay open."""
    build = timeline.build
    last_partition = next((each.partition for each in timeline.comparable_builds), "")
    for finding in timeline.history.findings:
        anomaly = replace(finding.anomaly, since=finding.opened_at)
        if get_top_level_column(anomaly.column or "") in build.excluded_columns:
            continue
        if not anomaly.is_severe and _has_become_normal(timeline, finding):
            continue
        if finding.check in METRICS:
            source = (IncrementSource if finding.is_increment else ProfileSource)(timeline)
            is_present = repairs.is_still_present(source, finding)
        else:
            is_present = table_checks.is_still_present(timeline, finding)
        # Another partition says nothing about this one, but it may have the same fault.
        if anomaly.is_severe and anomaly.partition not in ("", build.partition):
            yield replace(finding, anomaly=anomaly)
            if is_present and anomaly.partition == last_partition:
                yield replace(finding, anomaly=replace(anomaly, partition=build.partition))
        elif is_present is not False:
            yield replace(finding, anomaly=anomaly)


def _has_become_normal(timeline: Timeline, finding: Finding) -> bool:
    return (
        timeline.build.created_at - finding.opened_at >= _MILD_SECONDS
        and timeline.count_builds_since(finding.opened_at) > _MILD_BUILD_COUNT
    )
