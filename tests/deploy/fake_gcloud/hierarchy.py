"""The projects, folders and regions that exist."""

PROJECT = "jobs-project"
PROJECT_NUMBER = "123456789012"
PROJECT_NUMBERS = {
    PROJECT: PROJECT_NUMBER,
    "data-project": "200000000002",
    "audit-project": "300000000003",
    "scans-project": "400000000004",
    "more-jobs": "500000000005",
}
FOLDER = "folders/77"
PARENTS = {*PROJECT_NUMBERS, FOLDER}
TASKS_REGIONS = {"us-central1", "europe-west1"}
CHANNELS = {f"projects/{PROJECT}/notificationChannels/{number}" for number in (11, 22)}


def get_agent_email(service, parent=PROJECT):
    number = PROJECT_NUMBERS.get(parent) or parent.replace("folders/", "folder-")
    return f"service-{number}@gcp-sa-{service}.iam.gserviceaccount.com"
