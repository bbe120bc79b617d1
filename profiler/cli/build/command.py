"""`profiler build`"""

import functools
import shlex
from collections.abc import Callable
from typing import Any

import click
from click.core import ParameterSource

from profiler.cli.build.profiling import Build, finish_build
from profiler.cli.build.resource_names import get_resource_id, resolve_child_name, resolve_name
from profiler.cli.gate import fail_on_change_option
from profiler.cli.output import print_note
from profiler.cli.selection import parse_table_name
from profiler.cli.session import ExitCode, Session, defaults_option, with_session

EXIT_CODES_HELP = """\b
Exit codes:
  0  built and profiled
  1  built, but a profile failed or is unfinished (no need to build again)
  2  bad usage, or a call failed
  3  the build failed, was cancelled, or timed out
  4  built, and a table's latest build is flagged (with --fail-on-change)"""

_SOURCE_OPTIONS = ("workspace", "git_commitish", "release_config")
# These options are named after the fields of the API's InvocationConfig.
_INVOCATION_OPTIONS = (
    "included_tags",
    "transitive_dependencies_included",
    "transitive_dependents_included",
    "fully_refresh_incremental_tables_enabled",
    "service_account",
)


@click.group("build", epilog=EXIT_CODES_HELP)
def run_build() -> None:
    """Run a build, wait for it, and profile what it wrote."""


def _with_profiling(execute_build: Callable[..., Build]) -> Callable[..., None]:
    """Add the options common to both subcommands, and profile after `execute_build`."""

    @click.option("--location", metavar="LOCATION", help="Required unless a full name is given.")
    @click.option(
        "--timeout",
        type=click.IntRange(1, 10080),
        default=360,
        metavar="MINUTES",
        help="For the build and profiles together. [default: 360]",
    )
    @click.option("--no-profile", is_flag=True, help="Leave profiling to the deployed function.")
    @fail_on_change_option
    @defaults_option
    @with_session
    @functools.wraps(execute_build)
    def build_and_profile(
        session: Session,
        timeout: int,
        no_profile: bool,
        fail_on_change: bool,
        defaults: bool,
        **options: Any,
    ) -> ExitCode:
        _reject_empty_options()
        if no_profile:
            _reject_conflicting_options("--no-profile", "fail_on_change", "tables")
            if not options["location"]:
                session.required_variables = ()  # a full resource name includes the project
        else:
            session.announce_rules(may_be_missing=defaults)
        deadline, profile = session.clock.now() + timeout * 60, not no_profile
        try:
            build = execute_build(session, deadline, profile, **options)
            return finish_build(
                session, build, deadline, profile=profile, fail_on_change=fail_on_change
            )
        except KeyboardInterrupt:
            print_note(
                "Interrupted. A started build keeps running: attach to it, or it runs twice."
            )
            return ExitCode.INTERRUPTED

    return build_and_profile


@run_build.command("dataform", epilog=EXIT_CODES_HELP)
@click.argument("repository")
@click.option("--workspace", metavar="ID", help="Compile this workspace.")
@click.option("--git", "git_commitish", metavar="REF", help="Compile this branch, tag or commit.")
@click.option("--release-config", metavar="ID", help="Compile this release configuration.")
@click.option("--invocation", metavar="ID", help="Start nothing; attach to this invocation.")
@click.option(
    "--tag", "included_tags", multiple=True, metavar="TAG", help="Run only this tag. Repeatable."
)
@click.option(
    "--with-dependencies",
    "transitive_dependencies_included",
    is_flag=True,
    help="Also run what the tagged actions depend on.",
)
@click.option(
    "--with-dependents",
    "transitive_dependents_included",
    is_flag=True,
    help="Also run what depends on them.",
)
@click.option(
    "--full-refresh",
    "fully_refresh_incremental_tables_enabled",
    is_flag=True,
    help="Rebuild incremental tables from scratch.",
)
@click.option("--service-account", metavar="EMAIL", help="Run as this. [default: the repository's]")
@_with_profiling
def run_workflow(
    session: Session,
    deadline: float,
    profile: bool,
    repository: str,
    location: str | None,
    invocation: str | None,
    **options: Any,
) -> Build:
    """Run a Dataform workflow, and profile its tables.

    REPOSITORY is an id, with --location, or projects/P/locations/L/repositories/R. Give one of
    --workspace, --git, --release-config and --invocation. If some actions fail, the tables that
    were built are still profiled.
    """
    from profiler.cli.build.dataform import Repository

    name = resolve_name(session, repository, location, "repositories")
    if invocation:
        _reject_conflicting_options("--invocation", *options)
        invocation = resolve_child_name(name, "workflowInvocations", invocation)
        return Repository(session, name).wait_for_invocation(invocation, deadline)
    source = _parse_source(name, options)
    client = Repository(session, name)
    compilation, errors = client.compile_source(source)
    if errors:
        return Build("not_compiled", compilation, errors)
    config = {key: options[key] for key in _INVOCATION_OPTIONS}
    invocation = client.start_invocation(compilation, config)
    _print_attach_command(name, "--invocation", invocation)
    return client.wait_for_invocation(invocation, deadline)


@run_build.command("scheduled-query", epilog=EXIT_CODES_HELP)
@click.argument("query", metavar="CONFIG")
@click.option(
    "--table",
    "tables",
    multiple=True,
    metavar="TABLE",
    help="Profile this, not the destination. Repeatable.",
)
@click.option("--run", metavar="ID", help="Start nothing; attach to this run.")
@_with_profiling
def run_scheduled_query(
    session: Session,
    deadline: float,
    profile: bool,
    query: str,
    location: str | None,
    tables: tuple[str, ...],
    run: str | None,
) -> Build:
    """Run a scheduled query now, and profile its table.

    CONFIG is an id, with --location, or projects/P/locations/L/transferConfigs/C. A query that is
    DDL or DML has no destination, so name what it writes with --table.
    """
    from profiler.cli.build.scheduled_query import ScheduledQuery

    name = resolve_name(session, query, location, "transferConfigs")
    run = run and resolve_child_name(name, "runs", run)
    table_names = [parse_table_name(table, session.settings.project) for table in tables]
    client = ScheduledQuery(session, name, table_names if table_names or not profile else None)
    client.validate_config()
    if not run:
        run = client.start_run()
        _print_attach_command(name, "--run", run)
    return client.wait_for_run(run, deadline)


def _parse_source(repository: str, options: dict[str, Any]) -> dict[str, str]:
    source = {key: options[key] for key in _SOURCE_OPTIONS if options[key]}
    if len(source) != 1:
        raise click.UsageError("Give one of --workspace, --git, --release-config and --invocation.")
    for key, collection in (("workspace", "workspaces"), ("release_config", "releaseConfigs")):
        if key in source:
            source[key] = resolve_child_name(repository, collection, source[key])
    return source


def _list_passed_options() -> list[tuple[click.Option, tuple[Any, ...]]]:
    """Return each option that was passed on the command line, with its values."""
    context = click.get_current_context()
    return [
        (option, value if isinstance(value := context.params[option.name], tuple) else (value,))
        for option in context.command.params
        if isinstance(option, click.Option)
        and context.get_parameter_source(option.name) == ParameterSource.COMMANDLINE
    ]


def _reject_empty_options() -> None:
    """An unset variable in `--invocation "$ID"` must not start a build."""
    for option, values in _list_passed_options():
        if "" in values:
            raise click.UsageError(f"{option.opts[0]} is empty.")


def _reject_conflicting_options(flag: str, *names: str) -> None:
    for option, _ in _list_passed_options():
        if option.name in names:
            raise click.UsageError(f"{option.opts[0]} has no effect with {flag}.")


def _print_attach_command(parent: str, flag: str, run: str) -> None:
    """Print the command before waiting, because a killed process cannot print it later."""
    arguments = ["profiler", "build", click.get_current_context().command.name or "", parent]
    arguments += [flag, get_resource_id(run)]
    for option, values in _list_passed_options():
        if option.name not in (*_SOURCE_OPTIONS, *_INVOCATION_OPTIONS, "location"):
            for value in values:
                arguments += [option.opts[0]] if option.is_flag else [option.opts[0], str(value)]
    print_note("Started. To attach to this build again:")
    print_note(f"  {shlex.join(arguments)}")
