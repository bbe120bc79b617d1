"""Resolves the TABLES arguments of a command to table names."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Self

from msgspec import Struct

from profiler.cli.calls.workers import call_with_retry, map_concurrently
from profiler.cli.session import Session
from profiler.errors import PermanentError
from profiler.model.names import ScanKind, TableName

_WILDCARD = re.compile(r"[*?]")
_DOMAIN = re.compile(r"[a-z0-9-]+(?:\.[a-z0-9-]+)+:")


class TablePattern(Struct, frozen=True):
    project: str
    dataset: str
    table: str

    @classmethod
    def parse(cls, argument: str, default_project: str) -> Self:
        text = re.sub(r"\$\w+$", "", argument.replace("`", "").strip())
        domain = match[0] if (match := _DOMAIN.match(text)) else ""
        parts = re.split(r"[.:]", text.removeprefix(domain))
        # A dataset name contains no dash, so a first part with a dash is a project.
        has_project = len(parts) > 2 or ":" in text or (len(parts) == 2 and "-" in parts[0])
        project, *name_parts = (
            [domain + parts[0], *parts[1:]] if has_project else [default_project, *parts]
        )
        try:
            if not 1 <= len(name_parts) <= 2:
                raise ValueError("write dataset, dataset.table or project.dataset.table")
            if _WILDCARD.search(project):
                raise ValueError("name the project, without * or ?")
            pattern = cls(project, name_parts[0], name_parts[1] if len(name_parts) == 2 else "*")
            TableName(
                project, *(_WILDCARD.sub("_", part) for part in (pattern.dataset, pattern.table))
            )
        except ValueError as error:
            raise PermanentError(f"Cannot read {argument!r:.100}: {error}.") from error
        return pattern

    def __str__(self) -> str:
        return f"{self.project}.{self.dataset}.{self.table}"

    @property
    def exact_name(self) -> TableName | None:
        if _WILDCARD.search(self.dataset + self.table):
            return None
        return TableName(self.project, self.dataset, self.table)

    def matches(self, name: TableName) -> bool:
        return (
            name.project == self.project
            and fnmatchcase(name.dataset, self.dataset)
            and fnmatchcase(name.table, self.table)
        )


class Selection(Struct, frozen=True):
    tables: list[TableName]
    named: set[TableName]  # matched by name or table pattern, not only by dataset
    unreadable: dict[str, str]  # dataset pattern -> the error from listing it


def parse_table_name(argument: str, default_project: str) -> TableName:
    if name := TablePattern.parse(argument, default_project).exact_name:
        return name
    raise PermanentError(f"{argument!r:.100} is not one table. Write dataset.table.")


def select_tables(session: Session, arguments: Sequence[str]) -> Selection:
    """Return the tables that `arguments` match, or all tables of PROJECT_ID if it is empty."""
    from profiler.cli.calls import admin

    patterns = [TablePattern.parse(text, session.settings.project) for text in arguments or ["*"]]
    cloud, unreadable = session.cloud, {}
    cloud.credentials  # noqa: B018 (missing credentials are one error, not one per dataset)

    def list_tables(dataset_key: tuple[str, str]) -> list[TableName]:
        try:
            return admin.list_tables(cloud, *dataset_key)
        except PermanentError as error:
            if error.status != "PERMISSION_DENIED":
                raise
            unreadable[".".join((*dataset_key, "*"))] = str(error)
            return []

    tables: set[TableName] = set()
    for pattern in patterns:
        if pattern.exact_name:
            tables.add(pattern.exact_name)
            continue
        datasets = [pattern.dataset]
        if _WILDCARD.search(pattern.dataset):
            datasets = call_with_retry(
                session, partial(admin.list_datasets, cloud, pattern.project)
            )
        dataset_keys = [
            (pattern.project, name) for name in datasets if fnmatchcase(name, pattern.dataset)
        ]
        listings = map_concurrently(session, "Listing tables", dataset_keys, list_tables)
        matched = {name for names in listings for name in names if pattern.matches(name)}
        if not matched and not unreadable:
            raise PermanentError(f"No table matches {pattern}.")
        tables |= matched
    table_patterns = [
        pattern for pattern in patterns if pattern.table != "*" and not pattern.exact_name
    ]
    named = {name for name in tables if any(pattern.matches(name) for pattern in table_patterns)}
    return Selection(
        sorted(tables), named | {p.exact_name for p in patterns if p.exact_name}, unreadable
    )


def list_table_aliases(table: str) -> Iterable[str]:
    """Return the spellings of `table` that an API error message may contain."""
    project, dataset, name = table.rsplit(".", 2)
    if name == "*":
        return [f"{project}:{dataset}"]
    table_name = TableName(project, dataset, name)
    bigquery_spellings = (f"{project}:{dataset}.{name}", f"dataset:{dataset}, table:{name}")
    return [table_name.scan_id, table_name.path, table, *bigquery_spellings]


def format_short_name(table: object, default_project: str, kind: ScanKind = "profile") -> str:
    return str(table).removeprefix(default_project + ".") + (
        " (quality)" if kind == "quality" else ""
    )
