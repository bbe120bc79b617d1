"""Runs the `profiler` command against a simulation's sandbox, and measures time and memory."""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import NamedTuple

from benchmarks.fixtures import BUCKET
from benchmarks.report import require
from benchmarks.virtual import simulation
from benchmarks.virtual.simulation import DAY, HOUR, Simulation
from profiler.sandbox.local_function import create_child_environ

PROFILER = (str(Path(sys.executable).with_name("profiler")),)
DEPLOYED_ENVIRON = {"THREADS": "32", "PROFILER_STATE_BUCKET": BUCKET}

_METER = (sys.executable, "-I", "-S", str(Path(__file__).with_name("meter.py")))


class Cost(NamedTuple):
    seconds: float
    mebibytes: float


def create_past_simulation(extra_night_count: int = 0) -> AbstractContextManager[Simulation]:
    """Return a simulation whose last night ends an hour ago, so that real time can follow it."""
    night_count = simulation.NIGHT_COUNT + extra_night_count
    start_at = time.time() - night_count * DAY - 3 * HOUR
    return simulation.create_simulation(job_seconds=60, start_at=start_at)


def run_command(
    command: Sequence[str], endpoint: str, expected_pattern: str, rules: str = ""
) -> Cost:
    """Run `command` with `rules` as profiler.toml. It must succeed and print `expected_pattern`."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "profiler.toml").write_text(rules, encoding="utf-8")
        report_path = Path(directory, "report")
        process = subprocess.run(
            [*_METER, report_path, *command],
            cwd=directory,
            env=create_child_environ(endpoint) | {"PROFILER_STATE_BUCKET": BUCKET},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        seconds, kibibytes = map(float, report_path.read_text(encoding="ascii").split())
    exit_code, output = process.returncode, process.stdout
    require(
        exit_code == 0 and re.search(expected_pattern, output),
        f"{expected_pattern!r} from {command}, but got code {exit_code} and {output[-600:]!r}",
    )
    return Cost(seconds, kibibytes / 1024)


def read_peak_mebibytes(server_pid: int) -> float:
    """Return the largest peak RSS among a server and its workers, which share most pages."""
    peaks: list[int] = []
    for path in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):  # the process has just exited
            status = path.read_text(encoding="utf-8", errors="replace")
            if re.search(rf"^P?Pid:\s+{server_pid}$", status, re.MULTILINE):
                peaks += map(int, re.findall(r"VmHWM:\s+(\d+)", status))
    return max(peaks) / 1024
