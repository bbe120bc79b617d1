"""The deployed function that PROFILER_URL names, and its settings if they can be read."""

import hashlib
import re
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from profiler.cli.checks import Check
from profiler.cli.doctor.permissions import ALWAYS, Grant
from profiler.cli.doctor.resources import Project, Service, get_project_policy, get_resource
from profiler.cli.session import Session
from profiler.config.settings import Settings
from profiler.errors import PermanentError, ProfilerError
from profiler.model.names import REGION, ScanName, TableName

_URL = re.compile(rf"https://(?P<name>[a-z][a-z0-9-]*)-\d+\.(?P<region>{REGION})\.run\.app/?")
_NOT_DEPLOYED = ("cli", "sandbox", "__main__.py")


class Deployment:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.cloud = session.cloud
        self.project = session.settings.project
        self.get_policy = cache(partial(get_project_policy, self.cloud))
        self._get_project = cache(partial(get_resource, self.cloud, Project))

        url_match = session.settings.queues and _URL.fullmatch(session.settings.queues.url)
        # Both are empty unless PROFILER_URL is a Cloud Run URL.
        self.name, self.region = url_match.groups() if url_match else ("", "")
        self.path = f"projects/{self.project}/locations/{self.region}/services/{self.name}"
        self.log_filter = (
            f'resource.type="cloud_run_revision" AND resource.labels.service_name="{self.name}"'
        )
        self.service: Service | None = None
        self.read_error: ProfilerError | None = None
        try:
            self.service = get_resource(self.cloud, Service, self.path) if url_match else None
        except ProfilerError as error:
            self.read_error = error

        containers = self.service.template.get("containers", ()) if self.service else ()
        variables = (variable for container in containers for variable in container.get("env", ()))
        self.variables: dict[str, str] = {v["name"]: v.get("value", "") for v in variables}
        self.settings = session.settings  # the function's, if its variables can be read
        with suppress(PermanentError):
            self.settings = Settings.read(self.variables)
        queues, scan_projects = self.settings.queues, self.settings.get_scan_projects(session.rules)
        self.account = queues.invoker.replace("-invoker@", "@") if queues else None
        self.scan_projects = tuple(dict.fromkeys((*session.projects, *scan_projects)))
        self.uses_sink = self.variables.get("PROFILER_TRIGGER") == "sink"
        self.sinks = self.variables.get("PROFILER_SINKS", "").replace(",", " ").split()
        # The project ids and folders/NUMBER whose BigQuery jobs trigger the function.
        parents = [sink.rpartition("/sinks/")[0].removeprefix("projects/") for sink in self.sinks]
        self.job_parents = parents or [self.project]

    @property
    def has_local_rules(self) -> bool | None:
        """None if the function has no rules digest, or there is no local rules file."""
        digest, path = self.variables.get("PROFILER_RULES_SHA256"), self.session.rules.source
        return _hash_file(Path(path)) == digest if digest and path else None

    def get_scan_name(self, table: TableName, location: str) -> ScanName:
        """Return the name of the managed scan of `table` under the local rules."""
        rules = self.session.rules
        project = rules.get_rule(table).scan_project or self.project
        return ScanName(project, rules.get_region(location), table.scan_id)

    def get_service_agent(self, service: str, project: str) -> str:
        if not (resource := self._get_project(f"projects/{project}")):
            raise PermanentError(f"The project {project} was not found.")
        return f"service-{resource.project_number}@gcp-sa-{service}.iam.gserviceaccount.com"

    def format_redeploy(self, setting: str = "") -> str:
        """Return the command that deploys again. `setting` is NAME=VALUE in shell syntax."""
        if self.service and self.service.labels.get("managed-by") == "terraform":
            name = setting.partition("=")[0].lower()
            return "terraform apply" + (f"  # with {name} to match {setting}" if name else "")
        return f"{setting} ./deploy.sh  # other settings as before" if setting else "./deploy.sh"

    def format_redeploy_with(self, grant: Grant, dataset: str = "") -> str:
        """Return the redeploy command that gives the function `grant`, on `dataset` if given."""
        setting, other_projects = "", ",".join(self.scan_projects[1:])
        if grant.when != ALWAYS:
            setting = f"{grant.when}=true"
        elif grant.on == "scan-projects" and other_projects:
            setting = f"SCAN_PROJECTS={other_projects}"
        elif grant.on == "datasets" and dataset:
            setting = f'DATASETS="${{DATASETS:-{self.project}}},{dataset}"'
        elif grant.on == "export-datasets" and dataset:
            setting = f'EXPORT_DATASETS="${{EXPORT_DATASETS:+$EXPORT_DATASETS,}}{dataset}"'
        return self.format_redeploy(setting)

    def report_drift(self, finding: str) -> Check:
        """Return a problem that deploying again fixes."""
        return Check("problem", finding, [self.format_redeploy()])


def compute_source_digest() -> str:
    """Hash the `sha256sum` listing of the deployed modules, as deploy.sh and Terraform do."""
    package = Path(__file__).parents[2]
    names = sorted(path.relative_to(package).as_posix() for path in package.rglob("*.py"))
    deployed_names = (name for name in names if name.partition("/")[0] not in _NOT_DEPLOYED)
    listing = "".join(f"{_hash_file(package / name)}  profiler/{name}\n" for name in deployed_names)
    return hashlib.sha256(listing.encode()).hexdigest()


def _hash_file(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
