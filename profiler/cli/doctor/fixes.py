"""Shell commands that fix a finding. Every name in them is quoted."""

import shlex


def format_binding(role: str, account: str | None) -> str:
    """Return gcloud's options that bind `role` to `account`, or by default to the current user."""
    user = '"user:$(gcloud config get account)"'
    return f"--member={shlex.quote(f'serviceAccount:{account}') if account else user} --role={role}"


def format_grant(parent: str, role: str, account: str | None = None) -> str:
    """`parent` is a project id, or folders/NUMBER."""
    group = "resource-manager folders" if parent.startswith("folders/") else "projects"
    target, binding = shlex.quote(parent.removeprefix("folders/")), format_binding(role, account)
    return f"gcloud {group} add-iam-policy-binding {target} {binding} --condition=None"


def format_impersonation_grant(account: str) -> str:
    binding = format_binding("roles/iam.serviceAccountTokenCreator", None)
    return f"gcloud iam service-accounts add-iam-policy-binding {shlex.quote(account)} {binding}"


def format_resource_command(command: str, name: str) -> str:
    """`name` is projects/PROJECT/locations/REGION/COLLECTION/ID."""
    _, project, _, location, _, resource_id = name.split("/")
    arguments = [resource_id, f"--location={location}", f"--project={project}"]
    return f"gcloud {command} {shlex.join(arguments)}"


def format_log_query(project: str, log_filter: str, fields: str) -> str:
    options = [f"--project={project}", "--limit=20", f"--format=value({fields})"]
    return shlex.join(["gcloud", "logging", "read", log_filter, *options])


def format_ignored_accounts_query(project: str) -> str:
    log_filter = 'jsonPayload.message="ignored" jsonPayload.account:*'
    return format_log_query(project, log_filter, "jsonPayload.account")
