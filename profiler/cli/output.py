"""Terminal output. Names and values are always passed as plain text, never as markup."""

import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

import click
import msgspec
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

STYLES = {
    **dict.fromkeys(("fresh", "profiled", "ok"), "green"),
    **dict.fromkeys(("stale", "unpublished", "never profiled", "warning", "overdue"), "yellow"),
    **dict.fromkeys(("failed", "quality_failed", "error", "problem", "dropped"), "red"),
    **dict.fromkeys(("skipped", "skip", "none"), "dim"),
}

_PIPE_WIDTH = 120
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def create_console(*, stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else _PIPE_WIDTH
    return Console(file=stream, width=width, markup=False, highlight=False, emoji=False)


def _print_renderable(renderable: RenderableType) -> None:
    # If Rich writes to a closed pipe itself, it exits without an error message.
    with (console := create_console()).capture() as rendered:
        console.print(renderable)
    click.echo("\n".join(line.rstrip(" ") for line in rendered.get().split("\n")), nl=False)


def escape_control_characters(value: str) -> str:
    """Return `value` with the control characters that a terminal would interpret escaped."""
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], value)


def create_text(value: object, style: str = "") -> Text:
    return Text(escape_control_characters(str(value)), style)


def create_multiline_text(lines: Iterable[str], style: str) -> Text:
    return Text("\n").join(create_text(line, style) for line in lines)


def create_status_text(status: str) -> Text:
    return create_text(status, STYLES.get(status, "cyan"))


def print_line(*parts: str | Text, indent: int = 0, wrap: bool = True) -> None:
    line = Text.assemble(*(create_text(part) if isinstance(part, str) else part for part in parts))
    if wrap and line and sys.stdout.isatty():
        _print_renderable(Padding(line, (0, 0, 0, indent), expand=False))
    else:
        click.echo(" " * indent + line.plain)


def print_status_line(status: Text, message: str) -> None:
    """Print `status`, and `message` wrapped in a second column."""
    if not sys.stdout.isatty():
        return print_line(f"{status.plain:9} {message}")
    grid = Table.grid(Column(min_width=9, no_wrap=True), Column(overflow="fold"), padding=(0, 1))
    grid.add_row(status, create_text(message))
    return _print_renderable(grid)


def print_note(message: str) -> None:
    click.echo(escape_control_characters(message), err=True)


def print_table(
    headers: Iterable[str],
    rows: Iterable[Iterable[RenderableType]],
    max_widths: Mapping[str, int] | None = None,
) -> None:
    """Print `rows` as a table. The prefix ">" on a header right-aligns its column."""
    columns = (
        Column(
            header.lstrip(">"),
            justify="right" if header.startswith(">") else "left",
            overflow="fold",
            max_width=max_widths.get(header) if max_widths else None,
        )
        for header in headers
    )
    table = Table(*columns, box=None, pad_edge=False, header_style="bold")
    for row in rows:
        table.add_row(*(create_text(cell) if isinstance(cell, str) else cell for cell in row))
    _print_renderable(table)


def print_json(value: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value)))


def print_causes(problems: Iterable[tuple[str, str, Iterable[str]]]) -> None:
    """Print each distinct reason once. A problem is (subject, reason, aliases of the subject)."""
    problems_by_reason: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
    for subject, reason, aliases in problems:
        generic_reason = reason
        for alias in aliases:
            generic_reason = generic_reason.replace(alias, "")
        problems_by_reason[generic_reason].append((subject, reason))
    for occurrences in problems_by_reason.values():
        suffix = (
            f" and {format_count(len(occurrences) - 1, 'other')}" if len(occurrences) > 1 else ""
        )
        print_line(create_text(f"{occurrences[0][0]}{suffix}: ", "red"), occurrences[0][1])


@contextmanager
def show_progress(description: str, total: int) -> Iterator[Callable[[], None]]:
    from rich import progress

    columns = (
        progress.TextColumn(description),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
    )
    is_hidden = not sys.stderr.isatty()
    with progress.Progress(
        *columns,
        progress.TimeElapsedColumn(),
        console=create_console(stderr=True),
        transient=True,
        disable=is_hidden,
    ) as progress_bar:
        task = progress_bar.add_task(description, total=total)
        yield lambda: progress_bar.advance(task)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.4g} {unit}"
        size /= 1024
    return f"{size:,.1f} TiB"
