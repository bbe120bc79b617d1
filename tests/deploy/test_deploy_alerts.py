"""Which log entry triggers which alert policy."""

import re

import pytest
from fake_gcloud.hierarchy import PROJECT
from resource_names import NAME, SWEEP

from profiler.sandbox.log_filter import matches

INCIDENT = {
    "incident": "4f2a",
    "table": "p.shop._orders_",
    "reason": "The row count fell by 60%.",
    "affected_count": "21",
    "owner": "sales",
    "link": "https://example.com/?t=_orders_",
}


def get_conditions(cloud, kind):
    return {
        policy["userLabels"]["dataform_profiler"].removeprefix(f"{NAME}_"): condition[kind]
        for policy in cloud.alerts.values()
        for condition in policy["conditions"]
        if kind in condition
    }


def build_entry(severity, service=NAME, **fields):
    resource = {"type": "cloud_run_revision", "labels": {"service_name": service}}
    return {"resource": resource, "severity": severity, "jsonPayload": fields}


def test_alerts_use_every_channel_and_require_one(minimal, full):
    channels = [f"projects/{PROJECT}/notificationChannels/{channel}" for channel in (11, 22)]
    assert [it["notificationChannels"] for it in full.cloud.alerts.values()] == [channels] * 6
    assert (minimal.cloud.alerts, minimal.cloud.metrics) == ({}, {})


@pytest.mark.parametrize(
    ("severity", "fields", "expected"),
    [
        ("INFO", {"outcome": "profiled"}, []),
        ("ERROR", {"message": "will be retried"}, []),
        ("ERROR", {"service": "other", "outcome": "failed", "trouble": "outage"}, []),
        ("ERROR", {"outcome": "failed"}, ["errors"]),
        ("ERROR", {"outcome": "failed", "changes": [{}]}, ["errors"]),
        ("WARNING", {"outcome": "profiled"}, ["warnings"]),
        ("WARNING", {"outcome": "profiled", "changes": [{}]}, []),
        ("WARNING", {"outcome": "profiled", "changes": [{}], "warnings": ["x"]}, ["warnings"]),
        ("WARNING", {"message": "incident opened", "changes": [{}]}, ["incidents"]),
        ("INFO", {"message": "incident resolved"}, []),
        ("ERROR", {"trouble": "backlog"}, ["trouble"]),
        ("WARNING", {"trouble": "region"}, ["trouble"]),
    ],
)
def test_log_entry_matches_only_expected_alert(full, severity, fields, expected):
    conditions = get_conditions(full.cloud, "conditionMatchedLog")
    entry = build_entry(severity, **fields)
    assert [name for name, it in conditions.items() if matches(it["filter"], entry)] == expected


def test_log_alerts_extract_routing_labels(full):
    # Monitoring opens a separate alert for each distinct set of label values.
    keys = {"errors": ["table", "owner"], "warnings": ["table", "owner"], "trouble": ["trouble"]}
    keys["incidents"] = INCIDENT
    for name, condition in get_conditions(full.cloud, "conditionMatchedLog").items():
        expected = {key: f"EXTRACT(jsonPayload.{key})" for key in keys[name]}
        assert condition["labelExtractors"] == expected


def test_incident_alert_shows_every_field_in_code_blocks(full):
    [policy] = [it for it in full.cloud.alerts.values() if "incident" in it["displayName"]]
    content = policy["documentation"]["content"]
    text = re.sub(r"\$\{log\.extracted_label\.(\w+)}", lambda it: INCIDENT[it[1]], content)
    code = "".join(text.split("```")[1::2])
    assert [value for value in INCIDENT.values() if value not in code] == []
    assert "\nprofiler incidents\nprofiler accept 4f2a --reason TEXT\n" in code


def test_outage_alert_counts_5xx_responses(full):
    outage = get_conditions(full.cloud, "conditionThreshold")["outage"]
    assert set(outage["filter"].split(" AND ")) == {
        'resource.type="cloud_run_revision"',
        f'resource.labels.service_name="{NAME}"',
        'metric.type="run.googleapis.com/request_count"',
        'metric.labels.response_code_class="5xx"',
    }


def test_sweep_alert_threshold_fits_scheduler_retries(full):
    [(name, metric)] = full.cloud.metrics.items()
    resource = {"type": "cloud_scheduler_job", "labels": {"job_id": SWEEP[1]}}
    assert matches(metric["filter"], {"resource": resource, "severity": "ERROR"})
    assert not matches(metric["filter"], {"resource": resource, "severity": "INFO"})

    condition = get_conditions(full.cloud, "conditionThreshold")["sweep"]
    job = full.cloud.schedules[SWEEP]
    assert f'"logging.googleapis.com/user/{name}"' in condition["filter"]
    assert 1 <= condition["thresholdValue"] < int(job["max-retry-attempts"])
    # Enough failures must fit in the window even if each attempt takes until its deadline.
    first, longest, deadline = (
        int(job[key].removesuffix("s"))
        for key in ("min-backoff", "max-backoff", "attempt-deadline")
    )
    span = sum(min(first * 2**n, longest) + deadline for n in range(condition["thresholdValue"]))
    assert span < int(condition["aggregations"][0]["alignmentPeriod"].removesuffix("s"))
