"""The command line. It uses the same planner as the function, and is not deployed."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import click

from profiler.cli import accept, forget, history, incidents, plan, prune, show, status, sync
from profiler.cli.build.command import run_build
from profiler.cli.demo.command import run_demo
from profiler.cli.diff.command import diff
from profiler.cli.doctor.command import run_doctor
from profiler.cli.output import escape_control_characters
from profiler.cli.replay.command import replay
from profiler.cli.report.command import report
from profiler.cli.sandbox.command import run_sandbox
from profiler.cli.session import ExitCode
from profiler.cli.verify.command import run_verify
from profiler.errors import ProfilerError

_CANNOT_WRITE = (errno.EPIPE, errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)


class _Commands(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _print_errors_in_one_line(ctx):  # --help and --version print from here
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _print_errors_in_one_line(ctx):
            return super().invoke(ctx)


@contextmanager
def _print_errors_in_one_line(context: click.Context) -> Iterator[None]:
    code = ExitCode.CANNOT_WORK
    try:
        yield
        return
    except ProfilerError as error:
        message = f"Error: {escape_control_characters(str(error))}"
    except KeyboardInterrupt:
        message = "\nInterrupted. What has started goes on; it is safe to run again."
        code = ExitCode.INTERRUPTED
    except OSError as error:
        if error.errno not in _CANNOT_WRITE:
            raise
        message = f"Error: Cannot write the output: {error.strerror}."
    with suppress(OSError):
        click.echo(message, err=True)
    context.exit(code)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="dataform-profiler")
def cli() -> None:
    """Keep Dataplex data profiles fresh and published.

    Set PROJECT_ID to the project that holds the scans. Start with `profiler plan DATASET`, which
    writes nothing, or with `profiler demo`, which needs no Google Cloud.
    """


for _command in (
    run_build,
    accept.run_accept,
    run_demo,
    diff,
    run_doctor,
    forget.forget,
    history.history,
    incidents.list_incidents,
    plan.plan,
    prune.prune,
    replay,
    report,
    run_sandbox,
    show.show,
    status.show_status,
    sync.sync,
    run_verify,
):
    cli.add_command(_command)
