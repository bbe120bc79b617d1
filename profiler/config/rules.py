"""The rule for each table. `rules_file.py` parses `profiler.toml`."""

import unicodedata
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from profiler.model.names import PROJECT_ID, REGION, SCAN_ID, TableName
from profiler.model.writes import WriteKind

# Each description completes "expected ..." in the message for a bad value.
Switch = Annotated[bool, Meta(description="true or false")]
Percent = Annotated[float, Meta(gt=0, le=100, description="a number above 0, up to 100")]
Seconds = Annotated[float, Meta(ge=0, le=3600, description="a number from 0 to 3600")]
Patterns = Annotated[tuple[str, ...], Meta(description='a list of column patterns, as ["*email*"]')]


class Rule(Struct, frozen=True):
    """The keys of `[defaults]` and `[[tables]]`, with their defaults."""

    enabled: Switch = True
    on: Annotated[
        tuple[WriteKind, ...], Meta(description='a list of "rebuild", "incremental" and "load"')
    ] = ("rebuild",)
    max_scan_gib: Annotated[float, Meta(gt=0, le=1e9, description="a number above 0")] = 10
    profile_scope: Annotated[
        Literal["auto", "table", "latest_partition"],
        Meta(description='"auto", "table" or "latest_partition"'),
    ] = "auto"
    min_interval_minutes: Annotated[
        float, Meta(ge=0, le=40320, description="a number from 0 to 40320 (28 days)")
    ] = 0
    exclude_columns: Patterns = ()
    allow_columns: Patterns = ()
    allow_row_security: Switch = False
    detect_pii: Switch = True
    include_columns: Annotated[
        tuple[str, ...], Meta(min_length=1, description="a list of at least one column pattern")
    ] = ("*",)
    sampling_percent: Annotated[
        float, Meta(ge=0.001, le=100, description="a number from 0.001 to 100")
    ] = 0
    row_filter: Annotated[str, Meta(description="a SQL condition, in quotes")] = ""
    export_table: Annotated[str, Meta(description='"project.dataset.table"')] = ""
    scan: Annotated[
        str,
        Meta(pattern=rf"\A(({REGION}/)?{SCAN_ID})?\Z", description='"SCAN_ID" or "REGION/SCAN_ID"'),
    ] = ""
    scan_project: Annotated[
        str, Meta(pattern=rf"\A((?!\d+\Z){PROJECT_ID})?\Z", description="a project's id")
    ] = ""
    owner: Annotated[str, Meta(max_length=200, description="a text of up to 200 characters")] = ""
    quality: Switch = False
    catalog: Switch = False
    compare: Switch = True
    sensitivity: Annotated[
        Literal["low", "normal", "high"], Meta(description='"low", "normal" or "high"')
    ] = "normal"
    # 0 is invalid in a rules file, and means unset: the table's history sets the threshold.
    compare_min_rows: Annotated[int, Meta(ge=1, description="a whole number from 1")] = 0
    max_row_drop_percent: Percent = 0
    max_null_rise_percent: Percent = 0
    max_duplicate_percent: Percent = 0
    max_age_hours: Annotated[
        Annotated[float, Meta(ge=0, le=1e5)] | None, Meta(description="a number from 0 to 100000")
    ] = None  # learned from the table's builds


class Options(Struct, frozen=True):
    """The keys at the top of the file."""

    settle_seconds: Seconds = 10
    tag_wait_seconds: Seconds = 300
    poll_seconds: Annotated[
        float, Meta(ge=0.01, le=3600, description="a number from 0.01 to 3600")
    ] = 10
    regions: Annotated[
        dict[str, Annotated[str, Meta(pattern=rf"\A{REGION}\Z")]],
        Meta(description='a region for each multi-region, as US = "us-central1"'),
    ] = field(default_factory=dict)


class Section(Struct, frozen=True):
    """`[defaults]` or one of the `[[tables]]`."""

    title: str
    patterns: Sequence[str]  # for the project, the dataset and the table
    keys: Mapping[str, Any]


class Rules:
    def __init__(
        self, options: Options | None = None, sections: Sequence[Section] = (), source: str = ""
    ) -> None:
        options = options or Options()
        self.source = source
        self.settle_seconds = options.settle_seconds
        self.tag_wait_seconds = options.tag_wait_seconds
        self.poll_seconds = options.poll_seconds
        self.regions = {"US": "us-central1", "EU": "europe-west1"} | {
            location.upper(): region for location, region in options.regions.items()
        }
        self.sections = sections
        self.scan_projects = self._collect_values("scan_project")
        self._export_tables = set(map(TableName.parse, self._collect_values("export_table")))
        self._get_dataset_sections = lru_cache(4096)(self._match_dataset)
        self.get_rule = lru_cache(16384)(self._merge_sections)

    def get_region(self, table_location: str) -> str:
        return self.regions.get(table_location.upper(), table_location.lower())

    def has_value_for(self, key: str) -> bool:
        return bool(self._collect_values(key))

    def find_sections(self, table: TableName) -> list[Section]:
        name = unicodedata.normalize("NFC", table.table)  # as the patterns are
        in_dataset = self._get_dataset_sections(table.project, table.dataset)
        return [section for section in in_dataset if fnmatchcase(name, section.patterns[2])]

    def get_skip_reason(self, table: TableName) -> str | None:
        """Return why `table` is never profiled, or None if it may be."""
        if table.is_temporary:
            return "a temporary table"
        if table in self._export_tables:
            return "the table that profiles are exported to"
        rule = self.get_rule(table)
        if not rule.enabled:
            last = [section for section in self.find_sections(table) if "enabled" in section.keys][
                -1
            ]
            return f"the rules file sets enabled = false, in {last.title}"
        return None

    def _collect_values(self, key: str) -> set[Any]:
        return {value for section in self.sections if (value := section.keys.get(key))}

    def _match_dataset(self, project: str, dataset: str) -> list[Section]:
        return [
            section
            for section in self.sections
            if fnmatchcase(project, section.patterns[0])
            and fnmatchcase(dataset, section.patterns[1])
        ]

    def _merge_sections(self, table: TableName) -> Rule:
        merged: dict[str, Any] = {"exclude_columns": ()}
        for section in self.find_sections(table):
            excluded = merged["exclude_columns"] + section.keys.get("exclude_columns", ())
            merged |= {**section.keys, "exclude_columns": excluded}
        return Rule(**merged)
