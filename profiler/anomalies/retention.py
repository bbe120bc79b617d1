"""What a history keeps: 400 days within a bounded size, and nothing of a protected column."""

from collections.abc import Callable, Iterator, Sequence

import msgspec
from msgspec.structs import replace

from profiler.anomalies.grouping import remove_columns
from profiler.anomalies.timeline import DAY, WINDOW_SIZE
from profiler.model.history import Build, History
from profiler.model.names import get_top_level_column

_RETENTION_SECONDS = 400 * DAY
_COLUMN_RETENTION_SECONDS = 63 * DAY  # two monthly periods, and eight weeks of top values
_RECENT_BUILD_COUNT = 60  # these are kept whole; of older ones, only the last of each day
_MAX_ACCEPTANCES = 100

# Of JSON before compression, so they bound memory too. Together they stay under 8 MiB.
_MAX_COLUMN_BYTES = 6.5 * 2**20  # findings and acceptances count here too
_MAX_OTHER_BYTES = 2**20


def trim_history(history: History) -> History:
    history = replace(history, acceptances=history.acceptances[-_MAX_ACCEPTANCES:])
    baseline_times = {finding.baseline_at for finding in history.findings}
    newest_first = history.builds[::-1]
    kept: dict[int, Build] = {}
    column_bytes, other_bytes = len(msgspec.json.encode(replace(history, builds=()))), 0
    for index in _rank_builds(newest_first, baseline_times):
        build = newest_first[index]
        age = newest_first[0].created_at - build.created_at
        if build.columns:
            column_bytes += len(msgspec.json.encode(build.columns))
            is_needed = index < _RECENT_BUILD_COUNT or build.created_at in baseline_times
            is_expired = age > _COLUMN_RETENTION_SECONDS and not is_needed
            if is_expired or column_bytes > _MAX_COLUMN_BYTES:
                build = replace(build, columns={})
        other_bytes += len(msgspec.json.encode(replace(build, columns={})))
        if other_bytes <= _MAX_OTHER_BYTES or not kept:
            kept[index] = build
    return replace(history, builds=tuple(kept[index] for index in sorted(kept, reverse=True)))


def _rank_builds(builds: Sequence[Build], baseline_times: set[float]) -> Iterator[int]:
    """Yield the indexes of the `builds` to keep, most needed first. `builds` are newest first."""
    ranks = {}
    for index, build in enumerate(builds):
        newer = builds[max(index - 1, 0)]
        age = builds[0].created_at - build.created_at
        if index == 0 or build.created_at in baseline_times:
            ranks[index] = 0
        elif age > _RETENTION_SECONDS and index > WINDOW_SIZE:
            continue  # a table that is rarely built still needs a window
        elif index < _RECENT_BUILD_COUNT or build.created_at // DAY != newer.created_at // DAY:
            ranks[index] = 1
        elif age <= _COLUMN_RETENTION_SECONDS and any(
            each.has_outlier for each in builds[index - 2 : index + 2]
        ):
            ranks[index] = 2  # a move that may recur, with the neighbours that its deltas need
    return iter(sorted(ranks, key=ranks.__getitem__))


def erase_columns(history: History, is_hidden: Callable[[str], bool]) -> History:
    """Return `history` without the columns whose normalized top-level name `is_hidden` selects."""

    def is_erased(name: str | None) -> bool:
        return name is not None and is_hidden(get_top_level_column(name))

    erased = set(filter(is_erased, {name for build in history.builds for name in build.columns}))

    def erase_build(build: Build) -> Build:
        if not erased.isdisjoint(build.columns):
            columns = {name: each for name, each in build.columns.items() if name not in erased}
            build = replace(build, columns=columns)
        anomalies = (remove_columns(anomaly, is_erased) for anomaly in build.anomalies)
        return replace(build, anomalies=tuple(filter(None, anomalies)))

    return replace(
        history,
        builds=tuple(map(erase_build, history.builds)),
        findings=tuple(each for each in history.findings if not is_erased(each.anomaly.column)),
        acceptances=tuple(
            replace(each, columns=tuple(name for name in each.columns if not is_erased(name)))
            for each in history.acceptances
        ),
    )
