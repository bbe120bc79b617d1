"""A table's state and its plan, as `plan`, `status` and `sync` print them."""

from typing import Literal

from msgspec import Struct

from profiler.cli.selection import format_short_name
from profiler.cli.table_plans import TablePlan
from profiler.model.formatting import format_timestamp
from profiler.model.names import ScanKind, normalize_column_name
from profiler.model.outcomes import ReasonCode
from profiler.planning import next_action, scan_updates
from profiler.planning.actions import PollJob, RequeueAfter, RunJob, Stop
from profiler.planning.desired_state import DesiredState, narrow_to_partition
from profiler.planning.observation import Observation
from profiler.planning.protection import ExclusionReason
from profiler.planning.spec import build_row_spec, estimate_read_bytes
from profiler.planning.write_completion import compute_changed_at

type State = Literal[
    "fresh",
    "postponed",
    "stale",
    "running",
    "failed",
    "unpublished",
    "never profiled",
    "skipped",
    "error",
    "overdue",
    "dropped",
]
type Action = Literal["profile", "follow", "label", "record", "none", "skip"]

# The value of `left_out`, and the explanation.
_EXCLUSION_TEXTS: dict[ExclusionReason, tuple[str, str]] = {
    "tagged": ("protected", "it has a policy tag, a data policy or a governance tag"),
    "recorded": ("protected", "it was excluded before; `profiler forget` releases it"),
    "inherited": ("protected", "someone else's scan of the table excludes it, or once did"),
    "suspected_pii": ("suspected_pii", "{}; allow_columns lets it through"),
    "rule": ("excluded", "by exclude_columns or include_columns"),
    "unsupported": ("unsupported", "Dataplex cannot profile BIGNUMERIC or collated columns"),
    "new": ("new", "no write that is known to have succeeded added it, so its tag may be missing"),
}


class TableStatus(Struct, frozen=True):
    """The field names are those of `--json`."""

    table: str
    state: State
    action: Action = "skip"
    reason: str = ""
    kind: ScanKind = "profile"
    scan: str | None = None
    region: str | None = None
    foreign_scan: bool = False
    creates_scan: bool = False
    profiled_at: str | None = None
    sampling_percent: float | None = None
    row_filter: str | None = None
    left_out: dict[str, str] = {}
    bytes_to_read: int = 0  # by the job that would start
    scan_project: str | None = None
    why_left_out: dict[str, str] = {}
    due_at: str | None = None  # if its job has to wait
    partition: str | None = None  # the only one that a job reads

    @property
    def needs_work(self) -> bool:
        return self.action not in ("none", "skip")

    def format_title(self, deployment_project: str) -> str:
        return format_short_name(self.table, deployment_project, self.kind)


def describe_table(table_plan: TablePlan) -> TableStatus:
    observation, desired = table_plan.observation, table_plan.desired
    planned = table_plan.plan.next_action
    is_ignored = isinstance(planned, Stop) and (
        planned.code is ReasonCode.NOT_ELIGIBLE
        or (planned.code is ReasonCode.DISABLED and not (desired and desired.scan))
    )
    if not (observation and desired) or (is_ignored and not table_plan.plan.has_writes):
        assert isinstance(planned, Stop), "a command's first task has nothing to wait for"
        state: State = "error" if planned.code is ReasonCode.TABLE_GONE else "skipped"
        return TableStatus(str(table_plan.name), state, reason=planned.reason)
    table, action = observation.table, _get_action(table_plan, observation, desired)
    state, reason = _get_state(table_plan, observation, desired)
    if isinstance(planned, RequeueAfter | Stop) and planned.code is not ReasonCode.UP_TO_DATE:
        reason = planned.reason or reason
    elif table_plan.is_forced:
        reason = "--force"
    partition = narrow_to_partition(observation, desired).partition
    spec = (
        build_row_spec(table, observation.rule, partition) if desired.is_managed else desired.spec
    )
    exclusions = describe_exclusions(observation, desired) if desired.is_managed else {}
    last_success = desired.latest_successful_job
    due_at = planned.until if isinstance(planned, RequeueAfter) and planned.reason else None
    return TableStatus(
        str(table.name),
        state,
        action,
        reason,
        kind=table_plan.kind,
        scan=desired.scan_name.id,
        region=desired.scan_name.location,
        foreign_scan=not desired.is_managed,
        creates_scan=desired.scan is None and action == "profile",
        profiled_at=format_timestamp(last_success.created_at) if last_success else None,
        sampling_percent=spec.sampling_percent,
        row_filter=spec.row_filter or None,
        left_out={name: category for name, (category, _) in exclusions.items()},
        bytes_to_read=estimate_read_bytes(table, spec, partition) if action == "profile" else 0,
        scan_project=desired.scan_name.project,
        why_left_out={name: explanation for name, (_, explanation) in exclusions.items()},
        due_at=format_timestamp(due_at) if due_at else None,
        partition=partition.period.name if partition else None,
    )


def describe_exclusions(
    observation: Observation, desired: DesiredState
) -> dict[str, tuple[str, str]]:
    """Columns that only wait for their tags are omitted, since `sync` waits and then reads them."""
    suspicions, described = observation.state.protection.suspected_pii, {}
    is_waiting = desired.grace_period.wait or any(w.is_unfinished for w in observation.state.writes)
    for name, reason in desired.exclusions.items():
        if not (reason == "new" and is_waiting):
            category, explanation = _EXCLUSION_TEXTS[reason]
            suspicion = suspicions.get(normalize_column_name(name))
            described[name] = category, explanation.format(suspicion)
    return described


def _get_action(table_plan: TablePlan, observation: Observation, desired: DesiredState) -> Action:
    plan = table_plan.plan
    match plan.next_action:
        case PollJob(job):
            is_sufficient = next_action.satisfies_request(observation, desired, job)
            return "follow" if is_sufficient and not desired.grace_period.wait else "profile"
        case RequeueAfter(code=ReasonCode.SCAN_CHANGING | ReasonCode.RUN_IN_PROGRESS):
            return "follow"
        case RunJob():
            return "profile"
        case RequeueAfter(code=code) if code is not ReasonCode.MIN_INTERVAL:
            return "profile"
    if plan.labels_to_set or plan.labels_to_remove:
        return "label"
    record = observation.state.protection
    is_tracked = desired.scan or record.all_columns or record.has_row_security
    is_unsaved = table_plan.has_unsaved_state or table_plan.has_unjudged_builds
    if plan.has_writes or (is_tracked and is_unsaved):
        return "record"
    is_up_to_date = isinstance(plan.next_action, RequeueAfter) or (
        isinstance(plan.next_action, Stop) and plan.next_action.code is ReasonCode.UP_TO_DATE
    )
    return "none" if is_up_to_date else "skip"


def _get_state(
    table_plan: TablePlan, observation: Observation, desired: DesiredState
) -> tuple[State, str]:
    if desired.skip and (desired.is_managed or observation.table.is_empty):
        return "skipped", ""
    if not desired.jobs:
        return "never profiled", ""
    latest, planned = desired.jobs[0], table_plan.plan.next_action
    if latest.has_failed:
        return "failed", f"its latest job ended as {latest.state}"
    is_outdated = latest.created_at < compute_changed_at(observation.state, observation.table)
    is_exposing = scan_updates.is_exposing(desired)
    is_postponed = isinstance(planned, RequeueAfter) and planned.code is ReasonCode.MIN_INTERVAL
    if is_outdated or desired.grace_period.wait or not desired.has_desired_spec(latest):
        stale: State = "postponed" if is_postponed and not is_exposing else "stale"
        changed = "table" if is_outdated else "spec"
        return "running" if latest.is_active else stale, f"the {changed} has changed"
    if latest.is_active:
        return "running", ""
    if is_exposing:
        return "stale", "its latest full result holds an excluded column; use --force"
    if (
        not desired.scan_name.to_labels(observation.kind).items()
        <= observation.table.labels.items()
    ):
        return "unpublished", "the labels are missing"
    return "fresh", ""
