"""Profiles the tables of a finished build, prints the report and determines the exit code."""

from collections import defaultdict
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from profiler.cli import gate
from profiler.cli.output import create_text, format_count, print_json, print_line
from profiler.cli.runner import get_exit_code, print_outcomes, run_tasks
from profiler.cli.selection import format_short_name
from profiler.cli.session import ExitCode, Session
from profiler.first_tasks import create_write_tasks
from profiler.model.names import TableName
from profiler.model.outcomes import Outcome, ReasonCode
from profiler.model.tasks import CommandOptions, ProfileRequest
from profiler.model.writes import Write

type State = Literal["succeeded", "failed", "cancelled", "not_compiled", "unfinished"]

_HEADLINES: dict[State, str] = {
    "succeeded": "The build succeeded",
    "failed": "The build failed",
    "cancelled": "The build was cancelled",
    "not_compiled": "The project does not compile, so nothing was built",
    "unfinished": "The time ran out before the build was seen to end. It was not cancelled",
}
_MISSING_TABLE_REASON = "There is no such table. Name the one that the query writes with --table."


class Problem(Struct, frozen=True):
    where: str  # a file, an action or a run
    message: str


class Build(Struct, frozen=True):
    state: State
    name: str
    problems: list[Problem] = []
    # Each table that was built, with a time by which its write had ended.
    tables: dict[TableName, float] = {}
    # The reason why `tables` is incomplete, if it is. The omitted tables are not profiled.
    tables_unknown: str = ""
    # The names in `tables` are user input or inferred, so a missing table is an error.
    tables_assumed: bool = False


def finish_build(
    session: Session, build: Build, deadline: float, *, profile: bool, fail_on_change: bool
) -> ExitCode:
    if not session.as_json:
        _print_build(build, session.settings.project)
    outcomes = _profile_tables(session, build, deadline) if profile and build.tables else []
    gate_result = gate.check_gate(session, outcomes) if fail_on_change else None
    if session.as_json:
        tables = sorted(map(str, build.tables))
        summary = {"state": build.state, "name": build.name, "problems": build.problems}
        summary |= {"tables": tables, "tables_unknown": build.tables_unknown}
        entries = [outcome.to_log_entry() for outcome in outcomes]
        print_json({"build": summary, "outcomes": entries, "gate": gate_result})
    else:
        print_outcomes(outcomes, session.settings.project)
        if gate_result:
            gate_result.print_result(outcomes, session.settings.project)
    if build.state != "succeeded":
        return ExitCode.BUILD_FAILED
    exit_code = (
        ExitCode.TABLES_NEED_ATTENTION
        if profile and build.tables_unknown
        else get_exit_code(outcomes)
    )
    return gate_result.get_exit_code(exit_code) if gate_result else exit_code


def _profile_tables(session: Session, build: Build, deadline: float) -> list[Outcome]:
    now, tasks = session.clock.now(), []
    for name, ended_at in build.tables.items():
        request = ProfileRequest(includes_all_changes=True, may_create_scan=True)
        options = CommandOptions(request=request, reports_existing_job=True)
        tasks += create_write_tasks(name, Write(ended_at), session.rules, now, options)
    outcomes = run_tasks(session, tasks, deadline)
    return [
        replace(outcome, result="failed", severity="ERROR", reason=_MISSING_TABLE_REASON)
        if build.tables_assumed and outcome.reason_code is ReasonCode.TABLE_GONE
        else outcome
        for outcome in outcomes
    ]


def _print_build(build: Build, project: str) -> None:
    messages_by_location = defaultdict(list)
    for problem in build.problems:
        messages_by_location[format_short_name(problem.where, project)].append(problem.message)
    for location, messages in sorted(messages_by_location.items()):
        print_line(create_text(location, "red"))
        for line in "\n".join(messages).splitlines():
            print_line(line, indent=2)
    suffix = f", and wrote {format_count(len(build.tables), 'table')}" if build.tables else ""
    print_line(
        create_text(
            f"{_HEADLINES[build.state]}{suffix}.", "" if build.state == "succeeded" else "red"
        )
    )
    if build.tables_unknown:
        advice = "Attach to the build again, or run `profiler sync`."
        print_line(
            create_text("Not all of its tables are known. ", "yellow"),
            f"{build.tables_unknown} {advice}",
        )
