"""Dataplex emulator: the DataScan API."""

import heapq
import itertools
import re
import uuid
import zlib
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from profiler.clock import Clock
from profiler.model.names import ALL_REGIONS, REGION
from profiler.sandbox.api import (
    ApiError,
    Json,
    Quota,
    Request,
    Route,
    paginate,
)
from profiler.sandbox.behaviour import ApiBehaviour, Timing
from profiler.sandbox.bigquery import BigQuery
from profiler.sandbox.jobs import (
    TERMINAL_STATES,
    JobRunner,
    StoredJob,
    find_unsupported_field,
    select_fields,
)
from profiler.sandbox.scans import StoredScan, check_columns, check_fields, parse_scan_table

_REGION = r"/v1/projects/([^/]+)/locations/([^/]+)"
_SCANS = _REGION + "/dataScans"
_SCAN = _SCANS + "/([^/:]+)"
_JOB = _SCAN + "/jobs/([^/:]+)"
_MUTABLE_FIELDS = ("description", "displayName", "labels", "dataProfileSpec", "dataQualitySpec")
_MULTI_REGIONS = {"US": "us-", "EU": "europe-"}
_SCAN_TYPE = "type.googleapis.com/google.cloud.dataplex.v1.DataScan"
_EMPTY_TYPE = "type.googleapis.com/google.protobuf.Empty"


class Dataplex:
    def __init__(
        self,
        bigquery: BigQuery,
        runner: JobRunner,
        clock: Clock,
        api_behaviour: ApiBehaviour,
        timing: Timing,
    ) -> None:
        self.regions: defaultdict[tuple[str, ...], dict[str, StoredScan]] = defaultdict(dict)
        self.per_minute: dict[str, float] = {"read": 600, "write": 100, "run": 30}
        self.runner = runner
        self._bigquery = bigquery
        self._clock = clock
        self._api_behaviour = api_behaviour
        self._timing = timing
        self._quota = Quota(seconds=60)
        self._operations: dict[str, Json] = {}
        self._event_heap: list[tuple[float, int, Callable[[float], None]]] = []
        self._event_sequence = itertools.count()

    def get_routes(self) -> list[Route]:
        calls = [
            ("get", "GET", _SCAN, self._get_scan, "read", "datascans.getData"),
            ("get_job", "GET", _JOB, self._get_job, "read", "datascans.getData"),
            ("list_jobs", "GET", _SCAN + "/jobs", self._list_jobs, "read", "datascans.get"),
            ("list", "GET", _SCANS, self._list_scans, "read", "datascans.list"),
            ("run", "POST", _SCAN + ":run", self._run_scan, "run", "datascans.run"),
            ("create", "POST", _SCANS, self._create_scan, "write", "datascans.create"),
            ("update", "PATCH", _SCAN, self._update_scan, "write", "datascans.update"),
            ("delete", "DELETE", _SCAN, self._delete_scan, "write", "datascans.delete"),
            ("cancel", "POST", _JOB + ":cancel", self._cancel_job, "write", "datascans.cancel"),
            (
                "operation",
                "GET",
                _REGION + "/operations/(.+)",
                self._get_operation,
                "read",
                "operations.get",
            ),
        ]
        locations_route = Route(
            "dataplex.regions", "GET", "/v1/projects/([^/]+)/locations", self._list_locations
        )
        return [locations_route] + [
            Route(
                f"dataplex.{name}",
                method,
                path,
                partial(self._handle_request, quota, handler),
                f"dataplex.{permission}",
            )
            for name, method, path, handler, quota, permission in calls
        ]

    @property
    def scans(self) -> list[StoredScan]:
        self.process_due_events()
        return [scan for region in self.regions.values() for scan in region.values()]

    def add_scan(self, project: str, location: str, scan_id: str, fields: Json) -> StoredScan:
        """Store a scan immediately, without validation or an operation."""
        now = self._clock.now()
        scan = StoredScan(project, location, scan_id, fields, now, now)
        self.regions[project, location][scan_id] = scan
        return scan

    def start_job(self, scan: StoredScan) -> StoredJob:
        now, duration_seconds = self._clock.now(), self._timing.job_seconds()
        job = StoredJob(str(uuid.uuid4()), scan.table, scan.kind, scan.spec, now)
        scan.jobs = [*scan.jobs[-299:], job]
        if self._api_behaviour.run_advances_update_time:
            scan.updated_at = now
        self._schedule_event(
            duration_seconds * self._timing.pending_fraction, partial(self.runner.start_job, job)
        )
        self._schedule_event(duration_seconds, partial(self.runner.end_job, job))
        return job

    def process_due_events(self) -> None:
        """Run the events that are due. Only calls observe the state, so no thread is needed."""
        while self._event_heap and self._event_heap[0][0] <= self._clock.now():
            due_at, _, action = heapq.heappop(self._event_heap)
            action(due_at)

    def _schedule_event(self, delay_seconds: float, action: Callable[[float], None]) -> None:
        heapq.heappush(
            self._event_heap,
            (self._clock.now() + delay_seconds, next(self._event_sequence), action),
        )

    def _handle_request(
        self, quota: str, handler: Callable[[Request], Json], request: Request
    ) -> Json:
        self.process_due_events()
        allows_all_regions = (
            handler == self._list_scans and self._api_behaviour.lists_every_region_at_once
        )
        if not (
            re.fullmatch(REGION, request.path[1])
            or (allows_all_regions and request.path[1] == ALL_REGIONS)
        ):
            raise ApiError(400, f"Location {request.path[1]} is not a region.")
        # Which region's quota a listing of all regions uses is undocumented, so it uses each
        # region's.
        for region_key in self._get_region_keys(request):
            if not self._quota.try_acquire(
                (quota, *region_key), self.per_minute[quota], self._clock.now()
            ):
                raise ApiError(429, f"Quota exceeded for data scan {quota} requests per minute.")
        return handler(request)

    def _get_region_keys(self, request: Request) -> list[tuple[str, ...]]:
        project, region = request.path[:2]
        if region != ALL_REGIONS:
            return [(project, region)]
        return [
            region_key
            for region_key, scans in self.regions.items()
            if region_key[0] == project and scans
        ]

    def _list_locations(self, request: Request) -> Json:
        names = sorted({"us", "eu", "us-central1", *(key[1] for key in self.regions)})
        page_size = self._get_page_size(request, 100)
        return paginate(
            names,
            "locations",
            request,
            page_size,
            lambda n: {"locationId": n} | self._unknown_fields,
        )

    @property
    def _unknown_fields(self) -> Json:
        return {"newlyInvented": True} if self._api_behaviour.responses_have_new_fields else {}

    def _find_scan(self, request: Request) -> StoredScan:
        if scan := self.regions[request.path[:2]].get(request.path[2]):
            return scan
        raise ApiError(404, f"Resource '{request.path[2]}' was not found.")

    def _find_job(self, request: Request) -> StoredJob:
        for job in self._find_scan(request).jobs:
            if job.id == request.path[3]:
                return job
        raise ApiError(404, f"Job '{request.path[3]}' was not found.")

    def _format_name(self, scan: StoredScan) -> str:
        project_number = zlib.crc32(scan.project.encode())
        project = project_number if self._api_behaviour.names_carry_project_number else scan.project
        return f"projects/{project}/locations/{scan.location}/dataScans/{scan.id}"

    def _get_scan(self, request: Request) -> Json:
        scan, is_full_view = self._find_scan(request), request.query.get("view") == "10"
        includes_result = is_full_view and self._api_behaviour.scan_includes_result
        return scan.to_json(
            self._format_name(scan), includes_spec=is_full_view, includes_result=includes_result
        )

    def _list_scans(self, request: Request) -> Json:
        scans = [
            scan
            for region_key in self._get_region_keys(request)
            for scan in self.regions[region_key].values()
        ]
        if request.query.get("filter") and self._api_behaviour.list_filter_is_refused:
            raise ApiError(400, "The filter is not valid.")
        if (
            filter_text := request.query.get("filter")
        ) and self._api_behaviour.supports_list_filter:
            if not (match := re.fullmatch(r'data\.resource = "([^"]*)"', filter_text)):
                raise ApiError(400, "The sandbox supports only a filter on data.resource.")
            scans = [scan for scan in scans if scan.fields["data"].get("resource") == match[1]]
        page_size = self._get_page_size(request, 500)
        return paginate(
            scans,
            "dataScans",
            request,
            page_size,
            lambda scan: scan.to_json(self._format_name(scan)),
        )

    def _get_job(self, request: Request) -> Json:
        is_full_view = request.query.get("view") == "10"
        includes_result = is_full_view and self._api_behaviour.job_includes_result
        name = self._format_name(self._find_scan(request))
        return self._find_job(request).to_json(
            name, includes_spec=is_full_view, includes_result=includes_result
        )

    def _list_jobs(self, request: Request) -> Json:
        scan = self._find_scan(request)
        if scan.state == "CREATING":
            raise ApiError(400, "The scan is still being created.")
        jobs = scan.jobs[::-1] if self._api_behaviour.jobs_newest_first else scan.jobs
        page_size, name = self._get_page_size(request, 10), self._format_name(scan)
        return paginate(jobs, "dataScanJobs", request, page_size, lambda job: job.to_json(name))

    def _get_page_size(self, request: Request, default: int) -> int:
        return min(int(request.query.get("pageSize", default)), self._api_behaviour.max_page_size)

    def _run_scan(self, request: Request) -> Json:
        scan = self._find_scan(request)
        if scan.state != "ACTIVE":
            raise ApiError(self._api_behaviour.run_while_creating, f"The scan is {scan.state}.")
        if "oneTime" in scan.fields.get("executionSpec", {}).get("trigger", {}):
            raise ApiError(400, "A one-time scan cannot be run.")
        if (error_code := self._api_behaviour.run_while_active) and any(
            job.state not in TERMINAL_STATES for job in scan.jobs
        ):
            raise ApiError(error_code, "There is already a pending DataScanJob.")
        return {"job": self.start_job(scan).to_json(self._format_name(scan))}

    def _cancel_job(self, request: Request) -> Json:
        job = self._find_job(request)
        if job.state in TERMINAL_STATES:
            raise ApiError(400, "The job has ended.", "FAILED_PRECONDITION")
        job.state = "CANCELING"
        self._schedule_event(self._timing.operation_seconds, partial(self.runner.end_job, job))
        return {}

    def _create_scan(self, request: Request) -> Json:
        scan_id, region = request.query.get("dataScanId", ""), self.regions[request.path]
        if not re.fullmatch(r"[a-z]([a-z0-9-]{0,61}[a-z0-9])?", scan_id):
            raise ApiError(400, f"'{scan_id}' is not a valid scan id.")
        if scan_id in region:
            raise ApiError(409, f"Resource '{scan_id}' already exists.")
        if len(region) >= 1000:
            raise ApiError(self._api_behaviour.create_in_full_region, "Resource limit exceeded.")
        self._validate_scan(request.body)
        scan = self.add_scan(request.path[0], request.path[1], scan_id, request.body)
        scan.state = "CREATING"
        source_error = self._find_source_error(scan)
        is_validate_only = request.query.get("validateOnly") == "true"
        if is_validate_only or (source_error and not self._api_behaviour.create_fails_in_operation):
            del region[scan_id]
            if source_error:
                raise source_error
            return {"done": True}

        def apply_change(_: float) -> None:
            scan.state = "ACTIVE"
            if source_error:
                del region[scan_id]
                raise source_error

        return self._start_operation(scan, apply_change)

    def _validate_scan(self, fields: Json, *, checks_columns: bool = True) -> None:
        check_fields(fields)
        table = self._bigquery.tables.get(name) if (name := parse_scan_table(fields)) else None
        if checks_columns and table:
            check_columns(fields.get("dataProfileSpec", {}), table, self._api_behaviour)

    def _find_source_error(self, scan: StoredScan) -> ApiError | None:
        table = self._bigquery.tables.get(scan.table) if scan.table else None
        if table is None:
            return ApiError(
                self._api_behaviour.create_without_table, "The source table was not found."
            )
        location = self._bigquery.locations[table.name.project, table.name.dataset]
        if not scan.location.startswith(_MULTI_REGIONS.get(location, location)):
            return ApiError(400, f"The table is in {location}, not in {scan.location}.")
        message = find_unsupported_field(select_fields(table, scan.spec))
        return ApiError(400, message) if message else None

    def _update_scan(self, request: Request) -> Json:
        scan, paths = self._find_scan(request), request.query.get("updateMask", "").split(",")
        if not set(paths) <= set(_MUTABLE_FIELDS):
            raise ApiError(400, f"updateMask may contain only {', '.join(_MUTABLE_FIELDS)}.")
        fields = {key: value for key, value in scan.fields.items() if key not in paths}
        fields |= {key: request.body[key] for key in paths if key in request.body}
        if self._api_behaviour.update_requires_spec:
            check_fields(request.body)
        self._validate_scan(fields, checks_columns="dataProfileSpec" in paths)

        def apply_change(now: float) -> None:
            scan.fields, scan.updated_at = fields, now

        return self._start_operation(scan, apply_change)

    def _delete_scan(self, request: Request) -> Json:
        scan = self._find_scan(request)
        if scan.jobs and request.query.get("force") != "true":
            raise ApiError(400, "The scan has jobs; set force.", "FAILED_PRECONDITION")

        def apply_change(_: float) -> None:
            del self.regions[request.path[:2]][scan.id]

        operation = self._start_operation(scan, apply_change, _EMPTY_TYPE)
        scan.state = "DELETING"
        return operation

    def _start_operation(
        self,
        scan: StoredScan,
        apply_change: Callable[[float], None],
        response_type: str = _SCAN_TYPE,
    ) -> Json:
        if scan.has_pending_operation:
            raise ApiError(409, "Another operation on the scan has not finished.", "ABORTED")
        scan.has_pending_operation = True
        operation_id = f"operation-{uuid.uuid4()}"
        name = f"{self._format_name(scan).partition('/dataScans/')[0]}/operations/{operation_id}"
        operation: Json = {"name": name}
        self._operations[operation_id] = operation

        def complete_operation(now: float) -> None:
            scan.has_pending_operation, operation["done"] = False, True
            try:
                apply_change(now)
                operation["response"] = {"@type": response_type}
            except ApiError as error:
                operation["error"] = {"code": error.grpc_code, "message": str(error)}

        self._schedule_event(self._timing.operation_seconds, complete_operation)
        return dict(operation)

    def _get_operation(self, request: Request) -> Json:
        if request.path[2] not in self._operations:
            raise ApiError(404, "The operation was not found.")
        return self._operations[request.path[2]] | self._unknown_fields
