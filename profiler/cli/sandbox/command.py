"""`profiler sandbox`"""

import shlex
import signal
import threading
from contextlib import suppress

import click

from profiler.cli.output import print_note
from profiler.cli.sandbox import writes
from profiler.cli.sandbox.client import DEFAULT_PORT
from profiler.errors import PermanentError


@click.group("sandbox", invoke_without_command=True)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=DEFAULT_PORT,
    show_default=True,
    help="The port to listen on.",
)
@click.option(
    "--job-seconds",
    type=click.FloatRange(0),
    default=3,
    show_default=True,
    help="The duration of a scan job.",
)
@click.option(
    "--contrary", is_flag=True, help="Use the alternative for each undocumented API behaviour."
)
@click.pass_context
def run_sandbox(context: click.Context, port: int, job_seconds: float, contrary: bool) -> None:
    """Run a local emulator of the Google APIs.

    It listens on the loopback address only, starts with three sample tables, and prints the
    environment variables that connect other commands to it. No data persists after it stops.
    """
    if context.invoked_subcommand:
        return
    from profiler.sandbox import Sandbox, samples
    from profiler.sandbox.behaviour import CONTRARY, Timing
    from profiler.sandbox.local_function import create_environ
    from profiler.sandbox.manual_writes import INITIAL_TABLE_AGE_SECONDS

    timing = Timing(job_seconds=lambda: job_seconds)
    try:
        sandbox = Sandbox(port, api_behaviour=CONTRARY if contrary else None, timing=timing)
    except OSError as error:
        raise PermanentError(f"Cannot listen on port {port}: {error.strerror}.") from error
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with sandbox, suppress(KeyboardInterrupt):
        with sandbox.lock:
            samples.create_tables(sandbox.bigquery)
            for table in sandbox.bigquery.tables:
                sandbox.bigquery.backdate(table, INITIAL_TABLE_AGE_SECONDS)
        print_note(f"Serving {', '.join(map(str, sandbox.bigquery.tables))}. Ctrl-C stops it.")
        for name, value in create_environ(sandbox.url).items():
            click.echo(f"export {name}={shlex.quote(value)}")
        threading.Event().wait()


for _command in (
    writes.append_rows,
    writes.load_table,
    writes.rebuild_table,
    writes.set_row_policy,
):
    run_sandbox.add_command(_command)
