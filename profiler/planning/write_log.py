"""Keeps the state document's record of a table's writes and changes up to date."""

from msgspec.structs import replace

from profiler.config.rules import Rule, Rules
from profiler.model.names import compute_digest, get_published_label_keys
from profiler.model.resources import Table
from profiler.model.writes import CLOCK_SKEW_SECONDS, CreateStatement, Write
from profiler.planning.resource_cache import Denied, ResourceCache
from profiler.state.document import TableChange, TableFingerprint, TableState

MAX_RECORDED_WRITES = 10
# Dataform patches tags and descriptions within this time after a script, unless tag_wait_seconds
# allows it more.
METADATA_PATCH_SECONDS = 300
# Our own label patch takes effect within this time after the plan that ordered it.
LABEL_PATCH_SECONDS = 5


def changed_nothing(statement: CreateStatement, table: Table, resources: ResourceCache) -> bool:
    started_at = statement.started_at - CLOCK_SKEW_SECONDS
    if table.created_at >= started_at:
        return False
    # A rebuild may keep the creation time, so only the statement's job is conclusive.
    job = resources.get_query_job(statement.job) if statement.job else None
    if job is None or isinstance(job, Denied):
        return table.modified_at < started_at
    return job.changed_nothing


def record_write(state: TableState, write: Write) -> None:
    """Add `write` to `state.writes`. The statements of one script share an entry."""
    write = replace(write, create_statement=None)
    recorded = next((other for other in state.writes if write.is_same_build(other)), None)
    if recorded is None:
        state.writes.append(write)
    else:
        if write.requests_job > recorded.requests_job or write.kind == "rebuild":
            recorded.kind, recorded.without_rows = write.kind, write.without_rows
            recorded.origin = replace(recorded.origin, bigquery_job=write.origin.bigquery_job)
        recorded.ended_at = max(recorded.ended_at, write.ended_at)
        recorded.requests_job |= write.requests_job
        recorded.source_tables = tuple(sorted({*recorded.source_tables, *write.source_tables}))
    state.writes.sort(key=lambda entry: entry.ended_at)
    older, recent = state.writes[:-MAX_RECORDED_WRITES], state.writes[-MAX_RECORDED_WRITES:]
    state.writes = [entry for entry in older if entry.is_unfinished] + recent


def update_script_results(
    state: TableState, resources: ResourceCache, rules: Rules, now: float
) -> None:
    """Look up unfinished scripts. A write ends with its script, which has post-operations."""
    for write in state.writes:
        # The permission may have been granted since, and new columns depend on the latest result.
        is_worth_retrying = write.result == "unknown" and write is state.writes[-1]
        if not (write.script and (write.is_unfinished or is_worth_retrying)):
            continue
        script = resources.get_query_job(write.script)
        if isinstance(script, Denied):
            _estimate_end(write, rules, now)
        elif script.ended_at is None:
            write.result, write.lookup_denied_at = "running", None
        else:
            is_estimated = write.result == "unknown"
            write.ended_at = (
                script.ended_at if is_estimated else max(write.ended_at, script.ended_at)
            )
            write.result, write.lookup_denied_at = (
                "failed" if script.has_failed else "succeeded",
                None,
            )
            write.origin = write.origin.with_labels(script.labels)
    state.writes.sort(key=lambda write: write.ended_at)


def record_table_change(state: TableState, table: Table, rules: Rules, now: float) -> None:
    """Compare `table` with its last fingerprint, to tell a write from a patch of its metadata."""
    previous, current = state.fingerprint, _compute_fingerprint(table)
    if previous is None:
        state.change, state.replaced_at = TableChange(latest=table.modified_at), table.created_at
    elif previous.modified_at != current.modified_at:
        is_own_patch = _is_within(table.modified_at, state.labels_patched_at, LABEL_PATCH_SECONDS)
        lost_labels = previous.has_labels and not current.has_labels
        is_replaced = previous.created_at != current.created_at or lost_labels
        is_patch = is_own_patch or any(
            _is_within(table.modified_at, write.ended_at, get_patch_window(rules))
            for write in state.writes
        )
        if is_replaced or previous.content_digest != current.content_digest or not is_patch:
            # A table that was renamed into place may have kept an earlier modification time.
            job_times = (job.created_at for job in state.profile.jobs if is_replaced)
            is_plausible = table.modified_at > max(previous.modified_at, *job_times, 0)
            changed_at = table.modified_at if is_plausible else now
            state.change = TableChange(state.fingerprint_read_at, changed_at)
            state.replaced_at = changed_at if is_replaced else state.replaced_at
    elif previous.has_labels == current.has_labels:
        return  # streamed rows change the content all the time, but they are no build
    state.fingerprint, state.fingerprint_read_at = current, now


def record_label_patch(state: TableState, now: float, *, removes_labels: bool) -> None:
    """Record a patch of ours in advance, so that it is not taken for a write."""
    state.labels_patched_at = now
    if removes_labels and state.fingerprint:
        state.fingerprint = replace(state.fingerprint, has_labels=False)


def promote_table_swap(state: TableState, rule: Rule) -> Write | None:
    """Treat a finished ALTER or DROP as a rebuild if it put another table in this one's place."""
    jobs = state.profile.jobs
    if not (jobs and state.replaced_at > jobs[0].created_at):
        return None
    for write in state.writes:
        is_finished_ddl = write.kind == "ddl" and not write.is_unfinished
        if is_finished_ddl and write.ended_at > jobs[0].created_at:
            write.kind, write.requests_job = "rebuild", "rebuild" in rule.on
            return write
    return None


def is_change_reported(state: TableState, table: Table, rules: Rules) -> bool:
    """Return whether a recorded write accounts for the table's latest change."""
    change = state.change
    for write in state.writes:
        ended_at = write.ended_at + CLOCK_SKEW_SECONDS
        # If we first read the table after Dataform's patch, the patch has hidden the write's time.
        is_hidden_by_patch = max(change.earliest, table.created_at) <= ended_at and _is_within(
            change.latest, write.ended_at, get_patch_window(rules)
        )
        if write.is_unfinished or change.latest <= ended_at or is_hidden_by_patch:
            return True
    return False


def get_patch_window(rules: Rules) -> float:
    return max(METADATA_PATCH_SECONDS, rules.tag_wait_seconds)


def _estimate_end(write: Write, rules: Rules, now: float) -> None:
    """Until tag_wait_seconds have passed the lookup is repeated, in case the denial is brief."""
    if write.result == "unknown":
        return
    if write.lookup_denied_at is None:
        write.lookup_denied_at = now if write.result == "running" else write.ended_at
    if (estimated_end := write.lookup_denied_at + rules.tag_wait_seconds) <= now:
        write.ended_at, write.result = estimated_end, "unknown"


def _compute_fingerprint(table: Table) -> TableFingerprint:
    fields = [(column.name, column.type, column.nested) for column in table.columns]
    has_labels = get_published_label_keys("profile")[-1] in table.labels
    content_digest = compute_digest(table.row_count, table.size_bytes, fields)
    return TableFingerprint(table.created_at, table.modified_at, content_digest, has_labels)


def _is_within(timestamp: float, start: float, seconds: float) -> bool:
    return start - CLOCK_SKEW_SECONDS <= timestamp <= start + seconds + CLOCK_SKEW_SECONDS
