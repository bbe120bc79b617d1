"""Pairs the tables of two datasets by name, and compares each pair."""

from profiler.cli.calls.workers import map_concurrently
from profiler.cli.diff.operands import Operand
from profiler.cli.diff.results import DatasetDiff, TableDiff
from profiler.cli.diff.tables import Side, compare_tables
from profiler.cli.selection import TablePattern, select_tables
from profiler.cli.session import Session
from profiler.context import Context
from profiler.errors import PermanentError
from profiler.model.names import TableName
from profiler.model.outcomes import ReasonCode
from profiler.planning.actions import Stop

_EXCLUSION_CODES = (ReasonCode.DISABLED, ReasonCode.PROTECTED)


def compare_datasets(
    session: Session, a: TablePattern, b: TablePattern, *, values: bool
) -> DatasetDiff:
    context = session.create_context(lists_once=True)
    tables_a, tables_b = _list_tables(session, a), _list_tables(session, b)

    def compare_pair(name: str) -> TableDiff:
        if name not in tables_a or name not in tables_b:
            return TableDiff(name, "only_in_a" if name in tables_a else "only_in_b")
        try:
            return _compare_pair(context, tables_a[name], tables_b[name], values=values)
        except PermanentError as error:
            if error.status == "UNAUTHENTICATED":
                raise
            return TableDiff(name, "unjudged", str(error))

    diffs = map_concurrently(session, "Comparing tables", sorted(tables_a | tables_b), compare_pair)
    return DatasetDiff(f"{a.project}.{a.dataset}", f"{b.project}.{b.dataset}", diffs)


def _list_tables(session: Session, dataset: TablePattern) -> dict[str, TableName]:
    selection = select_tables(session, [str(dataset)])
    if reason := next(iter(selection.unreadable.values()), None):
        raise PermanentError(reason)
    return {name.table: name for name in selection.tables if not name.is_temporary}


def _compare_pair(
    context: Context, name_a: TableName, name_b: TableName, *, values: bool
) -> TableDiff:
    a, b = Side(context, Operand(name_a)), Side(context, Operand(name_b))
    if skip := _find_skip(a, (*_EXCLUSION_CODES, ReasonCode.NOT_ELIGIBLE)):
        return TableDiff(name_a.table, "skipped", f"In A: {skip.reason}")
    # `enabled = false` for all development datasets must not make the gate pass.
    if reason := context.rules.get_skip_reason(name_b):
        return TableDiff(name_b.table, "unjudged", f"In B: {reason}")
    if skip := _find_skip(b, _EXCLUSION_CODES):
        return TableDiff(name_b.table, "skipped", f"In B: {skip.reason}")
    return compare_tables(a, b, values=values)


def _find_skip(side: Side, codes: tuple[ReasonCode, ...]) -> Stop | None:
    stops = (side.desired.skip, side.table_plan.plan.next_action)
    return next((stop for stop in stops if isinstance(stop, Stop) and stop.code in codes), None)
