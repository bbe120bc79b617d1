"""Commands handle legacy encodings and write errors on standard output."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


def run_subprocess(harness, *arguments, environ=None, **streams):
    command = [sys.executable, "-m", "profiler", *arguments]
    environ = os.environ | harness.environ | (environ or {})
    return subprocess.run(command, env=environ, **{"stderr": subprocess.PIPE} | streams)


def test_output_is_utf8_despite_legacy_code_page(queued):
    queued.rebuild(query="SELECT unnest([1, NULL]) AS 金額")
    environ = {"PYTHONIOENCODING": "cp1252"}
    result = run_subprocess(queued, "show", "shop.orders", environ=environ, stdout=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (0, b"")
    assert "金額    INTEGER  █████·····" in result.stdout.decode()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="this system has no full device")
@pytest.mark.parametrize("arguments", [["--help"], ["status", "--json"]])
@pytest.mark.slow
def test_full_disk_prints_one_line_error(queued, arguments):
    queued.write()
    with Path("/dev/full").open("wb") as full_device:
        result = run_subprocess(queued, *arguments, stdout=full_device)
        assert (
            run_subprocess(queued, "--version", stdout=full_device, stderr=full_device).returncode
            == 2
        )
    expected = b"Error: Cannot write the output: No space left on device.\n"
    assert (result.returncode, result.stderr) == (2, expected)


@pytest.mark.parametrize(
    "arguments", [["show", "--help"], pytest.param(["status"], marks=pytest.mark.slow)]
)
def test_closed_pipe_prints_one_line_error(queued, arguments):
    queued.write()
    reader, writer = os.pipe()
    os.close(reader)
    result = run_subprocess(queued, *arguments, stdout=writer)
    os.close(writer)
    expected = b"Error: Cannot write the output: Broken pipe.\n"
    assert (result.returncode, result.stderr) == (2, expected)


def test_cli_import_loads_no_client():
    code = "import sys, profiler.cli; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "profiler.cli.diff" in modules
    assert [
        name for name in modules if name.startswith(("google.api", "google.auth", "duckdb"))
    ] == []
