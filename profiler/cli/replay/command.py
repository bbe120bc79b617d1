"""`profiler replay`"""

from functools import partial
from pathlib import Path

import click
from msgspec.structs import replace

from profiler.cli.output import escape_control_characters, print_json, print_line
from profiler.cli.replay.entry_files import FilterResult, filter_file
from profiler.cli.runner import get_exit_code, print_outcomes, replay_writes
from profiler.cli.session import ExitCode, Session, defaults_option, with_session
from profiler.events import Accepted, filter_entry
from profiler.model.names import TableName
from profiler.model.outcomes import Outcome
from profiler.model.writes import Write


@click.command()
@click.argument("files", nargs=-1, required=True)
@click.option(
    "--dry-run", is_flag=True, help="Only print the filter's results. Needs no credentials."
)
@defaults_option
@with_session
def replay(session: Session, files: tuple[str, ...], dry_run: bool, defaults: bool) -> ExitCode:
    """Handle saved audit entries as the function would.

    A file contains a log entry, a structured CloudEvent, a log sink's Pub/Sub message, JSON Lines,
    or the array that `gcloud logging read --format=json` prints; "-" is standard input.
    Needs SA_DATAFORM.
    """
    session.required_variables = ("SA_DATAFORM",) if dry_run else ("PROJECT_ID", "SA_DATAFORM")
    apply_filter = partial(filter_entry, settings=session.settings, rules=session.rules)
    if not dry_run:
        session.announce_rules(may_be_missing=defaults)
    # All files are parsed first, so that an invalid file stops the command before any write.
    entries = [
        (file, entry_number, result)
        for file in files
        for entry_number, result in enumerate(
            filter_file(Path("/dev/stdin" if file == "-" else file), apply_filter), 1
        )
    ]
    writes = [result for _, _, result in entries if isinstance(result, Accepted)]
    rows = [
        {"file": file, "entry": entry_number} | _describe_result(result)
        for file, entry_number, result in entries
    ]
    if not session.as_json:
        if rows:
            click.echo("\n".join(map(_format_row, rows)))
        print_line(f"{len(writes):,} accepted, {len(entries) - len(writes):,} ignored.")
    outcomes = [] if dry_run or not writes else _replay_latest_writes(session, writes)
    if session.as_json:
        print_json({"entries": rows, "outcomes": [outcome.to_log_entry() for outcome in outcomes]})
    else:
        print_outcomes(outcomes, session.settings.project)
    return get_exit_code(outcomes)


def _replay_latest_writes(session: Session, writes: list[Accepted]) -> list[Outcome]:
    session.cloud.credentials  # noqa: B018 (missing credentials are one error, not one per table)
    latest_writes: dict[TableName, Write] = {}
    for accepted in sorted(writes, key=lambda accepted: accepted.write.ended_at):
        # The last write represents the earlier ones, so it counts even if its CREATE changed
        # nothing.
        write = accepted.write
        is_only_write = latest_writes.get(accepted.table, write) == write
        latest_writes[accepted.table] = (
            write if is_only_write else replace(write, create_statement=None)
        )
    return replay_writes(session, latest_writes)


def _describe_result(result: FilterResult) -> dict[str, object]:
    table = result.table and str(result.table)
    if isinstance(result, Accepted):
        return {"verdict": "accepted", "table": table, "reason": result.write.kind}
    account = f" ({result.account})" if result.account else ""
    return {"verdict": "ignored", "table": table, "reason": result.reason + account}


def _format_row(row: dict[str, object]) -> str:
    table = f"{row['table']}: " if row["table"] else ""
    return escape_control_characters(
        f"{row['file']}:{row['entry']}  {row['verdict']:8}  {table}{row['reason']}"
    )
