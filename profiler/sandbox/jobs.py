"""Scan jobs. A job reads a snapshot of its table when it starts."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial

from profiler.model.names import TableName
from profiler.sandbox import scanning
from profiler.sandbox.api import Json, format_rfc3339
from profiler.sandbox.behaviour import ApiBehaviour
from profiler.sandbox.bigquery import BigQuery, StoredTable
from profiler.sandbox.scanning import JobError
from profiler.sandbox.warehouse import Warehouse

TERMINAL_STATES = ("SUCCEEDED", "SUCCEEDED_WITH_ERRORS", "FAILED", "CANCELLED")


@dataclass
class StoredJob:
    id: str
    table: TableName | None
    kind: str  # "dataProfile" or "dataQuality": the prefix of the API's field names
    spec: Json
    created_at: float
    state: str = "PENDING"
    started: float | None = None
    ended: float | None = None
    message: str = ""
    columns: list[str] = field(default_factory=list)  # the columns that the job read
    get_result: Callable[[], Json] = dict  # returns the result, computed lazily
    source: StoredTable | None = None

    @property
    def has_succeeded(self) -> bool:
        return self.state.startswith("SUCCEEDED")

    def to_json(
        self, scan_name: str, *, includes_spec: bool = False, includes_result: bool = False
    ) -> Json:
        timestamps = {
            "createTime": self.created_at,
            "startTime": self.started,
            "endTime": self.ended,
        }
        body: Json = {"name": f"{scan_name}/jobs/{self.id}", "uid": self.id, "state": self.state}
        body |= {
            key: format_rfc3339(timestamp) for key, timestamp in timestamps.items() if timestamp
        }
        if self.state in TERMINAL_STATES and self.message:
            body["partialFailureMessage" if self.has_succeeded else "message"] = self.message
        if includes_spec:
            body[self.kind + "Spec"] = self.spec
        if includes_result and self.has_succeeded:
            body[self.kind + "Result"] = self.get_result()
        return body


class JobRunner:
    def __init__(
        self,
        warehouse: Warehouse,
        bigquery: BigQuery,
        api_behaviour: ApiBehaviour,
        denied: set[str],
    ) -> None:
        self.planned_results: deque[tuple[str, str]] = deque()  # (state, message) of the next jobs
        self._warehouse = warehouse
        self._bigquery = bigquery
        self._api_behaviour = api_behaviour
        self._denied = denied
        self._profile_cache: dict[tuple[str, str], Json] = {}

    def start_job(self, job: StoredJob, now: float) -> None:
        if job.state != "PENDING":
            return
        job.state, job.started = "RUNNING", now
        try:
            job.get_result = self._read_table(job)
        except JobError as error:
            job.message = str(error)

    def end_job(self, job: StoredJob, now: float) -> None:
        if job.state == "CANCELING":
            job.state, job.ended = "CANCELLED", now
        if job.state != "RUNNING":
            return
        is_replaced = job.table and self._bigquery.tables.get(job.table) is not job.source
        if is_replaced and self._api_behaviour.table_replacement_fails_job:
            job.message = "The table was replaced or dropped while it was being read"
        job.state, job.ended = "FAILED" if job.message else "SUCCEEDED", now
        if self.planned_results:
            job.state, job.message = self.planned_results.popleft()

    def _read_table(self, job: StoredJob) -> Callable[[], Json]:
        table = job.source = self._bigquery.tables.get(job.table) if job.table else None
        if table is None:
            raise JobError(f"Not found: Table {job.table}")
        table_bytes = table.size if self._api_behaviour.samples_blocks else None
        relation = scanning.select_rows(
            self._warehouse,
            table.rows.relation,
            job.spec,
            table.required_filter_column,
            table_bytes,
        )
        action_results = self._build_action_results(job.spec)
        if job.kind == "dataQuality":
            result = (
                scanning.evaluate_rules(self._warehouse, relation, job.spec["rules"])
                | action_results
            )
            return lambda: result
        min_row_count = 100 if 0 < job.spec.get("samplingPercent", 0) < 100 else 1
        if (
            self._api_behaviour.too_few_rows_fail
            and scanning.count_rows(self._warehouse, relation) < min_row_count
        ):
            raise JobError("Too few rows to profile")
        fields = select_fields(table, job.spec)
        if message := find_unsupported_field(fields):
            raise JobError(message)
        job.columns = [field["name"] for field in fields]
        return cache(partial(self._compute_profile, relation, fields, action_results))

    def _compute_profile(self, relation: str, fields: list[Json], action_results: Json) -> Json:
        key = (relation, repr(fields))
        if key not in self._profile_cache:
            self._profile_cache[key] = scanning.compute_profile(self._warehouse, relation, fields)
        return self._profile_cache[key] | action_results

    def _build_action_results(self, spec: Json) -> Json:
        def render_state(has_succeeded: bool) -> Json:
            return {"state": "SUCCEEDED" if has_succeeded else "FAILED"}

        results: Json = {}
        if target := spec.get("postScanActions", {}).get("bigqueryExport", {}).get("resultsTable"):
            name = TableName.from_resource(target)
            dataset_exists = (name.project, name.dataset) in self._bigquery.locations
            results["postScanActionsResult"] = {
                "bigqueryExportResult": render_state(dataset_exists)
            }
        if spec.get("catalogPublishingEnabled"):
            results["catalogPublishingStatus"] = render_state(
                "dataplex.entries.update" not in self._denied
            )
        return results


def get_named_columns(spec: Json, key: str) -> set[str]:
    return {name.lower() for name in spec.get(key, {}).get("fieldNames", ())}


def select_fields(table: StoredTable, spec: Json) -> list[Json]:
    include, exclude = (get_named_columns(spec, key) for key in ("includeFields", "excludeFields"))
    return [
        field
        for field in table.schema
        if (not include or field["name"].lower() in include)
        and field["name"].lower() not in exclude
    ]


def find_unsupported_field(fields: list[Json]) -> str:
    for field_ in fields:
        if field_["type"] == "BIGNUMERIC" or find_unsupported_field(field_.get("fields", [])):
            return f"Column {field_['name']} has the unsupported type BIGNUMERIC"
    return ""
