"""Runs the functions-framework server as a child process on the loopback address."""

import json
import os
import queue
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import requests

from profiler.errors import PermanentError
from profiler.sandbox import PROJECT
from profiler.sandbox.api import Json
from profiler.sandbox.audit import create_event_headers
from profiler.sandbox.query_jobs import DATAFORM_ACCOUNT
from profiler.sandbox.tasks import RUN_QUEUE, STEP_QUEUE

_MAIN_SOURCE = "from profiler.handler import create_entry_point\n\nmain = create_entry_point()\n"
_TIMEOUT_SECONDS = 60


def create_environ(endpoint: str, function_url: str | None = None) -> dict[str, str]:
    """Return the variables for the sandbox at `endpoint`. `function_url` enables the queues."""
    environ = {
        "PROJECT_ID": PROJECT,
        "SA_DATAFORM": DATAFORM_ACCOUNT,
        "PROFILER_ENDPOINT": endpoint,
    }
    if function_url is None:
        return environ
    return environ | {
        "PROFILER_STEP_QUEUE": STEP_QUEUE,
        "PROFILER_RUN_QUEUE": RUN_QUEUE,
        "PROFILER_URL": function_url,
        "PROFILER_INVOKER": f"dataform-profiler-invoker@{PROJECT}.iam.gserviceaccount.com",
    }


def create_child_environ(endpoint: str, function_url: str | None = None) -> dict[str, str]:
    """Return `os.environ` with the sandbox's variables replacing all PROFILER_ variables."""
    inherited = {name: value for name, value in os.environ.items() if "PROFILER_" not in name}
    # macOS aborts a forked worker that reads the system's proxy settings.
    return inherited | create_environ(endpoint, function_url) | {"no_proxy": "*"}


def post_entry(url: str, entry: Json) -> int:
    """POST `entry` to `url` as Eventarc does, and return the HTTP status."""
    return requests.post(
        url, json=entry, headers=create_event_headers(entry), timeout=600
    ).status_code


@dataclass
class LocalFunction:
    url: str
    pid: int
    lines: queue.Queue[str]

    def read_log_entry(self) -> Json:
        try:
            line = self.lines.get(timeout=_TIMEOUT_SECONDS)
        except queue.Empty:
            raise PermanentError(f"The function logged nothing for {_TIMEOUT_SECONDS} s.") from None
        return dict(json.loads(line))


@contextmanager
def serve_function(
    endpoint: str,
    *,
    queued: bool,
    rules: str = "",
    environ: Mapping[str, str] | None = None,
    source_directory: Path | None = None,
    python: str = sys.executable,
) -> Iterator[LocalFunction]:
    """Serve the `main.py` in `source_directory`, or by default the product with `rules`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    child_environ = create_child_environ(endpoint, url if queued else None) | dict(environ or {})
    options = ["--target=main", "--host=127.0.0.1", f"--port={port}"]
    with tempfile.TemporaryDirectory(prefix="profiler-function-") as temporary_directory:
        Path(temporary_directory, "main.py").write_text(_MAIN_SOURCE, encoding="utf-8")
        Path(temporary_directory, "profiler.toml").write_text(rules, encoding="utf-8")
        with subprocess.Popen(
            [python, "-m", "functions_framework", *options],
            cwd=source_directory or temporary_directory,
            env=child_environ | {"XDG_RUNTIME_DIR": temporary_directory},  # for gunicorn's socket
            stdout=subprocess.PIPE,
            text=True,
        ) as process:
            function = LocalFunction(url, process.pid, queue.Queue())
            reader = threading.Thread(target=_copy_lines, args=(process, function.lines))
            reader.start()
            try:
                _wait_for_port(process, port)
                yield function
            finally:
                process.terminate()
                process.wait()
                reader.join()


def _copy_lines(process: subprocess.Popen[str], lines: queue.Queue[str]) -> None:
    for line in process.stdout or ():
        lines.put(line)


def _wait_for_port(process: subprocess.Popen[str], port: int) -> None:
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.005)
    raise PermanentError(
        f"The function exited, or did not open port {port} in {_TIMEOUT_SECONDS} s."
    )
