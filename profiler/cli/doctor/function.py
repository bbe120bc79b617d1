"""Checks the Cloud Run service: its status, its code and settings, and its log."""

import shlex
from collections import Counter
from collections.abc import Iterator

from profiler.cli.calls.admin import read_log
from profiler.cli.checks import Check
from profiler.cli.doctor.deployment import Deployment, compute_source_digest
from profiler.cli.doctor.fixes import format_log_query
from profiler.cli.doctor.resources import Service
from profiler.cli.output import format_count
from profiler.model.formatting import format_timestamp

# The bucket has a check of its own.
_NOT_COMPARED = ("PROFILER_CONFIG", "PROFILER_ENDPOINT", "PROFILER_STATE_BUCKET")
_FAILURES = '(httpRequest.status>399 OR jsonPayload.message=("cannot start" OR "will be retried"))'
_TRUE_VALUES = ("y", "yes", "t", "true", "on", "1")  # as functions-framework parses them


def check_service(deployment: Deployment) -> Iterator[Check]:
    name, region = deployment.name, deployment.region
    if deployment.read_error:
        raise deployment.read_error
    if not name:
        cause = "is not a Cloud Run URL" if deployment.settings.queues else "is not set"
        yield Check("unchecked", f"PROFILER_URL {cause}, so no deployed function was checked.")
    elif deployment.service is None:
        yield deployment.report_drift(f"There is no function {name} in {region}.")
    else:
        errors = list(_find_service_errors(deployment, deployment.service))
        yield from errors or [Check("ok", f"The function {name} is serving in {region}.")]


def _find_service_errors(deployment: Deployment, service: Service) -> Iterator[Check]:
    target = f"{deployment.name} --region={deployment.region} --project={deployment.project}"
    update, condition = f"gcloud run services update {target}", service.terminal_condition
    if condition.get("state") == "CONDITION_FAILED":
        yield deployment.report_drift(
            f"The last deploy failed: {condition.get('message', ''):.300}"
        )
    elif condition.get("state") != "CONDITION_SUCCEEDED":
        yield Check("unchecked", "The function is being deployed. Run this again afterwards.")
    scaling = service.scaling
    if scaling.get("scalingMode") == "MANUAL" and not scaling.get("manualInstanceCount"):
        yield Check(
            "problem", "The function is scaled to 0 instances.", [f"{update} --scaling=auto"]
        )
    if service.ingress == "INGRESS_TRAFFIC_NONE":
        yield Check("problem", "The function allows no ingress.", [f"{update} --ingress=internal"])
    # A traffic target may omit the name of the latest revision.
    revisions = {t.get("revision", "") for t in service.traffic_statuses if t.get("percent")}
    if revisions - {"", service.latest_ready_revision.rpartition("/")[2]}:
        finding = "An older revision of the function gets requests, with its own code and rules."
        yield Check(
            "problem", finding, [f"gcloud run services update-traffic {target} --to-latest"]
        )


def check_version(deployment: Deployment) -> Iterator[Check]:
    """Compare the deployed code, rules and variables with the local ones."""
    redeploy, path = [deployment.format_redeploy()], deployment.session.rules.source
    if deployment.variables.get("PROFILER_SOURCE_SHA256") == compute_source_digest():
        yield Check("ok", "The function runs the same version as this command.")
    else:
        yield Check("warning", "The function runs another version than this command.", redeploy)
    if deployment.has_local_rules is None:
        cause = "The function has no rules digest" if path else "There is no local rules file"
        yield Check("unchecked", f"The deployed rules were not compared. {cause}.")
    elif deployment.has_local_rules:
        yield Check("ok", f"The function has the rules in {path}.")
    else:
        yield Check("warning", f"The function has other rules than those in {path}.", redeploy)
    exports = {
        name: f"export {shlex.quote(f'{name}={value}')}"
        for name, value in deployment.variables.items()
        if name.startswith(("PROFILER_", "SA_DATAFORM")) and name not in _NOT_COMPARED
        if _parse_list(deployment.session.environ.get(name, value)) != _parse_list(value)
    }
    if exports:
        finding = f"The function and this shell differ in {' and '.join(exports)}."
        yield Check("warning", finding, list(exports.values()))


def _parse_list(value: str) -> set[str]:
    return set(value.lower().replace(",", " ").split())


def check_log(deployment: Deployment, since: float) -> Iterator[Check]:
    """Report failed requests as warnings, because they are retried and may have succeeded."""
    if deployment.variables.get("LOG_EXECUTION_ID") in _TRUE_VALUES:
        finding = "LOG_EXECUTION_ID is on, so concurrent log lines can merge and miss the alerts."
        yield Check("warning", finding, [deployment.format_redeploy()])
    log_filter = f"{deployment.log_filter} AND {_FAILURES}"
    entries = read_log(deployment.cloud, deployment.project, since, log_filter, limit=50)
    statuses = Counter(e["httpRequest"].get("status") for e in entries if "httpRequest" in e)
    query = format_log_query(deployment.project, log_filter, "timestamp,textPayload")
    for status, request_count in statuses.most_common():
        finding = (
            f"{format_count(request_count, 'recent request')} to the function got status {status}."
        )
        yield Check("warning", finding, [query])
    if reasons := [e["jsonPayload"].get("reason") for e in entries if "jsonPayload" in e]:
        yield Check("warning", f"The function could not handle a recent event. {reasons[0]}")
    if not entries:
        yield Check("ok", f"The function logged no failed request since {format_timestamp(since)}.")
