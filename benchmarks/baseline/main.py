"""A single handler that sleeps while the job runs. It shares no code with the product.

Without polling, it sets the labels as soon as it has started the job.
"""

import os
import time
from collections.abc import Callable, Mapping
from typing import Any

import functions_framework
from cloudevents.http import CloudEvent
from google.auth.credentials import AnonymousCredentials
from google.cloud import bigquery, dataplex_v1
from google.cloud.dataplex_v1 import DataScanJob, DataScanServiceClient

REGION = "us-central1"
SAMPLING_PERCENT = 10
POLL_SECONDS = 30
WITHOUT_POLLING = {"POLLING": "off"}


class BaselineScript:
    def __init__(self, environ: Mapping[str, str], sleep: Callable[[float], None]) -> None:
        self.project = environ["PROJECT_ID"]
        self.parent = f"projects/{self.project}/locations/{REGION}"
        self._account = environ["SA_DATAFORM"]
        self._endpoint = environ["PROFILER_ENDPOINT"]
        self._should_poll = environ.get("POLLING") != "off"
        self._sleep = sleep

    def handle_entry(self, entry: Any) -> None:
        """Errors propagate, so that the event is redelivered."""
        if not (table_path := self._parse_rebuilt_table(entry["protoPayload"])):
            return
        client_arguments: dict[str, Any] = {
            "credentials": AnonymousCredentials(),
            "client_options": {"api_endpoint": self._endpoint},
        }
        with (
            DataScanServiceClient(transport="rest", **client_arguments) as dataplex,
            bigquery.Client(self.project, **client_arguments) as client,
        ):
            scan = self.find_scan(dataplex, table_path) or self._create_scan(dataplex, table_path)
            if self._run_scan(dataplex, scan):
                self._set_labels(client, table_path, scan)

    def find_scan(self, dataplex: DataScanServiceClient, table_path: str) -> str | None:
        scans = {s.data.resource: s.name for s in dataplex.list_data_scans(parent=self.parent)}
        return scans.get(f"//bigquery.googleapis.com/{table_path}")

    def _parse_rebuilt_table(self, payload: Any) -> str | None:
        if payload["authenticationInfo"]["principalEmail"] != self._account:
            return None
        job = payload["metadata"].get("jobChange", {}).get("job", {})
        query = job.get("jobConfig", {}).get("queryConfig", {})
        if query.get("statementType") != "CREATE_TABLE_AS_SELECT":
            return None
        return str(query["destinationTable"])

    def _create_scan(self, dataplex: DataScanServiceClient, table_path: str) -> str:
        scan_id = "-".join(table_path.split("/")[3::2]).replace("_", "-")
        scan = dataplex_v1.DataScan(
            data={"resource": f"//bigquery.googleapis.com/{table_path}"},
            data_profile_spec={"sampling_percent": SAMPLING_PERCENT},
        )
        creation = dataplex.create_data_scan(
            parent=self.parent, data_scan=scan, data_scan_id=scan_id
        )
        # `result()` would sleep on the real clock.
        while not dataplex.get_operation({"name": creation.operation.name}).done:
            self._sleep(1)
        return f"{self.parent}/dataScans/{scan_id}"

    def _run_scan(self, dataplex: DataScanServiceClient, scan: str) -> bool:
        job = dataplex.run_data_scan(name=scan).job
        if not self._should_poll:
            return True
        while job.state in (DataScanJob.State.PENDING, DataScanJob.State.RUNNING):
            self._sleep(POLL_SECONDS)
            job = dataplex.get_data_scan_job(name=job.name)
        return job.state == DataScanJob.State.SUCCEEDED

    def _set_labels(self, client: bigquery.Client, table_path: str, scan: str) -> None:
        table = client.get_table(".".join(table_path.split("/")[1::2]))
        table.labels = table.labels | {
            "dataplex-dp-published-project": self.project,
            "dataplex-dp-published-location": REGION,
            "dataplex-dp-published-scan": scan.rpartition("/")[2],
        }
        client.update_table(table, ["labels"])


@functions_framework.cloud_event
def main(event: CloudEvent) -> None:
    BaselineScript(os.environ, time.sleep).handle_entry(event.data)
