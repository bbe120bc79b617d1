"""Checks the state bucket. Its object permissions are tested in `access`."""

from collections.abc import Iterator

from profiler.cli.checks import Check
from profiler.cli.doctor.deployment import Deployment
from profiler.clients.api_errors import suppress_status
from profiler.model.resources import MANAGED_LABELS


def has_state_bucket(deployment: Deployment) -> bool:
    with suppress_status("PERMISSION_DENIED"):  # a missing bucket gives 404 to every caller
        return deployment.cloud.storage.get_bucket(deployment.settings.state_bucket) is not None
    return True


def check_state_bucket(deployment: Deployment) -> Iterator[Check]:
    name, project = deployment.settings.state_bucket, deployment.project
    subject = f"The state bucket gs://{name}"
    if name != (local_name := deployment.session.settings.state_bucket):
        finding = f"The function's state is in gs://{name}, but this shell uses gs://{local_name}."
        yield Check("problem", finding, [f"export PROFILER_STATE_BUCKET={name}"])
    if not (exists := has_state_bucket(deployment)):
        if deployment.name or deployment.settings.configured_bucket:
            yield deployment.report_drift(f"{subject} does not exist.")
        else:
            yield Check("ok", f"{subject} will be created by the first command that writes.")
    buckets = {bucket.name: bucket for bucket in deployment.cloud.storage.list_buckets(project)}
    if bucket := buckets.pop(name, None):
        if bucket.has_uniform_access and bucket.prevents_public_access:
            yield Check("ok", f"{subject} has uniform access and public access prevention.")
        else:
            options = "--uniform-bucket-level-access --public-access-prevention"
            finding = f"{subject} lacks uniform access or public access prevention."
            yield Check(
                "problem", finding, [f"gcloud storage buckets update gs://{name} {options}"]
            )
    elif exists:
        finding = f"{subject} does not belong to {project}. Set PROFILER_STATE_BUCKET to another."
        yield Check("problem", finding)
    for other in buckets.values():
        if MANAGED_LABELS.items() <= other.labels.items():
            yield Check(
                "problem",
                f"gs://{other.name} is a second state bucket in {project}, whose exclusions are "
                "not applied. Set PROFILER_STATE_BUCKET to it, or remove its managed-by label.",
            )
