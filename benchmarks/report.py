"""Measured values, their targets, and the Markdown tables that show them."""

import math
from collections.abc import Iterable, Sequence

type Row = Sequence[str]

EMPTY_CELL = "-"


class WorkNotDoneError(Exception):
    """The measured code did not produce its result, so the measurement is invalid."""


def require(condition: object, expectation: str) -> None:
    if not condition:
        raise WorkNotDoneError(f"Expected {expectation}.")


def create_headers(*baseline_names: str) -> Row:
    return "Measure", "Product", *baseline_names, "Target", "Result"


class Measure:
    """The product's value, and one for each baseline column. Each public method returns a row."""

    def __init__(self, name: str, unit: str, product: float, *baselines: float | None) -> None:
        self._name = name
        self._unit = unit
        self._product = product
        self._baselines = baselines

    def format_row(self) -> Row:
        return self._build_row(EMPTY_CELL, EMPTY_CELL)

    def compare_with_maximum(self, limit: float) -> Row:
        target = f"at most {format_amount(limit, self._unit)}"
        return self._build_row(target, format_verdict(self._product <= limit))

    def compare_with_minimum(self, limit: float) -> Row:
        target = f"at least {format_amount(limit, self._unit)}"
        return self._build_row(target, format_verdict(self._product >= limit))

    def compare_with_reference(self, factor: float, reference: float, reference_name: str) -> Row:
        """A `factor` above 1 is an upper bound on the ratio, and one below 1 a lower bound."""
        ratio = self._product / reference
        bound, is_met = ("most", ratio <= factor) if factor > 1 else ("least", ratio >= factor)
        target = f"at {bound} {factor:g}x {reference_name} {format_amount(reference, self._unit)}"
        return self._build_row(target, f"{format_verdict(is_met)} ({ratio:.2f}x)")

    def _build_row(self, target: str, result: str) -> Row:
        values = (self._product, *self._baselines)
        cells = (
            EMPTY_CELL if value is None else format_amount(value, self._unit) for value in values
        )
        return self._name, *cells, target, result


def format_verdict(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


def format_amount(value: float, unit: str = "") -> str:
    """Format `value` to three significant digits, without rounding its integer part."""
    decimals = 0 if value == int(value) else max(0, 2 - math.floor(math.log10(abs(value))))
    return f"{value:,.{decimals}f} {unit}".strip()


def print_table(title: str, headers: Row, rows: Iterable[Row]) -> None:
    print(f"### {title}\n\n| {' | '.join(headers)} |\n|" + "---|" * len(headers))
    for row in rows:
        require(len(row) == len(headers), f"a cell for each of {headers} in {row}")
        print(f"| {' | '.join(row)} |", flush=True)
    print()
