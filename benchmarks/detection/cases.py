"""A table's builds, good and bad, in the form in which they are scored."""

from dataclasses import dataclass

from profiler.model.profiles import Profile

INJECTED = "Injected faults"
NEWEST_PARTITION = "Newest day, newest partition"
BLOCK_SAMPLE = "Newest day, block sample"
WHOLE_TABLE = "Newest day, whole table"
REAL_ERRORS = "Real errors"


@dataclass(frozen=True)
class Snapshot:
    created_at: float
    profile: Profile
    table_row_count: int | None = None
    sampling_percent: float = 100
    partition: str = ""
    label: str = "good"  # or "error..."; a build with any other label is not scored


@dataclass(frozen=True)
class BadBuild:
    kind: str
    index: int  # of the build that it replaces
    snapshot: Snapshot


@dataclass(frozen=True)
class Case:
    name: str
    scenario: str
    snapshots: list[Snapshot]  # oldest first
    bad_builds: list[BadBuild]
    first_scored_index: int
