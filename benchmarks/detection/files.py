"""Reads cases from gzipped JSON Lines files, which have one line for each build:

    {"build": 3, "time": "...", "fault": null | {"kind": ...}, "result": DataProfileResult}

A line with a fault replaces the good build of the same number. `git.*` files have a `label` in
each line instead. `long.NAME.slice.*` holds the newest partitions of `long.NAME.cumulative.*`.
"""

import gzip
import json
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from google.cloud.dataplex_v1 import DataProfileResult

from benchmarks.detection import cases
from benchmarks.detection.cases import BadBuild, Case, Snapshot
from profiler.clients.profile_messages import read_profile
from profiler.model.profiles import Profile


def parse_profile(document: str) -> Profile:
    return read_profile(DataProfileResult.pb(DataProfileResult.from_json(document)))


def read_cases(directory: Path, pattern: str) -> Iterator[Case]:
    for path in sorted(directory.rglob(f"{pattern}.jsonl.gz")):
        scenario, first_scored_index = _classify_file(path.name)
        lines = _read_lines(path)
        snapshots = list(map(_create_snapshot, lines))
        if scenario == cases.NEWEST_PARTITION:
            totals = _read_lines(path.with_name(path.name.replace(".slice.", ".cumulative.")))
            snapshots = [
                replace(
                    snapshot,
                    partition=total["time"][:10],
                    table_row_count=int(total["result"]["rowCount"]),
                )
                for snapshot, total in zip(snapshots, totals, strict=True)
            ]
        pairs = list(zip(lines, snapshots, strict=True))
        bad_builds = [
            BadBuild(line["fault"]["kind"], line["build"], snapshot)
            for line, snapshot in pairs
            if line["fault"] and not line["fault"].get("earlier")
        ]
        good = [snapshot for line, snapshot in pairs if not line["fault"]]
        name = path.name.removesuffix(".jsonl.gz")
        yield Case(name, scenario, good, bad_builds, first_scored_index)


def _classify_file(name: str) -> tuple[str, int]:
    """Return the scenario of the file `name`, and the index of its first scored build."""
    if name.startswith("git."):
        return cases.REAL_ERRORS, 1
    if name.startswith("long."):
        return cases.NEWEST_PARTITION if ".slice." in name else cases.WHOLE_TABLE, 56
    return cases.INJECTED, 28


def _read_lines(path: Path) -> list[Any]:
    with gzip.open(path) as file:
        return list(map(json.loads, file))


def _create_snapshot(line: Any) -> Snapshot:
    created_at = datetime.fromisoformat(line["time"]).timestamp()
    profile = parse_profile(json.dumps(line["result"]))
    return Snapshot(created_at, profile, label=line.get("label", "good"))
