"""What every reconcile pass works with."""

from typing import TYPE_CHECKING

from profiler.clock import Clock
from profiler.config.rules import Rules
from profiler.config.settings import Settings
from profiler.model.outcomes import Reporter
from profiler.planning.resource_cache import ResourceCache
from profiler.planning.scan_directory import ScanDirectory
from profiler.state.bucket import StateBucket
from profiler.state.store import StateStore

if TYPE_CHECKING:
    from profiler.clients import CloudClients


class Context:
    def __init__(
        self,
        settings: Settings,
        rules: Rules,
        cloud: CloudClients,
        clock: Clock,
        report: Reporter,
        *,
        directory: ScanDirectory | None = None,
    ) -> None:
        self.settings = settings
        self.rules = rules
        self.cloud = cloud
        self.clock = clock
        self.report = report  # logs an outcome or a notice
        self.store = StateStore(cloud, StateBucket(settings, cloud, report))
        self.directory = directory or ScanDirectory(cloud, clock)
        self.scan_projects = settings.get_scan_projects(rules)

    def create_resource_cache(self) -> ResourceCache:
        return ResourceCache(self.cloud, self.store, self.directory, self.scan_projects)
