"""The real functions-framework server, in real time."""

import json
import os
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import requests
from functions_framework import create_app

from profiler.handler import Handler
from profiler.model.names import TableName
from profiler.sandbox import PROJECT, Sandbox
from profiler.sandbox.api import ApiError
from profiler.sandbox.local_function import create_environ, post_entry, serve_function

from harness import ORDERS, build_published_labels, build_query

ROOT = Path(__file__).parents[2]
REAL_CTAS = ROOT.parent / "shared/audit-logs/ctas.json"
HEADERS = {"ce-specversion": "1.0", "ce-id": "1", "ce-source": "test", "ce-type": "audit"}
STRUCTURED_HEADERS = {"content-type": "application/cloudevents+json"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    rules = tmp_path_factory.mktemp("served") / "rules.toml"
    rules.write_text("settle_seconds = 0\ntag_wait_seconds = 0\npoll_seconds = 0.05")
    environ = {"PROFILER_CONFIG": str(rules), "SA_DATAFORM": "user@example.com,dataform@*"}
    with (
        Sandbox() as sandbox,
        serve_function(
            sandbox.url, queued=False, environ=environ, source_directory=ROOT
        ) as function,
    ):
        sandbox.timing.job_seconds = lambda: 0.1
        sandbox.storage.add_bucket(PROJECT, f"{PROJECT}-dataform-profiler")
        yield sandbox, function


def get_jobs_and_labels(sandbox, table):
    [scan] = [scan for scan in sandbox.dataplex.scans if scan.table == table]
    return [job.state for job in scan.jobs], sandbox.bigquery.tables[table].labels


def test_concurrent_duplicates_over_http_share_one_job(server):
    sandbox, function = server
    entry = sandbox.bigquery.rebuild(ORDERS, build_query())[-2]
    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(post_entry, [function.url] * 6, [entry] * 6)) == {200}
    assert get_jobs_and_labels(sandbox, ORDERS) == (["SUCCEEDED"], build_published_labels())
    assert function.read_log_entry()["outcome"] == "profiled"
    while not function.lines.empty():  # a duplicate after the job also logs an outcome
        assert function.read_log_entry()["severity"] == "INFO"


@pytest.mark.skipif(not REAL_CTAS.exists(), reason="no real entries beside the checkout")
@pytest.mark.slow
def test_real_entry_leads_to_profile(server):
    sandbox, function = server
    table = TableName(PROJECT, "demo", "test_partition")
    sandbox.bigquery.rebuild(table, build_query())
    assert post_entry(function.url, json.loads(REAL_CTAS.read_bytes())) == 200
    assert get_jobs_and_labels(sandbox, table) == (["SUCCEEDED"], build_published_labels(table))
    assert function.read_log_entry()["outcome"] == "profiled"


def test_malformed_body_gets_200_without_api_call(server):
    sandbox, function = server
    call_count = len(sandbox.calls)
    for body in (b"", b"{", b"[1]", b"\xff\xfe\x00", b'{"protoPayload": 1}', b"null"):
        assert requests.post(function.url, body, headers=HEADERS, timeout=20).status_code == 200
        assert function.read_log_entry()["severity"] == "DEBUG"
    assert len(sandbox.calls) == call_count


@pytest.mark.parametrize(
    ("headers", "body", "reason"),
    [
        pytest.param(HEADERS, b"[" * 500000, "is nested too deeply", id="deep"),
        pytest.param(HEADERS, b"9" * 9000, "cannot be decoded", id="long number"),
        pytest.param(
            STRUCTURED_HEADERS, b"[" * 500000, "is nested too deeply", id="structured, deep"
        ),
        (STRUCTURED_HEADERS, b"\xff\xfa", "cannot be decoded"),
        (STRUCTURED_HEADERS, b"[1]", "cannot be decoded"),
        (STRUCTURED_HEADERS, b'{"specversion": []}', "cannot be decoded"),
    ],
)
def test_body_that_framework_cannot_parse_gets_200(server, headers, body, reason):
    _, function = server
    assert requests.post(function.url, body, headers=headers, timeout=20).status_code == 200
    assert function.read_log_entry()["reason"] == f"the body {reason}"


def test_unexpected_exception_gets_500_and_logs_all_frames_but_no_message(monkeypatch, capsys):
    def raise_error(*_, depth=30):
        if depth:
            raise_error(depth=depth - 1)
        raise ValueError("a cell's value")

    monkeypatch.setattr(Handler, "handle_event", raise_error)
    monkeypatch.setattr(os, "environ", create_environ("http://127.0.0.1:1"))
    monkeypatch.setattr(sys, "path", [*sys.path])  # the framework appends to it
    client = create_app("main", ROOT / "main.py").test_client()
    assert client.post(json={}, headers=HEADERS).status_code == 500
    reason = json.loads(capsys.readouterr().out)["reason"]
    frames = re.findall(r"(\w+\.py):\d+ in (\w+)", reason.partition("ValueError at ")[2])
    assert frames == [("test_served.py", "raise_error")] * 31 + [("handler.py", "main")]
    assert "cell" not in reason


@pytest.mark.slow
def test_failed_enqueue_gets_500_and_is_logged_as_json():
    with Sandbox() as sandbox, serve_function(sandbox.url, queued=True) as function:
        sandbox.inject_faults("tasks.create", ApiError(403))
        assert post_entry(function.url, sandbox.bigquery.rebuild(ORDERS, build_query())[-2]) == 500
        assert "cloudtasks.tasks.create" in function.read_log_entry()["reason"]


def import_main(code="", **environ):
    environ = os.environ | create_environ("http://127.0.0.1:1") | environ
    command = [sys.executable, "-c", f"import main, sys; {code}"]
    return subprocess.run(command, cwd=ROOT, env=environ, capture_output=True, text=True)


def test_invalid_rules_file_fails_startup(tmp_path):
    (tmp_path / "r.toml").write_text("[defaults]\nexclude_colums = []")
    result = import_main(PROFILER_CONFIG=str(tmp_path / "r.toml"))
    assert (result.returncode, result.stderr) == (1, "")
    assert "exclude_colums: unknown key" in json.loads(result.stdout)["reason"]


def test_startup_imports_no_client_cli_or_sandbox():
    modules = import_main("print(*sys.modules)").stdout.split()
    assert "profiler.events" in modules
    forbidden_prefixes = (
        "google.auth",
        "google.api",
        "google.protobuf",
        "profiler.cli.",
        "profiler.sandbox",
    )
    assert [name for name in modules if name.startswith(forbidden_prefixes)] == []


@pytest.mark.slow
def test_demo_prints_expected_output_and_stops_function(tmp_path):
    command = [sys.executable, "-m", "profiler", "demo"]
    stdout = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, check=True
    ).stdout
    for expected in (
        "1 x a temporary table",
        "without email",
        "3 jobs ran",
        "WARNING incident opened",
        "    └── marts.customer_totals",
        "0 open incidents",
        "Totals are in cents now",
        # Row counts, null ratios and keys are unchanged, so only the history detects this.
        "total: the average value is about 100 times larger than usual",
        "total: mean",
    ):
        assert expected in stdout
    assert stdout.count("dataplex-dp-published-scan") == 2
    assert "1 open incident" in (tmp_path / "profiler-demo.html").read_text(encoding="utf-8")
    with socket.socket() as probe:
        port = int(re.search(r"function at http://127.0.0.1:(\d+)", stdout)[1])
        assert probe.connect_ex(("127.0.0.1", port)) != 0
