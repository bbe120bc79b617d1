"""One table's stored profiles and history, as far as they may be shown."""

from collections.abc import Iterable
from typing import Self

import click
from msgspec import Struct

from profiler import anomalies
from profiler.cli.anomaly_entries import Entry, create_entries, explain_hidden_metrics
from profiler.cli.calls.workers import call_with_retry
from profiler.cli.session import Session
from profiler.cli.table_plans import TablePlan
from profiler.cli.table_status import describe_table
from profiler.context import Context
from profiler.errors import PermanentError
from profiler.model.anomalies import Anomaly
from profiler.model.names import TableName, get_top_level_column, normalize_column_name
from profiler.model.profiles import ColumnProfile, Profile
from profiler.model.resources import Job
from profiler.planning.write_completion import compute_changed_at

values_option = click.option(
    "--values", is_flag=True, help="Also print cell values, such as ranges and top values."
)


class ShownColumn(Struct, frozen=True):
    name: str
    type: str
    null_ratio: float | None
    distinct_ratio: float | None
    distinct_count: int | None
    # Only with --values.
    top_values: tuple[tuple[str, int], ...] = ()
    value_range: tuple[float, float] | None = None
    mean: float | None = None

    @classmethod
    def from_profile(cls, column: ColumnProfile, row_count: int, *, values: bool) -> Self:
        column = column if values else column.copy_without_values()
        ratio = column.distinct_ratio
        distinct_count = None if ratio is None else round(ratio * row_count)
        mean = column.numbers.mean if column.numbers else None
        cells = (column.top_values, column.value_range, mean)
        return cls(column.name, column.type, column.null_ratio, ratio, distinct_count, *cells)


class ProfileReader:
    def __init__(self, context: Context, name: TableName) -> None:
        self.table_plan = table_plan = TablePlan(context, name, is_named=False)
        if not (table_plan.table and table_plan.desired and table_plan.observation):
            raise PermanentError(f"There is no table {name}.")
        self.table, self.desired = table_plan.table, table_plan.desired
        self.observation = table_plan.observation
        self.hidden_reason = explain_hidden_metrics(table_plan)

    @classmethod
    def load(cls, session: Session, name: TableName) -> Self:
        return call_with_retry(session, lambda: cls(session.create_context(), name))

    def list_jobs(self) -> list[Job]:
        """Return the scan's jobs without their results, newest first."""
        scan = self.desired.scan
        return self.table_plan.resources.list_jobs(scan.name) if scan and scan.is_ready else []

    def read_job(self, job_id: str) -> Job | None:
        """Return the job with its result, or None if Dataplex no longer has it."""
        return self.table_plan.resources.get_job(self.desired.scan_name, job_id)

    def is_stale(self, job_created_at: float) -> bool:
        return job_created_at < compute_changed_at(self.table_plan.state, self.table)

    def is_hidden(self, column: str) -> bool:
        """An older job may hold a column that has been protected since."""
        return bool(self.hidden_reason) or (
            get_top_level_column(column) in self.desired.hidden_columns
        )

    def select_columns(self, profile: Profile) -> list[ColumnProfile]:
        """Return the columns that may be shown, in the table's order."""
        names = (normalize_column_name(column.name) for column in self.table.columns)
        indexes = {name: index for index, name in enumerate(names)}
        shown = (column for column in profile.columns if not self.is_hidden(column.name))
        return sorted(shown, key=lambda c: indexes.get(get_top_level_column(c.name), len(indexes)))

    def create_entries(self, found: Iterable[Anomaly], job_id: str, *, values: bool) -> list[Entry]:
        """With `values`, look up the value of each anomaly in that job and the ones before it."""
        found = list(found)
        entries = create_entries(found, self.table_plan)
        for entry, anomaly in zip(entries, found, strict=True) if values else ():
            profiles = () if self.hidden_reason else self._read_profiles_until(job_id)
            entry["value"] = anomalies.find_value(str(self.table.name), anomaly, profiles)
        return entries

    def get_advice(self) -> str:
        """Return how the table gets its next profile, or why it gets none."""
        status = describe_table(self.table_plan)
        if status.action == "profile":
            return "`profiler sync` profiles it."
        if status.action == "follow":
            return "A job is on its way."
        return f"`profiler sync` would start no job: {status.reason.rstrip('.')}."

    def _read_profiles_until(self, job_id: str) -> Iterable[Profile]:
        job_ids = [job.id for job in self.list_jobs() if job.has_succeeded]
        for earlier_id in job_ids[job_ids.index(job_id) :] if job_id in job_ids else ():
            if (job := self.read_job(earlier_id)) and job.profile:
                yield job.profile


def require_profile(job: Job | None) -> Profile:
    if not (job and job.profile):
        raise PermanentError(
            "The job came without a result. Grant roles/dataplex.dataScanDataViewer."
        )
    return job.profile


def get_sampling_percent(job: Job) -> float:
    return job.spec.sampling_percent if job.spec else 100
