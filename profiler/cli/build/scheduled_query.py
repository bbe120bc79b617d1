"""BigQuery's scheduled queries: start a run, wait for it, and resolve its destination table."""

import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

from google.cloud.bigquery_datatransfer_v1 import (
    DataTransferServiceClient,
    TransferConfig,
    TransferRun,
    TransferState,
)

from profiler.cli.build.destination import render_table_id
from profiler.cli.build.profiling import Build, Problem, State
from profiler.cli.build.resource_names import get_resource_id, resolve_child_name
from profiler.cli.calls.polling import LONG_TIMEOUT, poll_until, start_once
from profiler.cli.calls.workers import call_with_retry
from profiler.cli.session import Session
from profiler.clients.api_errors import translate_errors
from profiler.errors import PermanentError, TransientError
from profiler.model.names import TableName

_TERMINAL_STATES: dict[int, State] = {
    TransferState.SUCCEEDED: "succeeded",
    TransferState.FAILED: "failed",
    TransferState.CANCELLED: "cancelled",
}
_READ_PERMISSION = "bigquery.transfers.get"


class ScheduledQuery:
    def __init__(self, session: Session, name: str, tables: Sequence[TableName] | None) -> None:
        """`tables` are the tables that the query writes; None means its destination table."""
        self._session = session
        self._name = name
        self._tables = tables
        self._client = DataTransferServiceClient(transport="rest", **session.cloud.client_arguments)

    def validate_config(self) -> None:
        """Raise before the run starts if its tables could not be resolved afterwards."""
        if (source := self._config.data_source_id) != "scheduled_query":
            raise PermanentError(f"{self._name} is not a scheduled query, but a {source} transfer.")
        self._resolve_tables(self._session.clock.now())

    def start_run(self) -> str:
        # `run_time` must not be in the future. A larger margin could change the run's date.
        run_time = math.floor(self._session.clock.now())

        def request_run() -> str:
            request = {"parent": self._name, "requested_run_time": {"seconds": run_time}}
            with translate_errors("start the query", "bigquery.transfers.update") as options:
                options |= LONG_TIMEOUT
                runs = self._client.start_manual_transfer_runs(request, **options).runs
            if not runs:
                raise TransientError("Could not start the query: the response contains no run.")
            return str(runs[0].name)

        name = start_once(self._session, request_run, partial(self._find_run, run_time))
        return resolve_child_name(self._name, "runs", get_resource_id(name))

    def wait_for_run(self, name: str, deadline: float) -> Build:
        run = poll_until(self._session, partial(self._get_if_finished, name), deadline)
        if run is None:
            return Build("unfinished", name)
        if (state := _TERMINAL_STATES[run.state]) != "succeeded":
            problem = Problem(f"run {get_resource_id(name)}", run.error_status.message)
            return Build(state, name, [problem] if problem.message else [])
        now = self._session.clock.now()
        tables = self._resolve_tables(_to_timestamp(run.run_time) or now)
        ended_at = _to_timestamp(run.end_time) or now
        return Build(state, name, tables=dict.fromkeys(tables, ended_at), tables_assumed=True)

    @cached_property
    def _config(self) -> TransferConfig:
        def get_config() -> TransferConfig:
            with translate_errors("read the scheduled query", _READ_PERMISSION) as options:
                return self._client.get_transfer_config(name=self._name, **options)

        return call_with_retry(self._session, get_config)

    def _resolve_tables(self, run_time: float) -> Sequence[TableName]:
        if self._tables is not None:
            return self._tables
        project, dataset = self._name.split("/")[1], self._config.destination_dataset_id
        params: Any = self._config.params or {}
        template = params.get("destination_table_name_template")
        if not (dataset and template):
            raise PermanentError(
                "This query has no destination table, as with DDL or DML. "
                "Name its tables with --table, or pass --no-profile."
            )
        if project.isdecimal():  # rule patterns and scan ids use the project id
            raise PermanentError(f"Use the project id, not number {project}, or pass --table.")
        try:
            return [TableName(project, dataset, render_table_id(template, run_time))]
        except ValueError as error:
            raise PermanentError(f"Invalid destination table: {error}. Pass --table.") from error

    def _find_run(self, run_time: int) -> str | None:
        with translate_errors("list the runs", _READ_PERMISSION) as options:
            for run in self._client.list_transfer_runs(parent=self._name, **options):
                # A scheduled run may have the same `run_time`; only a manual one has no `schedule`.
                if _to_timestamp(run.run_time) == run_time and not run.schedule:
                    return str(run.name)
        return None

    def _get_if_finished(self, name: str) -> TransferRun | None:
        with translate_errors("read the run", _READ_PERMISSION) as options:
            run = self._client.get_transfer_run(name=name, **options)
        return run if run.state in _TERMINAL_STATES else None


def _to_timestamp(value: Any) -> float:
    """Convert `value`, which is a datetime or None despite the client's annotations."""
    return float(value.timestamp()) if value else 0
