"""Renders the result of `diff` as a GitHub comment. Users' text appears only in code spans."""

import re
from collections.abc import Iterable, Sequence

from msgspec import Struct

from profiler.cli.anomaly_entries import format_entry
from profiler.cli.diff import formatting
from profiler.cli.diff.results import ColumnDiff, DatasetDiff, DiffState, TableDiff
from profiler.cli.output import escape_control_characters

# GitHub's limit is 65,536 characters. The rest is for headings, and for what a workflow adds.
_MAX_ITEMS_LENGTH = 58_000
_MIN_SECTION_LENGTH = 4_000  # reserved for each later section
_MAX_COLUMNS_PER_TABLE = 20  # in a comparison of datasets


class _Section(Struct, frozen=True):
    items: Sequence[str]  # each is kept or omitted whole
    opening: str = ""
    closing: str = ""


def render_comment(diff: DatasetDiff | TableDiff, *, values: bool) -> str:
    if isinstance(diff, DatasetDiff):
        return _render_datasets(diff, values=values)
    return _render_tables(diff, values=values)


def _render_datasets(diff: DatasetDiff, *, values: bool) -> str:
    def list_tables(title: str, state: DiffState, *, is_folded: bool = False) -> _Section:
        items = [_render_list_item(table) for table in diff.select_tables(state)]
        return _create_section(title, items, is_folded=is_folded)

    differing = [table for table in diff.select_tables("anomalous", "different") if table.a]
    details = [_render_details(table, values=values) for table in differing]
    sections = [
        list_tables("Anomalies", "anomalous"),
        list_tables("Not judged", "unjudged"),
        list_tables("Only in B", "only_in_b"),
        list_tables("Only in A", "only_in_a"),
        list_tables("Different, without an anomaly", "different"),
        _create_section("Differences by column", details, is_folded=True),
        list_tables("Skipped", "skipped", is_folded=True),
        list_tables("Unchanged", "unchanged", is_folded=True),
    ]
    return _join_blocks(
        f"### {formatting.format_verdict(diff)}",
        f"{_quote(diff.b)} (B) was judged against the history of {_quote(diff.a)} (A). "
        + formatting.format_state_counts(diff),
        *_fit_sections(sections),
    )


def _render_tables(diff: TableDiff, *, values: bool) -> str:
    verdicts = {"anomalous": "Anomalies in", "unjudged": "No verdict yet for", "skipped": "Skipped"}
    summaries = [
        f"- **{letter}** {_quote(summary.table)}: {formatting.format_profile(summary)}"
        for letter, summary in (("A", diff.a), ("B", diff.b))
        if summary
    ]
    rows = [_render_column(column, values=values) for column in diff.differing_columns]
    sections = [
        _Section([f"- {message}" for message in _list_messages(diff)]),
        _Section(summaries, closing=formatting.format_differences(diff, _quote)),
        _Section(rows, opening=_render_header(values=values)),
    ]
    verdict = f"### {verdicts.get(diff.state, 'No anomalies in')} {_quote(diff.name)}"
    return _join_blocks(verdict, *_fit_sections(sections))


def _create_section(title: str, items: Sequence[str], *, is_folded: bool) -> _Section:
    title = f"{title} ({len(items):,})"
    if is_folded:
        return _Section(items, f"<details><summary>{title}</summary>\n", "</details>")
    return _Section(items, f"#### {title}\n")


def _fit_sections(sections: Sequence[_Section]) -> Iterable[str]:
    """Yield the sections that have items, truncated to `_MAX_ITEMS_LENGTH` in all."""
    sections = [section for section in sections if section.items]
    remaining_length = _MAX_ITEMS_LENGTH - _MIN_SECTION_LENGTH * len(sections)
    for section in sections:
        remaining_length += _MIN_SECTION_LENGTH
        kept = []
        for item in section.items:
            if len(item) < remaining_length:
                kept.append(item)
                remaining_length -= len(item) + 1
        body = "\n".join(filter(None, (section.opening, *kept)))
        yield _join_blocks(body, _format_omission(len(section.items) - len(kept)), section.closing)


def _render_list_item(diff: TableDiff) -> str:
    lines = [f"- {_quote(diff.name)}", *(f"  - {message}" for message in _list_messages(diff))]
    return "\n".join(lines)


def _list_messages(diff: TableDiff) -> list[str]:
    return [_quote(text) for text in (*map(format_entry, diff.changes), diff.reason) if text]


def _render_details(diff: TableDiff, *, values: bool) -> str:
    columns = diff.differing_columns
    rows = [_render_column(column, values=values) for column in columns[:_MAX_COLUMNS_PER_TABLE]]
    summary = f"{formatting.format_row_counts(diff)} {formatting.format_differences(diff, _quote)}"
    table = "\n".join((_render_header(values=values), *rows)) if rows else ""
    omission = _format_omission(len(columns) - len(rows))
    return _join_blocks(f"**{_quote(diff.name)}** {summary}", table, omission) + "\n"


def _render_header(*, values: bool) -> str:
    headers = (*formatting.COLUMN_HEADERS, *(formatting.VALUE_HEADERS if values else ()))
    titles = _render_row(header.lstrip(">") for header in headers)
    alignments = _render_row("--:" if header.startswith(">") else "---" for header in headers)
    return f"{titles}\n{alignments}"


def _render_column(column: ColumnDiff, *, values: bool) -> str:
    # A type such as ARRAY<STRING> would be parsed as an HTML tag.
    differences = ", ".join(column.differences).replace("<", "&lt;")
    cells = [_quote(column.name), *formatting.format_metrics(column), differences]
    return _render_row([*cells, *map(_quote, formatting.format_values(column) if values else ())])


def _render_row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _format_omission(count: int) -> str:
    return f"And {count:,} more, which `--json` lists." if count else ""


def _join_blocks(*blocks: str) -> str:
    return "\n\n".join(filter(None, blocks))


def _quote(text: str) -> str:
    """Return a code span. GitHub detects @mentions and links after it removes backslash escapes."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if "`" in text else ""
    return text and f"{fence}{padding}{escape_control_characters(text)}{padding}{fence}"
