"""Table names, rows and scans for a sandbox, and copies of a table with its stored state."""

import gzip
import random
from dataclasses import replace
from functools import cache

from profiler.anomalies.builds import hash_value
from profiler.model import resources
from profiler.model.names import ProjectRegion, ScanName, TableName
from profiler.sandbox import PROJECT, Sandbox
from profiler.sandbox.api import Json
from profiler.sandbox.scans import StoredScan

BUCKET = f"{PROJECT}-dataform-profiler"
DEFAULT_REGION = ProjectRegion(PROJECT, "us-central1")
VARIANT_COUNT = 5  # tables of one variant share their rows, so the sandbox profiles them once


def create_table_name(index: int, dataset_prefix: str = "mart") -> TableName:
    return TableName(PROJECT, f"{dataset_prefix}_{index // 40}", f"fct_{index}")


@cache
def build_orders_query(variant: int, build_index: int) -> str:
    """Return a query for 8 columns and about 2,000 rows, with noise and a weekly pattern."""
    rng = random.Random(f"{variant} {build_index}")
    is_weekend = (build_index + variant) % 7 < 2
    row_count = round(2000 * rng.uniform(0.9, 1.1) * (0.8 if is_weekend else 1))
    uniform = [f"(hash(i + {rng.getrandbits(40)}) % 10000 / 10000)" for _ in range(6)]
    return f"""
        SELECT {build_index} * 10000 + i AS id,
               floor(1500 * {uniform[0]})::INTEGER AS customer,
               ['paid', 'sent', 'open', 'void'][1 + floor(4 * {uniform[1]} ** 2)::INT] AS status,
               'c' || floor(30 * {uniform[2]} ** 3)::INTEGER AS country,
               round(exp(5 * {uniform[3]}), 2) AS total,
               if({uniform[4]} < {rng.uniform(0.25, 0.35)}, 'SALE', NULL) AS coupon,
               {uniform[5]} < 0.1 AS gift,
               DATE '2026-01-01' + {build_index} AS day
        FROM range({row_count}) t(i)"""


def get_published_labels(scan: StoredScan) -> dict[str, str]:
    return ScanName(scan.project, scan.location, scan.id).to_labels("profile")


def add_scan(
    sandbox: Sandbox, name: TableName, region: ProjectRegion, spec: Json | None
) -> StoredScan:
    """Add a scan of `name`. If `spec` is None, it gets the spec that the product would set."""
    columns = [field["name"] for field in sandbox.bigquery.tables[name].schema]
    deployment_label = {resources.DEPLOYMENT_LABEL: PROJECT} if region.project != PROJECT else {}
    fields = {
        "labels": {**resources.MANAGED_LABELS, **deployment_label},
        "data": {"resource": name.resource},
        "dataProfileSpec": spec or {"includeFields": {"fieldNames": columns}},
    }
    return sandbox.dataplex.add_scan(region.project, region.region, name.scan_id, fields)


def copy_table(sandbox: Sandbox, template: StoredScan, names: list[TableName]) -> None:
    """Give each of `names` the table, scan, jobs and bucket objects of `template`'s table."""
    assert template.table, "the template scan has a table"
    source = template.table
    objects = sandbox.storage.buckets[BUCKET].objects
    source_objects = {key: stored for key, stored in objects.items() if template.id in key}
    # Value hashes are salted with the table's name.
    top_values = _list_top_values(template) if names else set()
    source_hashes = {hash_value(str(source), value): value for value in top_values}
    for name in names:
        fields = template.fields | {"data": {"resource": name.resource}}
        jobs = [replace(job, table=name) for job in template.jobs]
        scan = replace(template, id=name.scan_id, fields=fields, jobs=jobs)
        sandbox.dataplex.regions[scan.project, scan.location][scan.id] = scan
        tables, locations = sandbox.bigquery.tables, sandbox.bigquery.locations
        tables[name] = replace(tables[source], name=name, labels=get_published_labels(scan))
        locations[name.project, name.dataset] = locations[source.project, source.dataset]
        strings = {old: hash_value(str(name), value) for old, value in source_hashes.items()}
        strings |= {str(source): str(name), source.dataset: name.dataset}
        strings |= {source.table: name.table, template.id: scan.id}
        for key, stored in source_objects.items():
            objects[key.replace(template.id, scan.id)] = replace(
                stored,
                content=_replace_strings(stored.content, strings),
                metadata={
                    name: _replace_strings(value.encode(), strings).decode()
                    for name, value in stored.metadata.items()
                },
            )


def _list_top_values(scan: StoredScan) -> set[str]:
    fields = (field for job in scan.jobs for field in job.get_result()["profile"]["fields"])
    return {top["value"] for field in fields for top in field["profile"].get("topNValues", ())}


def _replace_strings(content: bytes, strings: dict[str, str]) -> bytes:
    """Replace whole string literals in JSON `content`, which may be gzipped."""
    if not content.startswith(b"{"):
        return gzip.compress(_replace_strings(gzip.decompress(content), strings), compresslevel=1)
    parts = content.decode().split('"')
    return '"'.join([strings.get(part, part) for part in parts]).encode()
