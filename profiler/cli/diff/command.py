"""`profiler diff`"""

from functools import partial

import click

from profiler.cli.calls.workers import call_with_retry
from profiler.cli.diff import markdown, terminal
from profiler.cli.diff.datasets import compare_datasets
from profiler.cli.diff.operands import Operand, parse_datasets, parse_operands
from profiler.cli.diff.results import DatasetDiff, TableDiff
from profiler.cli.diff.tables import MissingProfileError, Side, compare_tables
from profiler.cli.output import print_json
from profiler.cli.profile_reader import values_option
from profiler.cli.session import ExitCode, Session, with_session

_OPERANDS_HELP = """\b
A and B are two datasets, or two tables with an optional date (in UTC):
  profiler diff shop shop_ci_42 --markdown --fail-on-change
  profiler diff shop.orders shop_dev.orders
  profiler diff shop.orders@2027-01-31 shop.orders
  profiler diff shop.orders@2027-01-31 @2027-02-01T03:00"""


@click.command(epilog=_OPERANDS_HELP)
@click.argument("a")
@click.argument("b")
@click.option("--markdown", "as_markdown", is_flag=True, help="Print a pull request comment.")
@click.option("--fail-on-change", is_flag=True, help="Exit with 4 if B has an anomaly.")
@values_option
@with_session
def diff(
    session: Session, a: str, b: str, as_markdown: bool, fail_on_change: bool, values: bool
) -> ExitCode:
    """Compare two datasets or two tables.

    Tables are paired by name. Each table of B is judged against the history of its counterpart in
    A, under the rule of that counterpart. A column that is protected in either table is hidden in
    both. Exits with 1 if a table has no current profile yet; for two tables, only with
    --fail-on-change.
    """
    if as_markdown and session.as_json:
        raise click.UsageError("Give --markdown or --json, not both.")
    result: DatasetDiff | TableDiff
    if datasets := parse_datasets(a, b, session.settings.project):
        result = compare_datasets(session, *datasets, values=values)
    else:
        operands = parse_operands(a, b, session.settings.project)
        compare = partial(_compare_operands, session, *operands, values=values)
        try:
            result = call_with_retry(session, compare)
        except MissingProfileError as error:
            if not fail_on_change:
                raise
            result = TableDiff(operands[1].table.table, "unjudged", str(error))
    if session.as_json:
        print_json(result)
    elif as_markdown:
        click.echo(markdown.render_comment(result, values=values))
    else:
        terminal.print_diff(result, values=values)
    return _get_exit_code(result, fail_on_change=fail_on_change)


def _compare_operands(session: Session, a: Operand, b: Operand, *, values: bool) -> TableDiff:
    context = session.create_context()
    return compare_tables(Side(context, a), Side(context, b), values=values)


def _get_exit_code(result: DatasetDiff | TableDiff, *, fail_on_change: bool) -> ExitCode:
    states = result.count_states() if isinstance(result, DatasetDiff) else [result.state]
    if fail_on_change and "anomalous" in states:
        return ExitCode.CHANGED
    if "unjudged" in states and (fail_on_change or isinstance(result, DatasetDiff)):
        return ExitCode.TABLES_NEED_ATTENTION
    return ExitCode.OK
