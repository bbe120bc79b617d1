"""Validates the options and the deployment before anything is created, and describes the run."""

import re
from collections.abc import Iterator

from profiler.cli.calls.admin import lacks_project_permission
from profiler.cli.doctor.deployment import Deployment
from profiler.cli.selection import TablePattern
from profiler.cli.verify.scratch import TABLE_LIFETIME_HOURS, ScratchDataset
from profiler.errors import PermanentError
from profiler.model.names import LOCATION, PROJECT_ID, REGION

_DELETE_PERMISSION = "dataplex.datascans.delete"  # the function's account does not have it
_IMPERSONABLE_ACCOUNT = re.compile(r"[\w.-]+@(?!gcp-sa-)[\w.-]+\.gserviceaccount\.com")


def plan_scratch_dataset(
    deployment: Deployment,
    prefix: str,
    location: str,
    job_project: str | None,
    account: str | None,
    *,
    is_deployed: bool,
) -> ScratchDataset:
    """Raise `PermanentError` if the run is certain to fail, or could not be cleaned up."""
    pattern = TablePattern.parse(prefix, deployment.project)
    if pattern.table != "*" or not re.fullmatch(r"[A-Za-z0-9]\w{0,199}", pattern.dataset):
        raise PermanentError(f"--dataset-prefix is {prefix!r:.100}: expected [PROJECT:]PREFIX.")
    region = deployment.session.rules.get_region(location)
    if not (re.fullmatch(LOCATION, location.lower()) and re.fullmatch(REGION, region)):
        raise PermanentError(f"--location is {location!r:.100}: expected US, EU or a region.")
    if not re.fullmatch(PROJECT_ID, job_project := job_project or deployment.project):
        raise PermanentError(f"--job-project is {job_project!r:.100}: expected a project id.")
    if is_deployed and not account:
        account = next(filter(_IMPERSONABLE_ACCOUNT.fullmatch, deployment.settings.accounts), None)
    location = region if region == location.lower() else location.upper()
    scratch = ScratchDataset(deployment.session, pattern, location, job_project, account)
    if is_deployed and (error := _find_deployment_error(deployment, scratch)):
        raise PermanentError(error)
    for project in {deployment.get_scan_name(table, location).project for table in scratch.tables}:
        if lacks_project_permission(deployment.cloud, project, _DELETE_PERMISSION):
            raise PermanentError(
                f"You lack {_DELETE_PERMISSION} in {project}, so the scans could not be deleted. "
                "It is in roles/dataplex.dataScanEditor. Nothing was created."
            )
    return scratch


def _find_deployment_error(deployment: Deployment, scratch: ScratchDataset) -> str | None:
    settings, parents = deployment.settings, deployment.job_parents
    if deployment.read_error:
        return None
    if not deployment.name:
        return "PROFILER_URL is not of the form https://NAME-NUMBER.REGION.run.app. Pass --local."
    if not deployment.service:
        return f"There is no function {deployment.path}. Deploy it, or pass --local."
    if scratch.account and not settings.is_dataform_account(scratch.account):
        accounts = ",".join(settings.accounts)
        return f"The function ignores {scratch.account}. Pass --as with one of {accounts}."
    if scratch.job_project not in parents and not any("/" in parent for parent in parents):
        return f"The function receives only the jobs in {', '.join(parents)}. Pass --job-project."
    rules = deployment.session.rules
    skip_reason = rules.get_skip_reason(scratch.plain)
    if not skip_reason and "rebuild" not in rules.get_rule(scratch.plain).on:
        skip_reason = '"rebuild" is not in `on`'
    if skip_reason and deployment.has_local_rules:
        return f"The function's rules exclude the dataset: {skip_reason}. {scratch.rule_advice}"
    return None


def describe_plan(
    deployment: Deployment, scratch: ScratchDataset, *, is_deployed: bool
) -> Iterator[str]:
    session, scan = deployment.session, deployment.get_scan_name(scratch.plain, scratch.location)
    if is_deployed:
        yield f"This tests the function {deployment.name} in {deployment.region}."
    else:
        cause = "--local was passed" if session.settings.queues else "PROFILER_URL is not set"
        yield f"This profiles from this machine, because {cause}."
    yield "It creates, and then deletes:"
    yield f"  - the dataset {scratch} in {scratch.location},"
    yield f"    with 4 tiny tables that expire after {TABLE_LIFETIME_HOURS} hours"
    yield f"  - 4 Dataplex scans in {scan.project_region}"
    yield "  - the tables' objects in the state bucket"
    yield f"It runs 3 BigQuery scripts as {scratch.account or 'you'}, and up to 6 Dataplex jobs."
    yield "At list prices, that is estimated at a few US cents."
    if not (is_deployed or session.settings.configured_bucket):
        yield f"If gs://{session.settings.state_bucket} is missing, it is created and kept."
    if is_deployed and session.rules.tag_wait_seconds:
        yield f"The first job waits {session.rules.tag_wait_seconds:g} s (tag_wait_seconds)."
    if is_deployed and (export_table := session.rules.get_rule(scratch.plain).export_table):
        yield f"Your rules export each profile to {export_table}. Those rows are not deleted."
