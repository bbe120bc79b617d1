"""Decides whether a table may be half-built, and until when it is left alone."""

from profiler.config.rules import Rules
from profiler.first_tasks import compute_settled_at
from profiler.model.outcomes import ReasonCode
from profiler.model.resources import Table
from profiler.model.tasks import ProfileRequest
from profiler.model.writes import CLOCK_SKEW_SECONDS
from profiler.planning.actions import RequeueAfter
from profiler.planning.resource_cache import Denied, ResourceCache
from profiler.planning.write_log import is_change_reported
from profiler.state.document import TableState

# After a change that no event has reported. Its event normally arrives well within this time.
UNREPORTED_WRITE_SECONDS = 30 * 60
# Between the statements that fill a table which was created from a column list.
FILL_GAP_SECONDS = 5 * 60
# Added to the settle time, so that the task of a write that we saw early can record it first.
EVENT_LAG_SECONDS = 3
# Bounds on the delay, so that a table which is written all the time gets its job too.
MAX_SETTLE_SECONDS = 10 * 60
MAX_HOLD_SECONDS = 60 * 60


def get_script_wait(
    state: TableState, resources: ResourceCache, rules: Rules, started_before: float
) -> RequeueAfter | None:
    for write in state.writes:
        if not (write.script and write.is_unfinished and write.ended_at < started_before):
            continue
        reason, until = "The script that writes the table is still running.", None
        script = resources.get_query_job(write.script)
        if isinstance(script, Denied) and write.lookup_denied_at is not None:
            reason = f"tag_wait_seconds is taken as the length of the script. {script.reason}"
            until = write.lookup_denied_at + rules.tag_wait_seconds
        return RequeueAfter(ReasonCode.SCRIPT_RUNNING, reason, until, polls_from=write.ended_at)
    return None


def get_write_wait(
    state: TableState,
    request: ProfileRequest,
    table: Table,
    resources: ResourceCache,
    rules: Rules,
    now: float,
    *,
    trusts_table: bool,
) -> RequeueAfter | None:
    """Return the wait during which neither a job is started nor a label is set.

    With `trusts_table`, a change that no event has reported is taken to be complete.
    """
    hold_ends_at = (request.held_since or now) + MAX_HOLD_SECONDS
    if script_wait := get_script_wait(state, resources, rules, started_before=hold_ends_at):
        return script_wait
    finished = [write for write in state.writes if not write.is_unfinished]
    if finished and (settled_at := compute_settled_at(finished[-1], rules)) > now:
        return RequeueAfter(ReasonCode.SETTLING, until=settled_at)
    if trusts_table:
        return None
    until = min(
        state.change.latest + _get_quiet_seconds(state, request, table, rules), hold_ends_at
    )
    reason = "The table may be in the middle of a write, so it is left for later."
    return RequeueAfter(ReasonCode.UNREPORTED_WRITE, reason, until) if until > now else None


def get_job_wait(
    state: TableState, request: ProfileRequest, rules: Rules, now: float, *, trusts_table: bool
) -> RequeueAfter | None:
    """Return the wait that delays only the job: a further statement may follow the last change."""
    until = request.min_job_created_at + CLOCK_SKEW_SECONDS
    last_write_at = max((write.ended_at for write in state.writes), default=0)
    if not trusts_table and state.change.latest > last_write_at + CLOCK_SKEW_SECONDS:
        settled_at = state.change.latest + rules.settle_seconds + EVENT_LAG_SECONDS
        until = max(until, min(settled_at, (request.held_since or now) + MAX_SETTLE_SECONDS))
    return RequeueAfter(ReasonCode.SETTLING, until=until) if until > now else None


def compute_changed_at(state: TableState, table: Table) -> float:
    """Return the earliest creation time of a job that describes the table as it is now."""
    reported = (write for write in state.writes if write.kind not in (None, "ddl"))
    write_ends = [write.ended_at + CLOCK_SKEW_SECONDS for write in reported]
    # With the labels on, the change may be a label patch just before the job, on another clock.
    if state.fingerprint and state.fingerprint.has_labels:
        return max(0, state.change.latest - CLOCK_SKEW_SECONDS, *write_ends)
    return max(state.change.latest, table.created_at + CLOCK_SKEW_SECONDS, *write_ends)


def compute_recheck_time(state: TableState, rules: Rules, now: float) -> float | None:
    """Return when the next write's tags are due, at which protection is checked again."""
    if not (rules.tag_wait_seconds and state.profile.scan):
        return None
    delay = rules.tag_wait_seconds + 2 * CLOCK_SKEW_SECONDS
    due_times = (write.ended_at + delay for write in state.writes if not write.is_unfinished)
    return min((due_at for due_at in due_times if due_at > now), default=None)


def _get_quiet_seconds(
    state: TableState, request: ProfileRequest, table: Table, rules: Rules
) -> float:
    """Return for how long the table must have been unchanged."""
    rebuild = next((write for write in reversed(state.writes) if write.kind == "rebuild"), None)
    if rebuild and rebuild.without_rows and request.has_write:
        if table.is_empty:
            return UNREPORTED_WRITE_SECONDS
        is_first_fill = all(job.created_at < rebuild.ended_at for job in state.profile.jobs)
        if is_first_fill and state.change.latest > rebuild.ended_at + CLOCK_SKEW_SECONDS:
            return FILL_GAP_SECONDS
    if is_change_reported(state, table, rules):
        return 0
    # Rows that another account appends must not delay the job of a write that was reported.
    last_write_at = max((write.ended_at for write in state.writes), default=0)
    is_replaced = state.replaced_at > last_write_at + CLOCK_SKEW_SECONDS
    return UNREPORTED_WRITE_SECONDS if is_replaced or not request.has_write else 0
