"""Read-only emulator of a deployment's service, trigger, sinks and IAM policies.

Only projects and their service agents exist until a test adds resources.
"""

import zlib

from profiler.sandbox.api import ApiError, Json, Request, Route

_PROJECT = r"projects/[^/:]+"
_REGION = _PROJECT + r"/locations/[^/]+"
_SERVICE = rf"/v2/({_REGION}/services/[^/:]+)"
# The path pattern and the required permission, by route name.
_RESOURCE_ROUTES = {
    "run.get": (_SERVICE, "run.services.get"),
    "eventarc.get": (rf"/v1/({_REGION}/triggers/[^/:]+)", "eventarc.triggers.get"),
    "scheduler.get": (rf"/v1/({_REGION}/jobs/[^/:]+)", "cloudscheduler.jobs.get"),
    "logging.get_sink": (r"/v2/((?:projects|folders)/[^/]+/sinks/[^/:]+)", "logging.sinks.get"),
}
_POLICY_ROUTES = {
    "project.policy": ("POST", rf"/v1/({_PROJECT})", "resourcemanager.projects"),
    "run.policy": ("GET", _SERVICE, "run.services"),
    "pubsub.policy": ("GET", rf"/v1/({_PROJECT}/topics/[^/:]+)", "pubsub.topics"),
}


def get_project_number(project: str) -> int:
    return zlib.crc32(project.encode())


def get_service_agent(service: str, project: str) -> str:
    return f"service-{get_project_number(project)}@gcp-sa-{service}.iam.gserviceaccount.com"


class Deployment:
    def __init__(self) -> None:
        self.resources: dict[str, Json] = {}  # by full name
        self._bindings: dict[str, set[tuple[str, str]]] = {}

    def get_routes(self) -> list[Route]:
        project = "/v1/projects/([^/:]+)"
        return [
            Route("project.get", "GET", project, self._get_project, "resourcemanager.projects.get"),
            *(
                Route(name, "GET", path, self._get_resource, permission)
                for name, (path, permission) in _RESOURCE_ROUTES.items()
            ),
            *(
                Route(
                    name, method, f"{path}:getIamPolicy", self._get_policy, f"{kind}.getIamPolicy"
                )
                for name, (method, path, kind) in _POLICY_ROUTES.items()
            ),
        ]

    def get_bindings(self, resource: str) -> set[tuple[str, str]]:
        """Return the mutable (service account, role) pairs of `resource`. They are not enforced."""
        kind, _, project = resource.partition("/")
        is_project = kind == "projects" and "/" not in project
        agents = ("dataplex", "eventarc", "pubsub") if is_project else ()
        defaults = {
            (get_service_agent(name, project), f"roles/{name}.serviceAgent") for name in agents
        }
        return self._bindings.setdefault(resource, defaults)

    def _get_project(self, request: Request) -> Json:
        [project] = request.path
        return {"projectId": project, "projectNumber": str(get_project_number(project))}

    def _get_resource(self, request: Request) -> Json:
        [name] = request.path
        if name not in self.resources:
            raise ApiError(404, f"Resource '{name}' was not found.")
        return self.resources[name]

    def _get_policy(self, request: Request) -> Json:
        bindings = [
            {"role": role, "members": [f"serviceAccount:{account}"]}
            for account, role in sorted(self.get_bindings(request.path[0]))
        ]
        return {"bindings": bindings} if bindings else {}
