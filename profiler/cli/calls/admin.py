"""API calls that only commands make. The function's account lacks their permissions."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
from google.auth import impersonated_credentials
from google.cloud.bigquery import DatasetReference
from msgspec import Struct

from profiler.clients import CloudClients
from profiler.clients.api_errors import SCOPES, suppress_status, translate_errors
from profiler.clients.dataplex import get_unfinished_operation
from profiler.errors import PermanentError, ProfilerError, TransientError
from profiler.model.formatting import format_timestamp
from profiler.model.names import ScanName, TableName

_MAX_LOG_PAGES = 20  # Logging's quota is 60 list calls a minute for a project


def impersonate_account(cloud: CloudClients, account: str | None) -> CloudClients:
    """Return clients that act as `account`, or `cloud` in the sandbox, which has no identities."""
    if not account or cloud.endpoint:
        return cloud
    clients = CloudClients(cloud.project)
    clients.credentials = impersonated_credentials.Credentials(cloud.credentials, account, SCOPES)
    return clients


def list_datasets(cloud: CloudClients, project: str) -> list[str]:
    with translate_errors(f"list the datasets of {project}", "bigquery.datasets.get") as options:
        datasets = cloud.bigquery.client.list_datasets(project, page_size=1000, **options)
        return [dataset.dataset_id for dataset in datasets]


def list_tables(
    cloud: CloudClients, project: str, dataset: str, limit: int | None = None
) -> list[TableName]:
    """Omit views, snapshots and external tables."""
    reference = DatasetReference(project, dataset)
    with translate_errors("list tables", "bigquery.tables.list") as options:
        items = cloud.bigquery.client.list_tables(reference, limit, page_size=1000, **options)
        return [TableName(project, dataset, t.table_id) for t in items if t.table_type == "TABLE"]


def delete_scan(cloud: CloudClients, name: ScanName) -> str:
    """Delete the scan and its jobs. Return the operation to wait for, or "" if there is none."""
    cloud.dataplex.acquire_quota("write", name.project_region)
    with (
        suppress_status("NOT_FOUND"),
        translate_errors("delete the scan", "dataplex.datascans.delete") as options,
    ):
        request = {"name": str(name), "force": True}
        return get_unfinished_operation(
            cloud.dataplex.client.delete_data_scan(request, **options).operation
        )
    return ""


def get_object_update_time(cloud: CloudClients, bucket: str, name: str) -> float | None:
    """Return None if the object or the bucket does not exist."""
    with translate_errors(f"read gs://{bucket}/{name}", "storage.objects.get") as options:
        blob = cloud.storage.client.bucket(bucket).get_blob(name, **options)
    return blob.updated.timestamp() if blob else None


def delete_object(cloud: CloudClients, bucket: str, name: str) -> None:
    with (
        suppress_status("NOT_FOUND"),
        translate_errors(f"delete gs://{bucket}/{name}", "storage.objects.delete") as options,
    ):
        cloud.storage.client.bucket(bucket).delete_blob(name, **options)


class Queue(Struct, frozen=True):
    state: str
    per_minute: float


def get_queue(cloud: CloudClients, name: str) -> Queue | None:
    with (
        suppress_status("NOT_FOUND"),
        translate_errors("read the queue", "cloudtasks.queues.get") as options,
    ):
        queue = cloud.tasks.client.get_queue({"name": name}, **options)
        return Queue(queue.state.name, queue.rate_limits.max_dispatches_per_second * 60)
    return None


def find_missing_permissions(
    cloud: CloudClients, service: str, path: str, permissions: Sequence[str]
) -> list[str]:
    """Return the `permissions` that the caller lacks on `path`. For storage, that is a bucket."""
    with translate_errors("test permissions", f"the {service} API") as options:
        if service == "storage":
            granted = cloud.storage.client.bucket(path).test_iam_permissions(permissions, **options)
        else:
            body = {"permissions": permissions}
            response = cloud.create_rest_client(service).call(
                "POST", f"{path}:testIamPermissions", options, body
            )
            granted = response.get("permissions", ())
    return [permission for permission in permissions if permission not in granted]


def lacks_project_permission(cloud: CloudClients, project: str, permission: str) -> bool:
    """Return True only if the caller is known to lack `permission`: False if the test fails."""
    with suppress(ProfilerError):
        path = f"v1/projects/{project}"
        return bool(find_missing_permissions(cloud, "cloudresourcemanager", path, [permission]))
    return False


def decode_response[T](response: object, response_type: type[T]) -> T:
    try:
        return msgspec.convert(response, response_type)
    except msgspec.ValidationError as error:
        raise PermanentError(f"The API response has an unexpected format: {error}.") from error


def read_log(
    cloud: CloudClients, project: str, since: float, log_filter: str, limit: int = 200
) -> list[dict[str, Any]]:
    """Return the newest entries that match `log_filter`, newest first."""
    rest, entries = cloud.create_rest_client("logging"), list[dict[str, Any]]()
    body = {
        "resourceNames": [f"projects/{project}"],
        "filter": f'timestamp>="{format_timestamp(since)}" AND {log_filter}',
        "orderBy": "timestamp desc",
        "pageSize": limit,
    }
    # A page may be empty before the search has ended.
    for _ in range(_MAX_LOG_PAGES):
        with translate_errors("read the log", "logging.logEntries.list") as options:
            page = rest.call("POST", "v2/entries:list", options, body)
        entries += page.get("entries", ())
        body["pageToken"] = page.get("nextPageToken", "")
        if not body["pageToken"] or len(entries) >= limit:
            return entries
    if entries:
        return entries
    raise TransientError(f"Could not read the log: no result in {_MAX_LOG_PAGES} pages.")
