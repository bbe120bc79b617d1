"""Records what the task and BigQuery report. This half of planning does not read Dataplex."""

from msgspec import Struct

from profiler.config.rules import Rule, Rules
from profiler.model.names import ScanKind, ScanName
from profiler.model.outcomes import ReasonCode
from profiler.model.resources import Table
from profiler.model.tasks import CommandOptions, ProfileRequest, ReconcileTask
from profiler.model.writes import CLOCK_SKEW_SECONDS, Write
from profiler.planning import (
    protection,
    write_completion,
    write_log,
)
from profiler.planning.actions import RequeueAfter, Stop
from profiler.planning.resource_cache import ResourceCache
from profiler.state.document import ScanState, TableState

TABLE_GONE = Stop(ReasonCode.TABLE_GONE, "the table is gone")
NOT_REQUESTED = Stop(ReasonCode.NOT_REQUESTED)


class Observation(Struct, frozen=True, kw_only=True):
    """The inputs of one pass, once the state document is up to date with BigQuery."""

    state: TableState
    kind: ScanKind
    request: ProfileRequest
    command: CommandOptions | None
    table: Table
    rules: Rules
    resources: ResourceCache
    now: float
    disabled_reason: str | None

    @property
    def rule(self) -> Rule:
        return self.rules.get_rule(self.table.name)

    @property
    def trusts_table(self) -> bool:
        """Whether a change that no event has reported is taken to be complete."""
        return self.command is not None or self.request.approves_new_columns

    @property
    def scan_state(self) -> ScanState:
        return self.state.get_scan_state(self.kind)


def observe_table(
    task: ReconcileTask, state: TableState, resources: ResourceCache, rules: Rules, now: float
) -> Observation | Stop | RequeueAfter:
    """Record what the task and BigQuery tell. Return an action if no scan has to be read."""
    scan_state = state.get_scan_state(task.kind)
    request = task.command.request if task.command else scan_state.request
    if request and task.purpose == "run":
        request.run_requested_at = None
    disabled_reason = rules.get_skip_reason(task.table)
    if disabled_reason and task.write:
        write_log.record_write(
            state, Write(task.write.ended_at, source_tables=task.write.source_tables)
        )
        return Stop(ReasonCode.DISABLED, disabled_reason)  # it is recorded only for lineage
    if (table := resources.get_table(task.table)) is None:
        return TABLE_GONE
    if table.type != "TABLE":
        disabled_reason = f"not a table ({table.type})"
    statement = task.write.create_statement if task.write else None
    if statement and write_log.changed_nothing(statement, table, resources):
        return Stop(ReasonCode.UNCHANGED, "the CREATE statement changed nothing")

    rule = rules.get_rule(table.name)
    if table.is_opted_out:
        disabled_reason = disabled_reason or "the table has the label profiler: off"
    if task.kind == "quality" and (disabled_reason or not rule.quality):
        return NOT_REQUESTED
    _record_task(task, state, now)
    protection.record_protection(state.protection, table, rule)
    if published := ScanName.from_labels(table.labels, task.kind, resources.projects):
        scan_state.last_published_scan = published
    write_log.update_script_results(state, resources, rules, now)
    write_log.record_table_change(state, table, rules, now)
    if not disabled_reason and resources.has_row_policies(table.name) is True:
        state.protection.has_row_security = True
    if not task.command and (swap := write_log.promote_table_swap(state, rule)):
        _request_job_for_write(state, task, swap)

    is_unenforced = compute_enforcement_digest(state, table, rules) != state.enforced_exclusions
    is_published = scan_state.scan or scan_state.last_published_scan
    if task.kind == "profile" and is_published and is_unenforced and not task.command:
        scan_state.request = scan_state.request or ProfileRequest()
    elif task.purpose == "recheck":
        return NOT_REQUESTED
    if not (request := task.command.request if task.command else scan_state.request):
        return write_completion.get_script_wait(state, resources, rules, now) or NOT_REQUESTED
    return Observation(
        state=state,
        kind=task.kind,
        request=request,
        command=task.command,
        table=table,
        rules=rules,
        resources=resources,
        now=now,
        disabled_reason=disabled_reason,
    )


def _record_task(task: ReconcileTask, state: TableState, now: float) -> None:
    scan_state = state.get_scan_state(task.kind)
    if task.write:
        write_log.record_write(state, task.write)
    if task.command:
        return
    if task.write:
        _request_job_for_write(state, task, task.write)
    if task.purpose == "repair" or (task.imported and not task.write):
        request = scan_state.request = scan_state.request or ProfileRequest()
        request.includes_all_changes, request.failed_jobs_retried_before = True, now
        request.job_count, request.held_since = 0, None
    if (imported := task.imported) and scan_state.request:
        state.protection.columns |= imported.protected_columns
        state.protection.has_row_security |= imported.has_row_security
        scan_state.last_published_scan = imported.published_scan or scan_state.last_published_scan
        scan_state.request.follows_jobs_from = imported.follows_jobs_from
        scan_state.request.is_missed |= imported.is_missed
        scan_state.request.has_write |= task.purpose != "repair"


def _request_job_for_write(state: TableState, task: ReconcileTask, write: Write) -> None:
    if not write.requests_job:
        return
    scan_state = state.get_scan_state(task.kind)
    request = scan_state.request = scan_state.request or ProfileRequest()
    if write.ended_at + CLOCK_SKEW_SECONDS > request.min_job_created_at:
        request.job_count = 0
    request.has_write = request.may_create_scan = True
    request.approves_new_columns |= write.is_replayed


def compute_enforcement_digest(state: TableState, table: Table, rules: Rules) -> str:
    is_disabled = table.is_opted_out or rules.get_skip_reason(table.name)
    rule = rules.get_rule(table.name)
    digest = protection.compute_exclusion_digest(state.protection, table, rule)
    return "disabled" if is_disabled else digest
