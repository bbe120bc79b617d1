"""Start here: one rebuild, from its audit entry to its outcome, on mocks of Google's clients.

The mocks are autospecced, so a call that the real clients would not take fails here too. The other
tests use the real clients against the sandbox.
"""

import json
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock, create_autospec

import pytest
from google.api_core.exceptions import NotFound, ServiceUnavailable
from google.cloud import bigquery
from google.cloud import dataplex_v1 as dataplex
from google.longrunning.operations_pb2 import Operation

from profiler.clients import CloudClients
from profiler.clients.api_errors import RestClient
from profiler.clients.bigquery import BigQuery
from profiler.clients.dataplex import Dataplex
from profiler.clients.storage import Storage, StoredObject
from profiler.config.rules import Rules
from profiler.config.settings import Settings
from profiler.handler import Handler
from profiler.model.history import decode_history
from profiler.sandbox.clock import VirtualClock

# The entry says that a statement of a Dataform script has rebuilt shop.orders.
ENTRY = json.loads((Path(__file__).parents[1] / "examples/events/rebuild.json").read_bytes())
REBUILT = datetime(2027, 1, 4, 3, 0, 12, 345000, UTC).timestamp()
SCAN_ID = "dp-shop-orders-2b14ed8b693551942ac5f124"
SCAN = f"projects/example-project/locations/us-central1/dataScans/{SCAN_ID}"
TABLE = {
    "tableReference": {"projectId": "example-project", "datasetId": "shop", "tableId": "orders"},
    "location": "US",
    "etag": "abc",
    "numRows": "500",
    "numBytes": "12000",
    "creationTime": str(int(REBUILT * 1000)),
    "lastModifiedTime": str(int(REBUILT * 1000)),
    "labels": {"team": "sales"},
    "schema": {
        "fields": [
            {"name": "id", "type": "INTEGER"},
            {"name": "segment", "type": "STRING", "policyTags": {"names": ["personal"]}},
        ]
    },
}


class FakeClients:
    """The mocks, and the resources that they hold."""

    def __init__(self):
        self.clock = VirtualClock(start=REBUILT + 2)
        self.table, self.scan, self.job = dict(TABLE), None, None
        self.job_states = ["PENDING", "RUNNING", "SUCCEEDED"]  # one for each poll
        self.objects = {}

        self.storage = create_autospec(Storage, instance=True)
        self.storage.read_object.side_effect = lambda _, name: self.objects.get(name)
        self.storage.write_object.side_effect = self._write_object

        self.bigquery = create_autospec(bigquery.Client, instance=True)
        self.bigquery.get_table.side_effect = self._get_table
        self.bigquery.update_table.side_effect = self._update_table
        script = self.bigquery.get_job.return_value
        script.state, script.error_result, script.labels = "DONE", None, {}
        script.ended = datetime.fromtimestamp(REBUILT + 1, UTC)

        self.dataplex = create_autospec(dataplex.DataScanServiceClient, instance=True)
        self.dataplex.list_data_scans.return_value = dataplex.ListDataScansResponse()
        self.dataplex.list_data_scan_jobs.side_effect = self._list_jobs
        self.dataplex.get_data_scan.side_effect = self._get_scan
        self.dataplex.create_data_scan.side_effect = self._create_scan
        self.dataplex.update_data_scan.side_effect = self._update_scan
        self.dataplex.run_data_scan.side_effect = self._run
        self.dataplex.get_data_scan_job.side_effect = self._get_job

        # Two calls go past the clients. One answer serves both: no row policies, and done.
        self.rest = create_autospec(RestClient, instance=True)
        self.rest.call.return_value = {"done": True}

    def handle_entry(self, entry):
        """Without queues, the function makes every pass inside the request. Returns its log."""
        cloud, log = CloudClients("example-project"), []
        cloud.bigquery = BigQuery(self.bigquery, self.rest)
        cloud.dataplex = Dataplex(self.dataplex, self.rest)
        cloud.storage = self.storage
        settings = Settings("example-project", accounts=("dataform@*",), configured_bucket="state")
        handler = Handler(settings, Rules(), cloud, self.clock, log.append)
        handler.handle_event("google.cloud.audit.log.v1.written", entry)
        return log

    def _get_table(self, reference, **_):
        return bigquery.Table.from_api_repr(self.table)

    def _update_table(self, patch, fields, **_):
        merged = self.table["labels"] | patch.labels
        self.table["labels"] = {key: value for key, value in merged.items() if value}
        return bigquery.Table.from_api_repr(self.table)

    def _get_scan(self, request, **_):
        if self.scan is None:
            raise NotFound("There is no such scan.")
        return self.scan

    def _create_scan(self, request, **_):
        self.scan = dataplex.DataScan(request["data_scan"], type_="DATA_PROFILE")
        self.scan.name = f"{request['parent']}/dataScans/{request['data_scan_id']}"
        return SimpleNamespace(operation=Operation(name=f"{request['parent']}/operations/create"))

    def _update_scan(self, request, **_):
        self.scan.labels = dict(request["data_scan"].labels)
        self.scan.data_profile_spec = request["data_scan"].data_profile_spec
        return SimpleNamespace(operation=Operation(done=True))

    def _run(self, request, **_):
        self.job = dataplex.DataScanJob(
            name=f"{request['name']}/jobs/job-{self.dataplex.run_data_scan.call_count}",
            state="PENDING",
            create_time=datetime.fromtimestamp(self.clock.now(), UTC),
            data_profile_spec=self.scan.data_profile_spec,
        )
        self.scan.execution_status.latest_job_create_time = self.job.create_time
        self.job_states = self.job_states or ["RUNNING", "SUCCEEDED"]
        return dataplex.RunDataScanResponse(job=self.job)

    def _list_jobs(self, request, **_):
        if self.job and self.job_states:
            self.job.state = self.job_states.pop(0)
        return dataplex.ListDataScanJobsResponse(data_scan_jobs=[self.job] if self.job else [])

    def _get_job(self, request, **_):
        return self.job

    def _write_object(self, bucket, name, content, *, generation, metadata=None):
        self.objects[name] = StoredObject(content, generation + 1)
        return generation + 1

    def rebuild(self, **changes):
        """Replace the table an hour later, and return the log of that write's entry."""
        self.clock.sleep_until(REBUILT + 3602)
        times = dict.fromkeys(("creationTime", "lastModifiedTime"), str(int(REBUILT + 3600) * 1000))
        self.table = TABLE | times | changes
        self.bigquery.get_job.return_value.ended = datetime.fromtimestamp(REBUILT + 3601, UTC)
        entry = json.dumps(ENTRY).replace("T03:", "T04:").replace("synthetic", "second")
        return self.handle_entry(json.loads(entry))


@pytest.fixture
def clients():
    return FakeClients()


def test_first_rebuild_creates_scan_runs_it_polls_it_and_sets_labels(clients):
    waiting, outcome = clients.handle_entry(ENTRY)

    # The statement is one of a script, so the function first makes sure that the script has ended.
    assert clients.bigquery.get_job.call_args.args == (
        "dataform-gcp-synthetic1",
        "example-project",
        "US",
    )

    # The table has no scan, so one is made. The tagged column is excluded.
    clients.dataplex.create_data_scan.assert_called_once()
    assert clients.scan.name == SCAN
    assert clients.scan.data_profile_spec.exclude_fields.field_names == ["segment"]

    # No job has read `id` yet. It waits five minutes, in case Dataform has a tag for it too.
    assert (waiting["message"], "New columns (id) wait" in waiting["reason"]) == ("waiting", True)
    assert clients.scan.data_profile_spec.include_fields.field_names == ["id"]

    # Only the labels are sent, and only if the table is as it was read.
    (patch, fields), options = clients.bigquery.update_table.call_args
    assert (fields, patch.etag, options) == (["labels"], "abc", {"retry": None, "timeout": 20})
    assert patch.labels == {
        "dataplex-dp-published-project": "example-project",
        "dataplex-dp-published-location": "us-central1",
        "dataplex-dp-published-scan": SCAN_ID,
    }

    # One job is started, and polled until it has ended.
    clients.dataplex.run_data_scan.assert_called_once_with({"name": SCAN}, retry=None, timeout=20)
    assert clients.job.create_time.timestamp() > REBUILT + 300
    assert clients.job_states == []
    assert (outcome["outcome"], outcome["scan"], outcome["job"]) == ("profiled", SCAN, "job-1")


def test_entry_from_unlisted_account_makes_no_call(clients):
    entry = json.loads(json.dumps(ENTRY).replace("dataform@", "analyst@"))
    [line] = clients.handle_entry(entry)
    assert (line["message"], line["reason"]) == ("ignored", "the account is not in SA_DATAFORM")
    assert clients.bigquery.mock_calls == clients.dataplex.mock_calls == []


@pytest.mark.parametrize(
    ("state", "message", "result", "severity", "reason"),
    [
        ("SUCCEEDED", "", "profiled", "INFO", ""),
        ("SUCCEEDED_WITH_ERRORS", "secret", "profiled", "WARNING", "succeeded only in part"),
        ("FAILED", "secret", "failed", "ERROR", "`profiler show --values` says why"),
        (
            "FAILED",
            "No bigquery.tables.getData: secret",
            "failed",
            "ERROR",
            "lacks bigquery.tables",
        ),
        ("CANCELLED", "", "failed", "ERROR", "The job was cancelled"),
    ],
)
def test_report_result_logs_each_ending_of_a_job(clients, state, message, result, severity, reason):
    clients.job_states = [state]
    clients.dataplex.get_data_scan_job.side_effect = lambda *_, **__: dataplex.DataScanJob(
        clients.job, message=message
    )
    outcome = clients.handle_entry(ENTRY)[-1]
    assert (outcome["outcome"], outcome["severity"]) == (result, severity)
    assert (reason in outcome.get("reason", ""), "secret" in str(outcome)) == (True, False)


def test_apply_published_labels_precedes_run_scan_once_columns_are_known(clients):
    clients.handle_entry(ENTRY)
    calls = Mock()
    calls.attach_mock(clients.bigquery.update_table, "set_labels")
    calls.attach_mock(clients.dataplex.run_data_scan, "run")
    assert clients.rebuild()[-1]["outcome"] == "profiled"
    assert [name for name, *_ in calls.mock_calls] == ["set_labels", "run"]
    clients.dataplex.update_data_scan.assert_not_called()


def test_ensure_scan_updates_spec_and_remove_exposed_labels_unpublishes(clients):
    clients.table["schema"] = {"fields": [{"name": n, "type": "STRING"} for n in ("id", "segment")]}
    clients.handle_entry(ENTRY)
    clients.bigquery.update_table.reset_mock()
    clients.rebuild(labels=clients.table["labels"])  # now `segment` has a tag
    removal, restoration = (
        call.args[0].labels for call in clients.bigquery.update_table.mock_calls
    )
    assert (set(removal.values()), SCAN_ID in restoration.values()) == ({None}, True)
    assert clients.scan.data_profile_spec.include_fields.field_names == ["id"]


def test_run_scan_lists_jobs_instead_of_repeating_run_after_lost_response(clients):
    def lose_response(request, **_):
        clients._run(request)
        raise ServiceUnavailable("The response was lost.")

    clients.dataplex.run_data_scan.side_effect = lose_response
    assert clients.handle_entry(ENTRY)[-1]["outcome"] == "profiled"
    clients.dataplex.run_data_scan.assert_called_once()


def test_judge_builds_stores_build_in_history(clients):
    result = {"row_count": 500, "profile": {"fields": [{"name": "id", "type_": "INTEGER"}]}}
    clients.dataplex.get_data_scan_job.side_effect = lambda *_, **__: dataplex.DataScanJob(
        clients.job, data_profile_result=result
    )
    clients.handle_entry(ENTRY)
    history = decode_history(clients.objects[f"history/example-project/{SCAN_ID}.json"].content)
    assert [(build.job_id, build.row_count) for build in history.builds] == [("job-1", 500)]


@pytest.mark.parametrize("state", ["CANCELING", "STATE_UNSPECIFIED", 99])
@pytest.mark.filterwarnings("ignore:Unrecognized")
def test_poll_job_repeats_for_state_not_known_to_be_final(clients, state):
    clients.job_states = [state, "SUCCEEDED"]
    assert (clients.handle_entry(ENTRY)[-1]["outcome"], clients.job_states) == ("profiled", [])


def test_table_name_follows_bigquery_and_streamed_rows_count(clients):
    names = TABLE["tableReference"] | {"tableId": "Orders"}
    clients.table |= {"tableReference": names, "numRows": "0", "streamingBuffer": {}}
    assert clients.handle_entry(ENTRY)[-1]["outcome"] == "profiled"
    assert clients.scan.data.resource.endswith("/tables/Orders")
    assert clients.scan.name != SCAN
