"""Checks the roles of Google's service agents in IAM policies, as they cannot be impersonated."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from profiler.cli.checks import Check
from profiler.cli.doctor.deployment import Deployment
from profiler.cli.doctor.fixes import format_grant
from profiler.cli.doctor.permissions import find_grants, list_grants
from profiler.errors import ProfilerError
from profiler.model.names import TableName

_SERVICE_NAMES = {"dataplex": "Dataplex", "eventarc": "Eventarc", "pubsub": "Pub/Sub"}


def check_default_role(deployment: Deployment, project: str, *services: str) -> Iterator[Check]:
    for service in services:
        agent = deployment.get_service_agent(service, project)
        roles = deployment.get_policy(project).get_roles(agent)
        subject = f"{_SERVICE_NAMES[service]}'s service agent in {project}"
        for grant in list_grants(f"{service}-agent", "own-project"):
            fix = format_grant(project, grant.role, agent)
            if grant.role in roles:
                yield Check("ok", f"{subject} has its role, to {grant.purpose}.")
            elif roles:
                finding = f"{subject} lacks {grant.role}, so it may be unable to {grant.purpose}."
                yield Check("warning", finding, [fix])
            else:
                create = f"gcloud beta services identity create --service={service}.googleapis.com"
                finding = f"{subject} has no role there, so it cannot {grant.purpose}."
                yield Check("problem", finding, [f"{create} --project={project}", fix])


def check_cross_project_access(
    deployment: Deployment, scan_project: str, table_project: str
) -> Iterator[Check]:
    """Check that Dataplex's agent in `scan_project` may read the tables in `table_project`."""
    agent = deployment.get_service_agent("dataplex", scan_project)
    subject = f"Dataplex's service agent in {scan_project}"
    for grant in list_grants("dataplex-agent", "datasets"):
        role = f"{grant.role} in {table_project}"
        if grant.role in deployment.get_policy(table_project).get_roles(agent):
            yield Check("ok", f"{subject} has {role}, on some or all datasets.")
        else:
            finding = (
                f"{subject} lacks {role}. Unless datasets grant it, it cannot {grant.purpose}."
            )
            yield Check("warning", finding, [format_grant(table_project, grant.role, agent)])


def format_agent_grants(
    deployment: Deployment, permissions: Sequence[str], scan_project: str, table: TableName
) -> list[str]:
    """Return the commands that give Dataplex's agent the `permissions` that a job lacked."""
    projects = {"own-project": scan_project, "datasets": table.project}
    grants = [g for g in find_grants(" ".join(permissions), "dataplex-agent") if g.on in projects]
    with suppress(ProfilerError):
        agent = deployment.get_service_agent("dataplex", scan_project)
        return [format_grant(projects[grant.on], grant.role, agent) for grant in grants]
    return []
