"""A stateful fake of gcloud, limited to the commands and flags that deploy.sh uses.

Flag names and list syntax follow gcloud 578. Service error texts are approximate,
and the caller's permissions are not checked.
"""

from dataclasses import dataclass, field

from .events import EventCommands
from .hierarchy import PROJECT
from .iam import IamCommands, require_parent
from .parsing import COMMANDS, GcloudError, parse_flags, register_command, render_rows, require
from .serverless import ServerlessCommands
from .storage import StorageCommands

API_OF_GROUP = {"tasks": "cloudtasks", "scheduler": "cloudscheduler"} | {
    name: name for name in ("eventarc", "iam", "logging", "monitoring", "pubsub", "run", "storage")
}
READ_VERBS = ("describe", "get-iam-policy", "list", "version")
# Any other command must target PROJECT.
CROSS_PROJECT_COMMANDS = ("iam roles", "services", "beta services", "logging sinks")


@dataclass
class FakeCloud(IamCommands, ServerlessCommands, EventCommands, StorageCommands):
    version: str = "578.0.0"
    apis: set = field(default_factory=set)
    accounts: dict = field(default_factory=dict)
    agents: set = field(default_factory=set)
    roles: dict = field(default_factory=dict)
    grants: set = field(default_factory=set)
    buckets: dict = field(default_factory=dict)
    queues: dict = field(default_factory=dict)
    services: dict = field(default_factory=dict)
    schedules: dict = field(default_factory=dict)
    triggers: dict = field(default_factory=dict)
    topics: dict = field(default_factory=dict)
    sinks: dict = field(default_factory=dict)
    metrics: dict = field(default_factory=dict)
    alerts: dict = field(default_factory=dict)

    def run_command(self, arguments):
        """Returns the command's output, or raises GcloudError."""
        words = [word for word in arguments if not word.startswith("--")]
        name = next((name for name in COMMANDS if tuple(words[: len(name)]) == name), None)
        require(name, f"Invalid choice: {words}")
        method, known = COMMANDS[name]
        flags = parse_flags([word for word in arguments if word.startswith("--")], known)
        require("quiet" in flags, "This would prompt")
        require(("folder" in flags) != ("project" in flags), "Give one of --folder and --project")
        if name != ("version",) and require_parent(flags.get("project", PROJECT)) != PROJECT:
            require(" ".join(name).startswith(CROSS_PROJECT_COMMANDS), "Wrong --project")
        if name[0] in API_OF_GROUP:
            self.require_apis(API_OF_GROUP[name[0]])
        try:
            result = method(self, name[-1], flags, *words[len(name) :])
        except KeyError as error:
            raise GcloudError(f"NOT_FOUND: {error}") from error
        return render_rows(result, flags["format"]) if "format" in flags else result or ""

    @register_command("version")
    def show_version(self, verb, flags):
        return f"Google Cloud SDK {self.version}\ncore 2026.07.28\n"
