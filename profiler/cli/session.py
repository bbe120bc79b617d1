"""The dependencies of every command: settings, rules, clients and a clock."""

import functools
import os
import threading
from collections.abc import Callable, Collection
from enum import IntEnum
from functools import cached_property
from typing import TYPE_CHECKING, Any

import click

from profiler.cli.calls.rate_limiter import RateLimiter
from profiler.cli.output import print_note
from profiler.clients import CloudClients
from profiler.clock import Clock
from profiler.config.rules import Rules
from profiler.config.rules_file import find_rules
from profiler.config.settings import Settings
from profiler.errors import PermanentError

if TYPE_CHECKING:
    from profiler.context import Context
    from profiler.model.outcomes import Reporter

TABLES_HELP = """\b
TABLES take any of these forms, with or without backticks:
  shop.orders   my-project.shop.orders   my-project:shop.orders
  shop          my-project:shop          (a whole dataset)
  'shop.fct_*'  'my-project.*.*'         (patterns)"""


class ExitCode(IntEnum):
    OK = 0
    TABLES_NEED_ATTENTION = 1
    CANNOT_WORK = 2  # click's own code for a usage error
    BUILD_FAILED = 3
    CHANGED = 4
    INTERRUPTED = 130


class Session:
    def __init__(self, environ: dict[str, str], clock: Clock, *, as_json: bool) -> None:
        self.environ = environ
        self.clock = clock
        self.as_json = as_json
        self.rate_limiter = RateLimiter(clock)
        self.required_variables: Collection[str] = ("PROJECT_ID",)

    @cached_property
    def settings(self) -> Settings:
        return Settings.read(self.environ, self.required_variables)

    @cached_property
    def rules(self) -> Rules:
        return find_rules(self.environ)

    @cached_property
    def cloud(self) -> CloudClients:
        return CloudClients(
            self.settings.project, self.settings.endpoint, self.rate_limiter.acquire_slot
        )

    @cached_property
    def projects(self) -> tuple[str, ...]:
        return self.settings.get_scan_projects(self.rules)

    def create_context(
        self, report: Reporter | None = None, *, lists_once: bool = False
    ) -> Context:
        """With `lists_once`, which is for read-only use, all tables share one scan listing."""
        from profiler.context import Context
        from profiler.planning.scan_directory import ScanDirectory

        cloud, clock = self.cloud, self.clock
        directory = ScanDirectory(cloud, clock, lists_once=lists_once, lock=threading.Lock())
        report = report or (lambda notice: print_note(notice.reason))
        return Context(self.settings, self.rules, cloud, clock, report, directory=directory)

    def announce_rules(self, *, may_be_missing: bool) -> None:
        """Print the rules file's path. Without the file, excluded columns would be profiled."""
        if not (self.rules.source or may_be_missing):
            raise PermanentError(
                "There is no profiler.toml here, and without it your rules would not apply. "
                "Name the file with --config, or pass --defaults if you use none."
            )
        print_note(f"Rules: {self.rules.source or 'the defaults'}")


def with_session(command: Callable[..., int | None]) -> Callable[..., None]:
    """Add the common options to `command`, pass it a Session, and exit with its return value."""

    @click.option("--project", metavar="ID", help="The scans' project. [default: $PROJECT_ID]")
    @click.option(
        "--config",
        metavar="FILE",
        help="The rules file. [default: $PROFILER_CONFIG, profiler.toml]",
    )
    @click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
    @functools.wraps(command)
    def run_command(
        project: str | None, config: str | None, as_json: bool, **arguments: Any
    ) -> None:
        context = click.get_current_context()
        overrides = {"PROJECT_ID": project, "PROFILER_CONFIG": config}
        environ = os.environ | {name: value for name, value in overrides.items() if value}
        session = Session(environ, context.find_object(Clock) or Clock(), as_json=as_json)
        context.exit(command(session, **arguments) or ExitCode.OK)

    return run_command


defaults_option = click.option(
    "--defaults", is_flag=True, help="Continue if there is no rules file."
)
