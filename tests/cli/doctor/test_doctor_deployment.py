import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from cli.doctor.deployed_harness import (
    ACCOUNT,
    BUCKET,
    PROJECT_PATH,
    SERVICE,
    SINK,
    SWEEP,
    TOPIC,
    get_field,
    run_doctor,
)

from profiler.model.names import ProjectRegion
from profiler.sandbox import PROJECT
from profiler.sandbox.api import ApiError
from profiler.sandbox.deployment import get_project_number, get_service_agent
from profiler.sandbox.tasks import RUN_QUEUE, STEP_QUEUE

SLOW = pytest.mark.slow
TRIGGER = None  # its name depends on its type


def update_resource(name, **fields):
    return lambda harness: harness.resources[name or harness.trigger].update(fields)


def delete_resource(name):
    return lambda harness: harness.resources.pop(name or harness.trigger)


def revoke_role(resource, role):
    def remove_binding(harness):
        bindings = harness.get_bindings(resource)
        bindings -= {binding for binding in bindings if binding[1] == f"roles/{role}"}

    return remove_binding


def update_queue(name, **fields):
    return lambda harness: vars(harness.sandbox.tasks.queues[name]).update(fields)


def update_bucket_access(**fields):
    return lambda harness: harness.bucket.fields["iamConfiguration"].update(fields)


FAILED = {"state": "CONDITION_FAILED", "message": "The container failed to start."}
NO_TOPIC = {"a": {"code": "UNKNOWN"}, "b": {"code": "NOT_FOUND", "message": "No topic."}}
OLD_REVISION = [{"revision": "dataform-profiler-00001-xyz", "percent": 100}]
FAILED_ATTEMPT = {"lastAttemptTime": "2027-01-14T12:00:00.123456789Z", "status": {"code": 7}}
PACED = {"PROFILER_PACED_REGIONS": f"{PROJECT}/europe-west1"}
FAULTS = [
    (delete_resource(SERVICE), "function", "There is no function", "./deploy.sh"),
    (update_resource(SERVICE, terminalCondition=FAILED), "function", "failed to start", "deploy"),
    (update_resource(SERVICE, scaling={"scalingMode": "MANUAL"}), "function", "0 inst", "=auto"),
    (update_resource(SERVICE, ingress="INGRESS_TRAFFIC_NONE"), "function", "ingress", "=internal"),
    (update_resource(SERVICE, trafficStatuses=OLD_REVISION), "function", "older", "--to-latest"),
    (delete_resource(TRIGGER), "trigger", "does not exist", "./deploy.sh"),
    (update_resource(TRIGGER, eventFilters=[]), "trigger", "filters", "triggers delete"),
    (update_resource(TRIGGER, destination={}), "trigger", "not the function", "./deploy.sh"),
    (update_resource(TRIGGER, conditions=NO_TOPIC), "trigger", "No topic", "./deploy.sh"),
    (delete_resource(SINK), "sink", "does not exist", "./deploy.sh"),
    (update_resource(SINK, disabled=True), "sink", "is disabled", "./deploy.sh"),
    (update_resource(SINK, destination="other"), "sink", "does not send", "./deploy.sh"),
    (revoke_role(TOPIC, "pubsub.publisher"), "sink", "pubsub.publisher", "./deploy.sh"),
    (revoke_role(SERVICE, "run.invoker"), "invoker", "run.invoker", "./deploy.sh"),
    (revoke_role(PROJECT_PATH, "eventarc.eventReceiver"), "invoker", "receive", "./deploy.sh"),
    (revoke_role(PROJECT_PATH, "eventarc.serviceAgent"), "agent", "Eventarc", "service=eventarc"),
    (revoke_role(PROJECT_PATH, "pubsub.serviceAgent"), "agent", "Pub/Sub", "service=pubsub"),
    (revoke_role(PROJECT_PATH, "dataplex.serviceAgent"), "agent", "run scans", "service=dataplex"),
    (update_queue(STEP_QUEUE, state="PAUSED"), "queues", "PAUSED", "queues resume"),
    (update_queue(RUN_QUEUE, per_second=500), "queues", "quota is 30", "per-second=0.48"),
    (
        lambda harness: harness.set_variables(**PACED),
        "queues",
        "west1 does not exist",
        "./deploy.sh",
    ),
    (delete_resource(SWEEP), "sweep", "does not exist", "./deploy.sh"),
    (update_resource(SWEEP, state="PAUSED"), "sweep", "paused", "jobs resume dataform-profiler-"),
    (update_resource(SWEEP, httpTarget={"uri": "x"}), "sweep", "not the function", "./deploy.sh"),
    (update_resource(SWEEP, **FAILED_ATTEMPT), "sweep", "14T12:00:00Z, failed", "jobs run"),
    (lambda harness: harness.sandbox.storage.buckets.clear(), "bucket", "not exist", "./deploy.sh"),
    (update_bucket_access(uniformBucketLevelAccess={}), "bucket", "lacks uniform", "--uniform"),
    (update_bucket_access(publicAccessPrevention="inherited"), "bucket", "prevention", "--public"),
    (lambda harness: setattr(harness.bucket, "project", "other"), "bucket", "not belong", ""),
    (lambda harness: harness.sandbox.storage.add_bucket(PROJECT, "old"), "bucket", "gs://old", ""),
]
QUICK_FAULTS = {fault[1]: fault for fault in FAULTS}.values()  # the last of each topic


@pytest.mark.parametrize(
    ("deployed", "inject_fault", "topic", "finding", "fix"),
    [
        pytest.param(
            "sink" if f[1] == "sink" else "audit", *f, marks=() if f in QUICK_FAULTS else SLOW
        )
        for f in FAULTS
    ],
    indirect=["deployed"],
)
def test_each_fault_gives_one_problem_with_fix(deployed, inject_fault, topic, finding, fix):
    inject_fault(deployed)
    [problem] = [check for check in run_doctor(deployed) if check["result"] == "problem"]
    assert (problem["topic"], finding in problem["finding"]) == (topic, True)
    assert fix in " ".join(problem["fixes"])


@pytest.mark.parametrize("deployed", ["audit", "sink"], indirect=True)
def test_healthy_deployment_passes_every_check_without_writes(deployed):
    deployed.sandbox.storage.add_bucket(PROJECT, "unrelated", {})
    scans, calls = deployed.dataplex.scans, deployed.count_calls()
    result = deployed.run_cli("doctor", "--as", ACCOUNT, "--strict")
    assert (result.exit_code, result.stdout.splitlines()[-1]) == (0, "0 problems found.")
    assert all(line.startswith("ok ") for line in result.stdout.splitlines()[:-1])
    writes = {"dataplex.run", "dataplex.update", "bigquery.patch", "storage.write"}
    assert (deployed.dataplex.scans, writes & set(deployed.count_calls() - calls)) == (scans, set())


@pytest.mark.parametrize(
    ("deployed", "permission", "role"),
    [
        pytest.param("audit", "run.services.get", "run.viewer", marks=SLOW),
        pytest.param("audit", "eventarc.triggers.get", "eventarc.viewer", marks=SLOW),
        pytest.param("sink", "logging.sinks.get", "logging.viewer", marks=SLOW),
        pytest.param("audit", "cloudscheduler.jobs.get", "cloudscheduler.viewer", marks=SLOW),
        pytest.param("audit", "logging.logEntries.list", "logging.viewer", marks=SLOW),
        pytest.param("audit", "run.services.getIamPolicy", "iam.securityReviewer", marks=SLOW),
        ("audit", "resourcemanager.projects.get", "browser"),
        ("audit", "storage.buckets.list", "storage.bucketViewer"),
    ],
    indirect=["deployed"],
)
def test_denied_read_is_unchecked_and_advises_role(deployed, permission, role):
    deployed.sandbox.denied.add(permission)
    checks = run_doctor(deployed, "--strict")
    assert set(get_field(checks, "result")) == {"unchecked"}
    assert permission in checks[0]["finding"]
    assert f"--role=roles/{role} " in checks[0]["fixes"][0]


def test_inconclusive_response_leaves_only_its_topic_unchecked(deployed):
    deployed.resources[deployed.trigger]["conditions"] = {"transport": {"code": "UNKNOWN"}}
    deployed.resources[SWEEP]["httpTarget"] = "unexpected format"
    deployed.sandbox.inject_faults("logging.list", ApiError(503))
    checks = run_doctor(deployed)
    assert get_field(checks, "topic") == ["trigger", "log", "sweep"]
    assert (get_field(checks, "result"), checks[1]["fixes"]) == (["unchecked"] * 3, [])
    assert deployed.run_cli("doctor").stdout.endswith(
        "0 problems found, but 3 checks could not run.\n"
    )


def test_invalid_settings_rules_and_credentials_are_reported_together(queued):
    queued.rules_path.write_text("unknown_key = 1")
    checks = run_doctor(queued, env={"SA_DATAFORM": None, "PROFILER_ENDPOINT": None})
    assert [shlex.split(fix)[:2] for check in checks for fix in check["fixes"]] == [
        ["export", "SA_DATAFORM=..."],
        ["$EDITOR", str(queued.rules_path)],
        ["gcloud", "auth"],
    ]


@pytest.mark.parametrize(("bucket", "expected"), [(None, []), ("configured", ["bucket"])])
def test_without_deployment_only_default_bucket_may_be_missing(inline, bucket, expected):
    inline.sandbox.storage.buckets.clear()
    checks = run_doctor(inline, account=None, env={"PROFILER_STATE_BUCKET": bucket})
    assert [check["topic"] for check in checks if check["result"] == "problem"] == expected


def test_shell_with_other_bucket_than_function_is_problem(deployed):
    [check] = run_doctor(deployed, env={"PROFILER_STATE_BUCKET": "other"})
    assert check["result"] == "problem"
    assert check["fixes"] == [f"export PROFILER_STATE_BUCKET={BUCKET}"]


def test_different_version_rules_and_variables_are_warnings(deployed):
    deployed.set_variables(PROFILER_SOURCE_SHA256="0" * 64, SA_DATAFORM="o'neil@example.com")
    deployed.rules_path.write_text("settle_seconds = 11")
    version, rules, variables = run_doctor(deployed)
    assert "another version" in version["finding"]
    assert "other rules" in rules["finding"]
    assert variables["fixes"] == ["""export 'SA_DATAFORM=o'"'"'neil@example.com'"""]


@pytest.mark.slow
def test_first_release_deployment_has_no_problem(deployed):
    names = ("SOURCE_SHA256", "RULES_SHA256", "TRIGGER", "EVENTARC_TRIGGER", "SWEEP_JOB")
    deployed.set_variables(**{f"PROFILER_{name}": None for name in names})
    checks = run_doctor(deployed)
    assert get_field(checks, "topic") == ["sweep", "version", "version"]
    assert get_field(checks, "result") == ["warning", "warning", "unchecked"]


def test_failed_requests_of_last_hour_are_warnings(deployed):
    deployed.write_log(httpRequest={"status": 404})
    deployed.wait(3600)
    for status in (200, 403, 403, 403):
        deployed.write_log(httpRequest={"status": status})
    deployed.write_log(jsonPayload={"message": "will be retried", "reason": "Could not enqueue."})
    assert get_field(run_doctor(deployed), "finding") == [
        "3 recent requests to the function got status 403.",
        "The function could not handle a recent event. Could not enqueue.",
    ]


def test_log_execution_id_warning_advises_terraform_apply(deployed):
    deployed.resources[SERVICE]["labels"] = {"managed-by": "terraform"}
    deployed.set_variables(LOG_EXECUTION_ID="false")
    assert run_doctor(deployed) == []
    deployed.set_variables(LOG_EXECUTION_ID="true")
    [check] = run_doctor(deployed)
    assert (check["result"], check["fixes"]) == ("warning", ["terraform apply"])


def test_service_agent_with_only_other_roles_is_warning(deployed):
    agent = get_service_agent("dataplex", PROJECT)
    revoke_role(PROJECT_PATH, "dataplex.serviceAgent")(deployed)
    deployed.get_bindings(PROJECT_PATH).add((agent, "roles/bigquery.admin"))
    [check] = run_doctor(deployed)
    assert check["result"] == "warning"
    assert f"serviceAccount:{agent} --role=roles/dataplex.serviceAgent" in check["fixes"][0]


@pytest.mark.slow
@pytest.mark.parametrize("deployed", ["audit", "sink"], indirect=True)
def test_variables_set_by_deploy_script_pass_every_check(deployed):
    settings = {name: deployed.environ[name] for name in ("PROJECT_ID", "SA_DATAFORM")}
    settings |= dict.fromkeys(("LOCATION", "SCAN_REGIONS"), "us-central1")
    settings |= {"PROFILER_CONFIG": str(deployed.rules_path), "TRIGGER": deployed.trigger_type}
    command = [Path(__file__).parents[3] / "deploy.sh", "--dry-run"]
    output = subprocess.check_output(
        command, env=settings | {"PATH": os.environ["PATH"]}, text=True
    )
    deploy = re.search(r"gcloud run deploy .*", output)[0]
    deploy = re.sub(r"\$\{number_\w+}", str(get_project_number(PROJECT)), deploy)
    [option] = [word for word in shlex.split(deploy) if word.startswith("--set-env-vars=^;^")]
    deployed.variables = dict(pair.split("=", 1) for pair in option.partition("^;^")[2].split(";"))
    deployed.set_variables()
    deployed.sandbox.tasks.create_run_queues([ProjectRegion(PROJECT, "us-central1")])
    assert run_doctor(deployed) == []
