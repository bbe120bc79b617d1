"""The clock and the HTTP transport that make a simulation bounded and fast."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import Any
from unittest.mock import patch

from requests import Response
from requests.adapters import HTTPAdapter
from urllib3 import HTTPResponse

from profiler.clock import Clock
from profiler.sandbox import Sandbox
from profiler.sandbox.clock import VirtualClock

_thread_state = threading.local()


class SimulationClock(VirtualClock):
    """Drops callbacks that are due after `deadline`. With `is_real` set, it is the system clock."""

    deadline = math.inf
    is_real = False

    def now(self) -> float:
        return time.time() if self.is_real else super().now()

    def sleep_until(self, timestamp: float) -> None:
        (Clock if self.is_real else VirtualClock).sleep_until(self, timestamp)

    def call_at(self, timestamp: float, action: Callable[[], object]) -> None:
        if timestamp <= self.deadline:
            super().call_at(timestamp, action)

    call_in_background = call_at


def get_client_cpu_seconds() -> float:
    """Return this thread's CPU time, without the part spent in the sandbox."""
    return time.thread_time() - float(getattr(_thread_state, "sandbox_seconds", 0))


@contextmanager
def use_direct_transport(sandbox: Sandbox) -> Iterator[None]:
    """Pass this process's `requests` calls to `sandbox` without a socket."""

    def send_request(adapter: HTTPAdapter, request: Any, **_: object) -> Response:
        client_seconds = get_client_cpu_seconds()
        body = request.body.encode() if isinstance(request.body, str) else request.body or b""
        if_match = request.headers.get("If-Match")
        response = sandbox.handle_request(request.method, request.path_url, body, if_match)
        _thread_state.sandbox_seconds = time.thread_time() - client_seconds
        assert response, "no benchmark injects a lost response"
        headers = {"Content-Type": "application/json"} | response.headers
        content = BytesIO(response.content)
        raw = HTTPResponse(content, headers, response.status, preload_content=False)
        return adapter.build_response(request, raw)

    with (
        patch.object(HTTPAdapter, "send", send_request),
        patch("requests.sessions.get_environ_proxies", lambda *_, **__: {}),
    ):
        yield
