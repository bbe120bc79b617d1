"""Google's REST clients, imported and created lazily.

Most events are ignored and need no client, and the server forks after importing `main.py`.
"""

import threading
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from profiler.model.names import ProjectRegion

if TYPE_CHECKING:
    from google.auth.credentials import Credentials

    from profiler.clients.api_errors import RestClient
    from profiler.clients.bigquery import BigQuery
    from profiler.clients.dataplex import Dataplex
    from profiler.clients.storage import Storage
    from profiler.clients.tasks import Tasks

# Called before each Dataplex call with the quota's name and scope. It may block.
type AcquireQuota = Callable[[Literal["read", "write"], ProjectRegion], None]

# Google's packages have circular imports, which can fail when two threads import concurrently.
IMPORT_LOCK = threading.RLock()


class CloudClients:
    def __init__(
        self, project: str, endpoint: str = "", acquire_quota: AcquireQuota = lambda *_: None
    ) -> None:
        self.project = project
        self.endpoint = endpoint
        self._acquire_quota = acquire_quota

    @cached_property
    def credentials(self) -> Credentials:
        with IMPORT_LOCK:
            from profiler.clients.api_errors import find_credentials

            return find_credentials(anonymous=bool(self.endpoint))

    @property
    def client_arguments(self) -> dict[str, Any]:
        options = {"api_endpoint": self.endpoint} if self.endpoint else None
        return {"credentials": self.credentials, "client_options": options}

    def create_rest_client(
        self, service: str, credentials: Credentials | None = None
    ) -> RestClient:
        """Return a client for calls that the library of `service` lacks or parses too strictly."""
        with IMPORT_LOCK:
            from profiler.clients.api_errors import RestClient

        url = self.endpoint or f"https://{service}.googleapis.com"
        return RestClient(url, credentials or self.credentials)

    @cached_property
    def bigquery(self) -> BigQuery:
        with IMPORT_LOCK:
            from google.cloud.bigquery import Client

            from profiler.clients.bigquery import BigQuery

            return BigQuery(
                Client(self.project, **self.client_arguments), self.create_rest_client("bigquery")
            )

    @cached_property
    def dataplex(self) -> Dataplex:
        with IMPORT_LOCK:
            from google.cloud.dataplex_v1 import DataScanServiceClient

            from profiler.clients.dataplex import Dataplex

            client = DataScanServiceClient(transport="rest", **self.client_arguments)
            return Dataplex(client, self.create_rest_client("dataplex"), self._acquire_quota)

    @cached_property
    def tasks(self) -> Tasks:
        with IMPORT_LOCK:
            from google.cloud.tasks_v2 import CloudTasksClient

            from profiler.clients.tasks import Tasks

            return Tasks(CloudTasksClient(transport="rest", **self.client_arguments))

    @cached_property
    def storage(self) -> Storage:
        with IMPORT_LOCK:
            from google.cloud.storage import Client

            from profiler.clients.storage import Storage

            return Storage(Client(self.project, **self.client_arguments))
