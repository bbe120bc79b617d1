"""Tests whether an account has the permissions that permissions.csv grants the function."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from msgspec import Struct

from profiler.cli.calls.admin import find_missing_permissions, impersonate_account
from profiler.cli.calls.workers import map_concurrently
from profiler.cli.checks import Check
from profiler.cli.doctor import fixes
from profiler.cli.doctor.bucket import has_state_bucket
from profiler.cli.doctor.delivery import list_queue_names
from profiler.cli.doctor.deployment import Deployment
from profiler.cli.doctor.permissions import ALWAYS, Grant, list_grants
from profiler.clients import CloudClients
from profiler.clients.api_errors import suppress_status
from profiler.errors import PermanentError
from profiler.model.formatting import format_names
from profiler.model.names import TableName

_RULE_KEYS = {"CATALOG_PUBLISHING": "catalog"}  # the rule key that needs each conditional grant


class _Resource(Struct, frozen=True):
    label: str
    service: str
    path: str
    parent: str = ""  # the project or folder whose IAM policy grants access, if one does
    dataset: str = ""


def check_permissions(
    deployment: Deployment, tables: Sequence[TableName], account: str | None
) -> Iterator[Check]:
    cloud = impersonate_account(deployment.cloud, account)
    account = resolve_account(deployment, account)
    finding = f"Testing the permissions of {account or 'your own account'}."
    if deployment.account in (None, account):
        yield Check("ok", finding)
    else:
        yield Check("unchecked", f"{finding} Pass --as {deployment.account} for the function's.")

    # BigQuery cannot test permissions on a dataset, or on a table that does not exist.
    export_tables = []
    for table in _list_export_tables(deployment):
        if _is_missing(deployment, table):
            yield Check(
                "unchecked", f"Access to the export table {table} is tested once it exists."
            )
        else:
            export_tables.append(table)
    resources = _list_resources(deployment, tables, export_tables)
    tests = [(r, grants) for grants in _group_grants(deployment) for r in resources[grants[0].on]]
    run_test = partial(_test_resource, deployment, cloud, account)
    failures = map_concurrently(
        deployment.session, "Testing permissions", tests, lambda t: run_test(*t)
    )
    labels_by_purpose = defaultdict(list)
    for (resource, grants), failure in zip(tests, failures, strict=True):
        if failure:
            yield failure
        else:
            labels_by_purpose[grants[0].purpose].append(resource.label)
    for purpose, labels in labels_by_purpose.items():
        yield Check("ok", f"May {purpose} ({format_names(labels)}).")


def _test_resource(
    deployment: Deployment,
    cloud: CloudClients,
    account: str | None,
    resource: _Resource,
    grants: list[Grant],
) -> Check | None:
    """Return None if `account`, which `cloud` acts as, has all of `grants` on `resource`."""
    permissions = [grant.permission for grant in grants]
    try:
        missing = find_missing_permissions(cloud, resource.service, resource.path, permissions)
    except PermanentError as error:
        if error.status == "NOT_FOUND":
            return Check("problem", f"{resource.label} was not found.")
        if error.status == "INVALID_ARGUMENT":  # not testable on this type of resource
            return Check("unchecked", str(error))
        raise
    if not missing:
        return None
    finding = f"Lacks {', '.join(missing)} on {resource.label}."
    if grants[0].on == "datasets" and not resource.dataset:
        finding += " If they are granted by dataset, name a table to test."
    return Check("problem", finding, [_format_fix(deployment, grants[0], resource, account)])


def resolve_account(deployment: Deployment, account: str | None) -> str | None:
    """Return `account`, or else the service account of the credentials. None means a user."""
    return account or getattr(deployment.cloud.credentials, "service_account_email", None)


def _group_grants(deployment: Deployment) -> list[list[Grant]]:
    """Return the grants that the rules need, grouped by resource kind, purpose and role."""
    groups, rules = defaultdict(list), deployment.session.rules
    for grant in list_grants("function"):
        is_needed = grant.when == ALWAYS or rules.has_value_for(_RULE_KEYS[grant.when])
        # Only existing tables are tested, and this permission applies to their dataset.
        if is_needed and grant.permission != "bigquery.tables.create":
            groups[grant.on, grant.purpose, grant.predefined_role].append(grant)
    return list(groups.values())


def _list_export_tables(deployment: Deployment) -> list[TableName]:
    names = {section.keys.get("export_table") for section in deployment.session.rules.sections}
    return sorted(map(TableName.parse, filter(None, names)))


def _is_missing(deployment: Deployment, table: TableName) -> bool:
    with suppress_status("PERMISSION_DENIED"):
        return deployment.cloud.bigquery.get_table(table) is None
    return False


def _list_resources(
    deployment: Deployment, tables: Sequence[TableName], export_tables: Sequence[TableName]
) -> dict[str, list[_Resource]]:
    """Return the resources to test for each value of the `on` column."""
    queues, parents = deployment.settings.queues, deployment.job_parents
    buckets = [deployment.settings.state_bucket] if has_state_bucket(deployment) else []
    queue_names, invokers = (list_queue_names(queues), [queues.invoker]) if queues else ([], [])
    table_projects = sorted({table.project for table in tables} or {deployment.project})
    return {
        "scan-projects": [*map(_describe_parent, deployment.scan_projects)],
        "datasets": [*map(_describe_table, tables)] or [_describe_parent(deployment.project)],
        "export-datasets": [*map(_describe_table, export_tables)],
        "dataset-projects": [*map(_describe_parent, table_projects)],
        "job-projects": [_describe_parent(parent) for parent in parents if "/" not in parent],
        "job-folders": [_describe_parent(parent) for parent in parents if "/" in parent],
        "state-bucket": [_Resource(f"gs://{name}", "storage", name) for name in buckets],
        "queues": [_Resource(q.rpartition("/")[2], "cloudtasks", f"v2/{q}") for q in queue_names],
        "invoker": [_Resource(a, "iam", f"v1/projects/-/serviceAccounts/{a}") for a in invokers],
    }


def _describe_parent(parent: str) -> _Resource:
    path = f"v3/{parent}" if parent.startswith("folders/") else f"v1/projects/{parent}"
    return _Resource(parent, "cloudresourcemanager", path, parent)


def _describe_table(name: TableName) -> _Resource:
    dataset = f"{name.project}.{name.dataset}"
    return _Resource(str(name), "bigquery", f"bigquery/v2/{name.path}", name.project, dataset)


def _format_fix(
    deployment: Deployment, grant: Grant, resource: _Resource, account: str | None
) -> str:
    if account and account == deployment.account:
        # A deploy grants custom roles, which are narrower than the predefined ones.
        return deployment.format_redeploy_with(grant, resource.dataset)
    if resource.parent:
        return fixes.format_grant(resource.parent, grant.predefined_role, account)
    if resource.service == "cloudtasks":
        queue = resource.path.removeprefix("v2/")
        command = fixes.format_resource_command("tasks queues add-iam-policy-binding", queue)
    else:
        group = "storage buckets" if resource.service == "storage" else "iam service-accounts"
        command = f"gcloud {group} add-iam-policy-binding {shlex.quote(resource.label)}"
    return f"{command} {fixes.format_binding(grant.predefined_role, account)}"
