"""The state bucket: creation, adoption, and the checks that keep a project on one bucket."""

import pytest
from fake_gcloud.hierarchy import PROJECT
from resource_names import BUCKET, get_variables

from profiler.clients.storage import EXPIRING_PREFIX, EXPIRY_DAYS
from profiler.model.resources import MANAGED_LABELS

URL = f"gs://{BUCKET}"


def test_new_bucket_has_settings_of_storage_client(minimal):
    bucket = minimal.cloud.buckets[URL]
    condition = {"age": EXPIRY_DAYS, "matchesPrefix": [EXPIRING_PREFIX]}
    assert bucket["lifecycle"] == {"rule": [{"action": {"type": "Delete"}, "condition": condition}]}
    assert (bucket["location"], bucket["labels"]) == ("us-central1", MANAGED_LABELS)
    assert bucket.keys() >= {"uniform-bucket-level-access", "public-access-prevention"}


def test_existing_bucket_is_adopted_with_settings_enforced(shell, minimal):
    existing = {"name": "team-state", "project": PROJECT, "location": "eu", "quiet": ""}
    shell.cloud.buckets["gs://team-state"] = existing | {"labels": {}}
    shell.deploy(PROFILER_STATE_BUCKET="team-state")
    assert shell.cloud.buckets == {"gs://team-state": minimal.cloud.buckets[URL] | existing}
    assert get_variables(shell.cloud)["PROFILER_STATE_BUCKET"] == "team-state"


def test_bucket_of_another_project_is_rejected(shell):
    shell.cloud.buckets[URL] = {"name": BUCKET, "project": "data-project", "labels": {}}
    run = shell.try_deploy()
    assert (run.status, run.mutations[-1][2], shell.cloud.grants) == (1, "create", set())
    assert "belongs to another project" in run.stderr


@pytest.mark.parametrize("arguments", [[], ["--function-only"]])
@pytest.mark.parametrize(
    ("bucket_name", "fields", "message"),
    [
        ("other-bucket", {}, f"Set PROFILER_STATE_BUCKET={BUCKET}"),
        ("other-bucket", {"labels": {}}, f"Set PROFILER_STATE_BUCKET={BUCKET}"),
        (BUCKET, {"project": "data-project"}, f"{URL} is not in {PROJECT}"),
    ],
)
def test_redeploy_never_switches_bucket(shell, minimal, arguments, bucket_name, fields, message):
    shell.copy_cloud(minimal).buckets[URL].update(fields)
    run = shell.try_deploy(*arguments, PROFILER_STATE_BUCKET=bucket_name)
    assert (run.status, run.mutations, message in run.stderr) == (1, [], True)


def test_second_bucket_is_rejected_until_first_loses_label(shell, minimal):
    cloud = shell.copy_cloud(minimal)
    shell.deploy("--destroy")
    assert f"state is in {URL}" in shell.try_deploy(PROFILER_STATE_BUCKET="team-state").stderr
    cloud.buckets[URL]["labels"] = {}
    shell.deploy(PROFILER_STATE_BUCKET="team-state")
    assert {it.resource for it in cloud.grants if "gs:" in it.resource} == {"gs://team-state"}
