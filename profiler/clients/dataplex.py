"""Dataplex: scans, their jobs, and the operations that create and change them."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from google.api_core.exceptions import from_grpc_status
from google.cloud.dataplex_v1 import DataScan, DataScanServiceClient
from msgspec import Struct

from profiler.clients import AcquireQuota
from profiler.clients.api_errors import RestClient, suppress_status, translate_errors
from profiler.clients.dataplex_messages import parse_job, parse_scan, to_spec_message
from profiler.errors import TransientError
from profiler.model.names import ALL_REGIONS, REGION, ProjectRegion, ScanName, TableName
from profiler.model.resources import Job, Scan, ScanUpdate

_GET_PERMISSION = "dataplex.datascans.get"
_GET_DATA_PERMISSION = "dataplex.datascans.getData"
_UNSUPPORTED_STATUSES = ("INVALID_ARGUMENT", "UNIMPLEMENTED")
_CREATE_PERMISSIONS = "dataplex.datascans.create, and bigquery.tables.get on the table"


class ScanListing(Struct):
    scans: list[Scan] = []
    unreachable_regions: list[str] = []  # their scans are missing from `scans`


class Dataplex:
    def __init__(
        self,
        client: DataScanServiceClient,
        rest: RestClient,
        acquire_quota: AcquireQuota = lambda *_: None,
    ) -> None:
        self.client = client
        self.acquire_quota = acquire_quota
        self._rest = rest
        self._supports_filter = True  # until Dataplex rejects a filter

    def get_scan(self, name: ScanName) -> Scan | None:
        self.acquire_quota("read", name.project_region)
        with (
            suppress_status("NOT_FOUND"),
            translate_errors("read the scan", _GET_DATA_PERMISSION) as options,
        ):
            message = self.client.get_data_scan({"name": str(name), "view": "FULL"}, **options)
            return parse_scan(message, name.project)
        return None

    def list_scans(self, scope: ProjectRegion, table: TableName | None = None) -> list[Scan]:
        """Return all scans in `scope`, or those of `table`. An unreachable region is an error."""
        listing = self.read_listing(scope, table)
        if listing.unreachable_regions:
            region = listing.unreachable_regions[0]
            raise TransientError(f"Could not list scans: {region} is unreachable.")
        return listing.scans

    def read_listing(self, scope: ProjectRegion, table: TableName | None = None) -> ScanListing:
        # Dataplex's encoding of special characters is undocumented, and a mismatch would omit the
        # scan.
        can_filter = (
            table and self._supports_filter and re.fullmatch(r"[\w.-]+", str(table), re.ASCII)
        )
        listing = None
        if table and can_filter:
            with suppress_status(*_UNSUPPORTED_STATUSES):
                listing = self._list_scans(scope, {"filter": f'data.resource = "{table.resource}"'})
        if listing is None:
            listing = self._list_unfiltered(scope)
            self._supports_filter = self._supports_filter and not can_filter
        listing.scans = [scan for scan in listing.scans if table in (None, scan.table)]
        return listing

    def list_regions(self, project: str) -> list[str]:
        regions, page_token = [], ""
        while True:
            with translate_errors("list Dataplex's regions", "dataplex.locations.list") as options:
                path = f"v1/projects/{project}/locations"
                page = self._rest.call("GET", path, options, pageToken=page_token)
            regions += [location["locationId"] for location in page.get("locations", ())]
            if not (page_token := page.get("nextPageToken", "")):
                return [region for region in regions if re.fullmatch(REGION, region)]

    def create_scan(
        self, update: ScanUpdate, table: TableName, *, validate_only: bool = False
    ) -> str:
        """Return the name of the operation to wait for, or "" if there is none."""
        scan = DataScan(
            display_name=f"{table.dataset}.{table.table}"[:60],  # at most 256 bytes in UTF-8
            description=_describe_scan(update),
            labels=update.labels,
            data={"resource": table.resource},
            data_profile_spec=to_spec_message(update.spec),
        )
        request = {
            "parent": update.name.parent,
            "data_scan_id": update.name.id,
            "data_scan": scan,
            "validate_only": validate_only,
        }
        self.acquire_quota("write", update.name.project_region)
        # If another instance created it first, the next reconcile pass compares the specs.
        with (
            suppress_status("ALREADY_EXISTS"),
            translate_errors(
                "create the scan", _CREATE_PERMISSIONS, update.spec.row_filter
            ) as options,
        ):
            return get_unfinished_operation(
                self.client.create_data_scan(request, **options).operation
            )
        return ""

    def update_scan(self, update: ScanUpdate) -> str:
        fields = {
            "description": _describe_scan(update),
            "labels": update.labels,
            "data_profile_spec": to_spec_message(update.spec),
        }
        scan = DataScan(name=str(update.name), **fields)
        request = {"data_scan": scan, "update_mask": {"paths": list(fields)}}
        self.acquire_quota("write", update.name.project_region)
        private = update.spec.row_filter
        with translate_errors("update the scan", "dataplex.datascans.update", private) as options:
            return get_unfinished_operation(
                self.client.update_data_scan(request, **options).operation
            )

    def is_finished(self, operation: str, private: str = "") -> bool:
        self.acquire_quota("read", ProjectRegion(*operation.split("/")[1:4:2]))
        with (
            suppress_status("ALREADY_EXISTS"),
            translate_errors(
                "create or update the scan", "dataplex.operations.get", private
            ) as options,
        ):
            # The library client raises on unknown fields, so this uses the REST client.
            response = self._rest.call("GET", f"v1/{operation}", options)
            if error := response.get("error"):
                raise from_grpc_status(error.get("code", 2), error.get("message", ""))
            return bool(response.get("done"))
        return True

    def run_scan(self, name: ScanName, private: str = "") -> Job:
        with translate_errors("run the scan", "dataplex.datascans.run", private) as options:
            return parse_job(self.client.run_data_scan({"name": str(name)}, **options).job)

    def list_jobs(self, name: ScanName) -> list[Job]:
        """Return all jobs, newest first. A time filter is not used: it may omit pending jobs."""
        request = {"parent": str(name)}
        with suppress_status("NOT_FOUND"):
            pages = self._iterate_pages(
                self.client.list_data_scan_jobs,
                request,
                name.project_region,
                "list jobs",
                _GET_PERMISSION,
            )
            jobs = [parse_job(message) for page in pages for message in page.data_scan_jobs]
            return sorted(jobs, key=lambda job: job.created_at, reverse=True)
        return []

    def get_job(self, scan: ScanName, job_id: str) -> Job | None:
        request = {"name": f"{scan}/jobs/{job_id}", "view": "FULL"}
        self.acquire_quota("read", scan.project_region)
        with (
            suppress_status("NOT_FOUND"),
            translate_errors("read the job", _GET_DATA_PERMISSION) as options,
        ):
            return parse_job(self.client.get_data_scan_job(request, **options))
        return None

    def cancel_job(self, scan: ScanName, job_id: str) -> None:
        self.acquire_quota("write", scan.project_region)
        with translate_errors("cancel the job", "dataplex.datascans.cancel") as options:
            self.client.cancel_data_scan_job({"name": f"{scan}/jobs/{job_id}"}, **options)

    def _list_unfiltered(self, scope: ProjectRegion) -> ScanListing:
        if scope.region != ALL_REGIONS:
            return self._list_scans(scope, {})
        with suppress_status(*_UNSUPPORTED_STATUSES):
            return self._list_scans(scope, {})
        listing = ScanListing()
        for region in self.list_regions(scope.project):
            with suppress_status("PERMISSION_DENIED"):  # an organization policy may deny a region
                regional = self._list_scans(ProjectRegion(scope.project, region), {})
                listing.scans += regional.scans
                listing.unreachable_regions += regional.unreachable_regions
        return listing

    def _list_scans(self, scope: ProjectRegion, request: dict[str, str]) -> ScanListing:
        request = request | {"parent": f"projects/{scope.project}/locations/{scope.region}"}
        method, listing = self.client.list_data_scans, ScanListing()
        for page in self._iterate_pages(
            method, request, scope, "list scans", "dataplex.datascans.list"
        ):
            listing.scans += [parse_scan(message, scope.project) for message in page.data_scans]
            listing.unreachable_regions += [name.rpartition("/")[2] for name in page.unreachable]
        return listing

    def _iterate_pages(
        self,
        method: Callable[..., Any],
        request: dict[str, str],
        scope: ProjectRegion,
        purpose: str,
        permission: str,
    ) -> Iterator[Any]:
        # Paginated manually, so that each request is rate-limited and gets the remaining timeout.
        page_token = ""
        while True:
            self.acquire_quota("read", scope)
            with translate_errors(purpose, permission) as options:
                page = method({**request, "page_size": 1000, "page_token": page_token}, **options)
            yield page
            if not (page_token := page.next_page_token):
                return


def _describe_scan(update: ScanUpdate) -> str:
    scope = f"Profiles only the partition {update.partition}. " if update.partition else ""
    return f"{scope}Managed by dataform-profiler. Change it through profiler.toml."


def get_unfinished_operation(operation: Any) -> str:
    if operation.error.code:
        raise from_grpc_status(operation.error.code, operation.error.message)
    return "" if operation.done else str(operation.name)
