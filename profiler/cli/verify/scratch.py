"""The scratch dataset, and the scripts that build its tables."""

import secrets
from typing import Any

from msgspec import Struct

from profiler.cli.calls.admin import impersonate_account
from profiler.cli.calls.polling import poll_until
from profiler.cli.calls.workers import call_with_retry
from profiler.cli.selection import TablePattern
from profiler.cli.session import Session
from profiler.clients import CloudClients
from profiler.clients.api_errors import suppress_status, translate_errors
from profiler.errors import PermanentError
from profiler.model.names import QueryJobName, TableName
from profiler.model.resources import MANAGED_LABELS

TABLE_LIFETIME_HOURS = 24
_SCRIPT_TIMEOUT_SECONDS = 300
_INITIAL_ROW_COUNT = 120  # the post-operation inserts the other rows
_HTTP_METHODS = {"create": "POST", "get": "GET", "update": "PATCH", "delete": "DELETE"}


class Script(Struct, frozen=True):
    """A script that succeeded."""

    name: QueryJobName
    account: str
    started_at: float  # by BigQuery's clock
    ended_at: float  # by BigQuery's clock
    observed_at: float  # when this command saw it end, by the local clock


class ScratchDataset:
    def __init__(
        self,
        session: Session,
        prefix: TablePattern,
        location: str,
        job_project: str,
        account: str | None,
    ) -> None:
        # The random suffix makes it safe to delete whatever has this name.
        self.project, self.dataset = prefix.project, f"{prefix.dataset}_{secrets.token_hex(6)}"
        self.pattern = f"{prefix.project}.{prefix.dataset}_*"
        self.rule_advice = f"Deploy a rule for {self.pattern}.*, or pass another --dataset-prefix."
        self.location = location
        self.job_project = job_project
        self.account = account
        self.may_exist = False
        table_ids = ("plain", "売上 日次", "partitioned", "probe")
        self.tables = [TableName(self.project, self.dataset, table) for table in table_ids]
        self.plain, self.japanese, self.partitioned, self.probe = self.tables
        self._session = session
        self._cloud = session.cloud
        self._path = f"{self.project}/datasets/{self.dataset}"

    def __str__(self) -> str:
        return f"{self.project}.{self.dataset}"

    def create_dataset(self) -> None:
        body = {
            "datasetReference": {"projectId": self.project, "datasetId": self.dataset},
            "location": self.location,
            "description": "Created by `profiler verify`. It is safe to delete.",
            "labels": MANAGED_LABELS,
            "defaultTableExpirationMs": str(TABLE_LIFETIME_HOURS * 3600 * 1000),
        }
        self.may_exist = True
        try:
            self._call_api(self._cloud, "datasets.create", f"{self.project}/datasets", body)
        except PermanentError:
            self.may_exist = False
            raise
        if self.account:
            # An access list in the create request would replace the default, which names the owner.
            access = self._call_api(self._cloud, "datasets.get", self._path).get("access", [])
            access.append({"role": "WRITER", "userByEmail": self.account})
            self._call_api(self._cloud, "datasets.update", self._path, {"access": access})

    def delete_dataset(self) -> None:
        with suppress_status("NOT_FOUND"):
            self._call_api(self._cloud, "datasets.delete", self._path, deleteContents="true")
        self.may_exist = False

    def build_tables(self, row_count: int, *, all_tables: bool) -> Script:
        """Build `plain` as Dataform builds a table that has a post-operation."""
        partitioning = "PARTITION BY day OPTIONS (require_partition_filter = TRUE)"
        other_tables = [
            _format_create(self.japanese, row_count),
            _format_create(self.partitioned, row_count, partitioning),
            _format_create(self.probe, row_count, "OPTIONS (labels = [('profiler', 'off')])"),
        ]
        remaining_rows = _format_select(_INITIAL_ROW_COUNT + 1, row_count)
        return self._run_script(
            *(other_tables if all_tables else ()),
            _format_create(self.plain, _INITIAL_ROW_COUNT),
            f"INSERT INTO {_quote_name(self.plain)} {remaining_rows}",
        )

    def merge_rows(self) -> Script:
        merge = f"MERGE {_quote_name(self.probe)} AS T USING ({_format_select(0, 1)}) AS S"
        return self._run_script(f"{merge} ON T.id = S.id WHEN NOT MATCHED THEN INSERT ROW")

    def _run_script(self, *statements: str) -> Script:
        clock, cloud = self._session.clock, impersonate_account(self._cloud, self.account)
        name = QueryJobName(self.job_project, self.location, f"verify-{secrets.token_hex(16)}")
        reference = {"projectId": name.project, "location": name.location, "jobId": name.id}
        body = {
            "jobReference": reference,
            "configuration": {
                "query": {"query": ";\n".join(statements), "useLegacySql": False},
                "labels": MANAGED_LABELS,
                "jobTimeoutMs": str(_SCRIPT_TIMEOUT_SECONDS * 1000),
            },
        }
        self._call_api(cloud, "jobs.create", f"{name.project}/jobs", body)

        def get_if_finished() -> Script | None:
            with translate_errors("read the script's job", "bigquery.jobs.get") as options:
                job = cloud.bigquery.client.get_job(name.id, name.project, name.location, **options)
            if job.error_result:
                raise PermanentError(f"The script failed: {job.error_result.get('message')}")
            if not (job.state == "DONE" and job.started and job.ended):
                return None
            times = (job.started.timestamp(), job.ended.timestamp(), clock.now())
            return Script(name, getattr(job, "user_email", None) or "", *times)

        deadline = clock.now() + _SCRIPT_TIMEOUT_SECONDS
        if script := poll_until(self._session, get_if_finished, deadline):
            return script
        raise PermanentError(f"The script did not end within {_SCRIPT_TIMEOUT_SECONDS} s.")

    def _call_api(
        self, cloud: CloudClients, action: str, path: str, body: object = None, **query: str
    ) -> dict[str, Any]:
        """Call BigQuery, with retries. `action` is the call's permission, without "bigquery."."""
        collection, verb = action.split(".")
        method, url_path = _HTTP_METHODS[verb], f"bigquery/v2/projects/{path}"

        def send_request() -> dict[str, Any]:
            with translate_errors(f"{verb} the {collection[:-1]}", f"bigquery.{action}") as options:
                return cloud.create_rest_client("bigquery").call(
                    method, url_path, options, body, **query
                )

        # Names are random, so ALREADY_EXISTS means that an earlier attempt succeeded.
        with suppress_status("ALREADY_EXISTS"):
            return call_with_retry(self._session, send_request)
        return {}


def _quote_name(name: TableName) -> str:
    return f"`{name.project}`.`{name.dataset}`.`{name.table}`"  # TableName rejects ` and \


def _format_select(first_id: int, last_id: int) -> str:
    columns = "id, DATE '2026-01-01' AS day, CONCAT('row ', CAST(id AS STRING)) AS note"
    return f"SELECT {columns} FROM UNNEST(GENERATE_ARRAY({first_id}, {last_id})) AS id"


def _format_create(name: TableName, row_count: int, options: str = "") -> str:
    query = _format_select(1, row_count)
    return f"CREATE OR REPLACE TABLE {_quote_name(name)} {options} AS {query}"
