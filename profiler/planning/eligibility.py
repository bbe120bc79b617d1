"""Decides whether a scan may be created for a table, and whether someone else's may be run."""

import re
from collections.abc import Sequence

from profiler.config.rules import Rule
from profiler.model.formatting import format_names
from profiler.model.names import ProjectRegion
from profiler.model.outcomes import ReasonCode
from profiler.model.resources import MAX_SCANS_PER_REGION, Scan, Table
from profiler.planning.actions import Stop
from profiler.planning.spec import (
    GIB,
    MIN_SAMPLE_ROWS,
    build_row_spec,
    estimate_read_bytes,
    estimate_table_bytes,
)

SHORT_LIFE_SECONDS = 2 * 24 * 3600

_DATE_SHARD = re.compile(r"(?<!\d)(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])\Z")


def check_backfill(table: Table, now: float) -> Stop | None:
    """Return why `table` gets no scan from a backfill that did not name it."""
    if _DATE_SHARD.search(table.name.table):
        return Stop(ReasonCode.NOT_ELIGIBLE, "a date shard; name it to profile it")
    if table.expires_at and table.expires_at < now + SHORT_LIFE_SECONDS:
        return Stop(ReasonCode.NOT_ELIGIBLE, "it expires within two days; name it to profile it")
    return None


def check_capacity(region: ProjectRegion, scan_count: int, deployment_project: str) -> Stop | None:
    if scan_count < MAX_SCANS_PER_REGION:
        return None
    reason = (
        f"{region.format_title(deployment_project)} has reached Dataplex's limit of "
        f"{MAX_SCANS_PER_REGION:,} scans. {format_capacity_advice(region, deployment_project)}"
    )
    return Stop(ReasonCode.REGION_FULL, reason, "ERROR")


def format_capacity_advice(region: ProjectRegion, deployment_project: str) -> str:
    return (
        f"`profiler prune --project={deployment_project} --region={region.region} --yes` frees the "
        "scans of dropped tables, and scan_project in the rules file puts scans in another project."
    )


def check_external_scan(
    scan: Scan, table: Table, rule: Rule, protected_columns: Sequence[str]
) -> Stop | None:
    """Return why `scan` does not meet our own rules. It would read `protected_columns`."""
    spec, row_count = scan.spec, table.row_count
    max_bytes = max(
        rule.max_scan_gib * GIB, estimate_read_bytes(table, build_row_spec(table, rule))
    )
    is_sample_too_small = row_count is not None and (
        spec.sampling_percent < 100 and row_count * spec.sampling_percent < 100 * MIN_SAMPLE_ROWS
    )
    violations = {
        f"would read protected or excluded columns ({format_names(protected_columns)})": (
            protected_columns
        ),
        "is incremental, so it would not describe the whole table": scan.is_incremental,
        "would read more than max_scan_gib": estimate_read_bytes(table, spec) > max_bytes,
        "would read a table of unknown size": estimate_table_bytes(table) is None,
        f"would sample fewer than {MIN_SAMPLE_ROWS} rows": is_sample_too_small,
        "lacks the partition filter that the table requires": (
            table.required_filter_column and not spec.row_filter
        ),
    }
    if not (violation := next((text for text, applies in violations.items() if applies), None)):
        return None
    reason = (
        f"The table's scan {scan.name.id} {violation}. To use it anyway, pin it in the rules file "
        f'with scan = "{scan.name.id}". To use ours instead, pin scan = "{table.name.scan_id}".'
    )
    code = ReasonCode.PROTECTED if protected_columns else ReasonCode.UNSUITABLE
    return Stop(code, reason, "WARNING")
