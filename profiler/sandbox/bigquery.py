"""BigQuery's tables: the calls that read and label them, and the writes that Dataform makes."""

import copy
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from profiler.clock import Clock
from profiler.model.names import TableName
from profiler.sandbox import audit
from profiler.sandbox.api import ApiError, Json, Quota, Request, Route, check_labels, paginate
from profiler.sandbox.behaviour import ApiBehaviour
from profiler.sandbox.query_jobs import DATAFORM_ACCOUNT, QueryJob, QueryJobs
from profiler.sandbox.warehouse import INGESTION_TIME, Rows, Warehouse

POLICY_TAG = {
    "policyTags": {"names": ["projects/example-project/locations/us/taxonomies/1/policyTags/1"]}
}

_DATASETS = r"/bigquery/v2/projects/([^/]+)/datasets"
_TABLE = _DATASETS + r"/([^/]+)/tables/([^/:]+)"


@dataclass
class StoredTable:
    name: TableName
    rows: Rows
    created_at: float
    modified_at: float
    written_at: float  # when the rows last changed, which the API does not tell
    etag: int
    labels: dict[str, str]
    columns: Mapping[str, Json]  # added to the schema, by path: {"address.zip": POLICY_TAG}
    properties: Json = field(default_factory=dict)  # added to the resource, such as numBytes
    row_policies: bool = False  # a rebuild drops them
    versions: list[tuple[float, str]] = field(default_factory=list)  # each write and its relation

    @property
    def schema(self) -> list[Json]:
        schema = copy.deepcopy(self.rows.schema) if self.columns else self.rows.schema
        for path, additions in self.columns.items():
            found: Json = {"fields": schema}
            for part in path.split("."):
                found = next((f for f in found.get("fields", ()) if f["name"] == part), {})
            found.update(additions)
        return schema

    @property
    def size(self) -> int:
        return int(self.properties.get("numBytes", self.rows.count * len(self.rows.schema) * 8))

    @property
    def partitioning(self) -> Json | None:
        return self.properties.get("timePartitioning", self.properties.get("rangePartitioning"))

    @property
    def required_filter_column(self) -> str | None:
        if self.partitioning is None or not self.properties.get("requirePartitionFilter"):
            return None
        return str(self.partitioning.get("field", INGESTION_TIME))


class BigQuery:
    def __init__(self, warehouse: Warehouse, clock: Clock, api_behaviour: ApiBehaviour) -> None:
        self.tables: dict[TableName, StoredTable] = {}
        self.locations: dict[tuple[str, str], str] = {}  # by project and dataset
        self.query_jobs = QueryJobs(clock)
        self.script_lag = 0.0  # from a script's only statement to its end
        self.before_change: Callable[[], None] = lambda: None
        self._warehouse = warehouse
        self._clock = clock
        self._api_behaviour = api_behaviour
        self._etags = itertools.count()
        self._updates = Quota(seconds=10)

    def get_routes(self) -> list[Route]:
        listing = _DATASETS + "/([^/]+)/tables"
        policies, may_list = _TABLE + "/rowAccessPolicies", "bigquery.rowAccessPolicies.list"
        return [
            *self.query_jobs.get_routes(),
            Route("bigquery.row_policies", "GET", policies, self._list_row_policies, may_list),
            Route("bigquery.get", "GET", _TABLE, self._get_table, "bigquery.tables.get"),
            Route("bigquery.patch", "PATCH", _TABLE, self._patch_table, "bigquery.tables.update"),
            Route("bigquery.list", "GET", listing, self._list_tables, "bigquery.tables.list"),
            Route(
                "bigquery.datasets", "GET", _DATASETS, self._list_datasets, "bigquery.datasets.get"
            ),
        ]

    def rebuild(
        self,
        name: TableName,
        rows: str | Rows | None = None,
        *,
        location: str = "US",
        labels: Mapping[str, str] | None = None,
        columns: Mapping[str, Json] | None = None,
        properties: Json | None = None,
        account: str = DATAFORM_ACCOUNT,
        script: QueryJob | None = None,
        statement: str = "CREATE_TABLE_AS_SELECT",
        sources: Sequence[TableName] = (),
    ) -> list[Json]:
        """CREATE OR REPLACE, from a DuckDB query. Old labels go; what else is not given stays.

        Like every write, it is a script of its own unless it is given one that has yet to end.
        """
        self.before_change()
        old, now = self.tables.get(name), self._clock.now()
        if rows is None:
            rows = self.find_table(name).rows
        self.locations.setdefault((name.project, name.dataset), location)
        self.tables[name] = StoredTable(
            name,
            self._warehouse.select(rows) if isinstance(rows, str) else rows,
            created_at=now
            if not old or self._api_behaviour.rebuild_resets_creation_time
            else old.created_at,
            modified_at=now,
            written_at=now,
            etag=0,
            labels=dict(labels or {}),
            columns=columns if columns is not None else old.columns if old else {},
            properties=properties if properties is not None else old.properties if old else {},
        )
        return self._record_write(name, statement, account, script, sources)

    def append(
        self,
        name: TableName,
        query: str,
        statement: str = "MERGE",
        account: str = DATAFORM_ACCOUNT,
        script: QueryJob | None = None,
        sources: Sequence[TableName] = (),
    ) -> list[Json]:
        self.before_change()
        table = self.find_table(name)
        table.rows = self._warehouse.select(f"FROM {table.rows.relation} UNION ALL ({query})")
        return self._record_write(name, statement, account, script, sources)

    def delete(self, name: TableName, condition: str, script: QueryJob | None = None) -> list[Json]:
        self.before_change()
        table = self.find_table(name)
        table.rows = self._warehouse.select(f"FROM {table.rows.relation} WHERE NOT ({condition})")
        return self._record_write(name, "DELETE", DATAFORM_ACCOUNT, script)

    def create_if_not_exists(self, name: TableName, script: QueryJob, statement: str) -> list[Json]:
        """CREATE ... IF NOT EXISTS, of a table that exists."""
        child = self.query_jobs.add_statement(script, statement, self.find_table(name).name)
        child.changed_nothing = True
        return audit.create_statement_entries(child)

    def begin_script(self, name: TableName, account: str = DATAFORM_ACCOUNT) -> QueryJob:
        location = self.locations.get((name.project, name.dataset), "US")
        return self.query_jobs.begin_script(name.project, location, account)

    def end_script(self, script: QueryJob, *, failed: bool = False, after: float = 0) -> list[Json]:
        script.ended, script.failed = self._clock.now() + after, failed
        return [audit.create_end_entry(script)]

    def update_metadata(
        self,
        name: TableName,
        *,
        labels: Mapping[str, str | None] | None = None,
        columns: Mapping[str, Json] | None = None,
    ) -> None:
        """A change of metadata alone. Labels are merged, and None removes one."""
        self.before_change()
        table = self.find_table(name)
        merged = {k: v for k, v in {**table.labels, **(labels or {})}.items() if v is not None}
        check_labels(merged)
        table.labels = merged
        table.columns = table.columns if columns is None else columns
        table.etag = next(self._etags)
        if columns is not None or self._api_behaviour.patch_advances_modified_time:
            table.modified_at = self._clock.now()

    def backdate(self, name: TableName, seconds: float) -> None:
        """As if the table had been there, untouched, for so long."""
        table = self.find_table(name)
        table.created_at = table.modified_at = table.written_at = self._clock.now() - seconds

    def drop(self, name: TableName) -> None:
        self.before_change()
        del self.tables[name]

    def find_table(self, name: TableName) -> StoredTable:
        if name not in self.tables:
            raise ApiError(404, f"Not found: Table {name.project}:{name.dataset}.{name.table}")
        return self.tables[name]

    def _record_write(
        self,
        name: TableName,
        statement: str,
        account: str,
        script: QueryJob | None,
        sources: Sequence[TableName] = (),
    ) -> list[Json]:
        table, now = self.tables[name], self._clock.now()
        table.modified_at = table.written_at = now
        table.etag = next(self._etags)
        self._updates.try_acquire(name, math.inf, now)
        table.versions.append((now, table.rows.relation))
        parent = script or self.begin_script(name, account)
        child = self.query_jobs.add_statement(parent, statement, name)
        child.sources = sources
        entries = audit.create_statement_entries(child)
        if script:
            return entries
        return [
            audit.create_start_entry(parent),
            *entries,
            *self.end_script(parent, after=self.script_lag),
        ]

    def _list_row_policies(self, request: Request) -> Json:
        policy = {"rowAccessPolicyReference": {"policyId": "synthetic"}}
        secured = self.find_table(TableName(*request.path)).row_policies
        return {"rowAccessPolicies": [policy]} if secured else {}

    def _get_table(self, request: Request) -> Json:
        table = self.find_table(TableName(*request.path))
        resource = _render_summary(table) | {
            "etag": str(table.etag),
            "location": self.locations[table.name.project, table.name.dataset],
            "schema": {"fields": table.schema},
            "numRows": str(table.rows.count),
            "numBytes": str(table.size),
            "lastModifiedTime": str(int(table.modified_at * 1000)),
        }
        return resource | table.properties

    def _patch_table(self, request: Request) -> Json:
        table = self.find_table(TableName(*request.path))
        if request.body.keys() != {"labels"}:
            raise ApiError(400, "The sandbox patches only labels.")
        if request.if_match not in (None, str(table.etag)):
            raise ApiError(412, "Precondition check failed.")
        limit = 5 if table.partitioning is None else 50
        if not self._updates.try_acquire(table.name, limit, self._clock.now()):
            text = "Exceeded rate limits: too many table update operations for this table."
            raise ApiError(403, text, reason="rateLimitExceeded")
        self.update_metadata(table.name, labels=request.body["labels"])
        return self._get_table(request)

    def _list_tables(self, request: Request) -> Json:
        project, dataset = request.path
        if (project, dataset) not in self.locations:
            raise ApiError(404, f"Not found: Dataset {project}:{dataset}")
        found = [t for n, t in self.tables.items() if (n.project, n.dataset) == (project, dataset)]
        return paginate(found, "tables", request, self._get_page_size(request), _render_summary)

    def _list_datasets(self, request: Request) -> Json:
        def render(key: tuple[str, str]) -> Json:
            names = {"projectId": key[0], "datasetId": key[1]}
            return {"datasetReference": names, "location": self.locations[key]}

        found = [key for key in self.locations if key[0] == request.path[0]]
        return paginate(found, "datasets", request, self._get_page_size(request), render)

    def _get_page_size(self, request: Request) -> int:
        return min(int(request.query.get("maxResults", 50)), self._api_behaviour.max_page_size)


def _render_summary(table: StoredTable) -> Json:
    name = table.name
    names = {"projectId": name.project, "datasetId": name.dataset, "tableId": name.table}
    summary = {
        "tableReference": names,
        "type": table.properties.get("type", "TABLE"),
        "creationTime": str(int(table.created_at * 1000)),
    }
    return summary | ({"labels": dict(table.labels)} if table.labels else {})
