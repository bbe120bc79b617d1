"""Stores rows in DuckDB. A `Rows` is immutable, so it serves as a job's snapshot."""

import itertools
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
from sqlglot import exp

from profiler.sandbox.api import Json

INGESTION_TIME = "_PARTITIONTIME"  # stored like a column, but not part of the schema

_BIGQUERY_TYPES = {
    "boolean": "BOOLEAN",
    "float": "FLOAT",
    "double": "FLOAT",
    "decimal": "NUMERIC",
    "blob": "BYTES",
    "date": "DATE",
    "time": "TIME",
    "timestamp with time zone": "TIMESTAMP",
    "struct": "RECORD",
}


@dataclass(frozen=True, eq=False)
class Rows:
    relation: str
    count: int
    schema: list[Json]


class Warehouse:
    def __init__(self) -> None:
        self._upload_directory = tempfile.TemporaryDirectory(prefix="profiler-sandbox-")
        self._database = duckdb.connect(config={"threads": 1})
        # Row filters are SQL, and must not access local files.
        self._database.execute("SET allowed_directories = ?", [[self._upload_directory.name]])
        self._database.execute("SET TimeZone = 'UTC'; SET enable_external_access = false")
        self._ids = itertools.count()
        self._rows_by_query: dict[str, Rows] = {}

    def select(self, query: str) -> Rows:
        """Materialize `query`, in DuckDB's dialect. Identical queries share one relation."""
        if query not in self._rows_by_query:
            relation = f"rows_{next(self._ids)}"
            [(row_count,)] = self.fetch(f"CREATE TABLE {relation} AS {query}")
            duckdb_table = self._database.table(relation)
            columns = zip(duckdb_table.columns, duckdb_table.types, strict=True)
            schema = [
                _to_schema_field(name, type_) for name, type_ in columns if name != INGESTION_TIME
            ]
            self._rows_by_query[query] = Rows(relation, row_count, schema)
        return self._rows_by_query[query]

    def discard(self, rows: Rows) -> None:
        self._rows_by_query = {
            query: cached for query, cached in self._rows_by_query.items() if cached is not rows
        }
        self.fetch(f"DROP TABLE {rows.relation}")

    @contextmanager
    def reserve_upload_path(self) -> Iterator[Path]:
        """Yield a new path that queries may access. The file is deleted on exit."""
        path = Path(self._upload_directory.name, f"upload_{next(self._ids)}")
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)

    def read_parquet(self, data: bytes) -> Rows:
        with self.reserve_upload_path() as path:
            path.write_bytes(data)
            return self.select(f"FROM read_parquet({duckdb.ConstantExpression(str(path))})")

    def format_error(self, error: Exception) -> str:
        """Return the first line of `error`, without the temporary paths of uploads."""
        path_pattern = rf"""(file )?['"]{re.escape(self._upload_directory.name)}.upload_\d+['"]"""
        return re.sub(path_pattern, "the file", str(error).partition("\n")[0], flags=re.IGNORECASE)

    def fetch(self, query: str) -> list[tuple[Any, ...]]:
        return self._database.execute(query).fetchall()

    def close(self) -> None:
        self._database.close()
        self._upload_directory.cleanup()


def quote_identifier(name: str) -> str:
    return exp.to_identifier(name, quoted=True).sql("duckdb")


def _to_schema_field(name: str, type_: Any) -> Json:
    if type_.id == "list":
        return _to_schema_field(name, type_.child) | {"mode": "REPEATED"}
    if type_.id in _BIGQUERY_TYPES:
        bigquery_type = _BIGQUERY_TYPES[type_.id]
    elif type_.id.endswith(("int", "integer")):
        bigquery_type = "INTEGER"
    else:
        bigquery_type = "DATETIME" if type_.id.startswith("timestamp") else "STRING"
    field: Json = {"name": name, "type": bigquery_type, "mode": "NULLABLE"}
    if bigquery_type == "RECORD":
        field["fields"] = [_to_schema_field(*child) for child in type_.children]
    return field
