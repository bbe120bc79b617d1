"""examples/workflows, run by workflows-emulator against the sandbox, in real time."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from profiler.sandbox import Sandbox
from profiler.sandbox.api import ApiError
from profiler.sandbox.dataform import SAMPLE_REPOSITORY, Repository
from profiler.sandbox.transfers import SAMPLE_QUERY, Query

from harness import build_query
from pipeline_fixtures import create_action, name_table

pytestmark = pytest.mark.installs

TEST_DIRECTORY = Path(__file__).parent
DEFINITION = TEST_DIRECTORY.parents[1] / "examples/workflows/nightly.yaml"


@pytest.fixture(scope="module")
def emulator(tmp_path_factory):
    """The Python of a separate virtual environment, because the emulator pins old libraries."""
    directory = tmp_path_factory.mktemp("emulator")
    subprocess.run([sys.executable, "-m", "venv", directory], check=True)
    subprocess.run([directory / "bin/pip", "install", "--quiet", "workflows-emulator"], check=True)
    return directory / "bin/python"


class Pipeline:
    def __init__(self, emulator, sandbox):
        self.emulator, self.sandbox = emulator, sandbox
        self.query = Query({name_table("raw"): build_query()}, seconds=0.3)
        self.daily = create_action("daily", tags=["daily"], seconds=0.3)
        self.repository = Repository(
            [self.daily, create_action("other", tags=["weekly"], seconds=0)]
        )
        sandbox.transfers.queries[SAMPLE_QUERY] = self.query
        sandbox.dataform.repositories[SAMPLE_REPOSITORY] = self.repository

    def run(self, **arguments):
        arguments |= {"scheduled_query": SAMPLE_QUERY, "repository": SAMPLE_REPOSITORY}
        arguments |= {"poll_seconds": 0.05}
        script = [
            self.emulator,
            "-P",
            TEST_DIRECTORY / "run_in_emulator.py",
            DEFINITION,
            self.sandbox.url,
        ]
        environ = {name: value for name, value in os.environ.items() if "GOOGLE" not in name}
        stdout = subprocess.check_output([*script, json.dumps(arguments)], env=environ, timeout=60)
        return json.loads(stdout)

    @property
    def start_counts(self):
        calls = Counter(call.name for call in self.sandbox.calls)
        return calls["transfers.start"], calls["dataform.invoke"]


@pytest.fixture
def pipeline(emulator):
    with Sandbox() as sandbox:
        yield Pipeline(emulator, sandbox)


def test_query_ends_before_tagged_actions_start(pipeline):
    sandbox = pipeline.sandbox
    for call in ("transfers.get", "dataform.compile", "dataform.get"):
        sandbox.inject_faults(call, ApiError(503))
    assert [pipeline.run()["returned"]["invocation"]] == list(sandbox.dataform.invocations)
    assert (list(sandbox.bigquery.tables), pipeline.start_counts) == (
        [name_table("raw"), name_table("daily")],
        (1, 1),
    )
    compiled_at = next(call.called_at for call in sandbox.calls if call.name == "dataform.compile")
    assert sandbox.bigquery.tables[name_table("raw")].written_at < compiled_at


def test_arguments_are_passed_to_dataform(pipeline):
    pipeline.repository.sources = ["v2"]
    assert "returned" in pipeline.run(git="v2", tag="weekly", service_account="b@example.com")
    [invocation] = pipeline.sandbox.dataform.invocations.values()
    assert invocation.config == {"includedTags": ["weekly"], "serviceAccount": "b@example.com"}


@pytest.mark.parametrize("ending", ["FAILED", "CANCELLED"])
def test_unsuccessful_query_stops_workflow(pipeline, ending):
    pipeline.query.ending = ending
    assert f"ended as {ending}" in pipeline.run()["raised"]["message"]
    assert pipeline.start_counts == (1, 0)


def test_compile_error_stops_workflow(pipeline):
    pipeline.repository.errors = [{"path": "definitions/a.sqlx", "message": "Unexpected token"}]
    assert pipeline.run()["raised"]["errors"] == pipeline.repository.errors
    assert pipeline.start_counts == (1, 0)


def test_failed_action_fails_workflow(pipeline):
    pipeline.daily.failure = "No such column"
    message = pipeline.run()["raised"]["message"]
    assert ("workflowInvocations" in message, "ended as FAILED" in message) == (True, True)


@pytest.mark.parametrize(("slow_step", "start_counts"), [("query", (1, 0)), ("daily", (1, 1))])
def test_each_wait_has_timeout(pipeline, slow_step, start_counts):
    getattr(pipeline, slow_step).seconds = 3600
    assert "did not end in time" in pipeline.run(timeout_seconds=2)["raised"]["message"]
    assert pipeline.start_counts == start_counts


@pytest.mark.parametrize(
    ("call", "start_counts"), [("transfers.start", (1, 0)), ("dataform.invoke", (1, 1))]
)
def test_start_call_is_never_retried(pipeline, call, start_counts):
    pipeline.sandbox.inject_faults(call, ApiError(503))
    assert (pipeline.run()["raised"]["code"], pipeline.start_counts) == (503, start_counts)
