"""The arguments of `diff`: two datasets, or two tables with an optional date each."""

import re
from datetime import UTC, datetime

from msgspec import Struct

from profiler.cli.selection import TablePattern, parse_table_name
from profiler.errors import PermanentError
from profiler.model.names import TableName

_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d)?(?:Z|[+-]\d\d:\d\d)?)?", re.ASCII)


class Operand(Struct, frozen=True):
    table: TableName
    date_text: str = ""
    created_before: float | None = None  # None selects the latest job


def parse_datasets(a: str, b: str, project: str) -> tuple[TablePattern, TablePattern] | None:
    """Return None unless both `a` and `b` name a whole dataset."""
    if not (a and b) or "@" in a + b:
        return None
    patterns = TablePattern.parse(a, project), TablePattern.parse(b, project)
    is_dataset = [p.table == "*" and not re.search(r"[*?]", p.dataset) for p in patterns]
    if any(is_dataset) and not all(is_dataset):
        raise PermanentError(f"Expected two tables or two datasets, got {a!r:.100} and {b!r:.100}.")
    return patterns if all(is_dataset) else None


def parse_operands(a: str, b: str, project: str) -> tuple[Operand, Operand]:
    """Each is TABLE or TABLE@DATE. One may omit TABLE, which then defaults to the other's."""
    default_table = a.partition("@")[0] or b.partition("@")[0]
    if not (a and b and default_table):
        raise PermanentError(
            "Name a table, as in: profiler diff shop.orders@2027-01-31 shop.orders"
        )

    def parse_operand(argument: str) -> Operand:
        table, separator, date_text = argument.partition("@")
        created_before = _parse_interval_end(date_text) if separator else None
        return Operand(parse_table_name(table or default_table, project), date_text, created_before)

    return parse_operand(a), parse_operand(b)


def _parse_interval_end(date_text: str) -> float:
    """Return the end of the day, minute or second that `date_text` names."""
    try:
        if not (match := _DATE.fullmatch(date_text)):
            raise ValueError("write 2027-01-31, or 2027-01-31T03:00:00Z")
        start = datetime.fromisoformat(date_text)
    except ValueError as error:
        raise PermanentError(f"Cannot read the date {date_text!r:.40}: {error}.") from error
    interval_seconds = 1 if match[2] else 60 if match[1] else 86400
    return start.replace(tzinfo=start.tzinfo or UTC).timestamp() + interval_seconds
