"""A deployment's resource names, and sets of settings for deploy.sh and Terraform."""

from fake_gcloud.hierarchy import FOLDER, PROJECT, PROJECT_NUMBER, get_agent_email
from fake_gcloud.iam import Grant

NAME = "dataform-profiler"
FUNCTION_ACCOUNT = f"{NAME}@{PROJECT}.iam.gserviceaccount.com"
INVOKER = f"{NAME}-invoker@{PROJECT}.iam.gserviceaccount.com"
BUILDER = f"{NAME}-build@{PROJECT}.iam.gserviceaccount.com"
DATAPLEX = get_agent_email("dataplex")
SCANS_DATAPLEX = get_agent_email("dataplex", "scans-project")
EVENTARC = get_agent_email("eventarc")
PUBSUB = get_agent_email("pubsub")
BUCKET = f"{PROJECT}-dataform-profiler"
URL = f"https://{NAME}-{PROJECT_NUMBER}.us-central1.run.app"
TOPIC = f"projects/{PROJECT}/topics/{NAME}"
SERVICE = SINK_TRIGGER = "us-central1", NAME
AUDIT_TRIGGER = "global", NAME
STEPS = "us-central1", f"{NAME}-steps"
RUNS = "us-central1", f"{NAME}-runs"
DEFAULT_REGIONS = "us-central1", "europe-west1"
REGIONAL_RUNS = [("us-central1", f"{NAME}-runs-{PROJECT}-{it}") for it in DEFAULT_REGIONS]
SWEEP = "us-central1", f"{NAME}-sweep"
AGENT_ROLES = {
    Grant(PROJECT, DATAPLEX, "roles/dataplex.serviceAgent"),
    Grant(PROJECT, EVENTARC, "roles/eventarc.serviceAgent"),
    Grant(PROJECT, PUBSUB, "roles/pubsub.serviceAgent"),
}
SCANS_AGENT_ROLE = Grant("scans-project", SCANS_DATAPLEX, "roles/dataplex.serviceAgent")

FULL_SETTINGS = {
    "SA_DATAFORM": "Dataform@example.com, *@ci.example.com,o'neil+%s@example.com,*",
    "DATASETS": f"{PROJECT}.sales, data-project.mart_*,{PROJECT}.sales",
    "EXPORT_DATASETS": f"audit-project.profiles,{PROJECT}.profiles",
    "CATALOG_PUBLISHING": "true",
    "NOTIFICATION_CHANNEL": f"11,projects/{PROJECT}/notificationChannels/22",
    "SWEEP_SCHEDULE": "30 */6 * * MON-FRI",
    "TRIGGER": "sink",
    "JOB_PROJECTS": f"{PROJECT},more-jobs",
    "JOB_FOLDERS": FOLDER.removeprefix("folders/"),
    "SCAN_PROJECTS": "scans-project",
    "SCAN_REGIONS": "asia-northeast1",
    "RUNS_PER_MINUTE": "100",
}
CUSTOM_SETTINGS = {
    "PROFILER_STATE_BUCKET": "team-state",
    "SERVICE_NAME": "a" * 22,
    "LOCATION": "africa-south1",
    "QUEUE_LOCATION": "europe-west1",
    "BASE_IMAGE": "python315",
    "MAX_INSTANCES": "3",
    "DATASETS": "data-project,scans-project.*,audit-project.a",
    "SCAN_PROJECTS": "scans-project,data-project",
    "SWEEP_SCHEDULE": "off",
    "NOTIFICATION_CHANNEL": "22",
    "TRIGGER": "sink",
    "JOB_FOLDERS": "folders/77",
}
# The Terraform module must reject the first value of each.
INVALID_SETTINGS = {
    "PROJECT_ID": ["My Project"],
    "LOCATION": ["US"],
    "QUEUE_LOCATION": ["us-central1-a"],
    "SA_DATAFORM": ['a@b" OR "', "dataform", " , ", "<a@b>", "a@b c@d", "a@b;THREADS=1"],
    "SERVICE_NAME": ["a" * 23],
    "MAX_INSTANCES": ["0"],
    "PROFILER_STATE_BUCKET": ["run-sources-state", "gs://state"],  # the builder reads the first
    "DATASETS": ['data-project.a")||true', "data-project.sales.orders", ","],
    "EXPORT_DATASETS": ["audit-project"],
    "NOTIFICATION_CHANNEL": ["team@example.com", "projects/data-project/notificationChannels/1"],
    "SWEEP_SCHEDULE": ["daily", "false", "0 24 * * *", "0 0 12 * * *"],
    "TRIGGER": ["pubsub"],
    "JOB_PROJECTS": ["More Jobs", "more-jobs"],
    "JOB_FOLDERS": ["engineering"],
    "SCAN_PROJECTS": ["400000000004"],
    "SCAN_REGIONS": ["US", ","],
    "RUNS_PER_MINUTE": ["0", "030", "0.5"],
}


def get_role_name(name, project=PROJECT):
    return f"projects/{project}/roles/dataform_profiler.{name}"


def get_run_queue_key(project, region):
    return "us-central1", f"{NAME}-runs-{project}-{region}"


def get_variables(cloud):
    return cloud.services[SERVICE]["set-env-vars"]


def add_unmanaged_resources(cloud):
    """Returns the grants and the alerts, which no run may modify."""
    viewer = "roles/bigquery.dataViewer"
    grants = {
        Grant("data-project", DATAPLEX, viewer),
        Grant("data-project", DATAPLEX, viewer, "unmanaged", "true"),
        # Those of two other deployments with the same name.
        Grant("data-project", SCANS_DATAPLEX, viewer, NAME, "true"),
        Grant("data-project", SCANS_DATAPLEX, viewer, f"{NAME}.other-project", "true"),
        Grant(PROJECT, FUNCTION_ACCOUNT, "roles/datacatalog.categoryFineGrainedReader"),
        Grant(PROJECT, FUNCTION_ACCOUNT, "roles/cloudtasks.viewer"),
        Grant(PROJECT, FUNCTION_ACCOUNT, "roles/bigquery.resourceViewer"),
        Grant(PROJECT, BUILDER, "roles/cloudbuild.builds.builder"),
        Grant(PROJECT, "someone@example.com", get_role_name("tables")),
    }
    alerts = {
        f"projects/{PROJECT}/alertPolicies/90": {"displayName": f"{NAME}: unmanaged"},
        f"projects/{PROJECT}/alertPolicies/91": {
            "userLabels": {"dataform_profiler": f"{NAME}-eu_errors"}
        },
    }
    cloud.grants |= grants
    cloud.alerts |= alerts
    return grants, alerts
