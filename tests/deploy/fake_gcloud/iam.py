"""Projects, APIs, accounts, roles and IAM policies."""

import re
from dataclasses import astuple, dataclass

from .hierarchy import PARENTS, PROJECT, PROJECT_NUMBERS, get_agent_email
from .parsing import parse_dict, register_command, require

BIND_VERBS = "add-iam-policy-binding|remove-iam-policy-binding"
BINDING = "member role condition"


@dataclass(frozen=True)
class Grant:
    resource: str
    account: str
    role: str
    title: str | None = None
    expression: str | None = None


def require_parent(parent):
    require(parent in PARENTS, f"PERMISSION_DENIED: no access to {parent}")
    return parent


class IamCommands:
    def require_apis(self, *apis, project=PROJECT):
        for api in apis:
            require((project, f"{api}.googleapis.com") in self.apis, f"SERVICE_DISABLED: {api}")

    def require_role(self, account, role):
        granted_roles = {grant.role for grant in self.grants if grant.account == account}
        require(role in granted_roles, f"PERMISSION_DENIED: {account} lacks {role}")

    def apply_binding(self, verb, flags, resource):
        kind, _, account = flags["member"].partition(":")
        condition = {} if flags["condition"] == "None" else parse_dict(flags["condition"])
        require(set(condition) in (set(), {"title", "expression"}), "Invalid condition")
        grant = Grant(resource, account, flags["role"], **condition)
        if verb.startswith("remove"):
            require(grant in self.grants, "Policy binding with the specified principal not found!")
            self.grants.remove(grant)
            return
        require(
            kind == "serviceAccount" and account in {*self.accounts, *self.agents},
            f"INVALID_ARGUMENT: Service account {account} does not exist.",
        )
        project = PROJECT if resource.startswith("gs://") else resource
        role = grant.role.startswith(f"projects/{project}/") and self.roles.get(grant.role)
        require(
            grant.role.startswith("roles/") or (role and not role["deleted"]),
            f"INVALID_ARGUMENT: Role ({grant.role}) does not exist in the resource's hierarchy.",
        )
        self.grants.add(grant)
        same_binding = [it for it in self.grants if astuple(it)[:3] == astuple(grant)[:3]]
        require(len(same_binding) <= 20, "INVALID_ARGUMENT: Too many conditions")

    def get_policy(self, flags, resource):
        if flags.get("flatten") != "bindings[].members":
            return [{"etag": "BwY="}]
        return [
            {
                "bindings": {
                    "members": f"serviceAccount:{grant.account}",
                    "role": grant.role,
                    "condition": {"title": grant.title, "expression": grant.expression},
                }
            }
            for grant in sorted(self.grants, key=repr)
            if grant.resource == resource
        ]

    def drop_policy(self, resource):
        self.grants = {grant for grant in self.grants if grant.resource != resource}

    @register_command("projects describe", flags="format")
    def describe_project(self, verb, flags, project):
        return [{"projectNumber": PROJECT_NUMBERS[require_parent(project)]}]

    @register_command("projects get-iam-policy", flags="format flatten")
    def get_project_policy(self, verb, flags, project):
        return self.get_policy(flags, require_parent(project))

    @register_command(f"projects {BIND_VERBS}", flags=BINDING)
    def bind_project(self, verb, flags, project):
        self.apply_binding(verb, flags, require_parent(project))

    @register_command("resource-manager folders get-iam-policy", flags="format flatten")
    def get_folder_policy(self, verb, flags, folder):
        return self.get_policy(flags, require_parent(f"folders/{folder}"))

    @register_command(f"resource-manager folders {BIND_VERBS}", flags=BINDING)
    def bind_folder(self, verb, flags, folder):
        self.apply_binding(verb, flags, require_parent(f"folders/{folder}"))

    @register_command("services list", flags="enabled format")
    def list_apis(self, verb, flags):
        return [{"config": {"name": api}} for it, api in self.apis if it == flags["project"]]

    @register_command("services enable")
    def enable_apis(self, verb, flags, *apis):
        require(0 < len(apis) <= 20, "Give 1 to 20 services")
        self.apis.update((flags["project"], api) for api in apis)

    @register_command("beta services identity create", flags="service")
    def create_agent(self, verb, flags):
        api = flags["service"].removesuffix(".googleapis.com")
        self.require_apis(api, project=flags["project"])
        self.agents.add(get_agent_email(api, flags["project"]))

    @register_command("iam service-accounts list", flags="format")
    def list_accounts(self, verb, flags):
        return [{"email": email} for email in self.accounts]

    @register_command("iam service-accounts create", flags="display-name")
    def create_account(self, verb, flags, name):
        email = f"{name}@{PROJECT}.iam.gserviceaccount.com"
        require(6 <= len(name) <= 30, "An account id has 6 to 30 characters")
        require(email not in self.accounts, f"Service account {name} already exists")
        self.accounts[email] = {"description": ""}

    @register_command("iam service-accounts describe", flags="format")
    def describe_account(self, verb, flags, email):
        return [self.accounts[email]]

    @register_command("iam service-accounts update", flags="description")
    def update_account(self, verb, flags, email):
        require(len(flags["description"].encode()) <= 256, "The description is too long")
        self.accounts[email]["description"] = flags["description"]

    @register_command(f"iam service-accounts {BIND_VERBS}", flags=BINDING)
    def bind_account(self, verb, flags, email):
        require(email in self.accounts, "NOT_FOUND")
        self.apply_binding(verb, flags, email)

    @register_command("iam roles list", flags="show-deleted format")
    def list_roles(self, verb, flags):
        return [
            {"name": name, "deleted": role["deleted"] or None}
            for name, role in self.roles.items()
            if name.startswith(f"projects/{flags['project']}/")
            and ("show-deleted" in flags or not role["deleted"])
        ]

    @register_command("iam roles create|update", flags="title stage permissions")
    def write_role(self, verb, flags, role):
        name = f"projects/{flags['project']}/roles/{role}"
        require(re.fullmatch(r"[\w.]{3,64}", role), "Invalid role id")
        if verb == "create":
            require(name not in self.roles, "ALREADY_EXISTS")
        else:
            require(not self.roles[name]["deleted"], "FAILED_PRECONDITION: deleted role")
        self.roles[name] = {"permissions": set(flags["permissions"].split(",")), "deleted": False}

    @register_command("iam roles undelete")
    def undelete_role(self, verb, flags, role):
        self.roles[f"projects/{flags['project']}/roles/{role}"]["deleted"] = False
