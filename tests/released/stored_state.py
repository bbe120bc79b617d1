"""Loads the scans, labels and tasks that a released version stored into the sandbox."""

import base64
import json
from pathlib import Path

from profiler.sandbox import PROJECT
from profiler.sandbox.api import format_rfc3339
from profiler.sandbox.bigquery import POLICY_TAG
from profiler.sandbox.query_jobs import QueryJob
from profiler.sandbox.tasks import STEP_QUEUE

from harness import ORDERS

DIRECTORY = Path(__file__).parent
TASK_HEADERS = {
    "content-type": "application/json",
    "ce-specversion": "1.0",
    "ce-source": "dataform-profiler",
    "ce-type": "dataform-profiler.step",
}
# version_1.json records no query. Its table has these columns; no value is personal data.
VERSION_1_QUERY = "SELECT i AS id, i % 3 AS email, i % 7 AS amount FROM range(500) t(i)"


def read_rules(version):
    return (DIRECTORY / f"version_{version}.toml").read_text(encoding="utf-8")


def load_state(harness, version, name, *, include_tasks=True):
    """Restore the state `name` of version_`version`.json, and advance the clock to its time."""
    state = json.loads((DIRECTORY / f"version_{version}.json").read_bytes())[name]
    stored_table = state["table"]
    query = stored_table.get("query", VERSION_1_QUERY)
    harness.configure(state["rules"])
    harness.write(query=query, columns=dict.fromkeys(stored_table["tagged"], POLICY_TAG))
    _load_scans(harness, state["scans"], query)
    harness.clock.sleep_until(state["now"])

    table = harness.bigquery.tables[ORDERS]
    table.rows, table.labels = harness.sandbox.warehouse.select(query), stored_table["labels"]
    table.created_at, table.modified_at = stored_table["created"], stored_table["modified"]
    harness.bigquery.query_jobs.jobs = {
        (job["project"], job["id"]): QueryJob(**job) for job in state.get("query_jobs", ())
    }
    for index, task in enumerate(state["tasks"] if include_tasks else ()):
        _enqueue_task(harness, f"released-{index}", task)


def _load_scans(harness, stored_scans, table_query):
    """Create the scans, and replay their jobs in order, each on the rows that it read."""
    stored_jobs = []
    for stored in stored_scans:
        project, location = stored.get("project", PROJECT), stored.get("location", "us-central1")
        scan = harness.dataplex.add_scan(project, location, stored["id"], stored["fields"])
        scan.created_at, scan.updated_at = stored["created"], stored["updated"]
        stored_jobs += [(scan, job) for job in stored["jobs"]]
    for scan, stored in sorted(stored_jobs, key=lambda pair: pair[1]["created"]):
        harness.clock.sleep_until(stored["created"])
        rows = harness.sandbox.warehouse.select(stored.get("query", table_query))
        harness.bigquery.tables[ORDERS].rows = rows
        update_time = scan.updated_at
        job = harness.dataplex.start_job(scan)
        job.id, job.spec, scan.updated_at = stored["id"], stored["spec"], update_time
        harness.dataplex.runner.start_job(job, job.created_at)


def _enqueue_task(harness, task_id, payload):
    work = payload.get("step") or payload["sweep"]
    if operation := work.get("operation"):
        harness.dataplex._operations[operation.rpartition("/")[2]] = {"done": True}
    task = {
        "name": f"{STEP_QUEUE}/tasks/{task_id}",
        "scheduleTime": format_rfc3339(work["due"]),
        "httpRequest": {
            "url": harness.sandbox.url,
            "headers": TASK_HEADERS | {"ce-id": task_id},
            "body": base64.b64encode(json.dumps(payload).encode()).decode(),
        },
    }
    request_body = json.dumps({"task": task}).encode()
    harness.sandbox.handle_request("POST", f"/v2/{STEP_QUEUE}/tasks", request_body, None)
    assert task["name"] in harness.sandbox.tasks.tasks


def list_jobs(harness):
    """Return the jobs of all scans, oldest first."""
    jobs = (job for scan in harness.dataplex.scans for job in scan.jobs)
    return sorted(jobs, key=lambda job: job.created_at)


def assert_up_to_date(harness):
    """Assert that `status --check` passes, and that the sweep and `sync` change nothing."""
    job_count, labels = len(list_jobs(harness)), dict(harness.get_labels())
    assert harness.run_cli("status", "--check").exit_code == 0
    harness.wait(3600)
    harness.sweep()
    assert harness.run_cli("sync").exit_code == 0
    assert (len(list_jobs(harness)), harness.get_labels()) == (job_count, labels)
