"""Compares two tables' profiles, and judges B's as if it were A's next build."""

from msgspec import Struct
from msgspec.structs import replace

from profiler import anomalies
from profiler.anomalies.timeline import MIN_BUILD_COUNT, Timeline
from profiler.cli.diff.columns import describe_differences
from profiler.cli.diff.operands import Operand
from profiler.cli.diff.results import ColumnDiff, DiffState, ProfileSummary, TableDiff
from profiler.cli.profile_reader import (
    ProfileReader,
    ShownColumn,
    get_sampling_percent,
    require_profile,
)
from profiler.context import Context
from profiler.errors import PermanentError
from profiler.judging import create_job_build
from profiler.model.formatting import format_timestamp
from profiler.model.history import Build, History
from profiler.model.names import get_top_level_column, normalize_column_name
from profiler.model.outcomes import to_anomaly_entry
from profiler.model.resources import Job


class MissingProfileError(PermanentError):
    """The table has no profile yet."""


class Side(ProfileReader):
    """A or B. All the sides of one command share `context`, and so its listing of scans."""

    def __init__(self, context: Context, operand: Operand) -> None:
        super().__init__(context, operand.table)
        self.operand = operand

    @property
    def is_empty(self) -> bool:
        """An empty table gets no job, so no job describes it."""
        return self.table.is_empty and self.operand.created_before is None

    @property
    def latest_job_id(self) -> str | None:
        job = self.desired.latest_successful_job
        return job.id if job else None

    def read_selected_job(self) -> Job:
        name, created_before = self.table.name, self.operand.created_before
        # The state document names the latest job, which saves a listing for each table.
        job_id = self.latest_job_id if created_before is None else None
        if job_id and (latest := self.read_job(job_id)):
            return latest
        if not (jobs := [job for job in self.list_jobs() if job.has_succeeded]):
            raise MissingProfileError(f"{name} has no profile yet. {self.get_advice()}")
        for job in jobs:
            if created_before is None or job.created_at < created_before:
                return self.read_job(job.id) or job
        raise PermanentError(
            f"{name} has no profile as early as {self.operand.date_text}. "
            f"Its oldest is of {format_timestamp(jobs[-1].created_at)}."
        )

    def find_build(self, job: Job) -> Build | None:
        return next((b for b in self.table_plan.history.builds if b.job_id == job.id), None)


class _Judgement(Struct, frozen=True):
    state: DiffState | None = None  # None if there is no anomaly
    reason: str = ""
    anomalies: tuple[anomalies.Anomaly, ...] = ()


def compare_tables(a: Side, b: Side, *, values: bool) -> TableDiff:
    for side in (a, b):
        if side.hidden_reason:
            name = side.table.name
            raise PermanentError(f"The metrics of {name} are hidden. {side.hidden_reason}")
    if a.is_empty and b.is_empty:
        return TableDiff(b.table.name.table, "unchanged", "Both tables are empty.")
    if b.is_empty:
        candidate = anomalies.create_empty_build(b.observation.now)
        judgement = _judge_build(a, b, candidate)
        return _create_diff(b, replace(judgement, reason=judgement.reason or "B is empty."))
    if a.is_empty:
        return TableDiff(b.table.name.table, "different", "A is empty, and B has rows.")
    job_a, job_b = a.read_selected_job(), b.read_selected_job()
    summary_a, summary_b = _summarize_profile(a, job_a), _summarize_profile(b, job_b)
    if summary_b.stale and b.operand.created_before is None:
        reason = f"{b.table.name} has changed since its latest profile. {b.get_advice()}"
        judgement = _Judgement("unjudged", reason)
    else:
        judgement = _judge_build(a, b, _create_candidate(a, b, job_b))
    columns, excluded_names = _compare_columns(a, job_a, b, job_b, values=values)
    diff = replace(
        _create_diff(b, judgement),
        a=summary_a,
        b=summary_b,
        columns=columns,
        left_out=excluded_names,
    )
    is_equal = summary_a.rows == summary_b.rows and not diff.differing_columns
    return replace(diff, state="unchanged") if is_equal and not judgement.state else diff


def _create_diff(b: Side, judgement: _Judgement) -> TableDiff:
    entries = list(map(to_anomaly_entry, judgement.anomalies))
    return TableDiff(b.table.name.table, judgement.state or "different", judgement.reason, entries)


def _create_candidate(a: Side, b: Side, job: Job) -> Build:
    """Return the build of `job` under A's name, which salts the hashes of top values."""
    observation = replace(b.observation, table=replace(b.table, name=a.table.name))
    build = create_job_build(job, observation)
    # A sampled job does not report the table's row count, so B's history supplies it.
    if stored := b.find_build(job):
        build = replace(build, row_count=stored.row_count, table_row_count=stored.table_row_count)
    return build


def _judge_build(a: Side, b: Side, candidate: Build) -> _Judgement:
    """A's rule applies, since B's normally has `compare = false`."""
    rule = a.observation.rule
    if not rule.compare:
        return _Judgement("skipped", f"The rule of {a.table.name} has compare = false.")

    def is_hidden(column: str) -> bool:
        return a.is_hidden(column) or b.is_hidden(column)

    history = anomalies.erase_columns(_select_history(a), is_hidden)
    if not history.builds:
        return _Judgement("unjudged", f"{a.table.name} has no history. {a.get_advice()}")
    columns = {name: each for name, each in candidate.columns.items() if not is_hidden(name)}
    candidate = replace(candidate, columns=columns)
    if found := anomalies.judge_candidate(history, candidate, rule):
        return _Judgement("anomalous", anomalies=found)
    comparable_count = len(Timeline(history, candidate, rule).comparable_builds)
    if candidate.is_empty or comparable_count >= MIN_BUILD_COUNT:
        return _Judgement()
    if comparable_count:
        reason = f"A has fewer than {MIN_BUILD_COUNT} builds, so only fixed limits were checked."
        return _Judgement(reason=reason)
    return _Judgement(reason="The jobs of A and B read different rows, so no column was judged.")


def _select_history(side: Side) -> History:
    history, created_before = side.table_plan.history, side.operand.created_before
    if created_before is None:
        return history
    return replace(
        history,
        builds=tuple(each for each in history.builds if each.created_at < created_before),
        findings=tuple(each for each in history.findings if each.opened_at < created_before),
    )


def _compare_columns(
    a: Side, job_a: Job, b: Side, job_b: Job, *, values: bool
) -> tuple[list[ColumnDiff], list[str]]:
    """Return the columns that can be compared, and the names of the excluded ones."""
    profile_a, profile_b = require_profile(job_a), require_profile(job_b)
    row_counts = profile_a.row_count, profile_b.row_count
    columns_a = {normalize_column_name(each.name): each for each in a.select_columns(profile_a)}
    columns_b = {normalize_column_name(each.name): each for each in b.select_columns(profile_b)}
    unread_a, unread_b = _find_unread_columns(a, job_a), _find_unread_columns(b, job_b)
    exclusions = (*a.desired.exclusions, *b.desired.exclusions)
    excluded_names = {normalize_column_name(name): name for name in exclusions}
    diffs = []
    for key, column in (columns_a | columns_b).items():
        column_a, column_b = columns_a.get(key), columns_b.get(key)
        # A column that a job did not read may nevertheless exist in its table.
        parent = get_top_level_column(key)
        is_unread = (not column_a and parent in unread_a) or (not column_b and parent in unread_b)
        if is_unread or a.is_hidden(key) or b.is_hidden(key):
            excluded_names.setdefault(key, column.name)
            continue
        excluded_names.pop(key, None)
        if column_a and column_b:
            differences = list(describe_differences(column_a, column_b, row_counts))
        else:
            differences = [f"only in {'A' if column_a else 'B'}"]
        shown_a, shown_b = (
            ShownColumn.from_profile(each, row_count, values=values) if each else None
            for each, row_count in zip((column_a, column_b), row_counts, strict=True)
        )
        diffs.append(ColumnDiff(column.name, shown_a, shown_b, differences))
    return diffs, list(excluded_names.values())


def _find_unread_columns(side: Side, job: Job) -> set[str]:
    excluded = job.spec.exclude if job.spec else ()
    return set(map(get_top_level_column, (*side.desired.exclusions, *excluded)))


def _summarize_profile(side: Side, job: Job) -> ProfileSummary:
    scanned_row_count, sampling_percent = require_profile(job).row_count, get_sampling_percent(job)
    build = side.find_build(job)
    return ProfileSummary(
        table=str(side.table.name),
        job=job.id,
        profiled_at=format_timestamp(job.created_at),
        stale=job.id == side.latest_job_id and side.is_stale(job.created_at),
        rows=build.row_count if build else round(scanned_row_count * 100 / sampling_percent),
        rows_scanned=scanned_row_count,
        sampling_percent=sampling_percent,
        filtered=bool(job.spec and job.spec.row_filter),
    )
