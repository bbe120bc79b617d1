"""Cloud Tasks, Cloud Run and Cloud Scheduler."""

import re
from pathlib import Path

from .hierarchy import PROJECT, TASKS_REGIONS
from .iam import BIND_VERBS, BINDING
from .parsing import register_command, require

QUEUE = (
    "location max-dispatches-per-second max-concurrent-dispatches min-backoff max-backoff "
    "max-doublings max-attempts max-retry-duration"
)
SERVICE = (
    "region source function base-image labels service-account build-service-account ingress "
    "no-allow-unauthenticated cpu memory concurrency timeout max-instances set-env-vars"
)
SCHEDULED = (
    "location description schedule time-zone uri http-method message-body attempt-deadline "
    "oidc-service-account-email oidc-token-audience max-retry-attempts min-backoff max-backoff"
)


class ServerlessCommands:
    @register_command("tasks queues list", flags="location format")
    def list_queues(self, verb, flags):
        location = flags["location"]
        require(location in TASKS_REGIONS, f"Location '{location}' is not a valid location.")
        return [
            {"name": f"projects/{PROJECT}/locations/{location}/queues/{name}"}
            for region, name in self.queues
            if region == location
        ]

    @register_command("tasks queues create|update", flags=QUEUE)
    def write_queue(self, verb, flags, name):
        key = flags["location"], name
        require(re.fullmatch(r"[A-Za-z0-9-]{1,100}", name), "Invalid queue id")
        require(0 < float(flags["max-dispatches-per-second"]) <= 500, "Invalid rate")
        if verb == "create":
            require(key not in self.queues, "ALREADY_EXISTS")
            self.queues[key] = {"state": "RUNNING", "tasks": 0}
        self.queues[key].update(flags)

    @register_command("tasks queues describe", flags="location format")
    def describe_queue(self, verb, flags, name):
        return [self.queues[flags["location"], name]]

    @register_command("tasks queues purge|pause|resume", flags="location")
    def control_queue(self, verb, flags, name):
        state = {"state": "PAUSED" if verb == "pause" else "RUNNING"}
        self.queues[flags["location"], name].update({"tasks": 0} if verb == "purge" else state)

    @register_command("tasks list", flags="queue location limit format")
    def list_tasks(self, verb, flags):
        count = self.queues[flags["location"], flags["queue"]]["tasks"]
        return [{"name": f"task-{n}"} for n in range(min(count, int(flags["limit"])))]

    @register_command("tasks queues get-iam-policy", flags="location flatten format")
    def get_queue_policy(self, verb, flags, name):
        require((flags["location"], name) in self.queues, "NOT_FOUND")
        return self.get_policy(flags, f"queues/{name}")

    @register_command(f"tasks queues {BIND_VERBS}", flags="location member role")
    def bind_queue(self, verb, flags, name):
        require((flags["location"], name) in self.queues, "NOT_FOUND")
        self.apply_binding(verb, flags | {"condition": "None"}, f"queues/{name}")

    @register_command("run services list", flags="format")
    def list_services(self, verb, flags):
        return [
            {"metadata": {"name": name, "labels": service.get("labels")}, "region": region}
            for (region, name), service in self.services.items()
        ]

    @register_command("run deploy", flags=SERVICE)
    def deploy_service(self, verb, flags, name):
        self.require_apis("cloudbuild", "artifactregistry", "logging")
        require(flags["service-account"] in self.accounts, "NOT_FOUND")
        builder = flags["build-service-account"].removeprefix(f"projects/{PROJECT}/")
        for role in ("artifactregistry.writer", "logging.logWriter", "storage.objectViewer"):
            self.require_role(builder.removeprefix("serviceAccounts/"), f"roles/{role}")
        for value in flags["labels"].values():
            require(re.fullmatch(r"[a-z0-9_-]{0,63}", value), "Invalid label")
        source = Path(flags.pop("source"))
        files = {
            path.relative_to(source).as_posix(): path.read_text()
            for path in source.rglob("*")
            if path.is_file()
        }
        service = self.services.setdefault((flags["region"], name), {"traffic": "latest"})
        service.update(flags, files=files)

    @register_command("run services update-traffic", flags="region to-latest")
    def update_traffic(self, verb, flags, name):
        self.services[flags["region"], name]["traffic"] = "latest"

    @register_command("run services add-iam-policy-binding", flags=f"region {BINDING}")
    def bind_service(self, verb, flags, name):
        require((flags["region"], name) in self.services, "NOT_FOUND")
        self.apply_binding(verb, flags, f"services/{name}")

    @register_command("run services delete", flags="region")
    def delete_service(self, verb, flags, name):
        del self.services[flags["region"], name]
        self.drop_policy(f"services/{name}")

    @register_command("scheduler jobs list", flags="location format")
    def list_schedules(self, verb, flags):
        return [
            job | {"name": f"projects/{PROJECT}/locations/{region}/jobs/{name}"}
            for (region, name), job in self.schedules.items()
            if region == flags["location"]
        ]

    @register_command("scheduler jobs create http", flags=f"{SCHEDULED} headers")
    def create_schedule(self, verb, flags, name):
        require(flags["oidc-service-account-email"] in self.accounts, "NOT_FOUND")
        require(int(flags["max-retry-attempts"]) <= 5, "At most 5 retries")
        require((flags["location"], name) not in self.schedules, "ALREADY_EXISTS")
        self.schedules[flags["location"], name] = flags | {"state": "ENABLED"}

    @register_command("scheduler jobs update http", flags=f"{SCHEDULED} update-headers")
    def update_schedule(self, verb, flags, name):
        job = self.schedules[flags["location"], name]
        require(job["state"] == "ENABLED", "FAILED_PRECONDITION: the job is not enabled")
        job["headers"] |= flags.pop("update-headers")
        job.update(flags)

    @register_command("scheduler jobs describe", flags="location format")
    def describe_schedule(self, verb, flags, name):
        return [self.schedules[flags["location"], name]]

    @register_command("scheduler jobs delete", flags="location")
    def delete_schedule(self, verb, flags, name):
        del self.schedules[flags["location"], name]
