"""What a table should have: which scan, with which spec, and what its labels may show."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from profiler.config.rules import Rule
from profiler.errors import PermanentError
from profiler.model.formatting import format_names
from profiler.model.names import ScanName, get_top_level_column, normalize_column_name
from profiler.model.outcomes import ReasonCode
from profiler.model.partitions import Partition
from profiler.model.resources import BUCKET_LABEL, Scan, Spec, Table
from profiler.planning import new_columns, partitions, protection, scan_selection
from profiler.planning.actions import Stop
from profiler.planning.eligibility import check_external_scan
from profiler.planning.job_summaries import refresh_jobs
from profiler.planning.new_columns import GracePeriod
from profiler.planning.observation import Observation
from profiler.planning.protection import ExclusionReason
from profiler.planning.resource_cache import Denied
from profiler.planning.scan_selection import TableScans
from profiler.planning.spec import (
    build_row_spec,
    build_spec,
    compute_spec_digest,
    estimate_table_bytes,
    find_read_columns,
)
from profiler.state.document import JobSummary, TableState

_EMPTY = Stop(ReasonCode.EMPTY, "the table is empty")
_ROW_SECURED = Stop(
    ReasonCode.PROTECTED,
    "the table has or had row access policies, and a profile would show its rows to every "
    "viewer; allow_row_security overrides this",
)
_UNKNOWN_SIZE = Stop(
    ReasonCode.UNSUITABLE,
    "BigQuery reports neither the table's size nor its rows, so the cost of a job has no bound. "
    "Set sampling_percent for it in the rules file.",
    "WARNING",
)


class DesiredState(Struct, frozen=True, kw_only=True):
    # trusted: a pinned scan or a quality scan, which is used as it is.
    ownership: Literal["managed", "external", "trusted"]
    scan_name: ScanName
    scan: Scan | None  # None if it does not exist yet
    scans: TableScans
    spec: Spec  # of the next job
    jobs: list[JobSummary]  # newest first
    skip: Stop | None  # why no job may run
    exclusions: dict[str, ExclusionReason] = {}  # by the table's spelling
    grace_period: GracePeriod = GracePeriod()
    hidden_columns: frozenset[str] = frozenset()  # no output may show their metrics
    blocked_columns: frozenset[str] = frozenset()  # the labels must not show them
    is_table_blocked: bool = False
    uses_partition_scope: bool = False
    partition: Partition | None = None  # see `narrow_to_partition`
    row_policies_denied: Denied | None = None

    @property
    def is_managed(self) -> bool:
        return self.ownership == "managed"

    @property
    def latest_successful_job(self) -> JobSummary | None:
        return next((job for job in self.jobs if job.has_succeeded), None)

    def exposes_blocked_column(self, job: JobSummary) -> bool:
        if self.is_table_blocked:
            return True
        if job.columns is None:  # it may have read any column
            return bool(self.blocked_columns)
        return not self.blocked_columns.isdisjoint(job.columns)

    def has_desired_spec(self, job: JobSummary) -> bool:
        if not self.is_managed:
            return not (job.has_succeeded and self.exposes_blocked_column(job))
        digest = job.spec_digest
        if not digest and self.scan and job.created_at > self.scan.updated_at:
            digest = compute_spec_digest(self.scan.spec)  # Dataplex did not return the job's spec
        # The sample counts for partition scope too, since it is what that falls back to.
        as_partition = compute_spec_digest(self.spec, as_partition=self.uses_partition_scope)
        return digest in (compute_spec_digest(self.spec), as_partition)


def build_quality_state(observation: Observation, scans: TableScans) -> DesiredState | None:
    if not (scan := scan_selection.select_quality_scan(scans)):
        return None
    return DesiredState(
        ownership="trusted",
        scan_name=scan.name,
        scan=scan,
        scans=scans,
        spec=scan.spec,
        jobs=_switch_to_scan(observation, scan, is_external=True),
        skip=_EMPTY if observation.table.is_empty else None,
    )


def build_profile_state(
    observation: Observation, scans: TableScans, bucket_label: str
) -> DesiredState:
    state, table, rule = observation.state, observation.table, observation.rule
    _check_bucket_label(state, scans.current_managed, bucket_label)
    _record_scan_exclusions(state, scans, table)
    external = None
    if not observation.disabled_reason:
        external = scan_selection.select_external_scan(
            scans, table, rule.scan, observation.resources
        )
    scan = external or scans.current_managed
    jobs = _switch_to_scan(observation, scan, is_external=external is not None)

    record = state.protection
    exclusions = protection.find_exclusions(record, table, rule)
    hidden = blocked = protection.remove_allowed(record.all_columns, table, rule)
    table_skip = _check_table(observation, scans)
    grace_period, read_names = GracePeriod(), []
    if external:
        read_names = find_read_columns(external.spec, [column.name for column in table.columns])
        # Suspicion and other scans' exclusions bind only our own scan.
        blocked = set() if rule.scan else hidden & record.columns
        _warn_of_suspected_columns(state, external, read_names, hidden - blocked)
    else:
        read_names = [column.name for column in table.columns if column.name not in exclusions]
    violating = [name for name in read_names if normalize_column_name(name) in blocked]
    if not (table_skip or (external and rule.scan)):
        grace_period = _apply_grace_period(observation, set(read_names) - set(violating), jobs)
        exclusions |= dict.fromkeys(grace_period.columns, "new")

    if external:
        spec = external.spec
        scan_skip = None if rule.scan else check_external_scan(external, table, rule, violating)
    else:
        included = frozenset(() if table_skip else read_names) - set(grace_period.columns)
        spec = build_spec(table, rule, included, _spell(hidden, table))
        scan_skip = _check_managed_spec(table, rule, spec, grace_period)
        # The labels show only known columns, so not one that was dropped or never waited either.
        job_columns = {name for job in jobs for name in job.columns or ()}
        blocked = hidden | {
            n for n in job_columns if get_top_level_column(n) not in state.known_fields
        }
    policies = None if table_skip else observation.resources.has_row_policies(table.name)
    return DesiredState(
        ownership="managed" if not external else "trusted" if rule.scan else "external",
        scan_name=external.name if external else scans.managed_name,
        scan=scan,
        scans=scans,
        spec=spec,
        jobs=jobs,
        skip=table_skip or (_EMPTY if table.is_empty else scan_skip),
        exclusions=exclusions,
        grace_period=grace_period,
        hidden_columns=frozenset(hidden),
        blocked_columns=frozenset(blocked),
        is_table_blocked=table_skip is not None and table_skip.code is not ReasonCode.DENIED,
        uses_partition_scope=not external
        and partitions.uses_partition_scope(table, rule, frozenset(hidden)),
        row_policies_denied=(
            policies if isinstance(policies, Denied) and not rule.allow_row_security else None
        ),
    )


def narrow_to_partition(observation: Observation, desired: DesiredState) -> DesiredState:
    """Return `desired` with the spec for the newest partition. That takes several reads."""
    if not desired.uses_partition_scope or desired.skip or desired.partition:
        return desired
    table, resources = observation.table, observation.resources
    if not (partition := partitions.select_partition(table, resources, observation.now)):
        return desired
    if last_job := desired.latest_successful_job:
        flagged = {anomaly.partition for anomaly in observation.state.anomalies}
        partition = partitions.prefer_repaired(
            partition, flagged, last_job.created_at, table, resources
        )
    spec = build_row_spec(table, observation.rule, partition)
    spec = replace(spec, include=desired.spec.include, exclude=desired.spec.exclude)
    return replace(desired, spec=spec, partition=partition)


def _switch_to_scan(
    observation: Observation, scan: Scan | None, *, is_external: bool
) -> list[JobSummary]:
    """Record `scan` as the one in use, and return its jobs."""
    scan_state, name = observation.scan_state, scan.name if scan else None
    if scan_state.scan != name:
        scan_state.jobs, scan_state.lease = [], None
    scan_state.scan, scan_state.is_external = name, is_external
    return refresh_jobs(
        observation.state,
        scan_state,
        scan,
        observation.table,
        observation.rule,
        observation.resources,
        observation.now,
    )


def _check_bucket_label(state: TableState, scan: Scan | None, bucket_label: str) -> None:
    """A document that was copied from the bucket on the label has recorded that label."""
    label = scan.labels.get(BUCKET_LABEL) if scan else None
    if scan and label and label not in (bucket_label, state.scan_bucket_label):
        raise PermanentError(
            f"The scan {scan.name.id} keeps its state in the bucket {label}, not in "
            f"{bucket_label}. Set PROFILER_STATE_BUCKET to that bucket, or copy its objects."
        )
    state.scan_bucket_label = label or state.scan_bucket_label


def _record_scan_exclusions(state: TableState, scans: TableScans, table: Table) -> None:
    record = state.protection
    record.inherited |= {
        get_top_level_column(name) for scan in scans.external for name in scan.spec.exclude
    }
    # excludeFields is a second record, for a state document that was lost or restored.
    if scan := scans.current_managed:
        unsupported = {column.name for column in table.columns if column.bignumeric}
        excluded = set(map(normalize_column_name, scan.spec.exclude - unsupported))
        record.columns |= excluded - record.all_columns


def _check_table(observation: Observation, scans: TableScans) -> Stop | None:
    """Return what keeps the whole table out of our profiles."""
    if observation.disabled_reason:
        return Stop(ReasonCode.DISABLED, observation.disabled_reason)
    if protection.is_row_secured(observation.state.protection, observation.rule):
        return _ROW_SECURED
    if scans.unreadable and not observation.rule.scan:
        reason = (
            f"The table's published scan, {scans.published}, is left alone. "
            f"{scans.unreadable.reason} To publish ours instead, set "
            f'scan = "{scans.managed_name.id}".'
        )
        return Stop(ReasonCode.DENIED, reason, "WARNING")
    return None


def _check_managed_spec(
    table: Table, rule: Rule, spec: Spec, grace_period: GracePeriod
) -> Stop | None:
    if not (spec.include or grace_period.columns):
        return Stop(ReasonCode.PROTECTED, "every column is excluded")
    return (
        _UNKNOWN_SIZE if estimate_table_bytes(table) is None and not rule.sampling_percent else None
    )


def _apply_grace_period(
    observation: Observation, names: set[str], jobs: list[JobSummary]
) -> GracePeriod:
    state, table = observation.state, observation.table
    columns = [column for column in table.columns if column.name in names]
    new_columns.update_known_fields(state, columns, jobs)
    return new_columns.apply_grace_period(
        state,
        observation.request,
        observation.command,
        table,
        columns,
        observation.rules,
        observation.now,
    )


def _warn_of_suspected_columns(
    state: TableState, scan: Scan, read_names: Iterable[str], unenforced: set[str]
) -> None:
    suspected = unenforced & state.protection.suspected_pii.keys()
    names = [name for name in read_names if normalize_column_name(name) in suspected]
    if unwarned := [name for name in names if f"external:{name}" not in state.warning_keys]:
        state.warning_keys.update(f"external:{name}" for name in unwarned)
        state.pending_warnings.append(
            f"The table's scan {scan.name.id} reads columns that may hold personal data "
            f"({format_names(unwarned)}). It is not ours, so it is still run and published. "
            "Exclude them from that scan, or tag them."
        )


def _spell(names: set[str], table: Table) -> frozenset[str]:
    """Dataplex may refuse to exclude a column that the table lacks, so absent ones are dropped."""
    return frozenset(c.name for c in table.columns if normalize_column_name(c.name) in names)
