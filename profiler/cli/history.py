"""`profiler history`"""

from functools import partial
from itertools import chain
from operator import itemgetter

import click
from msgspec import Struct
from rich.text import Text

from profiler import anomalies
from profiler.anomalies import RELATIVE_METRICS
from profiler.cli import anomaly_entries, number_formats
from profiler.cli.calls.workers import call_with_retry
from profiler.cli.output import (
    create_multiline_text,
    create_text,
    format_count,
    print_json,
    print_line,
    print_table,
)
from profiler.cli.profile_reader import ProfileReader, require_profile, values_option
from profiler.cli.selection import parse_table_name
from profiler.cli.session import ExitCode, Session, with_session
from profiler.cli.sparklines import render_sparkline
from profiler.model.anomalies import MetricName
from profiler.model.formatting import format_timestamp
from profiler.model.history import History
from profiler.model.names import TableName
from profiler.model.resources import Job

DEFAULT_BUILD_COUNT = 30

_DAY = 86400
_MAX_SPARKLINES = 12
_TITLES: dict[MetricName, str] = {
    "top_share": "share of the top value",
    "largest": "extreme value",
    "length": "mean length",
}


class Build(Struct, frozen=True):
    profiled_at: str | None  # None for an empty table, which gets no job
    job: str | None
    state: str
    rows: int | None = None
    sampling_percent: float | None = None
    changes: list[anomaly_entries.Entry] = []
    partition: str | None = None  # the only one that the job read; `rows` are then its rows


class Series(Struct, frozen=True):
    column: str | None
    figure: MetricName
    relative: bool  # the levels are shares of the largest
    levels: list[float | None]  # one for each build


class AcceptanceEntry(Struct, frozen=True):
    accepted_at: str
    reason: str
    columns: tuple[str, ...]


class Timeline(Struct):
    table: str
    scan: str | None = None
    builds: list[Build] = []  # oldest first
    series: list[Series] = []
    acceptances: list[AcceptanceEntry] = []
    hidden: str | None = None
    advice: str | None = None


@click.command()
@click.argument("table")
@click.option(
    "--days",
    type=click.IntRange(1, 36500),
    metavar="N",
    help=f"The builds of the last N days. [default: the last {DEFAULT_BUILD_COUNT} builds]",
)
@values_option
@with_session
def history(session: Session, table: str, days: int | None, values: bool) -> ExitCode:
    """List a table's builds, and what was flagged in each.

    Sparklines follow, of the rows and of the columns that moved. Exits with 1 if there is no
    build to show.
    """
    name = parse_table_name(table, session.settings.project)
    timeline = read_timeline(session, name, days, values=values)
    if session.as_json:
        print_json(timeline)
    else:
        print_timeline(timeline)
    return ExitCode.OK if timeline.builds else ExitCode.TABLES_NEED_ATTENTION


def read_timeline(session: Session, name: TableName, days: int | None, *, values: bool) -> Timeline:
    reader = ProfileReader.load(session, name)
    since = session.clock.now() - days * _DAY if days else None
    return call_with_retry(session, partial(_create_timeline, reader, since, values=values))


def _create_timeline(reader: ProfileReader, since: float | None, *, values: bool) -> Timeline:
    scan, history = reader.desired.scan, reader.table_plan.history
    timeline = Timeline(str(reader.table.name), str(scan.name) if scan else None)
    timeline.hidden = reader.hidden_reason
    if timeline.hidden:
        return timeline
    # Each row is a time, and an index into the history or a job that has no build there.
    rows: list[tuple[float, int | Job]] = [(b.created_at, i) for i, b in enumerate(history.builds)]
    jobs = reader.list_jobs()
    rows += [(job.created_at, job) for job in jobs if not job.has_succeeded]
    rows.sort(key=itemgetter(0))
    if not history.builds and (job := next((job for job in jobs if job.has_succeeded), None)):
        require_profile(reader.read_job(job.id))  # otherwise every build would pass for a good one
    shown = [row for at, row in rows if at >= (since or 0)][0 if since else -DEFAULT_BUILD_COUNT :]
    if not shown:
        latest_at = rows and format_timestamp(rows[-1][0])
        advice = f"Its latest job was at {latest_at}; pass more --days."
        timeline.advice = advice if rows else reader.get_advice()
        return timeline
    timeline.builds = [_describe_build(reader, history, row, values=values) for row in shown]
    flagged = (history.builds[row].anomalies for row in reversed(shown) if isinstance(row, int))
    charted: dict[tuple[str | None, MetricName], None] = {(None, "rows"): None}
    for anomaly in chain.from_iterable(flagged):
        if anomaly.column and anomaly.metric:
            columns = (anomaly.column, *anomaly.other_columns)
            charted |= dict.fromkeys((column, anomaly.metric) for column in columns)
    for column, metric in charted:
        levels = anomalies.get_metric_series(history, metric, column)
        selected = [levels[row] if isinstance(row, int) else None for row in shown]
        timeline.series.append(Series(column, metric, metric in RELATIVE_METRICS, selected))
    timeline.acceptances = [
        AcceptanceEntry(format_timestamp(entry.accepted_at), entry.reason, entry.columns)
        for entry in history.acceptances
        if entry.accepted_at >= rows[-len(shown)][0]
    ]
    return timeline


def _describe_build(
    reader: ProfileReader, history: History, row: int | Job, *, values: bool
) -> Build:
    if isinstance(row, Job):
        return Build(format_timestamp(row.created_at), row.id, row.state)
    build = history.builds[row]
    entries = reader.create_entries(build.anomalies, build.job_id, values=values)
    if not build.job_id:
        return Build(None, None, "EMPTY", 0, changes=entries)
    state = "SUCCEEDED_WITH_ERRORS" if build.is_partial else "SUCCEEDED"
    profiled_at = format_timestamp(build.created_at)
    return Build(
        profiled_at,
        build.job_id,
        state,
        build.row_count,
        build.sampling_percent,
        entries,
        build.partition or None,
    )


def print_timeline(timeline: Timeline) -> None:
    print_line(create_text(timeline.table, "bold"))
    if timeline.hidden:
        print_line(f"Its metrics are hidden. {timeline.hidden}")
        return
    if not timeline.builds:
        print_line(f"There is no build to show. {timeline.advice}")
        return
    print_table(
        ("Profiled", ">Rows", "Flagged"),
        ((b.profiled_at or "empty", _format_rows(b), _format_remarks(b)) for b in timeline.builds),
    )
    if any((b.sampling_percent or 100) < 100 and not b.partition for b in timeline.builds):
        print_line(
            "Where a job read a sample, the rows are the whole table's, and may be an estimate."
        )
    for entry in timeline.acceptances:
        print_line(create_text(f"Accepted at {entry.accepted_at}: ", "green"), entry.reason)
    print_line()
    print_table(
        ("Metric", "Oldest first", "Range"),
        map(_format_chart_row, timeline.series[:_MAX_SPARKLINES]),
    )
    if more := timeline.series[_MAX_SPARKLINES:]:
        print_line(f"--json has {format_count(len(more), 'more metric')}.")


def _format_rows(build: Build) -> str:
    rows = number_formats.format_integer(build.rows)
    return f"{rows} in partition {build.partition}" if build.partition else rows


def _format_remarks(build: Build) -> Text:
    if build.rows is None:
        return create_text(f"no profile: the job is {build.state}", "dim")
    return create_multiline_text(map(anomaly_entries.format_entry, build.changes), "yellow")


def _format_chart_row(series: Series) -> tuple[str, Text, str]:
    title = _TITLES.get(series.figure, series.figure)
    known = [level for level in series.levels if level is not None]
    format_level = (
        number_formats.format_integer
        if series.figure in ("rows", "distinct")
        else number_formats.format_percent
    )
    ends = dict.fromkeys(
        (format_level(min(known, default=None)), format_level(max(known, default=None)))
    )
    return (
        f"{series.column}: {title}" if series.column else title,
        create_text(render_sparkline(series.levels), "blue"),
        " to ".join(ends) + (" of its peak" if series.relative else ""),
    )
