"""The function's callers: the audit trigger, the log sinks and the sweep."""

import pytest
import resource_names as names
from fake_gcloud.hierarchy import FOLDER, PROJECT, get_agent_email
from fake_gcloud.iam import Grant
from resource_names import FULL_SETTINGS, FUNCTION_ACCOUNT, NAME, get_role_name, get_variables


def test_audit_trigger_is_global_with_extended_ack_deadline(minimal):
    trigger = minimal.cloud.triggers[names.AUDIT_TRIGGER]
    assert trigger["event-filters"] == {
        "type": "google.cloud.audit.log.v1.written",
        "serviceName": "bigquery.googleapis.com",
        "methodName": "google.cloud.bigquery.v2.JobService.InsertJob",
    }
    assert (trigger["service-account"], trigger["ack_deadline"]) == (names.INVOKER, 300)


def test_each_job_parent_has_sink_routed_to_function(shell, full):
    printed = shell.deploy("--print-filter", with_gcloud=False, **FULL_SETTINGS).stdout.rstrip()
    assert {
        parent: (sink["destination"], sink["filter"], sink["includeChildren"])
        for (parent, _), sink in full.cloud.sinks.items()
    } == {
        parent: (f"pubsub.googleapis.com/{names.TOPIC}", printed, parent == FOLDER)
        for parent in (PROJECT, "more-jobs", FOLDER)
    }
    [(key, trigger)] = full.cloud.triggers.items()
    assert (key, trigger["transport-topic"], trigger["ack_deadline"]) == (
        names.SINK_TRIGGER,
        names.TOPIC,
        300,
    )
    assert trigger["event-filters"] == {"type": "google.cloud.pubsub.topic.v1.messagePublished"}
    assert {
        "PROFILER_TRIGGER": "sink",
        "PROFILER_EVENTARC_TRIGGER": f"projects/{PROJECT}/locations/us-central1/triggers/{NAME}",
        "PROFILER_SINKS": ",".join(
            f"{parent}/sinks/{NAME}"
            for parent in (f"projects/{PROJECT}", "projects/more-jobs", FOLDER)
        ),
    }.items() <= get_variables(full.cloud).items()


def test_trigger_switch_creates_new_source_before_deleting_old(shell, minimal):
    def list_operations(run):
        kinds = [("eventarc", "triggers"), ("logging", "sinks"), ("pubsub", "topics")]
        calls = [call[1:3] for call in run.mutations if call[:2] in kinds]
        return ", ".join(" ".join(call) for call in calls if call[1] in ("create", "delete"))

    cloud = shell.copy_cloud(minimal)
    run = shell.deploy(TRIGGER="sink")
    assert list_operations(run) == "topics create, triggers create, sinks create, triggers delete"
    assert (run.sleep_seconds, list(cloud.triggers)) == (120, [names.SINK_TRIGGER])

    run = shell.deploy(TRIGGER="audit")
    assert list_operations(run) == "triggers create, triggers delete, sinks delete, topics delete"
    assert run.sleep_seconds == 120
    for part in ("triggers", "sinks", "topics", "grants", "services"):
        assert getattr(cloud, part) == getattr(minimal.cloud, part)


def test_removed_job_project_loses_sink_and_grants(shell, full):
    cloud = shell.copy_cloud(full)
    shell.deploy(**FULL_SETTINGS | {"JOB_PROJECTS": None})
    assert list(cloud.sinks) == [(FOLDER, NAME)]
    assert full.cloud.grants ^ cloud.grants == {
        grant
        for parent in (PROJECT, "more-jobs")
        for grant in (
            Grant(parent, FUNCTION_ACCOUNT, get_role_name("scripts", parent)),
            Grant(names.TOPIC, get_agent_email("logging", parent), "roles/pubsub.publisher"),
        )
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("part", "key", "unmanaged"),
    [
        ("sinks", (PROJECT, NAME), {"destination": f"pubsub.googleapis.com/{names.TOPIC}-eu"}),
        ("topics", names.TOPIC, {"labels": {}}),
        ("schedules", names.SWEEP, {"description": "Our own job"}),
        ("triggers", names.SINK_TRIGGER, {"destination-run-service": "unmanaged"}),
    ],
)
def test_unmanaged_resource_with_same_name_is_not_modified(shell, part, key, unmanaged):
    getattr(shell.cloud, part)[key] = dict(unmanaged)
    run = shell.try_deploy(TRIGGER="sink")
    assert (run.status, "Choose another SERVICE_NAME" in run.stderr) == (1, True)
    shell.deploy("--destroy", TRIGGER="sink")
    assert getattr(shell.cloud, part) == {key: unmanaged}


def test_sweep_job_posts_cloud_event_with_invoker_token(minimal, full):
    assert {
        "schedule": "0 12 * * *",
        "time-zone": "Etc/UTC",
        "uri": f"{names.URL}/",
        "http-method": "post",
        "message-body": "{}",
        "oidc-service-account-email": names.INVOKER,
        "oidc-token-audience": names.URL,
        "headers": {
            "Content-Type": "application/json",
            "ce-specversion": "1.0",
            "ce-id": "sweep",
            "ce-source": "dataform-profiler",
            "ce-type": "dataform-profiler.sweep",
        },
    }.items() <= minimal.cloud.schedules[names.SWEEP].items()
    assert full.cloud.schedules[names.SWEEP]["schedule"] == FULL_SETTINGS["SWEEP_SCHEDULE"]


def test_disabled_sweep_has_no_job_alert_or_metric(shell, full):
    cloud = shell.copy_cloud(full)
    shell.deploy(**FULL_SETTINGS | {"SWEEP_SCHEDULE": "off"})
    assert (cloud.schedules, cloud.metrics, len(cloud.alerts)) == ({}, {}, 5)
    assert get_variables(cloud)["PROFILER_SWEEP_JOB"] == "off"


def test_disabled_sweep_never_calls_scheduler(shell):
    run = shell.deploy(SWEEP_SCHEDULE="off")
    assert not [call for call in run.calls if "scheduler" in " ".join(call[:20])]


def test_paused_sweep_stays_paused_and_is_reported(shell, minimal):
    cloud = shell.copy_cloud(minimal)
    cloud.schedules[names.SWEEP]["state"] = "PAUSED"
    assert f"gcloud scheduler jobs resume {NAME}-sweep" in shell.deploy().stderr
    assert cloud.schedules[names.SWEEP]["state"] == "PAUSED"


def test_sweep_job_moves_with_queue_location(shell, minimal):
    cloud = shell.copy_cloud(minimal)
    shell.deploy(QUEUE_LOCATION="europe-west1")
    assert list(cloud.schedules) == [("europe-west1", f"{NAME}-sweep")]
    shell.deploy("--destroy")
    assert not cloud.schedules
