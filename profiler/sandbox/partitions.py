"""BigQuery's partition metadata: `tables.get` on a decorator, and the list of partition ids."""

import duckdb

from profiler.model.names import TableName
from profiler.sandbox.api import ApiError, Json, Request, Route
from profiler.sandbox.bigquery import BigQuery, StoredTable
from profiler.sandbox.warehouse import INGESTION_TIME, Warehouse, quote_identifier

SUMMARY = "__PARTITIONS_SUMMARY__"

_DECORATED = r"/bigquery/v2/projects/([^/]+)/datasets/([^/]+)/tables/([^/]+)(?:\$|%24)(\w+)"
_ID_FORMATS = {"HOUR": "%Y%m%d%H", "DAY": "%Y%m%d", "MONTH": "%Y%m", "YEAR": "%Y"}


class Partitions:
    def __init__(self, bigquery: BigQuery, warehouse: Warehouse) -> None:
        self._bigquery = bigquery
        self._warehouse = warehouse

    def get_routes(self) -> list[Route]:
        return [
            Route(
                "bigquery.get_partition",
                "GET",
                _DECORATED,
                self._get_partition,
                "bigquery.tables.get",
            ),
            Route(
                "bigquery.list_partitions",
                "GET",
                _DECORATED + "/data",
                self._list_partitions,
                "bigquery.tables.getData",
            ),
        ]

    def _get_partition(self, request: Request) -> Json:
        """A partition that does not exist is answered with no rows, as users report."""
        *name, partition_id = request.path
        table = self._bigquery.find_table(TableName(*name))
        reference = dict(zip(("projectId", "datasetId", "tableId"), name, strict=True))
        reference["tableId"] += f"${partition_id}"
        if partition_id == SUMMARY:
            fields = [{"name": "partition_id", "type": "STRING"}]
            return {"tableReference": reference, "schema": {"fields": fields}}
        row_count, modified_at = (
            self._count_rows(table, table.rows.relation).get(partition_id, 0),
            0.0,
        )
        for written_at, relation in reversed(table.versions):
            if self._count_rows(table, relation).get(partition_id, 0) != row_count:
                break
            modified_at = written_at
        return {
            "tableReference": reference,
            "numRows": str(row_count),
            "numBytes": str(table.size * row_count // max(table.rows.count, 1)),
            "lastModifiedTime": str(int(modified_at * 1000)),
        }

    def _list_partitions(self, request: Request) -> Json:
        table = self._bigquery.find_table(TableName(*request.path[:3]))
        ids = self._count_rows(table, table.rows.relation)
        return {"totalRows": str(len(ids)), "rows": [{"f": [{"v": each}]} for each in ids]}

    def _count_rows(self, table: StoredTable, relation: str) -> dict[str, int]:
        if (partitioning := table.properties.get("timePartitioning")) is None:
            raise ApiError(400, "The table is not partitioned by time.")
        column = quote_identifier(partitioning.get("field", INGESTION_TIME))
        id_format = _ID_FORMATS[partitioning.get("type", "DAY")]
        partition_id = f"coalesce(strftime({column}, '{id_format}'), '__NULL__')"
        try:
            return dict(
                self._warehouse.fetch(f"SELECT {partition_id}, count(*) FROM {relation} GROUP BY 1")
            )
        except duckdb.Error as error:
            raise ApiError(400, "The table's rows have no partition column.") from error
