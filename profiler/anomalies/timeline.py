"""Selects the earlier builds that a new build is compared with."""

from functools import cached_property
from itertools import pairwise
from statistics import median_high, median_low

from profiler.config.rules import Rule
from profiler.model.history import Build, Finding, History
from profiler.model.names import normalize_column_name

DAY = 86400
WEEK = 7 * DAY
WINDOW_SIZE = 14  # the deltas that set a threshold: two weeks of nightly builds
MIN_BUILD_COUNT = 4  # with fewer earlier builds, nothing is known of what is usual
DUE_FRACTION = 0.9  # a scheduled build comes no sooner than this fraction of the usual gap
TINY_ROW_COUNT = 10  # chance alone can do anything to fewer rows

_RETRY_SECONDS = 1800  # a shorter gap says nothing about the table's schedule


class Timeline:
    """A new build and its history. Every list of builds is newest first."""

    def __init__(
        self, history: History, build: Build, rule: Rule, *, is_candidate: bool = False
    ) -> None:
        self.is_candidate = is_candidate  # a copy's build, whose data may be a little older
        self.history, self.build, self.rule = history, build, rule
        self.earlier_builds = history.builds[::-1]
        self.builds_by_time = {each.created_at: each for each in history.builds}
        self.open_findings: dict[str, list[Finding]] = {}  # by column; "" for the table's own
        for finding in history.findings:
            name = normalize_column_name(finding.anomaly.column or "")
            self.open_findings.setdefault(name, []).append(finding)
        self.has_outlier = False  # set while the new build's metrics are checked
        times = [each.created_at for each in (build, *self.earlier_builds)]
        gaps = [newer - older for newer, older in pairwise(times[: 2 * WINDOW_SIZE])]
        gaps = [gap for gap in gaps if gap > _RETRY_SECONDS]
        # Until it shows otherwise, a table is taken to be built daily.
        self.usual_gap = median_high(gaps + [DAY] * (WINDOW_SIZE // 2 - len(gaps)))

    @cached_property
    def comparable_builds(self) -> list[Build]:
        """The earlier builds that read the same kind of rows, unless the scope has just changed."""
        profiled = [each for each in self.earlier_builds if each.has_profile and not each.is_empty]
        if not any(is_comparable(each, self.build) for each in profiled[:2]):
            return []
        return [each for each in profiled if is_comparable(each, self.build)]

    @cached_property
    def counted_builds(self) -> list[Build]:
        return [each for each in self.earlier_builds if each.table_row_count]

    @cached_property
    def profiled_versions(self) -> list[Build]:
        return self.select_versions(self.comparable_builds)

    @cached_property
    def counted_versions(self) -> list[Build]:
        return self.select_versions(self.counted_builds)

    @cached_property
    def is_usually_empty(self) -> bool:
        latest = self.earlier_builds[: 4 * WINDOW_SIZE]
        return 2 * sum(each.is_empty for each in latest) > len(latest)

    def select_versions(self, builds: list[Build]) -> list[Build]:
        """Return the new build and `builds`, without the reruns and retries of those.

        They move little, so they would make the next scheduled build look unusual.
        """
        versions = [self.build, *builds[:1]]
        min_gap = min(self.build.created_at - versions[-1].changed_at, DAY) / 2
        for build in builds[1:]:
            newer = versions[-1]
            is_rerun = build.changed_at == newer.changed_at and (
                build.partition or not build.is_sampled
            )
            if not is_rerun and newer.created_at - build.created_at >= min_gap:
                versions.append(build)
        return versions

    def count_builds_since(self, timestamp: float) -> int:
        """Count the scheduled builds from `timestamp` on, the new one included."""
        count, due_at = 0, timestamp
        for build in (*self.history.builds, self.build):
            if build.created_at >= due_at:
                count, due_at = count + 1, build.created_at + self.usual_gap / 2
        return count

    def has_grown(self, version_count: int, *, max_fall_count: int = 0) -> bool:
        """Return whether the table mostly gained rows in its last `version_count` versions."""
        counts = [each.table_row_count or 0 for each in self.counted_versions[1:]]
        growths = [newer - older for newer, older in pairwise(counts[: version_count + 1])]
        if len(growths) < min(version_count, 2 * WINDOW_SIZE) / 2:
            return False
        return sum(growth < 0 for growth in growths) <= max_fall_count and median_low(growths) > 0


def is_comparable(old: Build, new: Build) -> bool:
    """Return whether both jobs drew from the same rows, or from partitions of the same grain."""
    if not (old.has_profile and new.has_profile) or old.is_incremental or new.is_incremental:
        return False
    return (old.filter_hash, len(old.partition)) == (new.filter_hash, len(new.partition))
