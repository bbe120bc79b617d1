"""A table's stored builds. The object holds no SQL, no cell's text and no exact extreme value."""

import gzip
import zlib

import msgspec
from msgspec import Struct

from profiler.model.anomalies import Anomaly

SCHEMA_VERSION = 1


class ColumnStatistics(Struct, frozen=True, array_like=True, gc=False):
    name: str
    type: str
    null_count: int | None = None  # None where a partial job has no metrics for the column
    distinct_count: int | None = None
    value_counts: dict[str, int] = {}  # of the top values, by hash
    mean: float | None = None
    deviation: float | None = None
    largest: float | None = None  # the largest magnitude, rounded
    mean_length: float | None = None
    letter_case: float | None = None  # of the top values, from -1 (upper) to 1 (lower)
    blank_count: int = 0  # of empty strings or zeros, if they are a top value
    min_length: int | None = None
    variant_count: int = 0  # of top values that are another one respelled or truncated
    is_finite: bool = True
    is_calendar: bool = False  # it holds dates, or parts of dates


class Build(Struct, frozen=True, omit_defaults=True):
    job_id: str  # "" for an empty table, which gets no job
    created_at: float
    row_count: int  # of the rows that the profile stands for; a sample's count is scaled up
    sampling_percent: float = 100
    partition: str = ""
    anomalies: tuple[Anomaly, ...] = ()  # everything that was open as of this build
    table_row_count: int | None = None  # exact, and of the whole table
    scanned_row_count: int = 0
    filter_hash: str = ""
    is_incremental: bool = False
    is_partial: bool = False
    has_profile: bool = True
    unchanged_since: float | None = None  # when an earlier build first had this data or partition
    has_outlier: bool = False  # a metric moved so far that a later period must be able to see it
    columns: dict[str, ColumnStatistics] = {}  # by normalized name; dropped from old builds
    # These two are needed only to judge the build, and are not stored.
    included_columns: frozenset[str] = frozenset()
    excluded_columns: frozenset[str] = frozenset()

    @property
    def is_sampled(self) -> bool:
        return self.sampling_percent < 100

    @property
    def is_empty(self) -> bool:
        return self.table_row_count == 0 and not self.scanned_row_count

    @property
    def changed_at(self) -> float:
        return self.created_at if self.unchanged_since is None else self.unchanged_since


class Finding(Struct, frozen=True, omit_defaults=True):
    """One open anomaly of one column or of the table, before it is grouped with others."""

    anomaly: Anomaly
    check: str  # the key of the metric or check that raised it
    opened_at: float
    baseline_at: float  # `created_at` of the build that the data must return to
    delta: float = 0
    strength: float = 1  # from 1 on, the delta would be large in any table
    is_effect: bool = False  # lost or added rows explain it
    is_increment: bool = False  # it is about the rows that a build added
    is_breach: bool = False  # of a limit in the rules


class Acceptance(Struct, frozen=True):
    accepted_at: float
    reason: str
    columns: tuple[str, ...] = ()  # the first few whose anomalies it closed


class History(Struct, frozen=True, kw_only=True):
    schema_version: int = SCHEMA_VERSION
    table: str
    builds: tuple[Build, ...] = ()  # oldest first
    acceptances: tuple[Acceptance, ...] = ()
    findings: tuple[Finding, ...] = ()  # those that are open now


class _Header(Struct):
    schema_version: int


def encode_history(history: History) -> bytes:
    return gzip.compress(msgspec.json.encode(history), compresslevel=1, mtime=0)


def decode_history(data: bytes) -> History:
    """Raise ValueError if `data` is corrupt, or has a newer `schema_version`."""
    try:
        document = gzip.decompress(data)
        version = msgspec.json.decode(document, type=_Header).schema_version
        if version <= SCHEMA_VERSION:
            return msgspec.json.decode(document, type=History)
    except (OSError, EOFError, zlib.error, msgspec.DecodeError) as error:
        raise ValueError(f"The history is corrupt: {error}") from error
    raise ValueError(
        f"The history has schema_version {version}, and this release reads up to {SCHEMA_VERSION}."
    )
