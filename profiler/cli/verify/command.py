"""`profiler verify`"""

import signal
import sys
from typing import Any

import click

from profiler.cli.checks import get_exit_code
from profiler.cli.doctor.command import account_option
from profiler.cli.output import print_note
from profiler.cli.session import ExitCode, Session, with_session
from profiler.errors import PermanentError


@click.command("verify")
@account_option("Build the table as this account. [default: from a function's SA_DATAFORM, or you]")
@click.option("--local", is_flag=True, help="Profile from this machine, even if deployed.")
@click.option(
    "--dataset-prefix",
    "prefix",
    default="profiler_verify",
    show_default=True,
    metavar="[PROJECT:]PREFIX",
    help="Of the scratch dataset's random name. DATASETS and the rules must include it.",
)
@click.option("--location", default="US", show_default=True, help="Of the scratch dataset.")
@click.option(
    "--job-project",
    metavar="ID",
    help="Run the scripts here, if the sinks omit $PROJECT_ID. [default: $PROJECT_ID]",
)
@click.option(
    "--timeout",
    type=click.IntRange(1, 120),
    default=15,
    metavar="MINUTES",
    help="How long to wait after each build, beyond the waits in the rules. [default: 15]",
)
@click.option("--yes", "-y", is_flag=True, help="Do not ask for confirmation.")
@with_session
def run_verify(session: Session, local: bool, timeout: int, yes: bool, **options: Any) -> ExitCode:
    """Test that a rebuild leads to a profile.

    Builds a tiny table twice in a scratch dataset, prints each stage with its time, and deletes
    what it created. With the variables that deploy.sh prints it tests the deployed function;
    without them it profiles from this machine. Exits with 1 on a problem.
    """
    from profiler.cli.doctor.deployment import Deployment
    from profiler.cli.verify import preflight
    from profiler.cli.verify.report import Report
    from profiler.cli.verify.smoke_test import SmokeTest

    session.cloud.credentials  # noqa: B018 (missing credentials fail before the first stage)
    deployment, is_deployed = Deployment(session), bool(session.settings.queues) and not local
    scratch = preflight.plan_scratch_dataset(deployment, is_deployed=is_deployed, **options)
    for line in preflight.describe_plan(deployment, scratch, is_deployed=is_deployed):
        print_note(line)
    if not yes:
        if not sys.stdin.isatty():
            raise PermanentError("Nothing was created. Pass --yes to continue.")
        click.confirm("Continue?", abort=True, err=True)
    report = Report(is_deployed=is_deployed, as_json=session.as_json)
    # A cancelled CI job sends SIGTERM, which must run the cleanup as Ctrl-C does.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        SmokeTest(deployment, scratch, report, timeout * 60).run_and_clean_up()
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    report.print_summary()
    return ExitCode.INTERRUPTED if report.is_interrupted else get_exit_code(report.checks)
