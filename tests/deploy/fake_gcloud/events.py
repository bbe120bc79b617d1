"""Eventarc, Pub/Sub, Logging and Monitoring."""

import json
import re

from .hierarchy import CHANNELS, PROJECT, get_agent_email
from .iam import BIND_VERBS, require_parent
from .parsing import get_field, register_command, require

TRIGGER = "location service-account destination-run-service destination-run-region"
SINK = "folder log-filter include-children"


def get_parent(flags):
    return require_parent(f"folders/{flags['folder']}" if "folder" in flags else flags["project"])


class EventCommands:
    @register_command("eventarc triggers list", flags="location format")
    def list_triggers(self, verb, flags):
        return [
            {
                "name": f"projects/{PROJECT}/locations/{location}/triggers/{name}",
                "destination": {"cloudRun": {"service": trigger["destination-run-service"]}},
            }
            for (location, name), trigger in self.triggers.items()
            if location == flags["location"]
        ]

    @register_command("eventarc triggers create", flags=f"{TRIGGER} event-filters transport-topic")
    @register_command("eventarc triggers update", flags=f"{TRIGGER} clear-max-retry-attempts")
    def write_trigger(self, verb, flags, name):
        key = flags["location"], name
        service = flags["destination-run-region"], flags["destination-run-service"]
        require(service in self.services, "NOT_FOUND")
        self.require_role(get_agent_email("eventarc"), "roles/eventarc.serviceAgent")
        self.require_role(flags["service-account"], "roles/eventarc.eventReceiver")
        if verb == "create":
            require(key not in self.triggers, "ALREADY_EXISTS")
            if "pubsub" in flags["event-filters"]["type"]:
                require(flags["transport-topic"] in self.topics, "NOT_FOUND")
            subscription = f"projects/{PROJECT}/subscriptions/eventarc-{key[0]}-{name}-sub-417"
            self.triggers[key] = {"transport": {"pubsub": {"subscription": subscription}}}
        trigger = self.triggers[key]
        if flags.pop("clear-max-retry-attempts", None) is not None:
            trigger.pop("max-retry-attempts", None)
        # Whether an update resets the deadline is unknown, so assume that it does.
        trigger.update(flags, ack_deadline=10)

    @register_command("eventarc triggers describe", flags="location format")
    def describe_trigger(self, verb, flags, name):
        return [self.triggers[flags["location"], name]]

    @register_command("eventarc triggers delete", flags="location")
    def delete_trigger(self, verb, flags, name):
        del self.triggers[flags["location"], name]

    @register_command("pubsub subscriptions update", flags="ack-deadline")
    def update_subscription(self, verb, flags, name):
        field = "transport.pubsub.subscription"
        owners = {get_field(it, field): it for it in self.triggers.values()}
        require(10 <= int(flags["ack-deadline"]) <= 600, "Invalid ack deadline")
        owners[name]["ack_deadline"] = int(flags["ack-deadline"])

    @register_command("pubsub topics list", flags="format")
    def list_topics(self, verb, flags):
        return [topic | {"name": name} for name, topic in self.topics.items()]

    @register_command("pubsub topics create", flags="labels")
    def create_topic(self, verb, flags, name):
        require(name not in self.topics, "Resource already exists in the project")
        self.topics[name] = {"labels": flags["labels"]}

    @register_command("pubsub topics delete")
    def delete_topic(self, verb, flags, name):
        del self.topics[name]
        self.drop_policy(name)

    @register_command(f"pubsub topics {BIND_VERBS}", flags="member role")
    def bind_topic(self, verb, flags, name):
        require(name in self.topics, "NOT_FOUND")
        self.apply_binding(verb, flags | {"condition": "None"}, name)

    @register_command("logging sinks list", flags="folder format")
    def list_sinks(self, verb, flags):
        parent = get_parent(flags)
        return [sink | {"name": name} for (at, name), sink in self.sinks.items() if at == parent]

    @register_command("logging sinks create", flags=SINK)
    @register_command("logging sinks update", flags=f"{SINK} no-disabled clear-exclusions")
    def write_sink(self, verb, flags, name, destination):
        parent = get_parent(flags)
        if verb == "create":
            require((parent, name) not in self.sinks, f"ALREADY_EXISTS: Sink {name} already exists")
            self.agents.add(writer := get_agent_email("logging", parent))
            self.sinks[parent, name] = {"writerIdentity": f"serviceAccount:{writer}"}
        sink = self.sinks[parent, name]
        for flag, key in (("no-disabled", "disabled"), ("clear-exclusions", "exclusions")):
            if flag in flags:
                sink.pop(key, None)
        sink.update(destination=destination, filter=flags["log-filter"])
        sink["includeChildren"] = "include-children" in flags

    @register_command("logging sinks describe", flags="folder format")
    def describe_sink(self, verb, flags, name):
        return [self.sinks[get_parent(flags), name]]

    @register_command("logging sinks delete", flags="folder")
    def delete_sink(self, verb, flags, name):
        del self.sinks[get_parent(flags), name]

    @register_command("logging metrics list", flags="format")
    def list_metrics(self, verb, flags):
        return [metric | {"name": name} for name, metric in self.metrics.items()]

    @register_command("logging metrics create|update", flags="description log-filter")
    def write_metric(self, verb, flags, name):
        require((name in self.metrics) == (verb == "update"), f"Cannot {verb} {name}")
        self.metrics[name] = {"description": flags["description"], "filter": flags["log-filter"]}

    @register_command("logging metrics delete")
    def delete_metric(self, verb, flags, name):
        require(f"user/{name}" not in json.dumps(self.alerts), "An alert still uses the metric")
        del self.metrics[name]

    @register_command("beta monitoring channels describe", flags="format")
    def describe_channel(self, verb, flags, name):
        self.require_apis("monitoring")
        require(name in CHANNELS, f"NOT_FOUND: {name}")
        return [{"name": name}]

    @register_command("monitoring policies list", flags="format")
    def list_alerts(self, verb, flags):
        return [{"name": name} | policy for name, policy in self.alerts.items()]

    @register_command("monitoring policies create|update", flags="policy")
    def write_alert(self, verb, flags, name=None):
        policy = json.loads(flags["policy"])
        if any("conditionMatchedLog" in condition for condition in policy["conditions"]):
            require(len(policy["conditions"]) == 1, "A log alert has one condition")
            require("notificationRateLimit" in policy["alertStrategy"], "No rate limit")
        for metric in re.findall(r"logging.googleapis.com/user/([\w-]+)", flags["policy"]):
            require(metric in self.metrics, "Cannot find metric(s) that match type")
        if verb == "create":
            last = max((int(name.rpartition("/")[2]) for name in self.alerts), default=0)
            name = f"projects/{PROJECT}/alertPolicies/{last + 1}"
        else:
            require(name in self.alerts, "NOT_FOUND")
        self.alerts[name] = policy

    @register_command("monitoring policies delete")
    def delete_alert(self, verb, flags, name):
        del self.alerts[name]
