"""The sandbox: an emulator, on the loopback address, of the Google APIs that the product calls.

It is never deployed. docs/sandbox.md lists what it enforces and what it only assumes.
"""

import re
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self
from urllib.parse import parse_qsl, unquote, urlsplit

from profiler.sandbox.api import ApiError, Json, Request, Response, Route
from profiler.sandbox.behaviour import ApiBehaviour, Timing
from profiler.sandbox.bigquery import BigQuery
from profiler.sandbox.clock import RealClock, SandboxClock, SkewedClock
from profiler.sandbox.dataform import Dataform
from profiler.sandbox.dataplex import Dataplex
from profiler.sandbox.deployment import Deployment
from profiler.sandbox.jobs import JobRunner
from profiler.sandbox.logs import Logs
from profiler.sandbox.manual_writes import ManualWrites
from profiler.sandbox.partitions import Partitions
from profiler.sandbox.scripts import Scripts
from profiler.sandbox.server import Server
from profiler.sandbox.storage import Storage
from profiler.sandbox.tasks import CloudTasks
from profiler.sandbox.transfers import Transfers
from profiler.sandbox.warehouse import Warehouse

PROJECT = "example-project"


@dataclass
class Call:
    name: str
    path: tuple[str, ...]
    called_at: float
    status: int = 0


class LostResponse:
    """A fault in which the call takes effect, and the connection closes without a response."""


type Fault = ApiError | LostResponse


class Sandbox:
    def __init__(
        self,
        port: int = 0,
        clock: SandboxClock | None = None,
        api_behaviour: ApiBehaviour | None = None,
        timing: Timing | None = None,
    ) -> None:
        self.clock = clock or RealClock()
        self.api_behaviour = api_behaviour or ApiBehaviour()
        self.timing = timing or Timing()
        self.denied: set[str] = set()  # permissions that the caller lacks
        self.calls: list[Call] = []
        self.faults: list[Callable[[Call], Fault | None]] = []  # invoked before each call
        self.lock = threading.RLock()
        self.warehouse = Warehouse()
        bigquery_clock = SkewedClock(self.clock, lambda: self.timing.bigquery_clock_offset)
        dataplex_clock = SkewedClock(self.clock, lambda: self.timing.dataplex_clock_offset)
        self.bigquery = BigQuery(self.warehouse, bigquery_clock, self.api_behaviour)
        runner = JobRunner(self.warehouse, self.bigquery, self.api_behaviour, self.denied)
        self.dataplex = Dataplex(
            self.bigquery, runner, dataplex_clock, self.api_behaviour, self.timing
        )
        self.bigquery.before_change = self.dataplex.process_due_events
        self.tasks = CloudTasks(self.clock, self.api_behaviour)
        self.storage = Storage(self.clock, self.api_behaviour)
        self.storage.denied = self.denied
        self.dataform = Dataform(self.bigquery, self.clock, self.api_behaviour, self.lock)
        self.transfers = Transfers(self.bigquery, self.clock, self.api_behaviour, self.lock)
        self.logs = Logs(self.api_behaviour, self.denied)
        self.scripts = Scripts(self.bigquery, self.logs, self.clock, self.lock)
        self.deployment = Deployment()
        self.routes = [
            *Partitions(self.bigquery, self.warehouse).get_routes(),
            *self.bigquery.get_routes(),
            *self.dataplex.get_routes(),
            *self.tasks.get_routes(),
            *self.storage.get_routes(),
            *self.dataform.get_routes(),
            *self.transfers.get_routes(),
            *self.logs.get_routes(),
            *self.scripts.get_routes(),
            *self.deployment.get_routes(),
            *ManualWrites(self.bigquery, self.warehouse).get_routes(),
            Route("iam.test", "POST", ".+:testIamPermissions", self._test_permissions),
        ]
        self._server = Server(port, self.handle_request)
        self.url = self._server.url

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.tasks.stopped = True
        self._server.shutdown()
        self._server.server_close()
        with self.lock:
            self.warehouse.close()

    def inject_faults(self, name: str, *faults: Fault) -> None:
        """Inject `faults`, in order, into the next calls of the route `name`, one per call."""
        pending = list(faults)
        self.faults.append(lambda call: pending.pop(0) if pending and call.name == name else None)

    def handle_request(
        self, method: str, target: str, body: bytes, if_match: str | None
    ) -> Response | None:
        url = urlsplit(target)
        for route in self.routes:
            if route.method == method and (match := re.fullmatch(route.pattern, url.path)):
                break
        else:
            not_found = ApiError(404, f"The sandbox does not serve {method} {url.path}.")
            return Response.from_json(404, not_found.to_json(has_reason=False))
        if latency := self.timing.get_latency(route.name):
            self.clock.sleep_until(self.clock.now() + latency)
        path = tuple(map(unquote, match.groups()))
        call = Call(route.name, path, self.clock.now(), 200)
        with self.lock:
            self.calls.append(call)
            fault = next(filter(None, (get_fault(call) for get_fault in self.faults)), None)
            try:
                if isinstance(fault, ApiError):
                    raise fault
                if route.permission in self.denied:
                    raise ApiError(403, f"Permission '{route.permission}' denied.")
                result = route.handler(Request(path, dict(parse_qsl(url.query)), body, if_match))
            except ApiError as error:
                call.status = error.code
                result = error.to_json(has_reason=route.name.startswith(("bigquery.", "storage.")))
        if isinstance(fault, LostResponse):
            return None
        return result if isinstance(result, Response) else Response.from_json(call.status, result)

    def _test_permissions(self, request: Request) -> Json:
        return {"permissions": [p for p in request.body["permissions"] if p not in self.denied]}
