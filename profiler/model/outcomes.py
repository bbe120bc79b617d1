"""What the product reports: outcomes, which end the work on a table, and notices."""

from collections.abc import Callable, Mapping
from enum import StrEnum, auto
from typing import Literal

from msgspec import Struct, structs

from profiler.model.anomalies import Anomaly
from profiler.model.formatting import format_timestamp
from profiler.model.names import ScanKind, ScanName, TableName
from profiler.model.writes import WriteOrigin

type Severity = Literal["DEBUG", "INFO", "WARNING", "ERROR"]
type Result = Literal["profiled", "skipped", "running", "failed", "quality_failed"]
type AlertType = Literal["outage", "backlog", "sweep", "region"]


class ReasonCode(StrEnum):
    """Why no job is started. Code compares these, never the text of a reason."""

    # Reasons to stop.
    TABLE_GONE = auto()
    DISABLED = auto()
    NOT_ELIGIBLE = auto()
    NOT_REQUESTED = auto()
    UNCHANGED = auto()
    EMPTY = auto()
    PROTECTED = auto()
    UNSUITABLE = auto()
    DENIED = auto()
    REGION_FULL = auto()
    UP_TO_DATE = auto()
    SPEC_UNSTABLE = auto()

    # Reasons to wait.
    SCRIPT_RUNNING = auto()
    SETTLING = auto()
    UNREPORTED_WRITE = auto()
    NEW_COLUMNS = auto()
    MIN_INTERVAL = auto()
    SCAN_CHANGING = auto()
    RUN_IN_PROGRESS = auto()


class Outcome(Struct, frozen=True, kw_only=True, omit_defaults=True):
    table: TableName
    kind: ScanKind = "profile"
    result: Result
    severity: Severity
    reason: str = ""
    reason_code: ReasonCode | None = None
    scan: ScanName | None = None
    job: str = ""
    anomalies: tuple[Anomaly, ...] = ()
    warnings: tuple[str, ...] = ()  # problems other than anomalies; `reason` includes them
    broken_rules: tuple[str, ...] = ()
    origin: WriteOrigin = WriteOrigin()
    owner: str = ""
    is_missed: bool = False
    incident_id: str = ""

    def to_log_entry(self) -> dict[str, object]:
        entry = {
            "severity": self.severity,
            "message": f"{self.result}: {self.table}",
            "outcome": self.result,
            "table": str(self.table),
            "kind": self.kind,
            "reason": self.reason,
            "changes": list(map(to_anomaly_entry, self.anomalies)),
            "incident": self.incident_id,
            "warnings": list(self.warnings),
            "rules": list(self.broken_rules),
            "scan": self.scan and str(self.scan),
            "job": self.job,
            "link": self.scan and self.table.console_link,
            "owner": self.owner,
            "missed": self.is_missed,
            **structs.asdict(self.origin),
        }
        return {key: value for key, value in entry.items() if value}


class Notice(Struct, frozen=True):
    """A log entry that is not an outcome."""

    severity: Severity
    message: str
    reason: str
    table: TableName | None = None
    alert_type: AlertType | None = None
    details: Mapping[str, object] = {}  # further fields, logged even if empty

    def to_log_entry(self) -> dict[str, object]:
        entry = {
            "severity": self.severity,
            "message": self.message,
            "reason": self.reason,
            "table": self.table and str(self.table),
            "trouble": self.alert_type,
        }
        return {**{key: value for key, value in entry.items() if value}, **self.details}


type Report = Outcome | Notice
type Reporter = Callable[[Report], None]


def to_anomaly_entry(anomaly: Anomaly) -> dict[str, object]:
    """Return an item of the field `changes`. It holds no cell value."""
    optional = {
        "since": anomaly.since and format_timestamp(anomaly.since),
        "other_columns": list(anomaly.other_columns),
        "partition": anomaly.partition,
    }
    required = {"kind": anomaly.kind, "message": anomaly.message, "column": anomaly.column}
    return {**required, **{key: value for key, value in optional.items() if value}}
