"""The benchmark sections, by their command-line name."""

import sys
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from benchmarks import pii
from benchmarks.detection import scoring
from benchmarks.real import commands, growth, html_report, server, wide_tables
from benchmarks.report import Row, create_headers
from benchmarks.virtual import capacity, day, incidents, load, rebuilds, sweep

SCRIPT_HEADERS = create_headers("Polling script", "Short script")


class Section(NamedTuple):
    title: str
    measure_rows: Callable[[], Iterable[Row]]
    headers: Row = create_headers()


SECTIONS = {
    "detection": Section("Bad builds caught", scoring.measure_detection, scoring.HEADERS),
    "pii": Section("Personal data detected", pii.measure_detection, pii.HEADERS),
    "incidents": Section("Incidents in 800 tables", incidents.measure_incidents, incidents.HEADERS),
    "rebuilds": Section("Single rebuilds", rebuilds.measure_rebuilds, SCRIPT_HEADERS),
    "bytes": Section("Bytes requested", rebuilds.measure_bytes, create_headers("Either script")),
    "burst": Section("800 tables rebuilt over 10 minutes", load.measure_burst, SCRIPT_HEADERS),
    "day": Section("800 rebuilds among 200,000 other queries", day.measure_day, SCRIPT_HEADERS),
    "cost": Section("Monthly cost", day.estimate_monthly_cost, ("Item", "Audit trigger", "Sink")),
    "sweep": Section("A sweep of 800 fresh tables", sweep.measure_sweep),
    "busy": Section("200 tables rebuilt every 5 minutes for 3 hours", load.measure_busy_tables),
    "outage": Section("Dataplex down for 6 hours", load.measure_outage),
    "capacity": Section("More than 1,000 tables", capacity.measure_capacity),
    "server": Section("The function's server (real time)", server.measure_server, server.HEADERS),
    "memory": Section("Wide tables (real time)", wide_tables.measure_memory),
    "commands": Section("Commands (real time)", commands.measure_commands),
    "report": Section("The HTML report (real time)", html_report.measure_report),
    "growth": Section("Growth at 10x (real time)", growth.measure_growth, growth.HEADERS),
}


def run_section(name: str) -> tuple[str, Row, list[Row]]:
    started_at, section = time.monotonic(), SECTIONS[name]
    rows = list(section.measure_rows())
    print(f"({name} took {time.monotonic() - started_at:.0f} s)", file=sys.stderr)
    return section.title, section.headers, rows
