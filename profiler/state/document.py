"""The state document: everything about one table that must outlive a task or a rebuild.

It is stored as JSON in users' buckets. After a release, any change needs a new SCHEMA_VERSION and
a migration. Column names are normalized, and times are seconds since the epoch.
"""

from msgspec import Struct, field

from profiler.model.anomalies import Anomaly
from profiler.model.incidents import Fault, Schedule
from profiler.model.names import ScanKind, ScanName, TableName, compute_digest
from profiler.model.outcomes import Outcome, ReasonCode
from profiler.model.resources import JobStatus, Spec
from profiler.model.tasks import ProfileRequest
from profiler.model.writes import Write

SCHEMA_VERSION = 3  # versions 1 and 2 had no document; see migration.py


class ProtectionRecord(Struct, omit_defaults=True):
    """What has ever been excluded. Only `profiler forget` removes an entry."""

    columns: set[str] = set()  # by a tag or a rule
    inherited: set[str] = set()  # by someone else's scan of the table
    suspected_pii: dict[str, str] = {}  # with the reason
    has_row_security: bool = False

    @property
    def all_columns(self) -> set[str]:
        return self.columns | self.inherited | self.suspected_pii.keys()


class TableFingerprint(Struct, frozen=True):
    """The metadata that is compared between passes to detect a write that no event reported."""

    created_at: float
    modified_at: float
    content_digest: str  # of the row count, the size and the field names
    has_labels: bool


class TableChange(Struct, frozen=True):
    """The latest change of the table's data. It happened within this interval."""

    earliest: float = 0
    latest: float = 0


class NewFields(Struct):
    """Columns and nested fields that a successful write added, and that wait for their tags."""

    paths: set[str]
    first_confirmed_at: float
    write_ended_at: float


class JobSummary(JobStatus, frozen=True, omit_defaults=True):
    ended_at: float = 0
    columns: frozenset[str] | None = None  # those that it read; None if unknown
    spec_digest: str = ""


class RunLease(Struct, frozen=True, omit_defaults=True):
    """Saved before Run, which has no request id, so that no other pass starts a second job."""

    started_at: float
    previous_job_created_at: float
    table_row_count: int | None = None  # a sampled job counts only its sample


class CachedSpec(Struct, frozen=True):
    """A scan's spec, which is valid while a listing shows the same `updated_at`."""

    scan: ScanName
    updated_at: float
    spec: Spec  # with a digest in place of the row filter, since the bucket holds no SQL


class ScanState(Struct, omit_defaults=True):
    """The table's profile scan or quality scan, and the work that is pending on it."""

    scan: ScanName | None = None  # the one in use
    is_external: bool = False
    last_published_scan: ScanName | None = None  # the last one that the table's labels named
    labelled_scan: ScanName | None = None  # the last one that we wrote labels for
    cached_specs: list[CachedSpec] = []
    # Finished jobs, newest first: the latest, and those whose result the console may show.
    jobs: list[JobSummary] = []
    cancelled_job_ids: list[str] = []  # by us
    lease: RunLease | None = None
    request: ProfileRequest | None = None
    judged_job_id: str = ""
    table_row_counts: dict[str, int] = {}  # by job key, until the history holds them
    broken_rules: tuple[str, ...] = ()


class TableSummary(Struct, frozen=True, omit_defaults=True):
    """The part of a document that its object's metadata repeats, so that one listing shows it."""

    table: TableName
    needs_bucket_sweep: bool = False  # no listing of our scans leads to the table
    built_at: float = 0
    schedule: Schedule | None = None
    is_retired: bool = False
    invocations: tuple[str, ...] = ()  # the digests of Dataform's last few, oldest first
    source_digests: frozenset[str] = frozenset()  # of the last write's source tables
    is_verdict_pending: bool = False
    has_faults: bool = False
    incidents: dict[str, float] = {}  # when it joined each open one


class TableState(Struct, omit_defaults=True, kw_only=True):
    schema_version: int
    table: TableName
    protection: ProtectionRecord = field(default_factory=ProtectionRecord)
    known_fields: set[str] = set()  # they have waited for their tags
    new_fields: NewFields | None = None
    # The digests of the exclusions that the labels and the history were last checked against.
    enforced_exclusions: str = ""
    erased_exclusions: str = ""

    writes: list[Write] = []  # the most recent, oldest first
    fingerprint: TableFingerprint | None = None
    fingerprint_read_at: float = 0
    change: TableChange = TableChange()
    replaced_at: float = 0
    labels_patched_at: float = 0  # by us

    profile: ScanState = field(default_factory=ScanState)
    quality: ScanState = field(default_factory=ScanState)
    is_imported: bool = False  # the labels of versions 1 and 2 have been read
    scan_bucket_label: str = ""  # the last accepted value on our scan

    anomalies: tuple[Anomaly, ...] = ()  # the open ones
    judged_at: float = 0  # the latest build in the history
    empty_build_at: float = 0  # the latest empty build in the history
    pending_warnings: list[str] = []  # for the next outcome
    warning_keys: set[str] = set()

    built_at: float = 0
    build_times: list[float] = []  # oldest first
    schedule: Schedule | None = None  # learned from them
    is_retired: bool = False  # a missed build was accepted, and none has come since
    faults: list[Fault] = []
    held_outcomes: list[Outcome] = []  # without their anomalies, until the faults have an incident

    @classmethod
    def create(cls, table: TableName) -> TableState:
        return cls(schema_version=SCHEMA_VERSION, table=table)

    def get_scan_state(self, kind: ScanKind) -> ScanState:
        return self.profile if kind == "profile" else self.quality

    @property
    def has_faults(self) -> bool:
        return bool(self.faults)

    @property
    def open_faults(self) -> list[Fault]:
        return [fault for fault in self.faults if not fault.is_closed]

    @property
    def has_waiting_faults(self) -> bool:
        return any(fault.waiting_since for fault in self.faults)

    @property
    def incident_ids(self) -> set[str]:
        return {fault.incident_id for fault in self.faults if fault.incident_id}

    @property
    def is_verdict_pending(self) -> bool:
        request = self.profile.request
        is_postponed = request and request.waiting_for is ReasonCode.MIN_INTERVAL
        return bool(request and request.has_write and not is_postponed)

    def find_incident_id(self, build_time: float) -> str:
        """Return the incident of the newest fault that the build at `build_time` shows."""
        shown = [f for f in self.faults if not f.missed_build and f.opened_at <= build_time]
        newest = max(shown, key=lambda fault: (not fault.is_closed, fault.opened_at), default=None)
        return newest.incident_id if newest else ""

    def summarize(self) -> TableSummary:
        profile, invocations = self.profile, (write.origin.invocation for write in self.writes)
        return TableSummary(
            self.table,
            profile.is_external or (profile.request is not None and not profile.scan),
            self.built_at,
            self.schedule,
            self.is_retired,
            tuple(compute_digest(each)[:8] for each in invocations if each)[-4:],
            frozenset(
                get_source_digest(name) for w in self.writes[-1:] for name in w.source_tables
            ),
            self.is_verdict_pending or self.has_waiting_faults,
            self.has_faults,
            # An object's metadata is limited to 8 KiB.
            {fault.incident_id: round(fault.joined_at) for fault in self.open_faults[-100:]},
        )

    def warn_once(self, key: str, message: str) -> None:
        if key not in self.warning_keys:
            self.warning_keys.add(key)
            self.pending_warnings.append(message)


def get_source_digest(table: TableName) -> str:
    return table.scan_id[-8:]


def get_job_key(job_id: str) -> str:
    """Return the key of `ScanState.table_row_counts`. Version 2 stored only this suffix."""
    return job_id[-8:]
