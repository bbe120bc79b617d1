"""Emulates the BigQuery writes of `profiler verify`: datasets and SQL scripts."""

import threading
from functools import partial

import duckdb
import sqlglot
from sqlglot import exp

from profiler.model.names import TableName
from profiler.sandbox import audit
from profiler.sandbox.api import ApiError, Json, Request, Route
from profiler.sandbox.bigquery import BigQuery
from profiler.sandbox.clock import SandboxClock
from profiler.sandbox.logs import Logs
from profiler.sandbox.query_jobs import DATAFORM_ACCOUNT, QueryJob

_PROJECT = r"/bigquery/v2/projects/([^/]+)"
_DATASET = _PROJECT + r"/datasets/([^/:]+)"
_UNSUPPORTED_STATEMENT = (
    "The sandbox runs only CREATE OR REPLACE TABLE AS, INSERT, and a MERGE that inserts rows."
)


class Scripts:
    def __init__(
        self, bigquery: BigQuery, logs: Logs, clock: SandboxClock, lock: threading.RLock
    ) -> None:
        self.account = DATAFORM_ACCOUNT  # every job runs as this account
        self.statement_seconds = 0.05
        self.datasets: dict[tuple[str, ...], Json] = {}  # those created through the API
        self._bigquery = bigquery
        self._logs = logs
        self._clock = clock
        self._lock = lock

    def get_routes(self) -> list[Route]:
        calls = [
            ("insert_job", "POST", _PROJECT + "/jobs", self._insert_job, "jobs.create"),
            (
                "create_dataset",
                "POST",
                _PROJECT + "/datasets",
                self._create_dataset,
                "datasets.create",
            ),
            ("get_dataset", "GET", _DATASET, self._get_dataset, "datasets.get"),
            ("patch_dataset", "PATCH", _DATASET, self._patch_dataset, "datasets.update"),
            ("delete_dataset", "DELETE", _DATASET, self._delete_dataset, "datasets.delete"),
        ]
        return [
            Route(f"bigquery.{name}", method, path, handler, f"bigquery.{permission}")
            for name, method, path, handler, permission in calls
        ]

    def _create_dataset(self, request: Request) -> Json:
        key = (request.path[0], request.body["datasetReference"]["datasetId"])
        if key in self._bigquery.locations:
            raise ApiError(409, f"Already Exists: Dataset {':'.join(key)}")
        self._bigquery.locations[key] = request.body["location"]
        owners = {"role": "OWNER", "specialGroup": "projectOwners"}
        self.datasets[key] = {"access": [owners]} | request.body
        return self.datasets[key]

    def _get_dataset(self, request: Request) -> Json:
        return self.datasets.setdefault(self._find_dataset(*request.path), {})

    def _patch_dataset(self, request: Request) -> Json:
        dataset = self._get_dataset(request)
        dataset.update(request.body)
        return dataset

    def _delete_dataset(self, request: Request) -> Json:
        key = self._find_dataset(*request.path)
        tables = [name for name in self._bigquery.tables if (name.project, name.dataset) == key]
        if tables and request.query.get("deleteContents") != "true":
            raise ApiError(400, "The dataset is still in use.", reason="resourceInUse")
        for name in tables:
            self._bigquery.drop(name)
        del self._bigquery.locations[key]
        self.datasets.pop(key, None)
        return {}

    def _find_dataset(self, project: str, dataset: str) -> tuple[str, str]:
        if (project, dataset) not in self._bigquery.locations:
            raise ApiError(404, f"Not found: Dataset {project}:{dataset}")
        return project, dataset

    def _insert_job(self, request: Request) -> Json:
        reference, config = request.body["jobReference"], request.body["configuration"]
        jobs, key = self._bigquery.query_jobs.jobs, (request.path[0], reference["jobId"])
        if key in jobs:
            raise ApiError(409, f"Already Exists: Job {':'.join(key)}")
        try:
            statements = list(filter(None, sqlglot.parse(config["query"]["query"], "bigquery")))
        except sqlglot.errors.SqlglotError as error:
            raise ApiError(400, "Syntax error in the script.") from error
        labels, now = config.get("labels", {}), self._clock.now()
        script = QueryJob(key[0], reference["location"], key[1], self.account, labels, now)
        jobs[key] = script
        self._logs.write_entries([audit.create_start_entry(script)])
        self._clock.call_at(now, partial(self._run_script, script, statements))
        return {"jobReference": reference, "status": {"state": "RUNNING"}}

    def _run_script(self, script: QueryJob, statements: list[exp.Expr]) -> None:
        failed = False
        try:
            for statement in statements:
                self._clock.sleep_until(self._clock.now() + self.statement_seconds)
                with self._lock:
                    self._logs.write_entries(self._execute_statement(script, statement))
        except ApiError, ValueError, duckdb.Error:
            failed = True
        with self._lock:
            self._logs.write_entries(self._bigquery.end_script(script, failed=failed))

    def _execute_statement(self, script: QueryJob, statement: exp.Expr) -> list[Json]:
        if not isinstance(target := statement.this, exp.Table):
            raise ApiError(400, _UNSUPPORTED_STATEMENT)
        name = TableName(target.catalog, target.db, target.name)
        if (
            self._bigquery.locations[self._find_dataset(name.project, name.dataset)]
            != script.location
        ):
            raise ApiError(404, f"Not found: Dataset {name.dataset} in {script.location}")
        match statement:
            case exp.Create(expression=exp.Select()) if statement.args["replace"]:
                return self._replace_table(script, name, statement)
            case exp.Insert(expression=exp.Select()):
                rows = statement.expression.sql("duckdb")
                return self._bigquery.append(name, rows, "INSERT", script=script)
            case exp.Merge() if statement.args["whens"].sql() == "WHEN NOT MATCHED THEN INSERT ROW":
                existing_rows = f"{self._bigquery.find_table(name).rows.relation} AS {target.alias}"
                source_rows, condition = (
                    statement.args[part].sql("duckdb") for part in ("using", "on")
                )
                rows = f"FROM {source_rows} ANTI JOIN {existing_rows} ON {condition}"
                return self._bigquery.append(name, rows, "MERGE", script=script)
        raise ApiError(400, _UNSUPPORTED_STATEMENT)

    def _replace_table(self, script: QueryJob, name: TableName, create: exp.Create) -> list[Json]:
        properties: Json = {}
        labels = {}
        for option in create.find_all(exp.Property):
            if isinstance(option, exp.PartitionedByProperty):
                properties["timePartitioning"] = {"type": "DAY", "field": option.this.name}
            elif option.name == "require_partition_filter":
                properties["requirePartitionFilter"] = option.args["value"].this
            elif option.name == "labels":
                pairs = (pair.expressions for pair in option.args["value"].expressions)
                labels = {key.name: value.name for key, value in pairs}
        dataset = self.datasets.get((name.project, name.dataset), {})
        if expiration_ms := dataset.get("defaultTableExpirationMs"):
            properties["expirationTime"] = str(int(self._clock.now() * 1000) + int(expiration_ms))
        rows = create.expression.sql("duckdb")
        return self._bigquery.rebuild(
            name, rows, labels=labels, columns={}, properties=properties, script=script
        )
