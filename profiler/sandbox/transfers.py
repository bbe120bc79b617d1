"""Data Transfer Service emulator: manual runs of scheduled queries."""

import threading
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from profiler.model.names import TableName
from profiler.sandbox.api import ApiError, Json, Request, Route, format_rfc3339, paginate
from profiler.sandbox.behaviour import ApiBehaviour
from profiler.sandbox.bigquery import BigQuery
from profiler.sandbox.clock import SandboxClock
from profiler.sandbox.dataform import find_resource, to_project_id, to_project_number

SAMPLE_QUERY = "projects/example-project/locations/us/transferConfigs/orders"

_CONFIG = r"/v1/(projects/[^/]+/locations/[^/]+/transferConfigs/[^/:]+)"


@dataclass
class Query:
    # The query, in DuckDB's dialect, for each table that a run writes. None keeps its rows.
    writes: Mapping[TableName, str | None]
    dataset: str = ""  # the configured destination
    template: str = ""
    source: str = "scheduled_query"
    ending: str = "SUCCEEDED"
    error: str = ""
    seconds: float = 2


class Transfers:
    def __init__(
        self,
        bigquery: BigQuery,
        clock: SandboxClock,
        api_behaviour: ApiBehaviour,
        lock: threading.RLock,
    ) -> None:
        orders = TableName("example-project", "shop", "orders")
        self.queries = {SAMPLE_QUERY: Query({orders: None}, orders.dataset, orders.table)}
        self.runs: dict[str, Json] = {}
        self.on_write: Callable[[list[Json]], object] = lambda entries: None
        self._bigquery = bigquery
        self._clock = clock
        self._api_behaviour = api_behaviour
        self._lock = lock

    def get_routes(self) -> list[Route]:
        read, update = "bigquery.transfers.get", "bigquery.transfers.update"
        return [
            Route("transfers.config", "GET", _CONFIG, self._get_config, read),
            Route("transfers.start", "POST", _CONFIG + ":startManualRuns", self._start_run, update),
            Route("transfers.list", "GET", _CONFIG + "/runs", self._list_runs, read),
            Route("transfers.get", "GET", _CONFIG + "/runs/([^/:]+)", self._get_run, read),
        ]

    def _get_config(self, request: Request) -> Json:
        query = find_resource(self.queries, request.path[0])
        params = {"destination_table_name_template": query.template} if query.template else {}
        return {
            "name": to_project_number(request.path[0]),
            "dataSourceId": query.source,
            "destinationDatasetId": query.dataset,
            "params": {"query": "-- synthetic"} | params,
        }

    def _start_run(self, request: Request) -> Json:
        query, now = find_resource(self.queries, request.path[0]), self._clock.now()
        run_time = request.body.get("requestedRunTime")
        if not run_time or datetime.fromisoformat(run_time).timestamp() > now:
            raise ApiError(400, "A requested run time is required, and must be in the past.")
        name = f"{to_project_id(request.path[0])}/runs/{uuid.uuid4()}"
        run = {"name": to_project_number(name), "runTime": run_time, "state": "PENDING"}
        self.runs[name] = run
        self._clock.call_at(now + query.seconds / 10, partial(self._execute_run, query, run))
        return {"runs": [dict(run)]}

    def _list_runs(self, request: Request) -> Json:
        prefix = to_project_id(request.path[0]) + "/"
        runs = [run for name, run in self.runs.items() if name.startswith(prefix)]
        return paginate(runs, "transferRuns", request, self._api_behaviour.max_page_size, dict)

    def _get_run(self, request: Request) -> Json:
        return dict(find_resource(self.runs, "/runs/".join(request.path)))

    def _execute_run(self, query: Query, run: Json) -> None:
        run["state"] = "RUNNING"
        self._clock.sleep_until(self._clock.now() + query.seconds * 0.9)
        with self._lock:
            state, error = query.ending, query.error
            try:
                for table, rows in query.writes.items() if state == "SUCCEEDED" else ():
                    self.on_write(self._bigquery.rebuild(table, rows))
            except ApiError as write_error:
                state, error = "FAILED", str(write_error)
            run["errorStatus"] = {"code": 3, "message": error} if error else {}
            run |= {"state": state, "endTime": format_rfc3339(self._clock.now())}
