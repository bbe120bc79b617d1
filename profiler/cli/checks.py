"""The check model and the renderer that `doctor` and `verify` share."""

from collections.abc import Sequence
from typing import Literal

import click
from msgspec import Struct

from profiler.cli.output import (
    create_status_text,
    escape_control_characters,
    format_count,
    print_line,
    print_note,
    print_status_line,
)
from profiler.cli.session import ExitCode

type Result = Literal["ok", "warning", "problem", "unchecked"]

_INDENT = 10


class Check(Struct, frozen=True):
    result: Result
    finding: str
    fixes: Sequence[str] = ()  # shell commands
    details: Sequence[str] = ()  # further lines of text
    topic: str = ""  # in `verify`, the name of a stage or an assumption
    seconds: float | None = None


def print_check(check: Check, prefix: str = "", *, to_stderr: bool = False) -> None:
    if to_stderr:
        print_note(f"{check.result:{_INDENT}}{prefix}{check.finding}")
    else:
        print_status_line(create_status_text(check.result), prefix + check.finding)
    for detail in check.details:
        print_note(" " * _INDENT + detail) if to_stderr else print_line(detail, indent=_INDENT)
    for command in check.fixes:  # not wrapped, so that it can be copied
        click.echo(" " * _INDENT + f"$ {escape_control_characters(command)}", err=to_stderr)


def format_summary(checks: Sequence[Check]) -> str:
    results = [check.result for check in checks]
    summary = f"{format_count(results.count('problem'), 'problem')} found"
    if unchecked_count := results.count("unchecked"):
        conjunction = "and" if "problem" in results else "but"
        summary += f", {conjunction} {format_count(unchecked_count, 'check')} could not run"
    return f"{summary}."


def get_exit_code(checks: Sequence[Check], *, strict: bool = False) -> ExitCode:
    failures = ("problem", "unchecked") if strict else ("problem",)
    has_failed = any(check.result in failures for check in checks)
    return ExitCode.TABLES_NEED_ATTENTION if has_failed else ExitCode.OK
