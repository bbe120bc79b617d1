"""What we read from BigQuery and Dataplex. Times are seconds since the epoch."""

from msgspec import Struct

from profiler.model.names import ScanKind, ScanName, TableName, to_label_value
from profiler.model.partitions import Grain
from profiler.model.profiles import Profile

MAX_SCANS_PER_REGION = 1000

# Labels on our own scans. They are stored in users' projects, so they must never change.
MANAGED_LABELS = {"managed-by": "dataform-profiler"}
DEPLOYMENT_LABEL = "profiler-home"  # PROJECT_ID, on a scan in another project
BUCKET_LABEL = "profiler-state"  # the bucket that holds the table's state
STANDBY_LABEL = "profiler-standby"  # versions 1 and 2 created the scan only to hold state

# The state of temporary tables is stored under this prefix, which a lifecycle rule expires.
EXPIRING_PREFIX = "temporary/"


class Column(Struct, frozen=True):
    """A top-level column. Its flags include its nested fields."""

    name: str
    type: str
    protected: bool = False
    bignumeric: bool = False
    collated: bool = False
    nested: tuple[tuple[str, str], ...] = ()  # path and type, such as address.zip and STRING
    width: int = 8  # estimated bytes per row


class TimePartitioning(Struct, frozen=True):
    column: Column  # _PARTITIONTIME for ingestion time
    grain: Grain


class Table(Struct, frozen=True):
    name: TableName
    type: str
    location: str
    columns: tuple[Column, ...]
    row_count: int | None  # None if BigQuery does not report it
    size_bytes: int  # 0 if BigQuery does not report it
    created_at: float
    modified_at: float
    labels: dict[str, str]
    etag: str
    is_streaming: bool = False  # then `row_count` is only an estimate
    required_filter_column: Column | None = None
    expires_at: float | None = None
    partitioning: TimePartitioning | None = None

    @property
    def is_empty(self) -> bool:
        return self.row_count == 0 and not self.is_streaming

    @property
    def is_opted_out(self) -> bool:
        return self.labels.get("profiler") == "off"

    @property
    def owner(self) -> str:
        return self.labels.get("owner", "")

    def has_labels_for(self, scan: ScanName, kind: ScanKind) -> bool:
        return scan.to_labels(kind).items() <= self.labels.items()


class QueryJob(Struct, frozen=True):
    """A BigQuery job, without its SQL."""

    ended_at: float | None
    has_failed: bool = False
    changed_nothing: bool = False  # a CREATE ... IF NOT EXISTS that found the table
    labels: dict[str, str] = {}


class Spec(Struct, frozen=True, omit_defaults=True):
    """A profile spec without the server's defaults, so that equal means no real difference."""

    include: frozenset[str] = frozenset()
    exclude: frozenset[str] = frozenset()
    sampling_percent: float = 100
    row_filter: str = ""
    export_table: str = ""
    catalog: bool = False


class ScanUpdate(Struct, frozen=True):
    """The desired spec and labels of a scan of ours, to create or update it with."""

    name: ScanName
    spec: Spec
    labels: dict[str, str]
    is_creation: bool = False
    partition: str = ""  # the name of the only one that the spec selects


class Scan(Struct, frozen=True):
    name: ScanName
    kind: ScanKind | None
    table: TableName | None  # None for a scan of a lake entity
    labels: dict[str, str]
    is_ready: bool
    is_one_time: bool
    is_incremental: bool
    created_at: float
    updated_at: float
    last_job_created_at: float  # 0 if it has never run
    last_job_ended_at: float
    spec: Spec  # listings omit this and the next field
    result_columns: frozenset[str] | None  # those in its latest result; None if none was returned

    def is_managed_by(self, deployment_project: str) -> bool:
        """Return whether we created the scan with this PROJECT_ID."""
        creator = self.labels.get(DEPLOYMENT_LABEL, to_label_value(self.name.project))
        marked = MANAGED_LABELS.items() <= self.labels.items() and creator == to_label_value(
            deployment_project
        )
        return marked and self.table is not None and self.name.id == self.table.scan_id


class JobStatus(Struct, frozen=True):
    id: str
    state: str
    created_at: float

    @property
    def has_succeeded(self) -> bool:
        return self.state in ("SUCCEEDED", "SUCCEEDED_WITH_ERRORS")

    @property
    def has_failed(self) -> bool:
        return self.state in ("FAILED", "CANCELLED")

    @property
    def is_active(self) -> bool:
        return not (self.has_succeeded or self.has_failed)


class Job(JobStatus, frozen=True):
    message: str = ""  # may quote SQL or cell values, so it is never logged
    ended_at: float = 0
    # Listings omit the remaining fields.
    spec: Spec | None = None
    profile: Profile | None = None
    broken_rules: tuple[str, ...] | None = None  # None if no quality result was returned
    failed_actions: tuple[str, ...] = ()
