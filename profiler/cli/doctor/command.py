"""`profiler doctor`"""

import re
from collections.abc import Callable
from typing import Any

import click

from profiler.cli.calls.regions import region_option
from profiler.cli.checks import format_summary, get_exit_code, print_check
from profiler.cli.output import print_json, print_line
from profiler.cli.session import ExitCode, Session, with_session

_JSON_FIELDS = ("result", "finding", "fixes", "topic")


def account_option[F: Callable[..., Any]](help_text: str) -> Callable[[F], F]:
    def validate_account(_: click.Context, __: click.Parameter, account: str | None) -> str | None:
        # Impersonation puts `account` into a URL without escaping it.
        if account is not None and not re.fullmatch(r"[\w.+-]+@[\w.-]+", account, re.ASCII):
            raise click.BadParameter(f"expected a service account's address, got {account!r:.100}.")
        return account

    metavar = "SERVICE_ACCOUNT"
    return click.option(
        "--as", "account", metavar=metavar, callback=validate_account, help=help_text
    )


@click.command("doctor")
@click.argument("tables", nargs=-1)
@account_option("Test this account's permissions, by impersonating it, instead of your own.")
@click.option("--strict", is_flag=True, help="Exit with 1 also if a check could not run.")
@region_option
@with_session
def run_doctor(session: Session, tables: tuple[str, ...], strict: bool, **options: Any) -> ExitCode:
    """Find out why tables are not profiled.

    Checks the settings, the deployed function and its triggers, the state bucket, the
    permissions, the scans and their latest jobs, and changes nothing. It reads the same variables
    as the function; deploy.sh prints them. Permissions, scan creation and the rules are tested on
    TABLES: name some if access is granted by dataset or in other projects. Exits with 1 on a
    problem.
    """
    from profiler.cli.doctor.health_checks import run_all_checks

    checks = []
    for check in run_all_checks(session, tables, **options):
        checks.append(check)
        if not session.as_json:
            print_check(check)
    if session.as_json:
        print_json({"checks": [{key: getattr(c, key) for key in _JSON_FIELDS} for c in checks]})
    else:
        print_line(format_summary(checks))
    return get_exit_code(checks, strict=strict)
