"""The product and the two baseline scripts, each as an event handler in this process."""

import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from google.cloud.dataplex_v1 import DataScanServiceClient

from benchmarks import ROOT
from benchmarks.baseline.main import SAMPLING_PERCENT, WITHOUT_POLLING, BaselineScript
from benchmarks.fixtures import BUCKET, DEFAULT_REGION
from profiler.clients import CloudClients
from profiler.config.rules_file import parse_rules
from profiler.config.settings import Settings
from profiler.handler import Handler
from profiler.log import Log
from profiler.model.names import ProjectRegion, TableName
from profiler.sandbox import PROJECT, Sandbox, log_filter
from profiler.sandbox.api import Json
from profiler.sandbox.audit import wrap_in_sink_message
from profiler.sandbox.local_function import create_child_environ, create_environ

type EventHandler = Callable[[str, Any], None]


@dataclass(frozen=True, eq=False)  # hashed by identity, as a cache key
class Implementation:
    create_handler: Callable[[Sandbox, Log], EventHandler]
    scan_spec: Json | None = None  # None for the product, which alone keeps a history
    uses_sink: bool = False

    def create_event(self, entry: Json) -> Json | None:
        """Return the event for the audit `entry`, or None if the sink drops it."""
        if not self.uses_sink:
            return entry
        return wrap_in_sink_message(entry) if log_filter.matches(_read_filter(), entry) else None


@cache
def _read_filter() -> str:
    command = ["bash", str(ROOT / "deploy.sh"), "--print-filter"]
    return subprocess.check_output(command, env=create_child_environ(""), text=True)


def create_product(
    rules: str = "", paced_regions: Sequence[ProjectRegion] = (DEFAULT_REGION,)
) -> Implementation:
    def create_handler(sandbox: Sandbox, log: Log) -> EventHandler:
        # Tasks are delivered in this process, so nothing listens at the function's URL.
        environ = create_environ(sandbox.url, sandbox.url) | sandbox.tasks.create_run_queues(
            paced_regions
        )
        settings = Settings.read(environ | {"PROFILER_STATE_BUCKET": BUCKET})
        cloud = CloudClients(PROJECT, sandbox.url)
        return Handler(settings, parse_rules(rules), cloud, sandbox.clock, log).handle_event

    return Implementation(create_handler)


def _create_scripts(script_class: type[BaselineScript]) -> list[Implementation]:
    def create_handler(environ: dict[str, str], sandbox: Sandbox, _: Log) -> EventHandler:
        def sleep(seconds: float) -> None:
            sandbox.clock.sleep_until(sandbox.clock.now() + seconds)

        script = script_class(create_environ(sandbox.url) | environ, sleep)
        return lambda _, entry: script.handle_entry(entry)

    spec = {"samplingPercent": SAMPLING_PERCENT}
    return [Implementation(partial(create_handler, env), spec) for env in ({}, WITHOUT_POLLING)]


class _ScriptWithoutListing(BaselineScript):
    """Decoding 800 scans for each of thousands of attempts would take many real minutes."""

    def find_scan(self, dataplex: DataScanServiceClient, table_path: str) -> str:
        return f"{self.parent}/dataScans/{TableName.from_path(table_path).scan_id}"


# A fixed deadline costs the same timer as a learned one, which would take six nights.
PRODUCT = create_product("[defaults]\nmax_age_hours = 28")
SCRIPTS = _create_scripts(BaselineScript)
SCRIPTS_WITHOUT_LISTING = _create_scripts(_ScriptWithoutListing)
