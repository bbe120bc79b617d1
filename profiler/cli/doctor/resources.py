"""Reads a deployment's resources over REST. Only the fields that are checked are declared."""

from datetime import datetime
from typing import Any, ClassVar

from msgspec import Struct

from profiler.cli.calls.admin import decode_response
from profiler.clients import CloudClients
from profiler.clients.api_errors import suppress_status, translate_errors

type Json = dict[str, Any]

_POLICY_VERSION = 3  # includes conditional bindings


class _Resource(Struct, rename="camel"):
    api: ClassVar[tuple[str, str, str]]  # the service, its version and the permission to read


class Service(_Resource):
    api = ("run", "v2", "run.services.get")
    labels: dict[str, str] = {}
    template: Json = {}
    terminal_condition: Json = {}
    latest_ready_revision: str = ""
    traffic_statuses: list[Json] = []
    scaling: Json = {}
    ingress: str = ""
    invoker_iam_disabled: bool = False


class Trigger(_Resource):
    api = ("eventarc", "v1", "eventarc.triggers.get")
    event_filters: list[dict[str, str]] = []
    destination: Json = {}
    conditions: dict[str, Json] = {}


class Sink(_Resource):
    api = ("logging", "v2", "logging.sinks.get")
    destination: str = ""
    disabled: bool = False
    exclusions: list[Json] = []
    writer_identity: str = ""


class SchedulerJob(_Resource):
    api = ("cloudscheduler", "v1", "cloudscheduler.jobs.get")
    state: str = ""
    schedule: str = ""
    last_attempt_time: datetime | None = None
    status: Json = {}
    http_target: Json = {}


class Project(_Resource):
    api = ("cloudresourcemanager", "v1", "resourcemanager.projects.get")
    project_number: str


class Policy(Struct):
    """The IAM bindings of one resource, without inherited ones."""

    bindings: list[Json] = []

    def get_roles(self, account: str) -> set[str]:
        member = f"serviceAccount:{account}"
        return {
            binding["role"] for binding in self.bindings if member in binding.get("members", ())
        }


def get_resource[R: _Resource](cloud: CloudClients, resource_type: type[R], name: str) -> R | None:
    service, version, permission = resource_type.api
    with suppress_status("NOT_FOUND"), translate_errors(f"read {name}", permission) as options:
        response = cloud.create_rest_client(service).call("GET", f"{version}/{name}", options)
        return decode_response(response, resource_type)
    return None


def get_project_policy(cloud: CloudClients, project: str) -> Policy:
    client, path = (
        cloud.create_rest_client("cloudresourcemanager"),
        f"v1/projects/{project}:getIamPolicy",
    )
    body = {"options": {"requestedPolicyVersion": _POLICY_VERSION}}
    permission = "resourcemanager.projects.getIamPolicy"
    with translate_errors(f"read the IAM policy of {project}", permission) as options:
        return decode_response(client.call("POST", path, options, body), Policy)


def get_resource_policy(cloud: CloudClients, service: str, version: str, name: str) -> Policy:
    client, path = cloud.create_rest_client(service), f"{version}/{name}:getIamPolicy"
    query = {"options.requestedPolicyVersion": _POLICY_VERSION}
    permission = f"{service}.{name.split('/')[-2]}.getIamPolicy"
    with translate_errors(f"read the IAM policy of {name}", permission) as options:
        return decode_response(client.call("GET", path, options, None, **query), Policy)
