"""The filter: which audit entries report a write that needs a profile. Pure, and never raises."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from profiler.config.rules import Rules
from profiler.config.settings import Settings
from profiler.model.names import QueryJobName, TableName
from profiler.model.writes import CreateStatement, Write, WriteKind, WriteOrigin

TASK_EVENT = "dataform-profiler.step"
SWEEP_EVENT = "dataform-profiler.sweep"

MAX_SOURCE_TABLES = 200

_STATEMENTS: dict[str, WriteKind | Literal["ddl"]] = {
    "CREATE_TABLE_AS_SELECT": "rebuild",
    "CREATE_TABLE": "rebuild",  # with a column list; a later statement fills it
    "INSERT": "incremental",
    "MERGE": "incremental",
    "UPDATE": "incremental",
    "DELETE": "incremental",
    "TRUNCATE_TABLE": "incremental",
    "LOAD_DATA": "load",
    "SELECT": "load",  # only with a named destination: cached results go to temporary tables
    # They write no rows, but a table can be published by a drop and a rename.
    "ALTER_TABLE": "ddl",
    "DROP_TABLE": "ddl",
}
_JOB_PATH = re.compile(r"projects/([^/]+)/jobs/([^/]+)")

type _Time = Annotated[datetime, Meta(tz=True)] | None
type _Word = Annotated[str, Meta(pattern=r"\A\w{0,64}\Z")]


class Accepted(Struct, frozen=True):
    table: TableName
    write: Write


class Ignored(Struct, frozen=True):
    reason: str
    table: TableName | None = None
    account: str | None = None  # set only for the commonest mistake: the wrong SA_DATAFORM
    write: Write | None = None  # it starts no job, but is recorded

    def to_log_entry(self) -> dict[str, object]:
        severity = "DEBUG" if self.account is None else "INFO"
        entry: dict[str, object] = {
            "severity": severity,
            "message": "ignored",
            "reason": self.reason,
        }
        if self.table:
            entry["table"] = str(self.table)
        if self.account:
            entry["account"] = self.account
        return entry


class _Part(Struct, frozen=True, rename="camel"):
    """The few parts of an entry that matter. The SQL is never among them."""


class _Target(_Part, frozen=True):
    destination_table: str = ""
    statement_type: _Word = ""
    source_tables: tuple[str, ...] = ()  # of a copy


class _Config(_Part, frozen=True):
    type: _Word = ""
    labels: dict[str, str] = {}
    query_config: _Target | None = None
    load_config: _Target | None = None
    table_copy_config: _Target | None = None


class _Status(_Part, frozen=True):
    code: int = 0
    error_result: Any = None


class _QueryStats(_Part, frozen=True):
    referenced_tables: tuple[str, ...] = ()


class _Stats(_Part, frozen=True):
    query_stats: _QueryStats = _QueryStats()
    start_time: _Time = None
    end_time: _Time = None
    parent_job_name: str = ""


class _Job(_Part, frozen=True):
    job_name: str = ""
    job_config: _Config = _Config()
    job_status: _Status = _Status()
    job_stats: _Stats = _Stats()


class _JobChange(_Part, frozen=True):
    after: str = ""
    job: _Job = _Job()


class _Metadata(_Part, frozen=True):
    job_change: _JobChange | None = None


class _Authentication(_Part, frozen=True):
    principal_email: Annotated[str, Meta(max_length=1000)] = ""


class _Payload(_Part, frozen=True):
    status: _Status = _Status()
    authentication_info: _Authentication = _Authentication()
    metadata: _Metadata = _Metadata()
    service_data: Any = None


class _Labels(_Part, frozen=True):
    location: str = ""


class _Resource(_Part, frozen=True):
    labels: _Labels = _Labels()


class _Entry(_Part, frozen=True):
    proto_payload: _Payload
    timestamp: _Time = None
    resource: _Resource = _Resource()


class _Message(_Part, frozen=True):
    data: bytes


class _FromSink(_Part, frozen=True):
    message: _Message


def filter_entry(body: object, settings: Settings, rules: Rules) -> Accepted | Ignored:
    """`body` is an audit entry, or a log sink's Pub/Sub message with one in it."""
    try:
        if isinstance(body, dict) and "message" in body and "protoPayload" not in body:
            body = msgspec.json.decode(msgspec.convert(body, _FromSink).message.data)
        entry = msgspec.convert(body, _Entry)
    except (ValueError, RecursionError) as error:
        return Ignored(f"not an audit entry ({error})")
    target = _find_target(entry)
    if isinstance(target, Ignored):
        return target
    table, kind, job = target
    account = entry.proto_payload.authentication_info.principal_email
    skip_reason, rule = rules.get_skip_reason(table), rules.get_rule(table)
    if kind == "load" and "incremental" in rule.on and _is_partition_copy(job):
        kind = "incremental"  # as dbt's copy_partitions writes an incremental model
    reason = skip_reason or (None if kind in rule.on else _explain_no_job(kind, job))
    if not account or not settings.is_dataform_account(account):
        logged_account = account if kind == "rebuild" and not reason else None
        return Ignored(reason or "the account is not in SA_DATAFORM", table, logged_account)
    if not (write := _parse_write(entry, job, table, kind)):
        return Ignored("no end time", table)
    if not reason:
        write.requests_job = True
        return Accepted(table, write)
    # A table that is never profiled matters only as a link in other tables' lineage.
    has_no_lineage = table.dataset.startswith("_") and (
        kind in ("load", "ddl") or not table.dataset.startswith("_script")
    )
    is_recorded = not skip_reason or (write.source_tables and not has_no_lineage)
    return Ignored(reason, table, write=write if is_recorded else None)


def _find_target(entry: _Entry) -> tuple[TableName, WriteKind | Literal["ddl"], _Job] | Ignored:
    change = entry.proto_payload.metadata.job_change
    if change is None and entry.proto_payload.service_data is not None:
        return Ignored("BigQuery's older audit format; the same job has an entry in the newer one")
    if change is None or change.after != "DONE":
        return Ignored("not the end of a job")
    if change.job.job_status.error_result is not None or entry.proto_payload.status.code:
        return Ignored("the job failed")
    config = change.job.job_config
    if target := config.query_config:
        kind = _STATEMENTS.get(target.statement_type)
    elif target := config.load_config or config.table_copy_config:
        kind = "load"
    else:
        return Ignored(f"a job that writes no table ({config.type or 'of no type'})")
    if kind is None:
        return Ignored(_explain_no_job("ddl", change.job))
    try:
        return TableName.from_path(target.destination_table), kind, change.job
    except ValueError:
        return Ignored("no valid destination table")


def _explain_no_job(kind: str, job: _Job) -> str:
    if kind != "ddl":
        return f'"{kind}" is not in `on`'
    query = job.job_config.query_config
    return f"a statement that writes no rows ({(query and query.statement_type) or 'of no type'})"


def _is_partition_copy(job: _Job) -> bool:
    copy = job.job_config.table_copy_config
    return copy is not None and "$" in copy.destination_table


def _parse_write(
    entry: _Entry, job: _Job, table: TableName, kind: WriteKind | Literal["ddl"]
) -> Write | None:
    stats, config = job.job_stats, job.job_config
    if not (ended_at := stats.end_time or entry.timestamp):
        return None
    name = _parse_job_name(job.job_name, entry)
    script = _parse_job_name(stats.parent_job_name, entry)
    account = entry.proto_payload.authentication_info.principal_email
    statement = CreateStatement(name, _to_timestamp(stats.start_time or ended_at))
    copy_sources = config.table_copy_config.source_tables if config.table_copy_config else ()
    sources = _parse_tables(stats.query_stats.referenced_tables + copy_sources) - {table}
    return Write(
        _to_timestamp(ended_at),
        kind,
        result="pending" if script else "unknown" if stats.parent_job_name else "succeeded",
        script=script,
        create_statement=statement if kind == "rebuild" else None,
        without_rows=bool(
            config.query_config and config.query_config.statement_type == "CREATE_TABLE"
        ),
        origin=WriteOrigin(account, str(name or "")).with_labels(config.labels),
        source_tables=tuple(sorted(sources)[:MAX_SOURCE_TABLES]),
    )


def _parse_tables(paths: Iterable[str]) -> set[TableName]:
    tables = set()
    for path in paths:
        with suppress(ValueError):  # a wildcard table, or INFORMATION_SCHEMA
            tables.add(TableName.from_path(path))
    return tables


def _parse_job_name(path: str, entry: _Entry) -> QueryJobName | None:
    with suppress(ValueError):
        if match := _JOB_PATH.fullmatch(path):
            return QueryJobName(match[1], entry.resource.labels.location, match[2])
    return None


def _to_timestamp(time: datetime) -> float:
    return max(0.0, time.timestamp())
