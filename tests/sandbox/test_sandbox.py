"""The sandbox enforces the API rules that the other tests rely on."""

import pytest
import requests

from profiler.sandbox import PROJECT
from profiler.sandbox.tasks import STEP_QUEUE

from harness import ORDERS

SCANS = f"/v1/projects/{PROJECT}/locations/us-central1/dataScans"
TABLE = f"/bigquery/v2/{ORDERS.path}"
SCAN = {"data": {"resource": ORDERS.resource}, "dataProfileSpec": {}}


def send_request(harness, method, path, body=None, **headers):
    return requests.request(
        method, harness.sandbox.url + path, json=body, headers=headers, timeout=20
    )


def run_job(harness, spec):
    job = harness.dataplex.start_job(harness.add_scan("s", spec=spec))
    harness.wait(61)
    harness.dataplex.process_due_events()
    return job


def test_profile_is_computed_from_rows(queued):
    queued.write(
        query="SELECT unnest([1, 1, 4, NULL]) AS n, unnest(['a', 'bcd', 'a', 'a']) AS s, 0 AS x"
    )
    integer_field, string_field = run_job(
        queued, {"excludeFields": {"fieldNames": ["x"]}}
    ).get_result()["profile"]["fields"]
    assert (integer_field["profile"]["nullRatio"], integer_field["profile"]["distinctRatio"]) == (
        0.25,
        0.5,
    )
    assert integer_field["profile"]["integerProfile"]["average"] == 2
    assert string_field["profile"]["topNValues"][0] == {"value": "a", "count": "3", "ratio": 0.75}
    assert string_field["profile"]["stringProfile"] == {
        "minLength": "1",
        "maxLength": "3",
        "averageLength": 1.5,
    }


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({}, "without a filter over column 'id'"),
        ({"rowFilter": "id > 0 OR amount > 0"}, "without a filter"),
        ({"rowFilter": "id >"}, "Syntax error"),
        ({"rowFilter": "id > 0 AND nothing = 1"}, "nothing"),
        ({"rowFilter": "id > 0", "samplingPercent": 1}, "Too few rows"),
    ],
)
def test_job_fails_on_invalid_filter_or_small_sample(queued, spec, message):
    queued.write(properties={"rangePartitioning": {"field": "id"}, "requirePartitionFilter": True})
    job = run_job(queued, spec)
    assert (job.state, message in job.message) == ("FAILED", True)


def test_scan_ids_labels_and_views_are_enforced(queued):
    queued.write()
    for scan_id, body in (
        ("Bad_Id", SCAN),
        ("ok", {"data": {}}),
        ("ok", SCAN | {"labels": {"A": ""}}),
    ):
        assert (
            send_request(queued, "POST", f"{SCANS}?dataScanId={scan_id}", body).status_code == 400
        )
    statuses = [
        send_request(queued, "POST", f"{SCANS}?dataScanId=ok", SCAN).status_code for _ in range(2)
    ]
    assert statuses == [200, 409]
    assert send_request(queued, "GET", f"{SCANS}/ok/jobs").status_code == 400  # still being created
    assert "dataProfileSpec" not in send_request(queued, "GET", f"{SCANS}/ok").json()
    assert "dataProfileSpec" in send_request(queued, "GET", f"{SCANS}/ok?view=10").json()
    assert send_request(queued, "PATCH", TABLE, {"labels": {"key": "a.b"}}).status_code == 400


def test_quotas_and_etags_are_enforced(queued):
    queued.write()
    patch = {"labels": {"a": "b"}}
    assert send_request(queued, "PATCH", TABLE, patch, **{"If-Match": "old"}).status_code == 412
    responses = [send_request(queued, "PATCH", TABLE, patch) for _ in range(5)]
    assert [response.status_code for response in responses] == [200] * 4 + [403]
    assert responses[-1].json()["error"]["errors"][0]["reason"] == "rateLimitExceeded"
    statuses = [send_request(queued, "POST", f"{SCANS}/none:run").status_code for _ in range(31)]
    assert statuses == [404] * 30 + [429]


def test_queue_enforces_schedule_rate_and_unique_names_and_retries(queued):
    queue, delivery_times = queued.sandbox.tasks.queues[STEP_QUEUE], []
    queue.per_second, started_at = 0.1, queued.clock.now()

    def deliver_task(task):
        delivery_times.append(round(queued.clock.now() - started_at))
        return 500 if len(delivery_times) == 1 else 200

    def create_task(name, url=queued.sandbox.url):
        request = {"url": url, "headers": {}, "body": ""}
        task = {"name": f"{STEP_QUEUE}/tasks/{name}", "httpRequest": request}
        task["scheduleTime"] = "2027-01-15T08:01:40Z"
        return send_request(queued, "POST", f"/v2/{STEP_QUEUE}/tasks", {"task": task}).status_code

    queued.sandbox.tasks.deliver = deliver_task
    assert [create_task(number) for number in range(11)] == [200] * 11
    assert (create_task(0), create_task("a.b"), create_task("x", "https://service.invalid")) == (
        409,
        400,
        400,
    )
    queued.finish()
    assert delivery_times == [100] * 10 + [110, 120]


def test_request_with_origin_or_foreign_host_is_rejected(queued):
    assert send_request(queued, "GET", SCANS, Origin="https://page.invalid").status_code == 403
    assert send_request(queued, "GET", SCANS, Host="page.invalid").status_code == 403
