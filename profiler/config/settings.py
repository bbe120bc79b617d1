"""Reads and validates the environment variables."""

import re
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from typing import Self

from msgspec import Struct

from profiler.config.rules import Rules
from profiler.errors import PermanentError
from profiler.model.names import LOCATION, PROJECT_ID, REGION, ProjectRegion, to_label_value

RUNS_PER_MINUTE = 30  # Dataplex's default quota for one caller, in each project and region

_QUEUE = (
    rf"projects/{PROJECT_ID}/locations/{LOCATION}/queues/[A-Za-z0-9-]{{1,100}}",
    "a queue's full name, projects/PROJECT/locations/REGION/queues/QUEUE",
)
_URL = (r"https?://[^\s?#]+", "an http or https URL")
_ACCOUNT = r"(?=[^,\s]*[@*])[\w.+'%@*-]+"
_PROJECT_REGION = rf"[a-z][a-z0-9-]{{0,29}}/{REGION}"
_VARIABLE_FORMATS = {
    "PROJECT_ID": (rf"(?!\d+$){PROJECT_ID}", "the id (not the number) of the scans' project"),
    "SA_DATAFORM": (
        rf"[,\s]*{_ACCOUNT}(\s*,[,\s]*{_ACCOUNT})*[,\s]*",
        "the e-mail addresses that Dataform runs as, separated by commas",
    ),
    "PROFILER_STATE_BUCKET": (
        r"[a-z0-9][a-z0-9_-]{1,61}[a-z0-9]",
        "a bucket name without gs:// or dots",
    ),
    "PROFILER_ENDPOINT": _URL,
    "PROFILER_STEP_QUEUE": _QUEUE,
    "PROFILER_RUN_QUEUE": _QUEUE,
    "PROFILER_URL": _URL,
    "PROFILER_INVOKER": (r"[^@\s]+@[^@\s]+", "a service account's e-mail address"),
    "PROFILER_PACED_REGIONS": (
        rf"{_PROJECT_REGION}(,{_PROJECT_REGION})*",
        "PROJECT/REGION, separated by commas",
    ),
    "PROFILER_RUNS_PER_MINUTE": (r"[1-9][0-9]{0,4}", "an integer from 1 to 99999"),
}
_QUEUE_VARIABLES = ("PROFILER_STEP_QUEUE", "PROFILER_RUN_QUEUE", "PROFILER_URL", "PROFILER_INVOKER")


class Queues(Struct, frozen=True):
    steps: str
    runs: str
    url: str
    invoker: str
    # Each has a dedicated run queue. Other regions share `runs`.
    dedicated_regions: tuple[ProjectRegion, ...] = ()

    def get_run_queue(self, scope: ProjectRegion) -> str:
        return (
            f"{self.runs}-{scope.project}-{scope.region}"
            if scope in self.dedicated_regions
            else self.runs
        )


class Settings(Struct, frozen=True):
    project: str
    accounts: tuple[str, ...] = ()
    endpoint: str = ""
    queues: Queues | None = None
    runs_per_minute: int = RUNS_PER_MINUTE
    configured_bucket: str = ""  # PROFILER_STATE_BUCKET
    bucket_location: str = "US"  # where the default bucket is created

    @classmethod
    def read(
        cls, environ: Mapping[str, str], required: Collection[str] = ("PROJECT_ID", "SA_DATAFORM")
    ) -> Self:
        values = {name: environ.get(name, "").strip() for name in _VARIABLE_FORMATS}
        uses_queues = any(values[name] for name in _QUEUE_VARIABLES)
        errors = []
        for name, (pattern, expected) in _VARIABLE_FORMATS.items():
            if value := values[name]:
                if not re.fullmatch(pattern, value):
                    errors.append(f"{name} is {value!r:.100}: expected {expected}.")
            elif name in required:
                errors.append(f"{name} is not set: expected {expected}.")
            elif uses_queues and name in _QUEUE_VARIABLES:
                errors.append(f"{name} is not set: the four queue variables must all be set.")
        if errors:
            raise PermanentError(" ".join(errors))
        region_names = filter(None, values["PROFILER_PACED_REGIONS"].split(","))
        paced = tuple(ProjectRegion(*region_name.split("/")) for region_name in region_names)
        steps, runs, url, invoker = (values[name] for name in _QUEUE_VARIABLES)
        return cls(
            project=values["PROJECT_ID"],
            accounts=tuple(values["SA_DATAFORM"].lower().replace(",", " ").split()),
            endpoint=values["PROFILER_ENDPOINT"].rstrip("/"),
            queues=Queues(steps, runs, url, invoker, paced) if uses_queues else None,
            runs_per_minute=int(values["PROFILER_RUNS_PER_MINUTE"] or RUNS_PER_MINUTE),
            configured_bucket=values["PROFILER_STATE_BUCKET"],
            bucket_location=environ.get("LOCATION", "").strip() or "US",
        )

    @property
    def state_bucket(self) -> str:
        return self.configured_bucket or f"{to_label_value(self.project)}-dataform-profiler"

    def get_scan_projects(self, rules: Rules) -> tuple[str, ...]:
        """Return the projects that may contain managed scans, PROJECT_ID first."""
        queue_projects = (
            {scope.project for scope in self.queues.dedicated_regions} if self.queues else set()
        )
        return (self.project, *sorted((rules.scan_projects | queue_projects) - {self.project}))

    def is_dataform_account(self, account: str) -> bool:
        return any(fnmatchcase(account.lower(), pattern) for pattern in self.accounts)
