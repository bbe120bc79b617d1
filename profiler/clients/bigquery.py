"""BigQuery: a table's metadata, partitions and labels, and the result of a job."""

from collections.abc import Iterator, Mapping
from typing import Any, get_args

from google.cloud import bigquery

from profiler.clients.api_errors import RestClient, suppress_status, translate_errors
from profiler.model.names import QueryJobName, TableName
from profiler.model.partitions import Grain, Partition, Period
from profiler.model.resources import Column, QueryJob, Table, TimePartitioning

_PROTECTIONS = ("policyTags", "dataPolicies", "dataPolicyList", "dataGovernanceTagsInfo")
_TYPE_ALIASES = {"INT64": "INTEGER", "BIGDECIMAL": "BIGNUMERIC"}
# Estimated bytes, for a table that reports no size. An overestimate only shrinks the sample.
_WIDTHS = {"STRING": 64, "BYTES": 256, "JSON": 512, "GEOGRAPHY": 512, "NUMERIC": 16}
_ARRAY_LENGTH = 10

type Json = Mapping[str, Any]


class BigQuery:
    def __init__(self, client: bigquery.Client, rest: RestClient) -> None:
        self.client = client
        self._rest = rest

    def get_table(self, name: TableName) -> Table | None:
        with (
            suppress_status("NOT_FOUND"),
            translate_errors("read the table", "bigquery.tables.get") as options,
        ):
            return _parse_table(
                self.client.get_table(to_table_reference(name), **options).to_api_repr()
            )
        return None

    def list_partitions(self, name: TableName) -> list[str]:
        """Return the partition ids. This reads a meta-table, and runs no billed query."""
        with translate_errors("list the partitions", "bigquery.tables.getData") as options:
            return list(self.client.list_partitions(to_table_reference(name), **options))

    def get_partition(self, name: TableName, period: Period) -> Partition | None:
        dataset = bigquery.DatasetReference(name.project, name.dataset)
        with (
            suppress_status("NOT_FOUND"),
            translate_errors("read the partition", "bigquery.tables.get") as options,
        ):
            found = self.client.get_table(dataset.table(f"{name.table}${period.id}"), **options)
            modified_at = found.modified.timestamp() if found.modified else None
            return Partition(period, found.num_bytes or 0, found.num_rows or 0, modified_at)
        return None

    def has_row_policies(self, name: TableName) -> bool:
        path = f"bigquery/v2/{name.path}/rowAccessPolicies"
        with translate_errors(
            "check for row access policies", "bigquery.rowAccessPolicies.list"
        ) as options:
            return bool(self._rest.call("GET", path, options).get("rowAccessPolicies"))

    def get_job(self, name: QueryJobName) -> QueryJob:
        with translate_errors("look up the BigQuery job", "bigquery.jobs.get") as options:
            job = self.client.get_job(name.id, name.project, name.location or None, **options)
        return QueryJob(
            ended_at=job.ended.timestamp() if job.state == "DONE" and job.ended else None,
            has_failed=job.error_result is not None,
            changed_nothing=getattr(job, "ddl_operation_performed", None) == "SKIP",
            labels=job.labels,
        )

    def patch_labels(self, table: Table, labels: Mapping[str, str | None]) -> Table:
        """Set these labels (None removes one), unless the table has changed since it was read."""
        patch = bigquery.Table.from_api_repr(
            {
                "tableReference": to_table_reference(table.name).to_api_repr(),
                "etag": table.etag,
                "labels": dict(labels),
            }
        )
        with translate_errors("set the table's labels", "bigquery.tables.update") as options:
            return _parse_table(
                self.client.update_table(patch, ["labels"], **options).to_api_repr()
            )


def to_table_reference(name: TableName) -> bigquery.TableReference:
    return bigquery.DatasetReference(name.project, name.dataset).table(name.table)


def _parse_table(raw: Json) -> Table:
    # The raw resource, because the client's properties hide two kinds of protection.
    names = raw["tableReference"]
    columns = tuple(map(_parse_column, raw.get("schema", {}).get("fields", ())))
    buffered = int(raw.get("streamingBuffer", {}).get("estimatedRows", 0))
    rows = int(raw.get("numRows", 0)) + buffered
    return Table(
        name=TableName(names["projectId"], names["datasetId"], names["tableId"]),
        type=raw.get("type", "TABLE"),
        location=raw["location"],
        columns=columns,
        # What a managed Iceberg table reports is not documented, so its 0 proves nothing.
        row_count=None
        if not rows and ("biglakeConfiguration" in raw or "numRows" not in raw)
        else rows,
        size_bytes=int(raw.get("numBytes", 0)),
        created_at=int(raw.get("creationTime", 0)) / 1000,
        modified_at=int(raw["lastModifiedTime"]) / 1000,
        labels=raw.get("labels", {}),
        etag=raw["etag"],
        is_streaming="streamingBuffer" in raw,
        required_filter_column=_find_required_filter_column(raw, columns),
        partitioning=_parse_time_partitioning(raw, columns),
        expires_at=int(raw.get("expirationTime", 0)) / 1000 or None,
    )


def _parse_column(field: Json) -> Column:
    by_path = dict(_walk_fields(field, field["name"]))
    fields = by_path.values()
    return Column(
        name=field["name"],
        type=_get_type(field),
        protected=any(_has_value(part.get(key)) for part in fields for key in _PROTECTIONS),
        bignumeric=any(_get_type(part) == "BIGNUMERIC" for part in fields),
        collated=field.get("collation") == "und:ci",
        nested=tuple((path, _get_type(part)) for path, part in by_path.items())[1:],
        width=_estimate_width(field),
    )


def _estimate_width(field: Json) -> int:
    element_width = sum(map(_estimate_width, field.get("fields", ()))) or _WIDTHS.get(
        _get_type(field), 8
    )
    return element_width * (_ARRAY_LENGTH if field.get("mode") == "REPEATED" else 1)


def _get_type(field: Json) -> str:
    name: str = field["type"]
    return _TYPE_ALIASES.get(name, name)


def _walk_fields(field: Json, path: str) -> Iterator[tuple[str, Json]]:
    yield path, field
    for child in field.get("fields", ()):
        yield from _walk_fields(child, f"{path}.{child['name']}")


def _has_value(value: object) -> bool:
    """Cleared tags are returned as an empty structure, such as {"names": []}."""
    return any(map(_has_value, value.values())) if isinstance(value, dict) else bool(value)


def _find_required_filter_column(raw: Json, columns: tuple[Column, ...]) -> Column | None:
    partitioning = raw.get("timePartitioning", raw.get("rangePartitioning"))
    if partitioning is None:
        return None
    if not (raw.get("requirePartitionFilter") or partitioning.get("requirePartitionFilter")):
        return None
    return _find_partition_column(partitioning, columns)


def _parse_time_partitioning(raw: Json, columns: tuple[Column, ...]) -> TimePartitioning | None:
    if (partitioning := raw.get("timePartitioning")) is None:
        return None
    grain = partitioning.get("type", "DAY")
    if grain not in get_args(Grain.__value__):
        return None
    return TimePartitioning(_find_partition_column(partitioning, columns), grain)


def _find_partition_column(partitioning: Json, columns: tuple[Column, ...]) -> Column:
    field = partitioning.get("field", "").casefold()
    by_ingestion_time = Column("_PARTITIONTIME", "TIMESTAMP")
    return next((c for c in columns if c.name.casefold() == field), by_ingestion_time)
