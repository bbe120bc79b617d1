"""`profiler show`"""

import click
from msgspec import Struct
from rich.text import Text

from profiler.cli import anomaly_entries, number_formats
from profiler.cli.calls.workers import call_with_retry
from profiler.cli.output import create_text, print_json, print_line, print_table
from profiler.cli.profile_reader import (
    ProfileReader,
    ShownColumn,
    get_sampling_percent,
    require_profile,
)
from profiler.cli.selection import parse_table_name
from profiler.cli.session import ExitCode, Session, with_session
from profiler.cli.table_plans import TablePlan
from profiler.model.formatting import format_timestamp
from profiler.model.names import TableName
from profiler.planning.row_filters import split_row_filter

_BAR_WIDTH = 10


class JobProblem(Struct, frozen=True):
    """A latest job whose state is not SUCCEEDED."""

    kind: str
    state: str
    message: str | None  # it may quote cell values


class ShownProfile(Struct):
    table: str
    trouble: list[JobProblem] = []
    scan: str | None = None
    job: str | None = None
    profiled_at: str | None = None
    stale: bool = False
    rows_scanned: int = 0
    sampling_percent: float = 100
    partition: str | None = None  # the only one that the profile covers
    columns: list[ShownColumn] = []
    left_out: list[str] = []
    changes: list[anomaly_entries.Entry] = []
    broken_rules: tuple[str, ...] = ()
    hidden: str | None = None
    advice: str | None = None


@click.command()
@click.argument("table")
@click.option(
    "--values", is_flag=True, help="Also print cell values: ranges, top values, and job messages."
)
@with_session
def show(session: Session, table: str, values: bool) -> ExitCode:
    """Print a table's latest profile, and what is flagged in it.

    TABLE is dataset.table, project.dataset.table or project:dataset.table. Exits with 1 if the
    table has no profile that may be shown.
    """
    name = parse_table_name(table, session.settings.project)
    shown = read_profile(session, name, values=values)
    if session.as_json:
        print_json(shown)
    else:
        print_profile(shown, values=values)
    return ExitCode.OK if shown.job and not shown.hidden else ExitCode.TABLES_NEED_ATTENTION


def read_profile(session: Session, name: TableName, *, values: bool) -> ShownProfile:
    reader = ProfileReader.load(session, name)
    return call_with_retry(session, lambda: _describe_profile(session, reader, values=values))


def _describe_profile(session: Session, reader: ProfileReader, *, values: bool) -> ShownProfile:
    name, desired = reader.table.name, reader.desired
    shown = ShownProfile(str(name), left_out=list(desired.exclusions), hidden=reader.hidden_reason)
    shown.trouble = _find_job_problems(reader, reader.table_plan, values=values)
    if session.rules.get_rule(name).quality:
        quality = TablePlan(session.create_context(), name, "quality")
        shown.trouble += _find_job_problems(reader, quality, values=values)
        shown.broken_rules = quality.get_broken_rules()
    if latest := desired.latest_successful_job:
        shown.scan, shown.job = str(desired.scan_name), latest.id
        shown.profiled_at = format_timestamp(latest.created_at)
        shown.stale = reader.is_stale(latest.created_at)
        open_anomalies = reader.table_plan.get_open_anomalies()
        shown.changes = reader.create_entries(open_anomalies, latest.id, values=values)
    if shown.hidden:
        return shown
    if shown.stale or not latest:
        shown.advice = reader.get_advice()
    if latest and (job := reader.read_job(latest.id)):
        profile = require_profile(job)
        shown.rows_scanned, shown.sampling_percent = profile.row_count, get_sampling_percent(job)
        period, _ = split_row_filter(job.spec.row_filter if job.spec else "")
        shown.partition = period.name if period else None
        columns = reader.select_columns(profile)
        shown.columns = [
            ShownColumn.from_profile(c, profile.row_count, values=values) for c in columns
        ]
    return shown


def _find_job_problems(
    reader: ProfileReader, table_plan: TablePlan, *, values: bool
) -> list[JobProblem]:
    desired = table_plan.desired
    if not (desired and desired.jobs) or (latest := desired.jobs[0]).state == "SUCCEEDED":
        return []
    may_show_message = values and not (
        reader.hidden_reason or any(map(reader.is_hidden, latest.columns or ()))
    )
    job = table_plan.resources.get_job(desired.scan_name, latest.id) if may_show_message else None
    return [JobProblem(table_plan.kind, latest.state, job.message if job else None)]


def print_profile(shown: ShownProfile, *, values: bool = False) -> None:
    print_line(create_text(shown.table, "bold"))
    for problem in shown.trouble:
        suffix = f": {problem.message}" if problem.message else "."
        print_line(
            create_text(f"The latest {problem.kind} job is {problem.state}{suffix}", "yellow")
        )
    if shown.hidden:
        print_line(f"Its metrics are hidden. {shown.hidden}")
    elif not shown.job:
        print_line(f"It has no profile yet. {shown.advice}")
    else:
        _print_metrics(shown, values=values)
    if lines := anomaly_entries.format_result(
        anomaly_entries.DetectionResult(shown.changes, shown.broken_rules)
    ):
        print_line()
        for line in lines:
            print_line(line)


def _print_metrics(shown: ShownProfile, *, values: bool) -> None:
    rows = number_formats.format_scanned_rows(shown.rows_scanned, shown.sampling_percent)
    scope = f" of the partition {shown.partition}" if shown.partition else ""
    print_line(f"{rows}{scope}, profiled at {shown.profiled_at}")
    if shown.stale:
        print_line(f"The table has changed since. {shown.advice}")
    print_line()
    print_table(
        ("Column", "Type", "Null", ">Distinct"),
        (
            (
                c.name,
                c.type,
                _render_null_bar(c.null_ratio),
                number_formats.format_integer(c.distinct_count),
            )
            for c in shown.columns
        ),
    )
    if values:
        print_line()
        print_table(
            ("Column", "Range", "Top values"),
            (
                (c.name, number_formats.format_value_range(c), number_formats.format_top_values(c))
                for c in shown.columns
            ),
        )
    if shown.left_out:
        print_line(f"Excluded: {', '.join(shown.left_out)}")


def _render_null_bar(ratio: float | None) -> Text:
    if ratio is None:
        return create_text("-", "dim")
    filled_width = round(ratio * _BAR_WIDTH)
    padding = ("·" * (_BAR_WIDTH - filled_width), "dim")
    return Text.assemble(
        ("█" * filled_width, "red"), padding, f"\xa0{number_formats.format_percent(ratio):\xa0>6}"
    )
