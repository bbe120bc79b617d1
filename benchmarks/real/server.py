"""The product, the short script and an empty function under the functions-framework server."""

import json
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

from benchmarks import ROOT, fixtures
from benchmarks.baseline.main import WITHOUT_POLLING
from benchmarks.real.processes import DEPLOYED_ENVIRON, Cost, read_peak_mebibytes
from benchmarks.report import Measure, Row, create_headers, require
from profiler.sandbox import Sandbox
from profiler.sandbox.audit import create_event_headers, create_statement_entries
from profiler.sandbox.local_function import LocalFunction, serve_function
from profiler.sandbox.query_jobs import QueryJob

HEADERS = create_headers("Short script")
START_COUNT = 21
BATCH_COUNT = 50
EVENTS_PER_CONNECTION = 18
CONNECTION_COUNT = 4  # enough to keep the server busy while responses are read

type Event = tuple[bytes, dict[str, str]]


def measure_server() -> Iterator[Row]:
    event = _create_ignored_event()
    with Sandbox() as sandbox, tempfile.TemporaryDirectory() as upload_directory:
        copy_uploaded_files(Path(upload_directory))
        sources = (Path(upload_directory), ROOT / "benchmarks/baseline", ROOT / "benchmarks/empty")
        starts = [partial(_time_cold_start, sandbox.url, source, event) for source in sources]
        costs = _run_interleaved(START_COUNT, starts)
        for name, unit, index in (("Cold start to an ignored event", "s", 0), ("RSS", "MiB", 1)):
            product, script, empty = (median(cost[index] for cost in own) for own in costs)
            yield Measure(name, unit, product, script).compare_with_reference(
                1.2, empty, "an empty function's"
            )
        with ExitStack() as stack:
            servers = [stack.enter_context(_serve_source(sandbox.url, each)) for each in sources]
            batches = [partial(_measure_rate, server.url, event) for server in servers]
            product, script, empty = map(median, _run_interleaved(BATCH_COUNT, batches))
            require(servers[0].read_log_entry()["message"] == "ignored", "an ignored event")
        require(not sandbox.calls, "no API call for an ignored event")
    rate = Measure("Ignored events a second", "", product, script)
    yield rate.compare_with_reference(0.9, empty, "an empty function's")


def copy_uploaded_files(directory: Path) -> None:
    """Copy the files that .gcloudignore selects, which has the syntax of .gitignore."""
    subprocess.run(["git", "init", "--quiet", directory], check=True)
    command = ["git", f"--git-dir={directory}/.git", "ls-files", "-o", "-X", ".gcloudignore"]
    for name in subprocess.check_output(command, cwd=ROOT, text=True).splitlines():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, directory / name)


def post_events(url: str, events: Sequence[Event], connection_count: int = 1) -> None:
    """Post `events` over each connection. Every response must be a 200."""
    with ExitStack() as stack:
        connect = partial(HTTPConnection, urlsplit(url).netloc, timeout=120)
        connections = [stack.enter_context(closing(connect())) for _ in range(connection_count)]
        for body, headers in events:
            for connection in connections:
                connection.request("POST", "/", body, headers)
            for connection in connections:
                with connection.getresponse() as response:
                    content = response.read()
                    require(response.status == 200, f"200, but got {response.status}: {content!r}")


def _create_ignored_event() -> Event:
    """Return the end of an analyst's MERGE, with about 2 KB of SQL."""
    table, now = fixtures.create_table_name(0), time.time()
    job = QueryJob(table.project, "US", "job", "analyst@example.com", {}, now, now, "MERGE", table)
    entry = create_statement_entries(job)[-1]
    job_config = entry["protoPayload"]["metadata"]["jobChange"]["job"]["jobConfig"]
    job_config["queryConfig"]["query"] = "SELECT id, SUM(total) FROM `shop.orders`\n" * 50
    return json.dumps(entry).encode(), create_event_headers(entry)


def _serve_source(endpoint: str, directory: Path) -> AbstractContextManager[LocalFunction]:
    # The server imports from `directory` first, and compiles its modules at every start.
    environ = DEPLOYED_ENVIRON | WITHOUT_POLLING | {"PYTHONDONTWRITEBYTECODE": "1"}
    return serve_function(endpoint, queued=True, source_directory=directory, environ=environ)


def _time_cold_start(endpoint: str, directory: Path, event: Event) -> Cost:
    started_at = time.monotonic()
    with _serve_source(endpoint, directory) as server:
        post_events(server.url, [event])
        return Cost(time.monotonic() - started_at, read_peak_mebibytes(server.pid))


def _measure_rate(url: str, event: Event) -> float:
    started_at = time.monotonic()
    post_events(url, [event] * EVENTS_PER_CONNECTION, CONNECTION_COUNT)
    return CONNECTION_COUNT * EVENTS_PER_CONNECTION / (time.monotonic() - started_at)


def _run_interleaved[T](round_count: int, functions: Sequence[Callable[[], T]]) -> list[list[T]]:
    """Return each function's results. They alternate, so that background load affects all."""
    rounds = [[function() for function in functions] for _ in range(round_count)]
    return [list(results) for results in zip(*rounds, strict=True)]
