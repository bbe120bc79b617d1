"""A write to a table, as an audit entry or a build reports it."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from msgspec import Meta, Struct, structs

from profiler.model.names import QueryJobName, TableName

# The largest difference between any two of BigQuery's, Dataplex's and our clock.
CLOCK_SKEW_SECONDS = 1

type Timestamp = Annotated[float, Meta(ge=0, lt=1e11)]
type WriteKind = Literal["rebuild", "incremental", "load"]
# pending: the script has not been looked up yet. unknown: it cannot be looked up.
type WriteResult = Literal["pending", "running", "succeeded", "failed", "unknown"]


class WriteOrigin(Struct, frozen=True, omit_defaults=True):
    """Who made a write. These fields are copied into the outcome."""

    account: str = ""
    bigquery_job: str = ""
    repository: str = ""
    invocation: str = ""

    def with_labels(self, labels: Mapping[str, str]) -> Self:
        """Return a copy with the values of the labels that managed Dataform sets on its jobs."""

        def get_label(key: str, default: str) -> str:
            # JSON can carry a lone surrogate, which cannot be encoded again.
            return labels.get(key, default)[:63].encode(errors="replace").decode()

        return structs.replace(
            self,
            repository=get_label("dataform_repository_id", self.repository),
            invocation=get_label("dataform_workflow_execution_id", self.invocation),
        )


class CreateStatement(Struct, frozen=True):
    """A CREATE statement. With IF NOT EXISTS it may have changed nothing."""

    job: QueryJobName | None
    started_at: Timestamp


class Write(Struct, omit_defaults=True):
    ended_at: Timestamp  # the statement's end, until the script's end is known
    # "ddl" is ALTER or DROP, which may have swapped the table. None: no audit entry reported it.
    kind: WriteKind | Literal["ddl"] | None = None
    result: WriteResult = "succeeded"
    script: QueryJobName | None = None
    lookup_denied_at: Timestamp | None = None
    create_statement: CreateStatement | None = None  # removed when the write is recorded
    without_rows: bool = False  # it created the table from a column list
    requests_job: bool = False  # its kind is in the rule key `on`
    is_replayed: bool = False  # a person sent its entry
    origin: WriteOrigin = WriteOrigin()
    source_tables: tuple[TableName, ...] = ()

    @property
    def is_unfinished(self) -> bool:
        return self.result in ("pending", "running")

    def is_same_build(self, other: Write) -> bool:
        """Return whether both are statements of one script, or the same statement."""
        if self.script:
            return self.script == other.script
        return (self.ended_at, self.origin) == (other.ended_at, other.origin)
