"""The validation that precedes any mutation."""

import re

import pytest
from fake_gcloud.hierarchy import PROJECT
from resource_names import FULL_SETTINGS, INVALID_SETTINGS, SERVICE

MANY_PROJECTS = ",".join(f"project-{n}" for n in range(30))
INVALID_VALUES = [
    *((name, value) for name, values in INVALID_SETTINGS.items() for value in values),
    *(("BASE_IMAGE", "Python 3.14"), ("CATALOG_PUBLISHING", "1")),
    *(("PROFILER_CONFIG", "missing.toml"), ("PROFILER_CONFIG", ".")),
    pytest.param("DATASETS", ",".join(f"{PROJECT}.d{n}" for n in range(21)), id="21 datasets"),
    pytest.param("DATASETS", MANY_PROJECTS, id="30 projects"),
]
MONITORING_ENABLED = {"apis": {(PROJECT, "monitoring.googleapis.com")}}


@pytest.mark.parametrize(("name", "value"), INVALID_VALUES)
def test_invalid_setting_is_named_before_gcloud_call(shell, name, value):
    run = shell.try_deploy(**{name: value})
    assert (run.status, run.calls) == (1, [])
    assert f"\n  {name}" in run.stderr


def test_all_missing_settings_are_reported_together(shell):
    run = shell.try_deploy(PROJECT_ID=None, LOCATION=None, SA_DATAFORM="")
    assert (run.status, run.calls) == (1, [])
    assert re.findall(r"(\w+) is not set", run.stderr) == ["PROJECT_ID", "LOCATION", "SA_DATAFORM"]


@pytest.mark.parametrize(
    ("arguments", "settings", "cloud", "message"),
    [
        (["--dryrun"], {}, {}, "Unknown argument '--dryrun'"),
        ([], {"with_gcloud": False}, {}, "gcloud is not installed"),
        ([], {}, {"version": "470.0.0"}, "gcloud 470 is too old"),
        ([], {"PROJECT_ID": "no-such-project"}, {}, "Check PROJECT_ID"),
        ([], {"DATASETS": "mistyped.sales"}, {}, "A setting names mistyped"),
        ([], {"SCAN_PROJECTS": "mistyped"}, {}, "A setting names mistyped"),
        ([], FULL_SETTINGS | {"JOB_FOLDERS": "78"}, {}, "A setting names folders/78"),
        ([], FULL_SETTINGS | {"TRIGGER": None}, {}, "need TRIGGER=sink"),
        ([], FULL_SETTINGS | {"DATASETS": None}, {}, "DATASETS is not set"),
        ([], FULL_SETTINGS | {"JOB_PROJECTS": MANY_PROJECTS}, {}, "name too many projects"),
        (["--destroy", "--function-only"], {}, {}, "mutually exclusive"),
        (["--print-filter"], {"SA_DATAFORM": 'a@b" OR "'}, {}, "SA_DATAFORM has"),
        ([], {"NOTIFICATION_CHANNEL": "11,33"}, MONITORING_ENABLED, "Check that NOTIFICATION"),
        ([], {"LOCATION": "europe-west1"}, {}, "--destroy with LOCATION=us-central1"),
        (["--destroy"], {"LOCATION": "europe-west1"}, {}, "is in us-central1"),
        (["--destroy"], {}, {"services": {SERVICE: {}}}, "was not created by deploy.sh"),
    ],
)
def test_failed_check_prevents_mutations(shell, minimal, arguments, settings, cloud, message):
    vars(shell.copy_cloud(minimal)).update(cloud)
    run = shell.try_deploy(*arguments, **settings)
    assert (run.status, run.mutations) == (1, [])
    assert message in run.stderr


def test_region_without_cloud_tasks_suggests_queue_location(shell):
    run = shell.try_deploy(LOCATION="africa-south1")
    assert (run.status, shell.cloud.accounts) == (1, {})
    assert "set QUEUE_LOCATION" in run.stderr
