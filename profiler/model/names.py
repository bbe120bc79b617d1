"""Names of tables and scans. Validated on construction, so they are safe in a URL or a filter."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal, Self
from urllib.parse import urlencode

import msgspec
from msgspec import Struct

type ScanKind = Literal["profile", "quality"]

PROJECT_ID = r"(?:[a-z0-9][a-z0-9.-]{0,98}:)?[a-z0-9][a-z0-9-]{0,62}"
REGION = r"[a-z]+(?:-[a-z]+)+[0-9]+"
LOCATION = r"[a-z][a-z0-9-]{0,62}"
ALL_REGIONS = "-"
SCAN_ID = r"[a-z](?:[a-z0-9-]{0,61}[a-z0-9])?"

_PROJECT = re.compile(PROJECT_ID)
_DATASET = re.compile(r"\w{1,1024}", re.ASCII)
_ASCII_TABLE = re.compile(r"[\w -]+", re.ASCII)
_TABLE_CATEGORIES = ("L", "M", "N", "Pc", "Pd", "Zs")
_TABLE_PATH = re.compile(r"projects/([^/]+)/datasets/([^/]+)/tables/([^/$]+)(?:\$\w+)?")
_QUALIFIED_TABLE = re.compile(r"(.+)[.:]([^.:]+)\.([^.:]+)")
_SCAN_PATH = re.compile(rf"projects/({PROJECT_ID})/locations/({LOCATION})/dataScans/({SCAN_ID})")
_QUERY_JOB = re.compile(rf"{PROJECT_ID}:[A-Za-z0-9-]{{0,63}}\.[A-Za-z0-9_-]{{1,1024}}")
_PROJECT_REGION = re.compile(rf"{PROJECT_ID}/(?:{LOCATION}|{ALL_REGIONS})")
# The suffixes of Dataform's and dbt's intermediate tables, unless a letter follows
# (_df_temperature).
_TEMPORARY_TABLE = re.compile(r"(_df_temp|__dbt_tmp|__dbt_backup)(?![A-Za-z])|^staging_table_temp_")
_RESOURCE_PREFIX = "//bigquery.googleapis.com/"
_LABEL_PREFIXES = {"profile": "dataplex-dp-published-", "quality": "dataplex-dq-published-"}


class TableName(Struct, frozen=True, order=True):
    project: str
    dataset: str
    table: str

    def __post_init__(self) -> None:
        if not _PROJECT.fullmatch(self.project):
            raise ValueError(f"{self.project!r:.80} is not a project id")
        if not _DATASET.fullmatch(self.dataset):
            raise ValueError(f"{self.dataset!r:.80} is not a dataset name")
        if not 0 < len(self.table) <= 1024 or not (
            _ASCII_TABLE.fullmatch(self.table)
            or all(unicodedata.category(c).startswith(_TABLE_CATEGORIES) for c in self.table)
        ):
            raise ValueError(f"{self.table!r:.80} is not a table name")

    @classmethod
    def from_path(cls, path: str) -> Self:
        """Parse `projects/P/datasets/D/tables/T`, dropping a partition decorator."""
        if not (match := _TABLE_PATH.fullmatch(path)):
            raise ValueError("expected projects/PROJECT/datasets/DATASET/tables/TABLE")
        return cls(*match.groups())

    @classmethod
    def from_resource(cls, resource: str) -> Self:
        return cls.from_path(resource.removeprefix(_RESOURCE_PREFIX))

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse `project.dataset.table` or `project:dataset.table`."""
        if not (match := _QUALIFIED_TABLE.fullmatch(text)):
            raise ValueError(f"{text!r:.80} is not project.dataset.table")
        return cls(*match.groups())

    def __str__(self) -> str:
        return f"{self.project}.{self.dataset}.{self.table}"

    @property
    def is_temporary(self) -> bool:
        return self.dataset.startswith("_") or bool(_TEMPORARY_TABLE.search(self.table))

    @property
    def path(self) -> str:
        return f"projects/{self.project}/datasets/{self.dataset}/tables/{self.table}"

    @property
    def resource(self) -> str:
        return _RESOURCE_PREFIX + self.path

    @property
    def console_link(self) -> str:
        query = {"p": self.project, "d": self.dataset, "t": self.table, "page": "table"}
        return f"https://console.cloud.google.com/bigquery?{urlencode(query)}"

    @property
    def scan_id(self) -> str:
        """The id of the managed scan. Existing scans are found by it, so it must never change."""
        prefix = re.sub(r"[^a-z0-9]+", "-", f"dp-{self.dataset}-{self.table}".lower())
        digest = hashlib.sha256(str(self).encode()).hexdigest()
        return f"{prefix[:38].rstrip('-')}-{digest[:24]}"


class QueryJobName(Struct, frozen=True):
    """The name of a BigQuery job. Elsewhere, "job" means a Dataplex job."""

    project: str
    location: str
    id: str

    def __post_init__(self) -> None:
        if not _QUERY_JOB.fullmatch(str(self)):
            raise ValueError("expected a BigQuery job name, PROJECT:LOCATION.JOB_ID")

    def __str__(self) -> str:
        return f"{self.project}:{self.location}.{self.id}"


class ProjectRegion(Struct, frozen=True, order=True):
    """A project and a region: the scope of Dataplex's quotas and of its scan limit."""

    project: str
    region: str

    def __post_init__(self) -> None:
        if not _PROJECT_REGION.fullmatch(str(self)):
            raise ValueError(f"{str(self)!r:.200} is not project/region")

    def __str__(self) -> str:
        return f"{self.project}/{self.region}"

    def format_title(self, deployment_project: str) -> str:
        return self.region if self.project == deployment_project else str(self)


class ScanName(Struct, frozen=True, order=True):
    project: str
    location: str
    id: str

    def __post_init__(self) -> None:
        if not _SCAN_PATH.fullmatch(str(self)):
            raise ValueError(f"{str(self)!r:.200} is not the name of a scan")

    @classmethod
    def from_labels(
        cls, labels: dict[str, str], kind: ScanKind, projects: Iterable[str]
    ) -> Self | None:
        """Return the scan that `labels` publish. `projects` resolves domain-scoped ids."""
        project, location, scan = (labels.get(key, "") for key in get_published_label_keys(kind))
        project_by_label = {to_label_value(project_id): project_id for project_id in projects}
        if not re.fullmatch(REGION, location):
            return None
        try:
            return cls(project_by_label.get(project, project), location, scan)
        except ValueError:
            return None

    def __str__(self) -> str:
        return f"{self.parent}/dataScans/{self.id}"

    @property
    def parent(self) -> str:
        return f"projects/{self.project}/locations/{self.location}"

    @property
    def project_region(self) -> ProjectRegion:
        return ProjectRegion(self.project, self.location)

    def to_labels(self, kind: ScanKind) -> dict[str, str]:
        """Return the table labels that publish this scan in the console."""
        values = (to_label_value(self.project), self.location, self.id)
        return dict(zip(get_published_label_keys(kind), values, strict=True))


@lru_cache(2**16)
def normalize_column_name(column: str) -> str:
    """Return `column` case-folded and in NFC: an editor may save が as one code point or two."""
    return unicodedata.normalize("NFC", column).casefold()


def get_top_level_column(column: str) -> str:
    """Return the normalized top-level column of `column`, which may be a path: parent.child."""
    return normalize_column_name(column).partition(".")[0]


def get_published_label_keys(kind: ScanKind) -> list[str]:
    return [_LABEL_PREFIXES[kind] + part for part in ("project", "location", "scan")]


def to_label_value(project: str) -> str:
    # A domain-scoped id (example.com:name) contains characters that are invalid in a label.
    return re.sub(r"[.:]", "_", project)[:63]


def compute_digest(*parts: object) -> str:
    """Return a short hash of JSON-serializable `parts` that is the same in every process."""
    return hashlib.sha256(msgspec.json.encode(parts, order="deterministic")).hexdigest()[:24]
