"""A stored scan, its API representation, and the validation of its fields."""

from contextlib import suppress
from dataclasses import dataclass, field

from profiler.model.names import TableName
from profiler.sandbox.api import ApiError, Json, check_labels, format_rfc3339
from profiler.sandbox.behaviour import ApiBehaviour
from profiler.sandbox.bigquery import StoredTable
from profiler.sandbox.jobs import StoredJob, get_named_columns


@dataclass
class StoredScan:
    project: str
    location: str
    id: str
    fields: Json  # from the create and update requests
    created_at: float
    updated_at: float
    state: str = "ACTIVE"
    has_pending_operation: bool = False
    jobs: list[StoredJob] = field(default_factory=list)

    @property
    def kind(self) -> str:
        return "dataQuality" if "dataQualitySpec" in self.fields else "dataProfile"

    @property
    def spec(self) -> Json:
        return dict(self.fields[self.kind + "Spec"])

    @property
    def table(self) -> TableName | None:
        return parse_scan_table(self.fields)

    def to_json(
        self, name: str, *, includes_spec: bool = False, includes_result: bool = False
    ) -> Json:
        body: Json = (
            {"executionSpec": {"trigger": {"onDemand": {}}}}
            | self.fields
            | {
                "name": name,
                "state": self.state,
                "type": "DATA_QUALITY" if self.kind == "dataQuality" else "DATA_PROFILE",
                "createTime": format_rfc3339(self.created_at),
                "updateTime": format_rfc3339(self.updated_at),
            }
        )
        if self.jobs:
            status = body["executionStatus"] = {}
            status["latestJobCreateTime"] = format_rfc3339(self.jobs[-1].created_at)
            if ended_at := self.jobs[-1].ended:
                status["latestJobEndTime"] = format_rfc3339(ended_at)
        if not includes_spec:
            del body[self.kind + "Spec"]
        if includes_result:
            succeeded_jobs = [job for job in self.jobs if job.has_succeeded]
            if succeeded_jobs:
                body[self.kind + "Result"] = succeeded_jobs[-1].get_result()
        return body


def parse_scan_table(fields: Json) -> TableName | None:
    with suppress(KeyError, ValueError):
        return TableName.from_resource(fields["data"]["resource"])
    return None


def check_columns(spec: Json, table: StoredTable, api_behaviour: ApiBehaviour) -> None:
    include, exclude = (get_named_columns(spec, key) for key in ("includeFields", "excludeFields"))
    if include and include <= exclude and api_behaviour.equal_lists_are_refused:
        raise ApiError(400, "The same fields are included and excluded.")
    missing = exclude - {field["name"].lower() for field in table.schema}
    if missing and api_behaviour.unknown_columns_are_refused:
        raise ApiError(400, f"The table has no field {min(missing)}.")


def check_fields(fields: Json) -> None:
    spec = fields.get("dataProfileSpec", fields.get("dataQualitySpec"))
    if spec is None:
        raise ApiError(400, "DataScan must include one of following specs: profile, quality.")
    if len(fields.get("displayName", "")) > 256 or len(fields.get("description", "")) > 1024:
        raise ApiError(400, "displayName exceeds 256 characters, or description 1024.")
    if not 0 <= spec.get("samplingPercent", 0) <= 100:
        raise ApiError(400, "samplingPercent must be from 0 to 100.")
    check_labels(fields.get("labels", {}))
