"""The queues: their rates, the off switch, and retirement."""

import re

import pytest
import resource_names as names
from deploy_shell import REPOSITORY
from fake_gcloud.hierarchy import PROJECT
from resource_names import FULL_SETTINGS, FUNCTION_ACCOUNT, NAME, get_run_queue_key, get_variables

SCANS = {"SCAN_PROJECTS": "scans-project"}
RETIRED = get_run_queue_key("scans-project", "europe-west1")


def get_queue_rates(cloud):
    return {
        key: (queue["max-dispatches-per-second"], queue["max-concurrent-dispatches"])
        for key, queue in cloud.queues.items()
    }


def test_each_project_and_region_has_run_queue(minimal, full):
    step_rate = {names.STEPS: ("100", "200")}
    run_rates = dict.fromkeys([names.RUNS, *names.REGIONAL_RUNS], ("0.48", "4"))
    assert get_queue_rates(minimal.cloud) == step_rate | run_rates
    queues = [get_run_queue_key(it, "asia-northeast1") for it in (PROJECT, "scans-project")]
    assert get_queue_rates(full.cloud) == step_rate | dict.fromkeys(
        [names.RUNS, *queues], ("1.6", "14")
    )
    paced = get_variables(full.cloud)["PROFILER_PACED_REGIONS"]
    assert paced == f"{PROJECT}/asia-northeast1,scans-project/asia-northeast1"


def test_function_region_has_run_queue_by_default(shell):
    script = shell.deploy("--dry-run", LOCATION="asia-northeast1").stdout
    regions = re.findall(rf"queues create {NAME}-runs-{PROJECT}-(\S+)", script)
    assert regions == ["us-central1", "europe-west1", "asia-northeast1"]


@pytest.mark.slow
@pytest.mark.parametrize(("quota", "rate"), [(1, "0.016"), (625, "10.0"), (9999, "159.984")])
def test_queue_rate_follows_quota(shell, minimal, quota, rate):
    cloud = shell.copy_cloud(minimal)
    shell.deploy(RUNS_PER_MINUTE=quota)
    assert get_queue_rates(cloud)[names.RUNS][0] == rate
    assert get_variables(cloud)["PROFILER_RUNS_PER_MINUTE"] == str(quota)


def test_queue_retry_duration_exceeds_one_day(full):
    expected = {"min-backoff": "5s", "max-backoff": "300s", "max-retry-duration": "172800s"}
    assert all(expected.items() <= queue.items() for queue in full.cloud.queues.values())


def test_paused_queue_resumes_only_after_destroy(shell, minimal):
    cloud = shell.copy_cloud(minimal)
    cloud.queues[names.RUNS]["state"] = "PAUSED"
    run = shell.deploy()
    assert cloud.queues[names.RUNS]["state"] == "PAUSED"
    assert f"gcloud tasks queues resume {NAME}-runs --location=us-central1" in run.stderr
    shell.deploy("--destroy")
    shell.deploy()
    assert cloud == minimal.cloud


def test_documented_off_switch_pauses_all_queues_across_deploys(shell, full):
    cloud = shell.copy_cloud(full)
    cloud.queues["us-central1", "unmanaged"] = {"state": "RUNNING"}
    manual = (REPOSITORY / "docs/deploy.md").read_text()
    switch = re.search(r"## The off switch.*?```sh\n(.*?)```", manual, re.DOTALL)[1]
    run = shell.run_bash("-euc", switch, PROJECT_ID=PROJECT, LOCATION="us-central1")
    assert run.status == 0, run.stderr
    shell.deploy(**FULL_SETTINGS | {"SCAN_REGIONS": "us-east4"})
    assert get_run_queue_key(PROJECT, "us-east4") in cloud.queues
    assert [name for (_, name), it in cloud.queues.items() if it["state"] != "PAUSED"] == [
        "unmanaged"
    ]


def test_retired_queue_keeps_grants_until_empty(shell, minimal):
    cloud = shell.copy_cloud(minimal)
    shell.deploy(**SCANS)
    before = set(cloud.grants)
    cloud.queues[RETIRED]["tasks"] = 3
    run = shell.deploy()
    assert f"{RETIRED[1]} was removed from the settings but still holds tasks" in run.stderr
    assert (cloud.queues[RETIRED]["tasks"], cloud.queues[RETIRED]["state"]) == (3, "RUNNING")
    assert "scans-project" not in get_variables(cloud)["PROFILER_PACED_REGIONS"]
    emptied = get_run_queue_key("scans-project", "us-central1")[1]
    assert {grant.resource for grant in before ^ cloud.grants} == {f"queues/{emptied}"}

    cloud.queues[RETIRED]["tasks"] = 0
    shell.deploy()
    assert cloud.grants == minimal.cloud.grants | {names.SCANS_AGENT_ROLE}
    assert cloud.accounts[FUNCTION_ACCOUNT]["description"].endswith(": ")


@pytest.mark.slow
def test_failed_deploy_keeps_scan_project_grants_of_old_revision(shell, minimal):
    cloud = shell.copy_cloud(minimal)
    shell.deploy(**SCANS)
    before = set(cloud.grants)
    shell.errors = {"run deploy": ["Build failed"]}
    assert shell.try_deploy().status == 1
    assert cloud.grants == before


@pytest.mark.slow
def test_destroy_purges_retired_queues_but_not_unmanaged_ones(shell, minimal):
    cloud = shell.copy_cloud(minimal)
    shell.deploy(**SCANS)
    unmanaged = get_run_queue_key("someone-elses", "us-central1")
    cloud.queues[unmanaged] = {"state": "RUNNING", "tasks": 1}
    cloud.queues[RETIRED]["tasks"] = 3
    shell.deploy()
    shell.deploy("--destroy")
    assert [key for key, queue in cloud.queues.items() if queue["tasks"]] == [unmanaged]
    assert cloud.grants == {*names.AGENT_ROLES, names.SCANS_AGENT_ROLE}
