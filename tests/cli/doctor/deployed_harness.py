"""A harness with the resources that deploy.sh creates around the function, and its log."""

import hashlib
import json
import re
from functools import partial

from profiler.cli.doctor.deployment import compute_source_digest
from profiler.clients import CloudClients
from profiler.sandbox import PROJECT
from profiler.sandbox.api import ApiError, Response, format_rfc3339
from profiler.sandbox.audit import wrap_in_sink_message
from profiler.sandbox.deployment import get_project_number
from profiler.sandbox.server import Server

from harness import Harness

NAME = "dataform-profiler"
ACCOUNT = f"{NAME}@{PROJECT}.iam.gserviceaccount.com"
INVOKER = f"{NAME}-invoker@{PROJECT}.iam.gserviceaccount.com"
WRITER = "service-1@gcp-sa-logging.iam.gserviceaccount.com"
URL = f"https://{NAME}-{get_project_number(PROJECT)}.us-central1.run.app"
PROJECT_PATH = f"projects/{PROJECT}"
SERVICE = f"{PROJECT_PATH}/locations/us-central1/services/{NAME}"
SWEEP = f"{PROJECT_PATH}/locations/us-central1/jobs/{NAME}-sweep"
SINK = f"{PROJECT_PATH}/sinks/{NAME}"
TOPIC = f"{PROJECT_PATH}/topics/{NAME}"
BUCKET = f"{PROJECT}-{NAME}"

FILTERS = {
    "audit": {
        "type": "google.cloud.audit.log.v1.written",
        "serviceName": "bigquery.googleapis.com",
        "methodName": "google.cloud.bigquery.v2.JobService.InsertJob",
    },
    "sink": {"type": "google.cloud.pubsub.topic.v1.messagePublished"},
}


class DeployedHarness(Harness):
    def __init__(self, api_behaviour=None, trigger="audit"):
        super().__init__("queued", api_behaviour)
        self.resources = self.sandbox.deployment.resources
        self.get_bindings = self.sandbox.deployment.get_bindings
        self.bucket = self.sandbox.storage.add_bucket(PROJECT, BUCKET)
        self.sandbox.storage.denied = self.sandbox.denied
        self.trigger_type = trigger
        location = "global" if trigger == "audit" else "us-central1"
        self.trigger = f"{PROJECT_PATH}/locations/{location}/triggers/{NAME}"
        # The sandbox has no identities, so the function calls it through a proxy.
        self.denied_to_function = set()
        self._function_endpoint = Server(0, self._serve_function_request)
        self.cloud = CloudClients(PROJECT, self._function_endpoint.url)
        self.sandbox.logs.route_entry = self._route_entry
        # Longer than settle_seconds, so that a job which did not wait would miss rows.
        self.sandbox.scripts.statement_seconds = 15
        self._create_resources()
        self.deploy()

    def __exit__(self, *error):
        self._function_endpoint.shutdown()
        self._function_endpoint.server_close()
        super().__exit__(*error)

    def deploy(self, rules="", **variables):
        """Deploy `rules` and `variables`, and give the shell the same."""
        self.environ |= variables
        self.configure(rules)
        self.variables = self.environ | {
            "PROFILER_URL": URL,
            "PROFILER_STATE_BUCKET": BUCKET,
            "PROFILER_CONFIG": "profiler.toml",
            "PROFILER_SOURCE_SHA256": compute_source_digest(),
            "PROFILER_RULES_SHA256": hashlib.sha256(rules.encode()).hexdigest(),
            "PROFILER_TRIGGER": self.trigger_type,
            "PROFILER_EVENTARC_TRIGGER": self.trigger,
            "PROFILER_SWEEP_JOB": SWEEP,
        }
        self.set_variables(**{"PROFILER_SINKS": SINK} if self.trigger_type == "sink" else {})

    def set_variables(self, **changes):
        """Change the service's variables. A value of None removes one."""
        self.variables = {k: v for k, v in (self.variables | changes).items() if v is not None}
        env = [{"name": name, "value": value} for name, value in self.variables.items()]
        self.resources[SERVICE]["template"] = {"containers": [{"env": env}]}

    def run_cli(self, *arguments, env=None, **options):
        return super().run_cli(*arguments, env={"PROFILER_URL": URL} | (env or {}), **options)

    def write_log(self, **fields):
        resource = {"type": "cloud_run_revision", "labels": {"service_name": NAME}}
        entry = {
            "logName": f"{PROJECT_PATH}/logs/run.googleapis.com%2Fstdout",
            "resource": resource,
        }
        self.sandbox.logs.entries.append(
            entry | {"timestamp": format_rfc3339(self.clock.now())} | fields
        )

    def _log(self, entry):
        super()._log(entry)
        self.write_log(
            jsonPayload={key: value for key, value in entry.items() if key != "severity"}
        )

    def _route_entry(self, entry):
        if self.trigger not in self.resources:
            return
        if self.trigger_type == "audit":
            self.send([entry])
        elif not self.resources[SINK].get("disabled"):
            self.send([wrap_in_sink_message(entry)])

    def _serve_function_request(self, method, target, body, if_match):
        match_path = partial(re.fullmatch, string=target.partition("?")[0])
        for route in self.sandbox.routes:
            if route.method == method and match_path(route.pattern):
                if route.permission in self.denied_to_function:
                    error = ApiError(403, f"Denied on {target}.")
                    return Response.from_json(403, error.to_json(has_reason=False))
                break
        return self.sandbox.handle_request(method, target, body, if_match)

    def _create_resources(self):
        latest = {"type": "TRAFFIC_TARGET_ALLOCATION_TYPE_LATEST", "percent": 100}
        filters = [
            {"attribute": key, "value": value} for key, value in FILTERS[self.trigger_type].items()
        ]
        self.resources |= {
            SERVICE: {
                "labels": {"managed-by": NAME},
                "ingress": "INGRESS_TRAFFIC_INTERNAL_ONLY",
                "terminalCondition": {"type": "Ready", "state": "CONDITION_SUCCEEDED"},
                "latestReadyRevision": f"{SERVICE}/revisions/{NAME}-00002-abc",
                "trafficStatuses": [latest],
            },
            self.trigger: {
                "eventFilters": filters,
                "destination": {"cloudRun": {"service": NAME, "region": "us-central1"}},
                "conditions": {"transport.pubsub.topic": {}},
            },
            SWEEP: {
                "state": "ENABLED",
                "schedule": "0 12 * * *",
                "status": {"code": -1},
                "httpTarget": {"uri": f"{URL}/"},
            },
        }
        self.get_bindings(SERVICE).add((INVOKER, "roles/run.invoker"))
        self.get_bindings(PROJECT_PATH).add((INVOKER, "roles/eventarc.eventReceiver"))
        if self.trigger_type == "sink":
            destination = f"pubsub.googleapis.com/{TOPIC}"
            writer = f"serviceAccount:{WRITER}"
            self.resources[SINK] = {"destination": destination, "writerIdentity": writer}
            self.get_bindings(TOPIC).add((WRITER, "roles/pubsub.publisher"))


def run_doctor(harness, *arguments, topic=None, account=ACCOUNT, **options):
    """Return the checks of `topic`, or by default those that are not ok. Assert the exit code."""
    arguments += ("--as", account) if account else ()
    result = harness.run_cli("doctor", "--json", *arguments, **options)
    checks = json.loads(result.stdout)["checks"]
    failures = {"problem", "unchecked"} if "--strict" in arguments else {"problem"}
    assert result.exit_code == any(check["result"] in failures for check in checks)
    assert all(list(check) == ["result", "finding", "fixes", "topic"] for check in checks)
    return [c for c in checks if (c["topic"] == topic if topic else c["result"] != "ok")]


def get_field(checks, field):
    return [check[field] for check in checks]
