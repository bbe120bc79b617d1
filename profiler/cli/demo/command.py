"""`profiler demo`"""

import signal
from pathlib import Path

import click


@click.command("demo")
@click.option(
    "--output",
    default="profiler-demo.html",
    show_default=True,
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The HTML report to write or replace.",
)
def run_demo(output: Path) -> None:
    """Watch the function work, with no Google Cloud.

    It starts the sandbox and the real function, rebuilds a few tables, and stops both again.
    """
    from profiler.cli.demo.steps import run_steps

    # So that the function's process is stopped too, however this one is asked to end.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    run_steps(output)
