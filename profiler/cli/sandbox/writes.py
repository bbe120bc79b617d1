"""The subcommands of `profiler sandbox`, which write its tables."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from profiler.cli.output import print_note
from profiler.cli.sandbox.client import DEFAULT_PORT, EntrySender, SandboxTable, encode_file
from profiler.clock import Clock

# Longer than settle_seconds, so that the function's wait for the script is observable.
_DEFAULT_DELAY_SECONDS = 15

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_SECONDS = click.IntRange(0, 3600)
_endpoint_option = click.option(
    "--endpoint",
    envvar="PROFILER_ENDPOINT",
    default=f"http://127.0.0.1:{DEFAULT_PORT}",
    metavar="URL",
    help=f"The running sandbox. [default: $PROFILER_ENDPOINT, or port {DEFAULT_PORT}]",
)
_tag_option = click.option(
    "--tag", "tags", multiple=True, metavar="COLUMN", help="Set a policy tag on this column."
)
_account_option = click.option(
    "--account", metavar="E-MAIL", help="The account of the write. [default: Dataform's account]"
)
_post_option = click.option(
    "--post", "url", metavar="URL", help="Post the entries to the function at this URL instead."
)


def _add_csv_options(command: Callable[..., None]) -> Callable[..., None]:
    skip = click.option(
        "--skip",
        type=click.IntRange(0, 10**6),
        default=0,
        metavar="LINES",
        help="The number of lines before a CSV file's header line.",
    )
    decimal = click.option(
        "--decimal",
        type=click.Choice(".,"),
        help="A CSV file's decimal separator: , for 1.234,5 and . for 1,234.5.",
    )
    return skip(decimal(command))


@click.command("load")
@click.argument("table")
@click.argument("file", type=_FILE)
@click.option("--location", default="US", show_default=True, help="The location of a new dataset.")
@_tag_option
@_add_csv_options
@_endpoint_option
def load_table(
    table: str, file: Path, location: str, tags: tuple[str, ...], endpoint: str, **csv_options: Any
) -> None:
    """Create a table from a CSV or Parquet FILE.

    Its modification time is set to a day ago, so its first profile does not wait for tags.
    """
    target = SandboxTable(endpoint, table)
    target.send_request("load", file=encode_file(file, **csv_options), location=location, tags=tags)


@click.command("append")
@click.argument("table")
@click.argument("file", type=_FILE)
@_account_option
@_post_option
@_add_csv_options
@_endpoint_option
def append_rows(
    table: str, file: Path, account: str | None, url: str | None, endpoint: str, **csv_options: Any
) -> None:
    """Append a FILE's rows with a MERGE, and print the audit entries.

    The table keeps its labels. The function profiles it only if the rule key `on` contains
    "incremental".
    """
    target, sender = SandboxTable(endpoint, table), EntrySender(url)
    sender.send(
        target.send_request("append", file=encode_file(file, **csv_options), account=account)[
            "entries"
        ]
    )
    sender.wait_for_responses()


@click.command("row-policy")
@click.argument("table")
@click.option("--drop", is_flag=True, help="Remove the policy.")
@_endpoint_option
def set_row_policy(table: str, drop: bool, endpoint: str) -> None:
    """Add a row access policy to a table. The next rebuild drops it."""
    target = SandboxTable(endpoint, table)
    target.send_request("row-policy", present=not drop)
    print_note(f"{target.name} has {'no' if drop else 'a'} row access policy.")


@click.command("rebuild")
@click.argument("table")
@click.option("--file", type=_FILE, help="New rows, as CSV or Parquet. [default: the same rows]")
@click.option(
    "--post-operation", type=_FILE, help="The script's last statement inserts this file's rows."
)
@click.option("--row-policy", is_flag=True, help="The script ends by creating a row access policy.")
@click.option(
    "--script-seconds",
    type=_SECONDS,
    metavar="N",
    help=f"The script's duration. [default: 0, or {_DEFAULT_DELAY_SECONDS} with --post-operation]",
)
@_tag_option
@click.option(
    "--tag-seconds",
    type=_SECONDS,
    metavar="N",
    help=f"The tags' delay after the script. [default: 0, or {_DEFAULT_DELAY_SECONDS} with --tag]",
)
@_account_option
@_post_option
@_add_csv_options
@_endpoint_option
def rebuild_table(
    table: str,
    file: Path | None,
    post_operation: Path | None,
    row_policy: bool,
    script_seconds: int | None,
    tags: tuple[str, ...],
    tag_seconds: int | None,
    account: str | None,
    url: str | None,
    endpoint: str,
    **csv_options: Any,
) -> None:
    """Replace a table as Dataform would, and print the audit entries.

    A script replaces the table, which drops its labels, and runs the post-operation. Then the
    table's previous policy tags and those of --tag are set. Ctrl-C during the script makes it fail,
    and no tags are set.
    """
    if script_seconds is None:
        script_seconds = _DEFAULT_DELAY_SECONDS if post_operation else 0
    if tag_seconds is None:
        tag_seconds = _DEFAULT_DELAY_SECONDS if tags else 0
    target, sender = SandboxTable(endpoint, table), EntrySender(url)
    files = {
        "file": encode_file(file, **csv_options),
        "post_operation": encode_file(post_operation, **csv_options),
    }
    defers_tags = bool(script_seconds or tag_seconds)
    begin_response = target.send_request(
        "begin-build", **files, tags=tags, defers_tags=defers_tags, account=account
    )
    has_failed = True
    try:
        print_note(f"{target.name} is replaced.")
        sender.send(begin_response["entries"])
        _announce_and_sleep(script_seconds, "The script ends")
        has_failed = False
    finally:
        # The function would poll an unfinished script for a day.
        end_response = target.send_request(
            "end-script", build=begin_response["build"], failed=has_failed, row_policy=row_policy
        )
    sender.send(end_response["entries"])
    if defers_tags:
        _announce_and_sleep(tag_seconds, "The script has ended. The tags are set")
        tagged_columns = target.send_request("set-tags", build=begin_response["build"])["columns"]
        print_note(f"The build is done. Tagged: {', '.join(tagged_columns) or 'no column'}.")
    sender.wait_for_responses()


def _announce_and_sleep(seconds: int, event: str) -> None:
    if seconds:
        print_note(f"{event} in {seconds} s.")
        clock = click.get_current_context().find_object(Clock) or Clock()
        clock.sleep_until(clock.now() + seconds)
