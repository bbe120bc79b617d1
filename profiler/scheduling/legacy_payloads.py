"""Imports waiting tasks of versions 1 and 2. Fields that the planner derives again are ignored."""

from typing import Literal

import msgspec
from msgspec import Struct

from profiler.model.names import (
    ProjectRegion,
    QueryJobName,
    ScanKind,
    ScanName,
    TableName,
    normalize_column_name,
)
from profiler.model.tasks import (
    Count,
    ImportedTask,
    OperationName,
    ReconcileTask,
    SweepTask,
    Task,
)
from profiler.model.writes import CreateStatement, Timestamp, Write, WriteKind, WriteOrigin


class _StepV1(Struct):
    table: TableName
    cause: WriteKind | Literal["postponed"]
    written_at: Timestamp
    due: Timestamp
    action: str = "prepare"
    kind: ScanKind = "profile"
    operation: OperationName = ""
    protected: tuple[str, ...] = ()


class _CreationV2(Struct):
    job: QueryJobName | None
    started: Timestamp


class _WriteV2(Struct):
    ended: Timestamp
    kind: WriteKind | None = None
    script: QueryJobName | None = None
    script_failed: bool = False
    guessed: float = 0
    creation: _CreationV2 | None = None
    without_rows: bool = False
    builder: WriteOrigin = WriteOrigin()


class _OrderV2(Struct, frozen=True):
    origin: Literal["event", "sweep"] = "event"


class _UnsavedV2(Struct, frozen=True):
    protected: frozenset[str] = frozenset()
    row_security: bool = False
    published: ScanName | None = None


class _CourseV2(Struct, frozen=True):
    missed: bool = False


class _FollowingV2(Struct):
    created: Timestamp


class _StepV2(Struct):
    table: TableName
    due: Timestamp
    order: _OrderV2 = _OrderV2()
    write: _WriteV2 | None = None
    kind: ScanKind = "profile"
    action: str = "prepare"
    following: _FollowingV2 | None = None
    operation: OperationName = ""
    unsaved: _UnsavedV2 = _UnsavedV2()
    course: _CourseV2 = _CourseV2()


class _SweepV2(Struct):
    due: Timestamp
    project: str
    place: ProjectRegion | None = None
    after_scan: str = ""
    dropped: Count = 0


def import_task(version: int, step: object, sweep: object) -> Task:
    if version == 1:
        return _import_step_v1(msgspec.convert(step, _StepV1))
    if version != 2:
        raise ValueError(f"unknown version {version}")
    if sweep is None:
        return _import_step_v2(msgspec.convert(step, _StepV2))
    old = msgspec.convert(sweep, _SweepV2)
    region = old.place.region if old.place else None
    return SweepTask(old.due, old.project, region, old.after_scan, old.dropped)


def _import_step_v1(step: _StepV1) -> ReconcileTask:
    # A postponed step stood for all writes before it, and knew the time of none.
    write = (
        None if step.cause == "postponed" else Write(step.written_at, step.cause, requests_job=True)
    )
    imported = ImportedTask(
        protected_columns=frozenset(map(normalize_column_name, step.protected)),
        follows_jobs_from=step.written_at if step.action == "check" else None,
    )
    return ReconcileTask(
        step.table, step.due, "prepare", step.kind, write, step.operation, imported=imported
    )


def _import_step_v2(step: _StepV2) -> ReconcileTask:
    is_following = step.action == "check" and step.following
    imported = ImportedTask(
        step.unsaved.protected,
        step.unsaved.row_security,
        step.unsaved.published,
        step.following.created if step.following and is_following else None,
        step.course.missed,
    )
    write = _import_write_v2(step.write) if step.write and step.write.kind else None
    purpose: Literal["repair", "prepare"] = "repair" if step.order.origin == "sweep" else "prepare"
    return ReconcileTask(
        step.table, step.due, purpose, step.kind, write, step.operation, imported=imported
    )


def _import_write_v2(old: _WriteV2) -> Write:
    write = Write(old.ended, old.kind, script=old.script, origin=old.builder, requests_job=True)
    write.without_rows = old.without_rows
    if old.script or old.script_failed or old.guessed:
        write.result = "pending" if old.script else "failed" if old.script_failed else "unknown"
    if old.creation:
        write.create_statement = CreateStatement(old.creation.job, old.creation.started)
    return write
