"""Faults to inject into a table's rows, each as a query over the good rows."""

import random
from collections.abc import Iterator
from dataclasses import dataclass

from profiler.model.profiles import ColumnProfile, Profile

# Which rows a fault touches. `_row` numbers them, and `_age` is 0 on the latest day.
STRENGTHS = {
    "severe": "hash(_row) % 10 < 6",
    "mild": "hash(_row) % 10 < 1",
    "newest": "_age = 0",
}
NEWEST_DAY_STRENGTHS = {
    "severe": "_age = 0 AND hash(_row) % 10 < 6",
    "mild": "_age = 0 AND hash(_row) % 10 < 1",
    "newest": "_age = 0",
}


@dataclass(frozen=True)
class Fault:
    kind: str
    strength: str
    query: str  # {rows} stands for the good rows


def choose_faults(
    good: Profile, generator: random.Random, strengths: dict[str, str]
) -> Iterator[Fault]:
    """Each kind at each strength, on columns drawn from those that it can apply to."""
    for kind, query in _list_queries(good, generator):
        for strength, condition in strengths.items():
            yield Fault(kind, strength, query.replace("{condition}", condition))
    if categories := [c for c in good.columns if c.lengths and len(c.top_values) > 2]:
        scope = "_age = 0" if strengths is NEWEST_DAY_STRENGTHS else "TRUE"
        yield from _remove_category(generator.choice(categories), scope)


def _list_queries(good: Profile, generator: random.Random) -> Iterator[tuple[str, str]]:
    filled = [column for column in good.columns if column.top_values]
    texts = [column for column in filled if column.lengths]
    numbers = [column for column in filled if column.numbers]
    yield "rows lost", "FROM {rows} WHERE NOT ({condition})"
    yield "join fan-out", "FROM {rows} UNION ALL FROM {rows} WHERE {condition}"
    yield "nulls", _rewrite_columns({generator.choice(filled).name: "NULL"})
    column = generator.choice(texts + numbers)
    yield "default fill", _rewrite_columns({column.name: "''" if column.lengths else "0"})
    name = generator.choice(numbers).name
    yield "unit x100", _rewrite_columns({name: f'"{name}" * 100'})
    if pairs := [(a, b) for a in filled for b in filled if a.name < b.name and a.type == b.type]:
        one, other = (column.name for column in generator.choice(pairs))
        yield "swapped columns", _rewrite_columns({one: f'"{other}"', other: f'"{one}"'})
    if texts:
        name = generator.choice(texts).name
        recased = f'if("{name}" = upper("{name}"), lower("{name}"), upper("{name}"))'
        yield "changed case", _rewrite_columns({name: recased})
        name = generator.choice(texts).name
        yield "truncation", _rewrite_columns({name: f'left("{name}", (length("{name}") + 1) // 2)'})


def _rewrite_columns(columns: dict[str, str]) -> str:
    changes = (
        f'if({{condition}}, {value}, "{name}") AS "{name}"' for name, value in columns.items()
    )
    return f"SELECT * REPLACE ({', '.join(changes)}) FROM {{rows}}"


def _remove_category(column: ColumnProfile, scope: str) -> Iterator[Fault]:
    """Severe drops the commonest value, mild the third, and newest the commonest for a day."""
    first, _, third = (
        f""""{column.name}" = '{value.replace("'", "''")}'""" for value, _ in column.top_values[:3]
    )
    conditions = (first, third, f"{first} AND {STRENGTHS['newest']}")
    for strength, condition in zip(STRENGTHS, conditions, strict=True):
        query = f"FROM {{rows}} WHERE ({condition} AND {scope}) IS NOT TRUE"
        yield Fault("category gone", strength, query)
