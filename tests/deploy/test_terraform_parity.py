"""With the same settings, the Terraform module creates the same resources as deploy.sh."""

import base64
import re
import subprocess
from dataclasses import replace

import pytest
from deploy_shell import REPOSITORY, REQUIRED_SETTINGS, Shell
from fake_gcloud.hierarchy import PROJECT
from fake_gcloud.iam import Grant
from resource_names import CUSTOM_SETTINGS, FULL_SETTINGS
from terraform_module import convert_to_variables, copy_product, evaluate, prepare_copy

pytestmark = pytest.mark.installs

SETTINGS = {"minimal": {}, "full": FULL_SETTINGS, "custom": CUSTOM_SETTINGS}


class DeploymentPair:
    def __init__(self, directory, settings):
        self.shell = Shell(directory / "script")
        self.shell.use_real_package()
        self.product = directory / "terraform"
        self.product.mkdir()
        copy_product(self.product)
        prepare_copy(self.product)
        self.run = self.shell.deploy(**settings, PROFILER_CONFIG=self.product / "profiler.toml")
        self.cloud = self.shell.cloud
        self.blocks = evaluate(self.product, convert_to_variables(REQUIRED_SETTINGS | settings))

    def get_resources(self, kind):
        return [block.body for block in self.blocks if block.type == f"google_{kind}"]


@pytest.fixture(scope="module", params=SETTINGS)
def pair(request, tmp_path_factory, terraform_tools):
    return DeploymentPair(tmp_path_factory.mktemp("pair"), SETTINGS[request.param])


def to_list(blocks):
    return blocks if isinstance(blocks, list) else [blocks]


def test_each_setting_has_terraform_variable(pair):
    settings = re.findall(r"(?m)^  ([A-Z_]+)  ", (REPOSITORY / "deploy/usage.txt").read_text())
    variables = {it.address.rpartition(".")[2] for it in pair.blocks if it.mode == "variable"}
    expected = convert_to_variables(dict.fromkeys(settings, "")).keys() - {"python"}
    assert variables == expected | {"quality_scans"}  # accepted and ignored


def test_terraform_apis_accounts_and_roles_match_script(pair):
    apis = {(it["project"], it["service"]) for it in pair.get_resources("project_service")}
    assert apis == pair.cloud.apis | {(PROJECT, "cloudfunctions.googleapis.com")}
    assert {
        f"{it['account_id']}@{it['project']}.iam.gserviceaccount.com"
        for it in pair.get_resources("service_account")
    } == pair.cloud.accounts.keys()
    assert {
        (it["project"], it["service"]) for it in pair.get_resources("project_service_identity")
    } == {
        (call[5].removeprefix("--project="), call[4].removeprefix("--service="))
        for call in pair.run.calls
        if "identity" in call
    }
    assert {
        f"projects/{it['project']}/roles/{it['role_id']}": set(it["permissions"])
        for it in pair.get_resources("project_iam_custom_role")
    } == {name: role["permissions"] for name, role in pair.cloud.roles.items()}


def test_terraform_grants_match_script_and_are_additive(pair):
    resources = {
        "project": lambda it: it["project"],
        "folder": lambda it: it["folder"],
        "service_account": lambda it: it["service_account_id"].rpartition("/")[2],
        "cloud_tasks_queue": lambda it: f"queues/{it['name']}",
        "cloud_run_v2_service": lambda it: f"services/{it['name']}",
        "pubsub_topic": lambda it: it["topic"],
        "storage_bucket": lambda it: f"gs://{it['bucket']}",
    }
    grants = set()
    for kind, get_name in resources.items():
        for it in pair.get_resources(f"{kind}_iam_member"):
            account = it["member"].removeprefix("serviceAccount:")
            grant = Grant(get_name(it), account, it["role"], **it.get("condition", {}))
            if grant.role.endswith(".serviceAgent"):
                assert grant.expression == 'request.time > timestamp("2000-01-01T00:00:00Z")'
                grant = replace(grant, title=None, expression=None)
            grants.add(grant)
    assert grants == pair.cloud.grants
    assert not [it.type for it in pair.blocks if it.type.endswith(("_iam_binding", "_iam_policy"))]


def test_terraform_function_matches_script(pair):
    [function] = pair.get_resources("cloudfunctions2_function")
    build, service = function["build_config"], function["service_config"]
    assert {
        "function": build["entry_point"],
        "base-image": build["runtime"],
        "build-service-account": build["service_account"],
        "service-account": service["service_account_email"],
        "ingress": {"ALLOW_INTERNAL_ONLY": "internal"}[service["ingress_settings"]],
        "cpu": service["available_cpu"],
        "memory": service["available_memory"],
        "concurrency": str(service["max_instance_request_concurrency"]),
        "timeout": str(service["timeout_seconds"]),
        "max-instances": str(service["max_instance_count"]),
        "set-env-vars": service["environment_variables"],
    }.items() <= pair.cloud.services[function["location"], function["name"]].items()


def test_terraform_archive_matches_gcloudignore(pair, tmp_path):
    subprocess.run(["git", "init", "--quiet", "--bare", tmp_path], check=True)
    listing = ["ls-files", "--others", f"--exclude-from={REPOSITORY}/.gcloudignore"]
    git = ["git", f"--git-dir={tmp_path}", "--work-tree=.", *listing]
    allowed = subprocess.check_output(git, cwd=pair.product, text=True).split()
    [archive] = [block.body for block in pair.blocks if block.type == "archive_file"]
    assert {it["filename"]: it["content"] for it in archive["source"]} == {
        name: (pair.product / name).read_text() for name in allowed
    }


def test_terraform_state_bucket_matches_script_and_survives_destroy(pair):
    [expected] = pair.cloud.buckets.values()
    [bucket] = [it for it in pair.get_resources("storage_bucket") if it["name"] == expected["name"]]
    assert (bucket["location"], bucket["labels"]) == (expected["location"], expected["labels"])
    assert [convert_to_api_fields(bucket["lifecycle_rule"])] == expected["lifecycle"]["rule"]
    assert bucket["uniform_bucket_level_access"]
    assert bucket["public_access_prevention"] == "enforced"
    assert bucket["deletion_policy"] == "ABANDON"


def test_terraform_queues_match_script(pair):
    def convert_to_flags(queue):
        settings = queue["rate_limits"] | queue["retry_config"]
        return {key.replace("_", "-"): str(value) for key, value in settings.items()}

    others = ("state", "tasks", "location", "project", "quiet")
    assert {
        (it["location"], it["name"]): convert_to_flags(it)
        for it in pair.get_resources("cloud_tasks_queue")
    } == {
        key: {flag: value for flag, value in queue.items() if flag not in others}
        for key, queue in pair.cloud.queues.items()
    }


def test_terraform_trigger_topic_and_sinks_match_script(pair):
    [trigger] = pair.get_resources("eventarc_trigger")
    scripted = pair.cloud.triggers[trigger["location"], trigger["name"]]
    destination = trigger["destination"]["cloud_run_service"]
    assert {
        "event-filters": {
            it["attribute"]: it["value"] for it in to_list(trigger["matching_criteria"])
        },
        "service-account": trigger["service_account"],
        "destination-run-service": destination["service"],
        "destination-run-region": destination["region"],
    }.items() <= scripted.items()
    topic = trigger.get("transport", {}).get("pubsub", {}).get("topic")
    assert topic == scripted.get("transport-topic")
    topics = pair.get_resources("pubsub_topic")
    assert {f"projects/{it['project']}/topics/{it['name']}" for it in topics} == {topic} - {None}
    assert {
        (it.get("folder") or it["project"], it["name"]): {
            "destination": it["destination"],
            "filter": it["filter"],
            "includeChildren": it.get("include_children", False),
            "writerIdentity": it["writer_identity"],
        }
        for it in pair.get_resources("logging_project_sink")
        + pair.get_resources("logging_folder_sink")
    } == pair.cloud.sinks


def test_terraform_sweep_matches_script(pair):
    jobs = {(it["region"], it["name"]): it for it in pair.get_resources("cloud_scheduler_job")}
    assert jobs.keys() == pair.cloud.schedules.keys()
    for key, job in jobs.items():
        target, retries = job["http_target"], job["retry_config"]
        assert {
            "schedule": job["schedule"],
            "time-zone": job["time_zone"],
            "attempt-deadline": job["attempt_deadline"],
            "uri": target["uri"],
            "http-method": target["http_method"].lower(),
            "headers": target["headers"],
            "message-body": base64.b64decode(target["body"]).decode(),
            "oidc-service-account-email": target["oidc_token"]["service_account_email"],
            "oidc-token-audience": target["oidc_token"]["audience"],
            "max-retry-attempts": str(retries["retry_count"]),
            "min-backoff": retries["min_backoff_duration"],
            "max-backoff": retries["max_backoff_duration"],
        }.items() <= pair.cloud.schedules[key].items()


def convert_to_api_fields(value, key=""):
    """Converts a block's keys to the field names of Monitoring's API."""
    if key in ("conditions", "aggregations"):
        return [convert_to_api_fields(item) for item in to_list(value)]
    if not isinstance(value, dict) or key in ("user_labels", "label_extractors"):
        return value
    return {
        re.sub(r"_(\w)", lambda match: match[1].upper(), name): convert_to_api_fields(item, name)
        for name, item in value.items()
        if name not in ("for_each", "project") and item != ""
    }


def test_terraform_alerts_match_script(pair):
    policies = [convert_to_api_fields(it) for it in pair.get_resources("monitoring_alert_policy")]
    assert {it["displayName"]: it for it in policies} == {
        it["displayName"]: it for it in pair.cloud.alerts.values()
    }
    assert {it["name"]: it["filter"] for it in pair.get_resources("logging_metric")} == {
        name: metric["filter"] for name, metric in pair.cloud.metrics.items()
    }
