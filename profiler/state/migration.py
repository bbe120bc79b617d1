"""Imports what versions 1 and 2 stored on our scans: `excludeFields` and labels.

A label family such as `profiler-columns-NN` holds JSON, compressed with zlib, encoded in lower-case
base32 with `_` for `=`, and split into values of 63 characters.
"""

import base64
import re
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from profiler.errors import PermanentError
from profiler.model.names import QueryJobName, ScanName, normalize_column_name
from profiler.model.resources import Scan, Table
from profiler.model.writes import Write
from profiler.state.document import TableChange, TableState

_LEGACY_LABEL = re.compile(
    r"profiler-((columns|published|rows|running|script)-\d\d"
    r"|row-security|standby|labelled-at|written-at)"
)


class _ScriptEnd(msgspec.Struct):
    at: int = 0
    failed: bool = False


def import_scans(state: TableState, managed_scans: Sequence[Scan], table: Table) -> None:
    """Add the state on `managed_scans` to `state`."""
    for scan in managed_scans:
        import_protection(state, scan)
        _import_writes(state, scan, table)
        state.profile.table_row_counts |= _read_optional(scan, "rows", dict[str, int]) or {}
    state.is_imported = True


def get_successor(scan: Scan) -> ScanName | None:
    """Return the scan that version 2 published in place of `scan`."""
    successor: ScanName | None = _read_optional(scan, "published", ScanName)
    return successor


def remove_legacy_labels(labels: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in labels.items() if not _LEGACY_LABEL.fullmatch(key)}


def import_protection(state: TableState, scan: Scan) -> None:
    """Add the part of the state on `scan` that must survive its deletion."""
    try:
        packed = _read_label_family(scan, "columns", tuple[set[str], set[str]])
    except (ValueError, zlib.error) as error:
        raise PermanentError(
            f"The labels profiler-columns-* of the scan {scan.name.id} are corrupt, so its "
            "excluded columns cannot be imported. Restore them, or remove them all to do without."
        ) from error
    unlisted, inherited = packed or (set(), set())
    columns = unlisted | set(map(normalize_column_name, scan.spec.exclude))
    state.protection.columns |= columns - inherited
    state.protection.inherited |= columns & inherited
    state.protection.has_row_security |= "profiler-row-security" in scan.labels
    # A successor with the same id is our own scan, after a move.
    if (published := get_successor(scan)) and published.id != scan.name.id:
        state.profile.last_published_scan = state.profile.last_published_scan or published
        state.profile.labelled_scan = published  # we wrote its labels after each rebuild


def _import_writes(state: TableState, scan: Scan, table: Table) -> None:
    # Version 2 noted a label patch that followed its job, so that it would not count as a write.
    written_at = scan.labels.get("profiler-written-at", "")
    is_own_patch = scan.labels.get("profiler-labelled-at") == str(round(table.modified_at * 1000))
    if is_own_patch and written_at.isdecimal():
        state.change = TableChange(latest=int(written_at) / 1000)
    if ended := _read_optional(scan, "script", _ScriptEnd):
        state.writes.append(Write(ended.at, result="failed" if ended.failed else "succeeded"))
    script = _read_optional(scan, "running", QueryJobName)
    if script and all(write.script != script for write in state.writes):
        state.writes.append(Write(table.modified_at, result="running", script=script))
    state.writes.sort(key=lambda write: write.ended_at)


def _read_optional(scan: Scan, family: str, value_type: object) -> Any:
    """Return None for a corrupt family too. Only for values whose loss exposes no column."""
    with suppress(ValueError, zlib.error):
        return _read_label_family(scan, family, value_type)
    return None


def _read_label_family(scan: Scan, family: str, value_type: object) -> Any:
    keys = sorted(key for key in scan.labels if re.fullmatch(rf"profiler-{family}-\d\d", key))
    if not keys:
        return None
    encoded = "".join(scan.labels[key] for key in keys).replace("_", "=")
    compressed = base64.b32decode(encoded, casefold=True)
    return msgspec.json.decode(zlib.decompress(compressed), type=value_type)
