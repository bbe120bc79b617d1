"""Computes profiles and data quality results from a table's rows."""

import itertools
import math
import random
import zlib

import duckdb
import sqlglot
from sqlglot import exp

from profiler.sandbox.api import Json
from profiler.sandbox.warehouse import Warehouse, quote_identifier

BLOCK_BYTES = 2**30

_NUMERIC_PROFILE_KEYS = {
    "INTEGER": "integerProfile",
    "FLOAT": "doubleProfile",
    "NUMERIC": "doubleProfile",
}


class JobError(Exception):
    """The job fails with this message."""


def select_rows(
    warehouse: Warehouse,
    relation: str,
    spec: Json,
    required_filter_column: str | None,
    table_bytes: int | None = None,
) -> str:
    """Return a relation with the rows that the row filter and sampling of `spec` select.

    With `table_bytes`, whole blocks are sampled. Otherwise single rows are.
    """
    condition = _parse_condition(spec.get("rowFilter") or "TRUE")
    if required_filter_column and not _prunes_partitions(condition, required_filter_column):
        raise JobError(
            f"Cannot query the table without a filter over column '{required_filter_column}'"
        )
    percent = spec.get("samplingPercent") or 100
    if percent == 100 and not spec.get("rowFilter"):
        return relation
    query = f"FROM {relation} WHERE ({condition.sql('duckdb', comments=False)})"
    seed = zlib.crc32(relation.encode()) >> 1
    if percent < 100 and table_bytes is not None:
        row_count = count_rows(warehouse, relation)
        query += f" AND {_build_block_condition(row_count, table_bytes, percent, seed)}"
    elif percent < 100:
        query = f"FROM ({query}) USING SAMPLE {float(percent)}% (bernoulli, {seed})"
    try:
        return warehouse.select(query).relation
    except duckdb.Error as error:
        raise JobError(str(error)) from error


def count_rows(warehouse: Warehouse, relation: str) -> int:
    return int(warehouse.fetch(f"SELECT count(*) FROM {relation}")[0][0])


def compute_profile(warehouse: Warehouse, relation: str, fields: list[Json]) -> Json:
    row_count = count_rows(warehouse, relation)
    profiles: list[Json] = []
    for batch in itertools.batched(fields, 100, strict=False):
        batch_statistics = warehouse.fetch(
            f"SELECT {', '.join(map(_build_aggregates_sql, batch))} FROM {relation}"
        )[0]
        top_values_by_column = _query_top_values(
            warehouse, relation, [field for field in batch if _is_scalar(field)]
        )
        for field, statistics in zip(batch, batch_statistics, strict=True):
            identity = {key: field[key] for key in ("name", "type", "mode")}
            top_values = top_values_by_column.get(field["name"], [])
            profiles.append(
                identity
                | {"profile": _render_column_profile(field, statistics, top_values, row_count)}
            )
    return {"rowCount": str(row_count), "profile": {"fields": profiles}}


def evaluate_rules(warehouse: Warehouse, relation: str, rules: list[Json]) -> Json:
    row_count = count_rows(warehouse, relation)
    results = []
    for rule in rules:
        try:
            passed_count = warehouse.fetch(
                f"SELECT {_build_passed_count_sql(rule)} FROM {relation}"
            )[0][0]
        except duckdb.Error as error:
            raise JobError(str(error)) from error
        result = {"rule": rule, "evaluatedCount": str(row_count), "passedCount": str(passed_count)}
        # Google's JSON omits false values.
        passed = passed_count >= row_count * (rule.get("threshold") or 1)
        results.append(result | ({"passed": True} if passed else {}))
    summary = {"passed": True} if all("passed" in result for result in results) else {}
    return {"rowCount": str(row_count), "rules": results} | summary


def _build_block_condition(row_count: int, table_bytes: int, percent: float, seed: int) -> str:
    """Return a SQL condition that selects random blocks of consecutive rows.

    Each block is sampled independently, so the sample size varies. As in BigQuery, a table of one
    block is read in full.
    """
    block_count = max(min(math.ceil(table_bytes / BLOCK_BYTES), row_count), 1)
    generator = random.Random(seed)
    sampled_blocks = generator.sample(
        range(block_count), max(generator.binomialvariate(block_count, percent / 100), 1)
    )
    return (
        f"rowid * {block_count} // {max(row_count, 1)} IN ({', '.join(map(str, sampled_blocks))})"
    )


def _parse_condition(condition: str) -> exp.Expr:
    try:
        return sqlglot.condition(condition, dialect="bigquery")
    except sqlglot.errors.SqlglotError as error:
        raise JobError(f"Syntax error in the row filter: {condition}") from error


def _prunes_partitions(condition: exp.Expr, column: str) -> bool:
    """Return whether `condition` restricts the partition column `column` in every OR branch."""
    condition = condition.unnest()
    if isinstance(condition, exp.Connector):
        operands = (
            _prunes_partitions(operand, column) for operand in (condition.left, condition.right)
        )
        return any(operands) if isinstance(condition, exp.And) else all(operands)
    return {reference.name.lower() for reference in condition.find_all(exp.Column)} == {
        column.lower()
    }


def _build_passed_count_sql(rule: Json) -> str:
    column = quote_identifier(rule.get("column", ""))
    if "nonNullExpectation" in rule:
        return f"count({column})"
    if "uniquenessExpectation" in rule:
        return f"count(DISTINCT {column})"
    if "rowConditionExpectation" in rule:
        condition = _parse_condition(rule["rowConditionExpectation"]["sqlExpression"])
        return f"count(*) FILTER ({condition.sql('duckdb')})"
    raise JobError("The sandbox evaluates only non-null, uniqueness and row-condition rules")


def _is_scalar(field: Json) -> bool:
    return field["mode"] != "REPEATED" and field["type"] not in ("RECORD", "JSON")


def _build_aggregates_sql(field: Json) -> str:
    name = quote_identifier(field["name"])
    parts = [f"non_null_count := count({name})"]
    if _is_scalar(field):
        parts.append(f"distinct_count := count(DISTINCT {name})")
        if field["type"] in _NUMERIC_PROFILE_KEYS:
            finite = f"({name}::DOUBLE) FILTER (isfinite({name}::DOUBLE))"
            parts += [f"minimum := min({name})", f"maximum := max({name})", f"mean := avg{finite}"]
            parts += [f"stddev := stddev_pop{finite}"]
            parts += [f"quartiles := quantile_disc({name}, [0.25, 0.5, 0.75])"]
        elif field["type"] == "STRING":
            length = f"(length({name}::VARCHAR))"
            parts += [f"minimum := min{length}", f"maximum := max{length}", f"mean := avg{length}"]
    return f"struct_pack({', '.join(parts)})"


def _query_top_values(
    warehouse: Warehouse, relation: str, fields: list[Json]
) -> dict[str, list[tuple[str, int]]]:
    top_values_by_column: dict[str, list[tuple[str, int]]] = {}
    if fields:
        values = ", ".join(f"{quote_identifier(field['name'])}::VARCHAR" for field in fields)
        query = f"""
            SELECT column_index, value, count(*) AS n
            FROM (SELECT unnest(range({len(fields)})) AS column_index, unnest([{values}]) AS value
                  FROM {relation})
            WHERE value IS NOT NULL GROUP BY column_index, value
            QUALIFY row_number() OVER (PARTITION BY column_index ORDER BY n DESC, value) <= 10
            ORDER BY n DESC, value"""
        for column_index, value, occurrence_count in warehouse.fetch(query):
            top_values_by_column.setdefault(fields[column_index]["name"], []).append(
                (value, occurrence_count)
            )
    return top_values_by_column


def _render_column_profile(
    field: Json, statistics: Json, top_values: list[tuple[str, int]], row_count: int
) -> Json:
    result: Json = {"nullRatio": 1 - statistics["non_null_count"] / row_count if row_count else 0}
    if not (_is_scalar(field) and statistics["non_null_count"]):
        return result
    result["distinctRatio"] = statistics["distinct_count"] / row_count
    result["topNValues"] = [
        {"value": v, "count": str(n), "ratio": n / row_count} for v, n in top_values
    ]
    if field["type"] == "STRING":
        lengths = {"minLength": str(statistics["minimum"]), "maxLength": str(statistics["maximum"])}
        result["stringProfile"] = lengths | {"averageLength": statistics["mean"]}
    elif field["type"] in _NUMERIC_PROFILE_KEYS:
        render_number = str if field["type"] == "INTEGER" else _render_double
        result[_NUMERIC_PROFILE_KEYS[field["type"]]] = {
            "min": render_number(statistics["minimum"]),
            "max": render_number(statistics["maximum"]),
            "average": statistics["mean"],
            "standardDeviation": statistics["stddev"],
            "quartiles": [render_number(value) for value in statistics["quartiles"]],
        }
    return result


def _render_double(value: float) -> float | str:
    if math.isfinite(value):
        return float(value)
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
