"""Converts between Dataplex's messages and the model.

It reads the raw protocol buffers, because their wrappers are slow on a wide table.
"""

from typing import Any
from urllib.parse import unquote

from google.cloud.dataplex_v1 import (
    DataProfileSpec,
    DataScan,
    DataScanCatalogPublishingStatus,
    DataScanJob,
    DataScanType,
    State,
)

from profiler.clients.profile_messages import read_profile
from profiler.model.names import ScanKind, ScanName, TableName
from profiler.model.resources import Job, Scan, Spec

_KINDS: dict[int, ScanKind] = {
    DataScanType.DATA_PROFILE: "profile",
    DataScanType.DATA_QUALITY: "quality",
}
_JOB_STATES = {number: name for name, number in DataScanJob.pb().State.items()}
_ACTION_FAILED = DataScanCatalogPublishingStatus.State.FAILED  # the same number for an export


def to_spec_message(spec: Spec) -> DataProfileSpec:
    message = DataProfileSpec(
        include_fields={"field_names": sorted(spec.include)},
        sampling_percent=spec.sampling_percent if spec.sampling_percent < 100 else None,
        row_filter=spec.row_filter,
        catalog_publishing_enabled=spec.catalog,
    )
    if spec.exclude:
        message.exclude_fields.field_names = sorted(spec.exclude)
    if spec.export_table:
        message.post_scan_actions.bigquery_export.results_table = spec.export_table
    return message


def parse_scan(message: DataScan, project: str) -> Scan:
    raw = DataScan.pb(message)
    # The name may carry the project's number instead of the requested id.
    _, project_in_name, _, location, _, scan_id = raw.name.split("/")
    fields = raw.data_profile_result.profile.fields
    return Scan(
        name=ScanName(project, location, scan_id),
        kind=_KINDS.get(raw.type_),
        table=_parse_table(raw.data.resource, {project_in_name: project}),
        labels=dict(raw.labels),
        is_ready=raw.state not in (State.CREATING, State.DELETING),
        is_one_time=raw.execution_spec.trigger.HasField("one_time"),
        is_incremental=bool(raw.execution_spec.field),
        created_at=_to_seconds(raw.create_time),
        updated_at=_to_seconds(raw.update_time),
        last_job_created_at=_to_seconds(raw.execution_status.latest_job_create_time),
        last_job_ended_at=_to_seconds(raw.execution_status.latest_job_end_time),
        spec=_parse_spec(raw.data_profile_spec),
        result_columns=frozenset(field.name for field in fields) or None,
    )


def parse_job(message: DataScanJob) -> Job:
    raw = DataScanJob.pb(message)
    profile, quality = raw.data_profile_result, raw.data_quality_result
    is_quality = raw.HasField("data_quality_result")
    result = quality if is_quality else profile
    actions = {
        "the export": result.post_scan_actions_result.bigquery_export_result.state,
        "catalog publishing": result.catalog_publishing_status.state,
    }
    return Job(
        id=raw.name.rpartition("/")[2],
        state=_JOB_STATES.get(raw.state, "STATE_UNSPECIFIED"),
        created_at=_to_seconds(raw.create_time),
        message=raw.partial_failure_message or raw.message,
        ended_at=_to_seconds(raw.end_time),
        spec=_parse_spec(raw.data_profile_spec) if raw.HasField("data_profile_spec") else None,
        profile=read_profile(profile) if profile.profile.fields else None,
        broken_rules=_parse_broken_rules(quality) if quality.rules or quality.passed else None,
        failed_actions=tuple(name for name, state in actions.items() if state == _ACTION_FAILED),
    )


def _parse_table(resource: str, project_ids: dict[str, str]) -> TableName | None:
    try:
        name = TableName.from_resource(unquote(resource))
    except ValueError:
        return None
    return TableName(project_ids.get(name.project, name.project), name.dataset, name.table)


def _parse_spec(raw: Any) -> Spec:
    return Spec(
        include=frozenset(raw.include_fields.field_names),
        exclude=frozenset(raw.exclude_fields.field_names),
        sampling_percent=round(raw.sampling_percent, 3) or 100,  # a 32-bit float; 0 means all
        row_filter=raw.row_filter.strip(),
        export_table=raw.post_scan_actions.bigquery_export.results_table,
        catalog=raw.catalog_publishing_enabled,
    )


def _parse_broken_rules(result: Any) -> tuple[str, ...]:
    if result.passed:
        return ()
    rules = [entry.rule for entry in result.rules if not (entry.passed or entry.rule.suspended)]
    # A rule with no name is identified by its column and type. Its SQL stays out of the logs.
    names = (rule.name or f"{rule.column} {rule.WhichOneof('rule_type')}".strip() for rule in rules)
    return tuple(names) or ("(unnamed)",)


def _to_seconds(timestamp: Any) -> float:
    return float(timestamp.seconds + timestamp.nanos / 1e9)
