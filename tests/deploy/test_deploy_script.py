"""End-to-end runs of deploy.sh: redeploy, retry, resume, dry run and destroy."""

import re

import pytest
import resource_names as names
from fake_gcloud.hierarchy import FOLDER
from resource_names import FULL_SETTINGS, NAME, add_unmanaged_resources, get_role_name


def test_second_deploy_is_idempotent_without_project_policy_writes(shell, full):
    shell.copy_cloud(full)
    run = shell.deploy(**FULL_SETTINGS)
    assert shell.cloud == full.cloud
    assert not [call for call in run.mutations if call[0] == "projects"]


def test_redeploy_reverts_drift(shell, full):
    cloud = shell.copy_cloud(full)
    cloud.roles[get_role_name("scans")]["permissions"].add("dataplex.datascans.delete")
    cloud.roles[get_role_name("tables")]["deleted"] = True
    cloud.queues[names.RUNS]["max-dispatches-per-second"] = "500"
    cloud.services[names.SERVICE]["traffic"] = "an old revision"
    cloud.triggers[names.SINK_TRIGGER]["max-retry-attempts"] = 1
    cloud.sinks[FOLDER, NAME].update(
        disabled=True, exclusions=["all"], filter="", includeChildren=False
    )
    cloud.schedules[names.SWEEP]["headers"]["ce-type"] = "something else"
    next(iter(cloud.alerts.values()))["notificationChannels"] = []
    shell.deploy(**FULL_SETTINGS)
    assert cloud == full.cloud


def test_omitted_settings_revert_to_defaults(shell, minimal, full):
    cloud = shell.copy_cloud(full)
    grants, alerts = add_unmanaged_resources(cloud)
    shell.deploy()
    assert cloud.grants == minimal.cloud.grants | grants | {names.SCANS_AGENT_ROLE}
    assert (cloud.alerts, cloud.metrics, cloud.sinks, cloud.topics) == (alerts, {}, {}, {})
    assert cloud.triggers == minimal.cloud.triggers
    assert names.get_variables(cloud) == names.get_variables(minimal.cloud)


def test_custom_name_regions_and_project_dataset_are_applied(shell):
    name = names.CUSTOM_SETTINGS["SERVICE_NAME"]
    shell.deploy(**names.CUSTOM_SETTINGS | {"SWEEP_SCHEDULE": None, "SCAN_PROJECTS": None})
    service = shell.cloud.services["africa-south1", name]
    assert (service["base-image"], service["max-instances"]) == ("python315", "3")
    assert service["set-env-vars"]["PROFILER_RUN_QUEUE"].endswith(f"west1/queues/{name}-runs")
    assert list(shell.cloud.schedules) == [("europe-west1", f"{name}-sweep")]
    assert ("europe-west1", f"{name}-runs") in shell.cloud.queues
    every_dataset = 'resource.name.startsWith("projects/data-project/datasets/")'
    grants = {it for it in shell.cloud.grants if it.resource == "data-project"}
    assert {(grant.role, grant.expression) for grant in grants} == {
        *((f"projects/data-project/roles/{name}.{it}", None) for it in ("tables", "rows")),
        ("roles/bigquery.dataViewer", every_dataset),
    }


@pytest.mark.slow
def test_deploy_resumes_after_failure_of_each_mutation(shell, full):
    """Every mutating command fails once."""
    prefixes = [re.split(" --source| --lifecycle", " ".join(it))[0] for it in full.run.mutations]
    for prefix in prefixes:
        shell.errors = {prefix: ["INTERNAL: injected"]}
        run = shell.try_deploy(**FULL_SETTINGS)
        assert (run.status, run.sleep_seconds, run.stdout) == (1, 0, "")
        assert "injected\ndeploy.sh: Command failed: gcloud " in run.stderr
        assert " ".join(run.calls[-1]).startswith(prefix)
    shell.deploy(**FULL_SETTINGS)
    assert shell.cloud == full.cloud


@pytest.mark.slow
def test_deploy_resumes_after_failure_of_each_removal(shell, full):
    shell.copy_cloud(full)
    removals = [call for call in shell.deploy().mutations if re.search("delete|remove", str(call))]
    expected = shell.cloud
    shell.copy_cloud(full)
    for call in removals:
        shell.errors = {" ".join(call): ["INTERNAL: injected"]}
        assert shell.try_deploy().status == 1
    shell.deploy()
    assert len(removals) > 20
    assert shell.cloud == expected


def test_propagation_errors_are_retried(shell, minimal):
    shell.errors = {
        "tasks queues list": ["Cloud Tasks API has not been used in project 1 before"],
        "iam service-accounts describe": ["NOT_FOUND: Unknown service account"],
        "projects add-iam-policy-binding": [f"Service account {names.DATAPLEX} does not exist."],
        "run deploy": [f"{names.BUILDER} does not have storage.objects.get access"],
        "eventarc triggers create": ["Permission denied for the Eventarc Service Agent"] * 6,
    }
    run = shell.deploy()
    assert not any(shell.errors.values())
    assert run.sleep_seconds == 10 + 10 + 10 + 10 + 360
    assert shell.cloud == minimal.cloud


@pytest.mark.parametrize(
    ("command", "error", "sleep_seconds", "hint"),
    [
        ("iam roles update", "RESOURCE_EXHAUSTED: Quota exceeded for 'Write requests'", 600, ""),
        ("iam roles update", "HTTPError 429: slow down", 600, ""),
        ("iam roles update", "HttpError accessing <url>: response: <{'status': 429}>", 600, ""),
        ("iam roles update", "INVALID_ARGUMENT: project 429 has no such role", 0, ""),
        ("run deploy", "PERMISSION_DENIED", 600, ""),
        ("run deploy", "Build failed", 0, "gcloud builds list --region=us-central1"),
        ("monitoring policies create", "Cannot find metric(s) that match type", 600, ""),
        ("monitoring policies create", "PERMISSION_DENIED", 0, "logging.notificationRules.create"),
        # A failed listing must not be treated as absence.
        ("scheduler jobs list", "PERMISSION_DENIED", 0, ""),
        ("storage buckets list", "PERMISSION_DENIED", 0, ""),
    ],
)
def test_only_transient_errors_are_retried(shell, minimal, command, error, sleep_seconds, hint):
    shell.copy_cloud(minimal)
    shell.errors = {command: [error] * 99}
    run = shell.try_deploy(NOTIFICATION_CHANNEL="11")
    assert (run.status, run.sleep_seconds) == (1, sleep_seconds)
    assert f"Command failed: gcloud {command}" in run.stderr
    assert hint in run.stderr


@pytest.mark.parametrize(
    "error",
    [
        "Cloud Resource Manager API has not been used in project 999 before or it is disabled. "
        "Enable it by visiting https://console.developers.google.com/apis/api/"
        "cloudresourcemanager.googleapis.com/overview?project=999 then retry.",
        "API [cloudresourcemanager.googleapis.com] not enabled on project [999]. SERVICE_DISABLED",
    ],
)
def test_disabled_resource_manager_prints_enable_command_without_retry(shell, error):
    shell.errors = {"projects describe": [error] * 99}
    run = shell.try_deploy()
    assert (run.status, run.sleep_seconds, run.mutations) == (1, 0, [])
    assert "gcloud services enable cloudresourcemanager.googleapis.com --project=999" in run.stderr


def test_destroy_without_settings_removes_only_managed_resources(shell, full):
    cloud = shell.copy_cloud(full)
    grants, alerts = add_unmanaged_resources(cloud)
    for queue in cloud.queues.values():
        queue["tasks"] = 5
    shell.errors = {"projects remove-iam-policy-binding audit-project": ["INTERNAL"]}
    assert shell.try_deploy("--destroy", SA_DATAFORM=None).status == 1
    run = shell.deploy("--destroy", SA_DATAFORM=None)
    assert (get_active_resources(cloud), cloud.alerts) == ({}, alerts)
    assert cloud.grants == {*names.AGENT_ROLES, names.SCANS_AGENT_ROLE, *grants}
    assert [queue["tasks"] for queue in cloud.queues.values()] == [0, 0, 0, 0]
    assert cloud.buckets == full.cloud.buckets
    summary = run.stderr.partition("Destroyed.")[2]
    for name in (names.BUCKET, "scans", "labels", f"{NAME}-runs", f"{NAME}-invoker", "roles"):
        assert name in summary


def get_active_resources(cloud):
    parts = ("services", "triggers", "topics", "sinks", "schedules", "metrics")
    return {part: getattr(cloud, part) for part in parts if getattr(cloud, part)}


def test_destroy_makes_no_mutation_in_empty_project(shell):
    assert shell.deploy("--destroy").mutations == []


@pytest.mark.parametrize("settings", [pytest.param({}, marks=pytest.mark.slow), FULL_SETTINGS])
def test_dry_run_prints_equivalent_script_without_gcloud(shell, minimal, full, settings):
    expected = (full if settings else minimal).cloud
    script = shell.deploy("--dry-run", with_gcloud=False, **settings).stdout
    run = shell.run_bash("-euc", script)
    assert run.status == 0, run.stderr
    assert shell.cloud == expected

    _, alerts = add_unmanaged_resources(shell.cloud)
    dry_run = shell.deploy("--destroy", "--dry-run", **settings)
    assert dry_run.calls == []
    run = shell.run_bash("-euc", dry_run.stdout)
    assert run.status == 0, run.stderr
    assert (get_active_resources(shell.cloud), shell.cloud.alerts) == ({}, alerts)
    assert shell.cloud.grants & expected.grants - {names.SCANS_AGENT_ROLE} == names.AGENT_ROLES
