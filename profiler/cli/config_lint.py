"""Warns about rules and patterns that match nothing and are probably mistyped.

A pattern such as "*ssn*" may be meant for a future column, so a lack of matches alone is no
warning.
"""

import difflib
import re
from collections import defaultdict
from fnmatch import translate

from profiler.config.rules import Rules, Section
from profiler.model.names import TableName, normalize_column_name
from profiler.model.resources import Table
from profiler.planning.protection import compile_patterns, get_matchable_names

_MIN_SIMILARITY = 0.8  # one wrong or transposed letter in five
_MAX_COMPARED_COLUMNS = 5000  # limits the cost of fuzzy matching


class RulesLinter:
    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._tables: list[str] = []
        self._matched_titles: set[str] = set()
        # Section title -> the names of the columns, and of the tables, that the section applies to.
        self._columns_by_section: defaultdict[str, set[str]] = defaultdict(set)
        self._tables_by_section: defaultdict[str, set[str]] = defaultdict(set)

    def add_table(self, name: TableName, table: Table | None) -> None:
        self._tables.append(str(name))
        names = (
            {n for column in table.columns for n in get_matchable_names(column)} if table else set()
        )
        for section in self._rules.find_sections(name):
            self._matched_titles.add(section.title)
            if names and section.keys.get("exclude_columns"):
                self._columns_by_section[section.title].update(names)
                self._tables_by_section[section.title].add(normalize_column_name(name.table))

    def get_warnings(self) -> list[str]:
        warnings = []
        for section in self._rules.sections:
            if section.title not in self._matched_titles and (
                hint := self._get_table_hint(section)
            ):
                warnings.append(f"{section.title} matches no table here. {hint}")
            columns, tables = (
                self._columns_by_section[section.title],
                self._tables_by_section[section.title],
            )
            for pattern in section.keys.get("exclude_columns", ()):
                if columns and (hint := _get_column_hint(pattern, columns, tables)):
                    location = f'{section.title}: exclude_columns "{pattern:.80}"'
                    warnings.append(f"{location} matches no column here. {hint}")
        return warnings

    def _get_table_hint(self, section: Section) -> str | None:
        pattern = ".".join(section.patterns)
        case_insensitive = re.compile(translate(pattern), re.IGNORECASE)
        if similar := next(filter(case_insensitive.match, self._tables), None):
            return f"Patterns are case-sensitive, and {similar} differs only in case."
        return None


def _get_column_hint(pattern: str, columns: set[str], tables: set[str]) -> str | None:
    if any(map(compile_patterns((pattern,)).match, columns)):
        return None
    name = normalize_column_name(pattern.strip(" `"))
    if re.search(r"[,;|]", name):
        return "Quote each pattern separately."
    if "%" in name:
        return "The wildcard is *, not %."
    if re.search(r"^\^|\$$|\.\*\w|^\.\*", name):
        return "A pattern is not a regular expression; its wildcards are * and ?."
    *qualifiers, column_name = name.split(".")
    if qualifiers and (
        qualifiers[-1] in tables or any(map(compile_patterns((column_name,)).match, columns))
    ):
        return f'Name the column alone ("{column_name:.80}"), and the table in `match`.'
    is_comparable = not re.search(r"[*?]", name) and len(columns) <= _MAX_COMPARED_COLUMNS
    # Names that differ only in their digits, such as phone_1 and phone_2, are different columns.
    candidates = (
        [c for c in columns if re.sub(r"\d", "", c) != re.sub(r"\d", "", name)]
        if is_comparable
        else []
    )
    similar = difflib.get_close_matches(name, candidates, 1, _MIN_SIMILARITY)
    return f'Did you mean "{similar[0]}"?' if similar else None
