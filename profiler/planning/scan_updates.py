"""Derives the writes that bring our scan and the table's labels in line with the desired state."""

from profiler.config.rules import Rule
from profiler.model.names import (
    ScanName,
    get_published_label_keys,
    normalize_column_name,
    to_label_value,
)
from profiler.model.outcomes import ReasonCode
from profiler.model.resources import (
    BUCKET_LABEL,
    DEPLOYMENT_LABEL,
    MANAGED_LABELS,
    STANDBY_LABEL,
    Scan,
    ScanUpdate,
    Table,
)
from profiler.planning.desired_state import DesiredState
from profiler.planning.observation import Observation
from profiler.planning.protection import is_row_secured, remove_allowed
from profiler.planning.spec import redact_spec
from profiler.state.document import JobSummary, TableState
from profiler.state.migration import remove_legacy_labels


def plan_scan_update(
    observation: Observation, desired: DesiredState, bucket_label: str, *, runs_job: bool
) -> ScanUpdate | None:
    """Unless a job follows, only a change of the exclusions or of our labels is worth a write."""
    scan, project = desired.scan, observation.resources.deployment_project
    if not desired.is_managed or (scan is None and not runs_job) or (scan and not scan.is_ready):
        return None
    if scan and STANDBY_LABEL in scan.labels and not runs_job:
        return None  # a standby scan has nothing to take over yet
    labels = remove_legacy_labels(scan.labels if scan else MANAGED_LABELS)
    labels[BUCKET_LABEL] = bucket_label
    if desired.scan_name.project != project:
        labels[DEPLOYMENT_LABEL] = to_label_value(project)
    partition = desired.partition.period.name if desired.partition else ""
    update = ScanUpdate(
        desired.scan_name, desired.spec, labels, is_creation=scan is None, partition=partition
    )
    if scan is None or scan.labels != labels or scan.spec.exclude != desired.spec.exclude:
        return update
    must_match = runs_job or (desired.is_table_blocked and scan.spec.include)
    return update if must_match and redact_spec(scan.spec) != redact_spec(desired.spec) else None


def find_jobs_to_cancel(desired: DesiredState) -> list[JobSummary]:
    """Return our active jobs that read a column which must not be read now."""
    readable = set(map(normalize_column_name, desired.spec.include))
    return [
        job
        for job in desired.jobs
        if desired.is_managed
        and job.state in ("PENDING", "RUNNING")
        and not readable.issuperset(job.columns or ())
    ]


def is_exposing(desired: DesiredState) -> bool:
    """Return whether the labels would show a blocked column, now or when a job ends."""
    return desired.is_table_blocked or any(
        desired.exposes_blocked_column(job) for job in desired.jobs if not job.has_failed
    )


def reads_unscreened_column(observation: Observation, desired: DesiredState) -> bool:
    """Return whether our next or active job is the first to read a column.

    Its top values may be personal data, which is known only once the job has ended.
    """
    if not (desired.is_managed and observation.rule.detect_pii):
        return False
    screened = desired.latest_successful_job
    read = set(map(normalize_column_name, desired.spec.include))
    return not read <= ((screened and screened.columns) or set())


def plan_labels_to_set(observation: Observation, desired: DesiredState) -> dict[str, str]:
    is_publishable = not desired.skip or desired.skip.code is ReasonCode.UNSUITABLE
    has_columns = not desired.is_managed or bool(desired.spec.include or desired.jobs)
    if not (is_publishable and has_columns and desired.scan and desired.scan.is_ready):
        return {}
    is_published = observation.table.has_labels_for(desired.scan_name, observation.kind)
    return {} if is_published else desired.scan_name.to_labels(observation.kind)


def has_invalid_labels(observation: Observation, desired: DesiredState, *, is_unsafe: bool) -> bool:
    """Return whether the table has labels that are ours to remove, and that must not stay.

    `is_unsafe`: the scan in use must not be published at the moment.
    """
    table, resources = observation.table, observation.resources
    labelled = ScanName.from_labels(table.labels, "profile", resources.projects)
    if observation.kind != "profile" or labelled is None:
        return False
    is_ours = labelled == observation.scan_state.labelled_scan or any(
        scan.name == labelled for scan in desired.scans.managed
    )
    if labelled == desired.scan_name:
        return is_ours and is_unsafe
    if is_ours:
        return labelled != desired.scans.published or not desired.scans.unreadable
    # A rename or a clone carries the labels of another table, whose protection does not apply.
    scan = resources.get_scan(labelled)
    if not (isinstance(scan, Scan) and scan.table and scan.table != table.name):
        return False
    return scan.is_managed_by(resources.deployment_project) or (
        resources.get_state(scan.table).profile.labelled_scan == labelled
    )


def find_exposing_label_keys(state: TableState, table: Table, rule: Rule) -> list[str]:
    """Return our label keys if they show a protected column, going by the state document alone."""
    scan_state, record = state.profile, state.protection
    scan = scan_state.scan
    if not (scan and table.has_labels_for(scan, "profile")):
        return []
    if scan_state.is_external and (scan_state.labelled_scan != scan or rule.scan):
        return []
    protected = record.columns if scan_state.is_external else record.all_columns
    shown = {name for job in scan_state.jobs for name in job.columns or ()}
    is_exposed = is_row_secured(record, rule) or shown & remove_allowed(protected, table, rule)
    return get_published_label_keys("profile") if is_exposed else []
