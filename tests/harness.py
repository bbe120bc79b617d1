"""A sandbox on a virtual clock, with the function in front of it under either scheduler."""

import json
import tempfile
from collections import Counter
from functools import partial
from io import BytesIO
from pathlib import Path
from urllib.parse import urlsplit

import requests
from click.testing import CliRunner
from cloudevents.http import from_http
from requests.adapters import HTTPAdapter
from urllib3 import HTTPResponse

from profiler.cli import cli
from profiler.clients import CloudClients
from profiler.config.rules_file import read_rules
from profiler.config.settings import Settings
from profiler.errors import ProfilerError
from profiler.handler import Handler
from profiler.model.names import TableName
from profiler.sandbox import PROJECT, Sandbox
from profiler.sandbox.audit import create_sweep_headers, deliver_entry
from profiler.sandbox.behaviour import Timing
from profiler.sandbox.clock import VirtualClock
from profiler.sandbox.local_function import create_environ

ORDERS = TableName(PROJECT, "shop", "orders")
BUCKET = f"{PROJECT}-dataform-profiler"
DAY = 86400
SANDBOXES = {}  # by URL


def send_request(adapter, request, *, send=HTTPAdapter.send, **options):
    """Pass a request for a harness's sandbox straight to it, which is faster than a socket."""
    url = urlsplit(request.url)
    sandbox = SANDBOXES.get(f"http://{url.netloc}")
    if not sandbox or {"Origin", "Host"} & set(request.headers):  # the server checks those
        return send(adapter, request, **options)
    body = request.body.encode() if isinstance(request.body, str) else request.body or b""
    if_match = request.headers.get("If-Match")
    if not (response := sandbox.handle_request(request.method, request.path_url, body, if_match)):
        raise requests.ConnectionError
    headers = {"Content-Type": "application/json"} | response.headers
    raw = HTTPResponse(BytesIO(response.content), headers, response.status, preload_content=False)
    return adapter.build_response(request, raw)


def build_query(count=500, extra=""):
    return f"SELECT i AS id, 'g' || i AS segment, i % 7 AS amount {extra} FROM range({count}) t(i)"


def build_published_labels(table=ORDERS, location="us-central1", scan=None, kind="dp"):
    return {
        f"dataplex-{kind}-published-project": PROJECT,
        f"dataplex-{kind}-published-location": location,
        f"dataplex-{kind}-published-scan": scan or table.scan_id,
    }


class Harness:
    def __init__(self, scheduler="queued", api_behaviour=None):
        self.scheduler = scheduler
        self.clock = VirtualClock()
        timing = Timing(call_seconds=0.05, operation_seconds=3, job_seconds=lambda: 60)
        self.sandbox = Sandbox(clock=self.clock, api_behaviour=api_behaviour, timing=timing)
        self.bigquery, self.dataplex = self.sandbox.bigquery, self.sandbox.dataplex
        # Tasks are handed over in-process, so nothing needs to listen at the function's URL.
        self.environ = create_environ(
            self.sandbox.url, self.sandbox.url if scheduler == "queued" else None
        )
        self.bucket = self.sandbox.storage.add_bucket(PROJECT, BUCKET)
        self.environ["PROFILER_STATE_BUCKET"] = BUCKET
        SANDBOXES[self.sandbox.url] = self.sandbox
        self.cloud = CloudClients(PROJECT, self.sandbox.url)
        self.logs = []
        self.logged_at = []
        self.statuses = []
        self.sandbox.tasks.deliver = lambda task: self.post(task.headers, task.body)
        self._temporary_directory = tempfile.TemporaryDirectory()
        self.rules_path = Path(self._temporary_directory.name, "profiler.toml")
        self.configure("")

    def __enter__(self):
        return self

    def __exit__(self, *error):
        del SANDBOXES[self.sandbox.url]
        self.sandbox.__exit__(*error)
        self._temporary_directory.cleanup()

    def configure(self, rules):
        self.rules_path.write_text(rules, encoding="utf-8")
        self.function = self.create_handler()

    def create_handler(self):
        settings, rules = Settings.read(self.environ), read_rules(self.rules_path)
        return Handler(settings, rules, self.cloud, self.clock, self._log)

    def _log(self, entry):
        self.logs.append(entry)
        self.logged_at.append(self.clock.now())

    def post(self, headers, body, instance=None):
        event = from_http(headers, body)
        try:
            (instance or self.function).handle_event(event["type"], event.data)
        except ProfilerError:
            self.statuses.append(500)
            return 500
        self.statuses.append(200)
        return 200

    def send(self, entries, after=2, instance=None):
        """Deliver as Eventarc does: a little later, side by side, and again after a failure."""
        post = partial(self.post, instance=instance)
        for entry in entries:
            self.clock.call_at(
                self.clock.now() + after, partial(deliver_entry, entry, post, self.clock)
            )

    def write(self, table=ORDERS, query=None, **options):
        """Rebuild a table, and return the entries without sending them."""
        self.wait(0.01)
        if query is None and table not in self.bigquery.tables:
            query = build_query()
        return self.bigquery.rebuild(table, query, **options)

    def rebuild(self, table=ORDERS, query=None, **options):
        """Rebuild a table, send the entries, and let everything run to its end."""
        self.send(self.write(table, query, **options))
        self.finish()

    def sweep(self):
        """Without queues, a sweep that has to leave a table for later asks to be sent again."""
        for _ in range(5):
            if self.post(create_sweep_headers(), b"{}") == 200:
                break
            self.wait(900)
        self.finish()

    def wait(self, seconds):
        self.clock.sleep_until(self.clock.now() + seconds)

    def finish(self):
        self.clock.finish()
        self.dataplex.process_due_events()

    def run_cli(self, *arguments, **options):
        """Run a command on this harness's clock and with its rules."""
        environ = self.environ | {"PROFILER_CONFIG": str(self.rules_path)} | options.pop("env", {})
        self.wait(1)
        return CliRunner().invoke(
            cli, arguments, obj=self.clock, env=environ, catch_exceptions=False, **options
        )

    def run_cli_json(self, *arguments, exit_code=0):
        result = self.run_cli(*arguments, "--json")
        assert result.exit_code == exit_code, result.output
        return json.loads(result.stdout)

    def run_before_call(self, call_name, action):
        """Do something once, just before the sandbox serves the next call of this name."""
        pending = [action]

        def run_action(call):
            if call.name == call_name and pending:
                pending.pop()()

        self.sandbox.faults.append(run_action)

    def add_scan(self, scan_id, table=ORDERS, location="us-central1", spec=None, **fields):
        self.wait(1)
        if "dataQualitySpec" not in fields:
            fields["dataProfileSpec"] = spec or {}
        fields.setdefault("data", {"resource": table.resource})
        return self.dataplex.add_scan(PROJECT, location, scan_id, fields)

    def get_scan(self, table=ORDERS):
        [scan] = [scan for scan in self.dataplex.scans if scan.id == table.scan_id]
        return scan

    def get_job_states(self, table=ORDERS):
        return [job.state for job in self.get_scan(table).jobs]

    def get_published_columns(self, table=ORDERS):
        """The columns that the table's profile tab shows."""
        self.dataplex.process_due_events()
        scan_path = [self.get_labels(table).get(key) for key in build_published_labels(table)]
        for scan in self.dataplex.scans:
            if [scan.project, scan.location, scan.id] == scan_path:
                return next((job.columns for job in scan.jobs[::-1] if job.has_succeeded), [])
        return []

    def get_read_columns(self):
        self.dataplex.process_due_events()
        return {name for scan in self.dataplex.scans for job in scan.jobs for name in job.columns}

    def get_labels(self, table=ORDERS):
        return self.bigquery.tables[table].labels

    def read_state(self, table=ORDERS):
        return json.loads(self.bucket.objects[f"tables/{PROJECT}/{table.scan_id}.json"].content)

    def count_calls(self):
        return Counter(call.name for call in self.sandbox.calls)

    @property
    def outcomes(self):
        return [entry for entry in self.logs if "outcome" in entry]

    @property
    def results(self):
        return [(entry["outcome"], entry["severity"]) for entry in self.outcomes]
