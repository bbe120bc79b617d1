"""The units of work that a scheduler delivers. `scheduling/payloads.py` serializes them."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from profiler.model.names import ProjectRegion, ScanKind, ScanName, TableName
from profiler.model.outcomes import ReasonCode
from profiler.model.writes import Timestamp, Write

type Count = Annotated[int, Meta(ge=0, lt=10**6)]
type OperationName = Annotated[
    str, Meta(pattern=r"\A(projects/[\w.:-]+/locations/[\w-]+/operations/[\w-]+)?\Z")
]
type Purpose = Literal[
    "prepare",  # do whatever is pending, short of starting a job
    "repair",  # the same, and request a job if the profile is stale or its job failed
    "run",  # may start a job, so it waits for the run quota
    "poll",  # the labels are on, and only the job's outcome is outstanding
    "await",  # a poll that the labels or a further job depend on
    "recheck",  # act only if the table's protection has changed
]


class ProfileRequest(Struct, omit_defaults=True):
    """Work that is pending on a table's scan. It ends with an outcome."""

    min_job_created_at: float = 0  # an earlier job does not satisfy the request
    includes_all_changes: bool = False  # raise that time to the table's latest change
    failed_jobs_retried_before: float = 0
    has_write: bool = False  # otherwise the outcome is logged only if it matters
    may_create_scan: bool = False
    approves_new_columns: bool = False  # a person asked, so no successful write is required
    is_missed: bool = False  # the sweep found a rebuild that no event had reported
    job_count: int = 0
    follows_jobs_from: float | None = None  # the outcome of a job from this time on is ours to log
    run_requested_at: float | None = None  # identifies the task in the run queue
    waiting_for: ReasonCode | None = None
    failing_since: float | None = None  # no pass has completed its reads since then
    held_since: float | None = None  # when a later write first delayed the job


class CommandOptions(Struct, frozen=True, kw_only=True):
    """The options of a command that waits for the outcome.

    A command keeps its request to itself, so that it never takes an outcome from the function.
    """

    request: ProfileRequest
    force: bool = False
    is_table_named: bool = True  # False if it was selected only with its dataset or project
    overrides_failed_write: bool = False  # read new columns although their script failed
    reports_existing_job: bool = False  # report a job that was there already as `profiled`


class RetryState(Struct, frozen=True, omit_defaults=True):
    """Part of the task and not of the state document, because the bucket can fail too."""

    count: Count = 0
    failing_since: Timestamp = 0
    reported_at: Timestamp = 0
    conflict_count: Count = 0
    is_run_failure: bool = False  # then only a job that starts resets it
    was_refused: bool = False  # an error that is retried only once has occurred
    logged_outcome: str = ""  # the digest of an outcome that was logged before the save failed


class ImportedTask(Struct, frozen=True, omit_defaults=True):
    """What a task of version 1 or 2 knew that belongs in the state document."""

    protected_columns: frozenset[str] = frozenset()
    has_row_security: bool = False
    published_scan: ScanName | None = None
    follows_jobs_from: Timestamp | None = None
    is_missed: bool = False


class ReconcileTask(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    table: TableName
    due_at: Timestamp
    purpose: Purpose = "prepare"
    kind: ScanKind = "profile"
    write: Write | None = None  # until the state document holds it
    operation: OperationName = ""  # an unfinished create or update of the scan
    retry: RetryState = RetryState()
    scan_region: ProjectRegion | None = None  # whose run quota a "run" task waits for
    run_requested_at: Timestamp | None = None
    imported: ImportedTask | None = None
    command: CommandOptions | None = None  # never serialized

    @property
    def is_poll(self) -> bool:
        return self.purpose in ("poll", "await")


class SweepTask(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One batch of the daily pass over every table."""

    due_at: Timestamp
    project: str | None = None  # None: the tables in the bucket that have no scan of ours
    region: str | None = None  # None: list the project's regions first
    after_scan_id: str = ""
    dropped_count: Count = 0
    retry: RetryState = RetryState()


class IncidentTask(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Checks the deadline and the faults of `table`, or else announces or resolves an incident."""

    due_at: Timestamp
    table: TableName | None = None
    incident_id: Annotated[str, Meta(pattern=r"\A[a-z0-9-]{0,40}\Z")] = ""
    is_timer: bool = False  # it does nothing if the table's next build has come
    may_wait: bool = True  # False in the last moments of a request without queues
    retry: RetryState = RetryState()


type Task = ReconcileTask | SweepTask | IncidentTask
