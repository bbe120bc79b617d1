"""Finds a table's scans, and selects the one to run and publish."""

from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from profiler.config.rules import Rules
from profiler.errors import PermanentError, TransientError
from profiler.model.names import ALL_REGIONS, ProjectRegion, ScanKind, ScanName
from profiler.model.resources import STANDBY_LABEL, Scan, Table
from profiler.planning.resource_cache import Denied, ResourceCache
from profiler.planning.spec import redact_spec
from profiler.state import migration
from profiler.state.document import CachedSpec, ScanState, TableState

_REGION_PREFIXES = {"us": "us-", "eu": "europe-"}  # where a multi-region's scans may be


class TableScans(Struct, frozen=True):
    """A table's scans of one kind, oldest first."""

    managed_name: ScanName  # where ours belongs under the current rules
    managed: list[Scan]  # also those from before a change of scan_project or [regions]
    external: list[Scan]
    published: ScanName | None  # the external one that was last published
    unreadable: Denied | None  # why that one cannot be read

    @property
    def current_managed(self) -> Scan | None:
        return next((scan for scan in self.managed if scan.name == self.managed_name), None)


def get_managed_scan_name(table: Table, rules: Rules, deployment_project: str) -> ScanName:
    project = rules.get_rule(table.name).scan_project or deployment_project
    return ScanName(project, rules.get_region(table.location), table.name.scan_id)


def get_listing_scope(table: Table, rules: Rules, project: str) -> ProjectRegion:
    """Return where `project` may hold scans of `table`. A multi-region's may be anywhere in it."""
    region = rules.get_region(table.location)
    return ProjectRegion(project, region if region == table.location.lower() else ALL_REGIONS)


def find_scans(
    state: TableState,
    kind: ScanKind,
    table: Table,
    rules: Rules,
    resources: ResourceCache,
    *,
    lists_scans: bool,
) -> TableScans:
    """Without `lists_scans`, read only the scans that the state document and the labels name."""
    scan_state, project = state.get_scan_state(kind), resources.deployment_project
    managed_name = get_managed_scan_name(table, rules, project)
    is_importing = kind == "profile" and not state.is_imported
    listed = {}
    if lists_scans or is_importing:
        scans = _list_scans(table, rules, resources, everywhere=is_importing)
        listed = {scan.name: scan for scan in scans if scan.kind == kind}
    labelled = ScanName.from_labels(table.labels, kind, resources.projects)
    own = (managed_name,) if kind == "profile" else ()
    known = [cached.scan for cached in scan_state.cached_specs if not lists_scans]
    names = [*listed, *own, *known, labelled, scan_state.last_published_scan, scan_state.scan]
    found = _read_scans(names, listed, scan_state, resources)
    if is_importing:
        found |= _import_legacy_state(state, table, found, resources)

    of_table = [s for s in found.values() if isinstance(s, Scan) and _is_scan_of(s, table, kind)]
    of_table.sort(key=lambda scan: (scan.created_at, scan.name))
    if isinstance(occupant := found.get(managed_name), Scan) and own and occupant not in of_table:
        raise PermanentError(f"Another scan has the id {managed_name.id}. Delete or rename it.")
    managed = [scan for scan in of_table if scan.is_managed_by(project)]
    external = [scan for scan in of_table if scan not in managed]
    # The cache holds no row filter, but an external scan's is printed and redacted from errors.
    scan_state.cached_specs = [
        CachedSpec(scan.name, scan.updated_at, redact_spec(scan.spec))
        for scan in of_table
        if scan.is_ready and (scan in managed or not scan.spec.row_filter)
    ]
    published, unreadable = _find_published(scan_state, labelled, found, managed, external)
    return TableScans(managed_name, managed, external, published, unreadable)


def select_external_scan(
    scans: TableScans, table: Table, pinned: str, resources: ResourceCache
) -> Scan | None:
    """Return someone else's profile scan if one takes precedence over ours."""
    if pinned:
        return _find_pinned(scans, table, pinned, resources)
    usable = [] if scans.unreadable else list(filter(is_reusable, scans.external))
    # One that has our id leaves no room for ours.
    usable = [scan for scan in usable if scan.name == scans.managed_name] or usable
    published = [scan for scan in usable if scan.name == scans.published]
    in_catalog = [scan for scan in usable if scan.spec.catalog]
    is_ours_in_use = any(STANDBY_LABEL not in scan.labels for scan in scans.managed)
    return next(iter(published or in_catalog or ([] if is_ours_in_use else usable)), None)


def select_quality_scan(scans: TableScans) -> Scan | None:
    """Return the published quality scan, or else the oldest. We never create one."""
    usable = list(filter(is_reusable, scans.external))
    published = [scan for scan in usable if scan.name == scans.published]
    return next(iter(published or usable), None)


def is_reusable(scan: Scan) -> bool:
    return not scan.is_one_time and STANDBY_LABEL not in scan.labels


def _list_scans(
    table: Table, rules: Rules, resources: ResourceCache, *, everywhere: bool
) -> list[Scan]:
    """With `everywhere`, also find scans from before a move of the dataset or of its scan."""
    if everywhere:
        scopes = [ProjectRegion(project, ALL_REGIONS) for project in resources.projects]
    else:
        scan_project = get_managed_scan_name(table, rules, resources.deployment_project).project
        projects = sorted({scan_project, resources.deployment_project})
        scopes = [get_listing_scope(table, rules, project) for project in projects]
    location, scans = table.location.lower(), []
    for scope in scopes:
        listed, unreachable_regions = resources.directory.list_scans(scope, table.name)
        scans += listed
        for region in unreachable_regions:
            if region.startswith(_REGION_PREFIXES.get(location, location)):
                raise TransientError(f"Could not list scans: {region} is unreachable.")
    return scans


def _read_scans(
    names: Iterable[ScanName | None],
    listed: dict[ScanName, Scan],
    scan_state: ScanState,
    resources: ResourceCache,
) -> dict[ScanName, Scan | Denied | None]:
    specs = {(cached.scan, cached.updated_at): cached.spec for cached in scan_state.cached_specs}
    found: dict[ScanName, Scan | Denied | None] = {}
    for name in dict.fromkeys(filter(None, names)):
        scan = listed.get(name)
        # Someone else's spec decides what is published, so a pass that writes reads it afresh.
        is_cacheable = scan is not None and (
            resources.directory.lists_once or scan.is_managed_by(resources.deployment_project)
        )
        spec = specs.get((name, scan.updated_at)) if scan and is_cacheable else None
        found[name] = replace(scan, spec=spec) if scan and spec else resources.get_scan(name)
    return found


def _import_legacy_state(
    state: TableState,
    table: Table,
    found: dict[ScanName, Scan | Denied | None],
    resources: ResourceCache,
) -> dict[ScanName, Scan | Denied | None]:
    """Import the state on our scans, and return the further scans that it names."""

    def select_managed(scans: Iterable[Scan | Denied | None]) -> list[Scan]:
        candidates = (s for s in scans if isinstance(s, Scan) and s.table == table.name)
        return [scan for scan in candidates if scan.is_managed_by(resources.deployment_project)]

    successors = filter(None, map(migration.get_successor, select_managed(found.values())))
    further = {name: resources.get_scan(name) for name in successors}
    migration.import_scans(state, select_managed((found | further).values()), table)
    published = state.profile.last_published_scan
    return further | ({published: resources.get_scan(published)} if published else {})


def _find_published(
    scan_state: ScanState,
    labelled: ScanName | None,
    found: dict[ScanName, Scan | Denied | None],
    managed: list[Scan],
    external: list[Scan],
) -> tuple[ScanName | None, Denied | None]:
    for name in filter(None, (labelled, scan_state.last_published_scan, scan_state.scan)):
        if isinstance(answer := found.get(name), Denied):
            return name, answer
        if answer in managed:
            break
        if answer in external and answer and is_reusable(answer):
            return name, None
    return None, None


def _find_pinned(
    scans: TableScans, table: Table, pinned: str, resources: ResourceCache
) -> Scan | None:
    """Return the scan that the rule key `scan` names, unless it is ours."""
    region, _, scan_id = pinned.rpartition("/")
    name = ScanName(scans.managed_name.project, region or scans.managed_name.location, scan_id)
    exact = [scan for scan in scans.external if scan.name == name]
    if name == scans.managed_name:
        return next(iter(exact), None)
    # A bare id also finds the scan in whichever region or project it was seen.
    same_id = [scan for scan in scans.external if scan.name.id == scan_id and not region]
    candidates: Sequence[Scan | Denied | None] = exact or same_id
    for scan in candidates or [resources.get_scan(name)]:
        if isinstance(scan, Scan) and _is_scan_of(scan, table, "profile") and is_reusable(scan):
            return scan
    raise PermanentError(
        f"The rules file pins the scan {name.id}, but {name.location} has no reusable "
        "profile scan of this table with that id. Correct `scan`, or remove it."
    )


def _is_scan_of(scan: Scan, table: Table, kind: ScanKind) -> bool:
    return (scan.table, scan.kind) == (table.name, kind)
