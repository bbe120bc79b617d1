"""Serves the subcommands of `profiler sandbox`, which write tables."""

import base64
from dataclasses import dataclass

import duckdb

from profiler.model.names import TableName
from profiler.sandbox.api import ApiError, Json, Request, Route
from profiler.sandbox.audit import create_start_entry
from profiler.sandbox.bigquery import POLICY_TAG, BigQuery
from profiler.sandbox.csv_files import read_csv
from profiler.sandbox.query_jobs import DATAFORM_ACCOUNT, QueryJob
from profiler.sandbox.warehouse import Rows, Warehouse, quote_identifier

INITIAL_TABLE_AGE_SECONDS = 24 * 3600  # the age of a sample or loaded table


@dataclass
class _Build:
    """The steps of a build that remain after its first statement."""

    table: TableName
    script: QueryJob
    post_operation_query: str | None
    tags: dict[str, Json]


class ManualWrites:
    def __init__(self, bigquery: BigQuery, warehouse: Warehouse) -> None:
        self._bigquery = bigquery
        self._warehouse = warehouse
        self._builds: dict[str, _Build] = {}

    def get_routes(self) -> list[Route]:
        handlers = {
            "load": self._load_table,
            "append": self._append_rows,
            "row-policy": self._set_row_policy,
            "begin-build": self._begin_build,
            "end-script": self._end_script,
            "set-tags": self._set_tags,
        }
        return [
            Route(f"sandbox.{name}", "POST", f"/sandbox/{name}", handler)
            for name, handler in handlers.items()
        ]

    def _load_table(self, request: Request) -> Json:
        body, name = request.body, TableName.parse(request.body["table"])
        rows, summary = self._parse_file(body["file"])
        columns = _build_policy_tags(rows, body["tags"]) or None
        self._bigquery.rebuild(name, rows, columns=columns, location=body["location"])
        self._bigquery.backdate(name, INITIAL_TABLE_AGE_SECONDS)
        return {"files": [summary]}

    def _append_rows(self, request: Request) -> Json:
        body, name = request.body, TableName.parse(request.body["table"])
        rows, summary = self._parse_file(body["file"])
        query = self._build_cast_query(rows, self._bigquery.find_table(name).rows, summary["name"])
        entries = self._bigquery.append(name, query, account=body["account"] or DATAFORM_ACCOUNT)
        return {"files": [summary], "entries": entries}

    def _set_row_policy(self, request: Request) -> Json:
        table = self._bigquery.find_table(TableName.parse(request.body["table"]))
        table.row_policies = request.body["present"]
        return {}

    def _begin_build(self, request: Request) -> Json:
        body, name = request.body, TableName.parse(request.body["table"])
        # All files are parsed first, so that an invalid file leaves the table unchanged.
        files = {
            key: self._parse_file(body[key]) for key in ("file", "post_operation") if body[key]
        }
        rows = files["file"][0] if "file" in files else self._bigquery.find_table(name).rows
        post_operation = files.get("post_operation")
        post_operation_query = (
            self._build_cast_query(post_operation[0], rows, post_operation[1]["name"])
            if post_operation
            else None
        )
        previous = self._bigquery.tables.get(name)
        tags = {**(previous.columns if previous else {}), **_build_policy_tags(rows, body["tags"])}
        script = self._bigquery.begin_script(name, body["account"] or DATAFORM_ACCOUNT)
        initial_tags = {} if body["defers_tags"] else tags
        create_entries = self._bigquery.rebuild(name, rows, columns=initial_tags, script=script)
        self._builds[script.id] = _Build(name, script, post_operation_query, tags)
        summaries = [summary for _, summary in files.values()]
        return {
            "files": summaries,
            "entries": [create_start_entry(script), *create_entries],
            "build": script.id,
        }

    def _end_script(self, request: Request) -> Json:
        body, entries = request.body, []
        build = self._builds[body["build"]]
        if not body["failed"]:
            if build.post_operation_query:
                entries = self._bigquery.append(
                    build.table, build.post_operation_query, "INSERT", script=build.script
                )
            self._bigquery.find_table(build.table).row_policies |= body["row_policy"]
        return {"entries": entries + self._bigquery.end_script(build.script, failed=body["failed"])}

    def _set_tags(self, request: Request) -> Json:
        build = self._builds.pop(request.body["build"])
        self._bigquery.update_metadata(build.table, columns=build.tags)
        return {"columns": list(build.tags)}

    def _parse_file(self, file: Json) -> tuple[Rows, Json]:
        """Return the rows of `file`, and a summary of its columns and warnings."""
        data, warnings = base64.b64decode(file["data"]), list[str]()
        try:
            if data.startswith(b"PAR1"):
                rows = self._warehouse.read_parquet(data)
            else:
                rows, warnings = read_csv(self._warehouse, data, file["skip"], file["decimal"])
        except (ApiError, duckdb.Error) as error:
            raise ApiError(400, f"{file['name']}: {self._warehouse.format_error(error)}") from error
        columns = {field["name"]: field["type"] for field in rows.schema}
        summary = {
            "name": file["name"],
            "row_count": rows.count,
            "columns": columns,
            "warnings": warnings,
        }
        return rows, summary

    def _build_cast_query(self, rows: Rows, table_rows: Rows, file_name: str) -> str:
        """Return a query that casts `rows` to the column order and types of `table_rows`."""
        actual, expected = (
            {f["name"]: f["type"] for f in source.schema} for source in (rows, table_rows)
        )
        if mismatched := sorted(actual.keys() ^ expected.keys()):
            raise ApiError(
                400, f"{file_name}: file and table differ in the columns {', '.join(mismatched)}."
            )
        for name, column_type in expected.items():
            if (actual[name], column_type) == ("FLOAT", "INTEGER"):  # a cast would round silently
                raise ApiError(400, f"{file_name}: {name} is FLOAT, but INTEGER in the table.")
        types = self._warehouse.fetch(f"DESCRIBE {table_rows.relation}")
        casts = (
            f"{quote_identifier(name)}::{column_type} AS {quote_identifier(name)}"
            for name, column_type, *_ in types
        )
        try:
            cast_rows = self._warehouse.select(f"SELECT {', '.join(casts)} FROM {rows.relation}")
        except duckdb.Error as error:
            raise ApiError(400, f"{file_name}: {self._warehouse.format_error(error)}") from error
        return f"FROM {cast_rows.relation}"


def _build_policy_tags(rows: Rows, columns: list[str]) -> dict[str, Json]:
    if unknown_columns := set(columns) - {field["name"] for field in rows.schema}:
        raise ApiError(400, f"No column is named {', '.join(sorted(unknown_columns))}.")
    return dict.fromkeys(columns, POLICY_TAG)
