"""The tables that `doctor` tests on, and the check of the rules' patterns against them."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from profiler.cli.calls import admin
from profiler.cli.calls.workers import map_concurrently
from profiler.cli.checks import Check
from profiler.cli.config_lint import RulesLinter
from profiler.cli.output import format_count
from profiler.cli.session import Session
from profiler.errors import PermanentError, ProfilerError
from profiler.model.names import TableName
from profiler.model.resources import Table

MAX_DATASETS = 20
MAX_NAMES_PER_DATASET = 200
MAX_SAMPLE_SIZE = 30


class TableSample:
    def __init__(self, session: Session, named: Sequence[TableName]) -> None:
        self.named = named
        self.tables: list[Table] = []
        self.missing: set[TableName] = set()
        self._all_names = list(named)
        self._session = session

    def load_tables(self, scanned: Collection[TableName]) -> Iterator[Check]:
        """Read the named tables, or else a sample of `scanned` and of the project's tables."""
        if not self.named:
            scanned_names = itertools.islice(scanned, MAX_DATASETS * MAX_NAMES_PER_DATASET)
            self._all_names = list(dict.fromkeys((*scanned_names, *self._list_project_tables())))
        names = self.named or self._select_sample()
        results = map_concurrently(self._session, "Reading tables", names, self._read_table)
        for name, result in zip(names, results, strict=True):
            if isinstance(result, Table):
                self.tables.append(result)
            elif self.named and result:
                yield Check("unchecked", str(result))
            elif self.named:
                self.missing.add(name)
                yield Check("problem", f"{name} was not found.")

    def check_patterns(self) -> Iterator[Check]:
        rules = self._session.rules
        if len(rules.sections) < 2 and not rules.has_value_for("exclude_columns"):
            return
        if not self.tables:
            yield Check("unchecked", "No table could be read to test the rules' patterns on.")
            return
        linter, tables = RulesLinter(rules), {table.name: table for table in self.tables}
        for name in dict.fromkeys((*tables, *self._all_names)):
            linter.add_table(name, tables.get(name))
        scope = f"the {format_count(len(tables), 'table')} that you named."
        if not self.named:
            sample = format_count(len(tables), "table")
            scope = f"a sample of {sample}. `profiler plan` tests them on all."
        yield Check("ok", f"Tested the rules' patterns on {scope}")
        yield from (Check("warning", message) for message in linter.get_warnings())

    def _list_project_tables(self) -> list[TableName]:
        """List the datasets that a rule names first. An error only makes the sample smaller."""
        session, project = self._session, self._session.settings.project
        patterns = {section.patterns[1].lower() for section in session.rules.sections} - {"*"}

        def list_tables(dataset: str) -> list[TableName]:
            with suppress(ProfilerError):
                return admin.list_tables(session.cloud, project, dataset, MAX_NAMES_PER_DATASET)
            return []

        datasets = []
        with suppress(ProfilerError):
            datasets = admin.list_datasets(session.cloud, project)
        datasets.sort(key=lambda name: not any(fnmatchcase(name.lower(), p) for p in patterns))
        listings = map_concurrently(session, "Listing tables", datasets[:MAX_DATASETS], list_tables)
        return [name for names in listings for name in names]

    def _select_sample(self) -> list[TableName]:
        """Sample evenly over the `exclude_columns` values, and within each over the datasets."""
        rules = self._session.rules
        groups: defaultdict[object, dict[str, list[TableName]]] = defaultdict(dict)
        for name in self._all_names:
            if not rules.get_skip_reason(name):
                datasets = groups[rules.get_rule(name).exclude_columns]
                datasets.setdefault(name.dataset, []).append(name)
        names = _interleave_groups(_interleave_groups(group.values()) for group in groups.values())
        return list(itertools.islice(names, MAX_SAMPLE_SIZE))

    def _read_table(self, name: TableName) -> Table | PermanentError | None:
        try:
            return self._session.cloud.bigquery.get_table(name)
        except PermanentError as error:
            return error


def _interleave_groups(groups: Iterable[Iterable[TableName]]) -> Iterator[TableName]:
    return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*groups)))
