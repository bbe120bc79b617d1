"""The grace period of new columns and nested fields. Dataform sets their tags after its script."""

from collections.abc import Sequence

from msgspec import Struct

from profiler.config.rules import Rules
from profiler.model.formatting import format_names, format_timestamp
from profiler.model.names import compute_digest, normalize_column_name
from profiler.model.outcomes import ReasonCode
from profiler.model.resources import Column, Table
from profiler.model.tasks import CommandOptions, ProfileRequest
from profiler.planning.actions import RequeueAfter
from profiler.planning.protection import get_field_paths
from profiler.planning.write_log import is_change_reported
from profiler.state.document import JobSummary, NewFields, TableState

# Further writes restart the wait, but a table that is rebuilt all the time needs a profile too.
MAX_EXTENSION_SECONDS = 15 * 60


class GracePeriod(Struct, frozen=True):
    """The columns that must not be read yet. Without `wait`, no time is known at which they may."""

    columns: tuple[str, ...] = ()
    wait: RequeueAfter | None = None
    reason: str = ""


def update_known_fields(
    state: TableState, columns: Sequence[Column], jobs: Sequence[JobSummary]
) -> None:
    """Keep the known fields among `columns`, and add those that a successful job has read."""
    job = next((job for job in jobs if job.has_succeeded), None)
    read_names = (job and job.columns) or frozenset()
    # A result need not name nested fields, but it included those that the table had at the time.
    has_read_nested = job is not None and job.created_at >= state.change.latest
    state.known_fields = {
        path
        for column in columns
        for path in get_field_paths(column)
        if path in state.known_fields
        or path in read_names
        or (has_read_nested and normalize_column_name(column.name) in read_names)
    }


def apply_grace_period(
    state: TableState,
    request: ProfileRequest,
    command: CommandOptions | None,
    table: Table,
    columns: Sequence[Column],
    rules: Rules,
    now: float,
) -> GracePeriod:
    """Make the fields of `columns` known once they have waited, and return those that have not."""
    new_columns = [c for c in columns if not state.known_fields.issuperset(get_field_paths(c))]
    names = tuple(column.name for column in new_columns)
    paths = {path for column in new_columns for path in get_field_paths(column)}
    new_fields = _confirm(state, request, command, table, paths, rules, now) if paths else None
    state.new_fields = new_fields
    if not paths:
        return GracePeriod()
    if new_fields is None:
        return GracePeriod(names, reason=_explain_unconfirmed(state, table, names))
    # Without any tag, a later modification may have been a rebuild whose event is late.
    has_tags = any(column.protected for column in table.columns)
    is_own_patch = table.modified_at >= state.labels_patched_at > state.change.latest
    modified_at = 0 if has_tags or is_own_patch else table.modified_at
    waits_from = min(
        max(new_fields.write_ended_at, modified_at),
        new_fields.first_confirmed_at + MAX_EXTENSION_SECONDS,
    )
    if (until := waits_from + rules.tag_wait_seconds) <= now or not rules.tag_wait_seconds:
        state.known_fields |= paths
        state.new_fields = None
        return GracePeriod()
    reason = (
        f"New columns ({format_names(names)}) wait until {format_timestamp(until)}, in case "
        "Dataform has yet to tag them (tag_wait_seconds)."
    )
    # A table that keeps being rebuilt may show its tags only between two rebuilds.
    is_extended = new_fields.write_ended_at > new_fields.first_confirmed_at
    polls_from = new_fields.first_confirmed_at if is_extended else None
    return GracePeriod(names, RequeueAfter(ReasonCode.NEW_COLUMNS, reason, until, polls_from))


def warn_of_unconfirmed_columns(state: TableState, grace_period: GracePeriod) -> None:
    if grace_period.reason:
        state.warn_once(f"new:{compute_digest(grace_period.columns)}", grace_period.reason)


def _confirm(
    state: TableState,
    request: ProfileRequest,
    command: CommandOptions | None,
    table: Table,
    paths: set[str],
    rules: Rules,
    now: float,
) -> NewFields | None:
    """Return `paths` with the write that vouches for them, or None if no write does."""
    write = state.writes[-1] if state.writes else None
    result = write.result if write else "unknown"
    earlier = state.new_fields if state.new_fields and paths <= state.new_fields.paths else None
    if any(other.is_unfinished for other in state.writes):
        result = "running"
    if result == "failed" and command and command.overrides_failed_write:
        result = "unknown"
    is_reported = is_change_reported(state, table, rules)
    if write and result == "succeeded" and is_reported:
        ended_at = write.ended_at
    elif (
        request.approves_new_columns
        and result != "running"
        and not (result == "failed" and write and table.created_at <= write.ended_at)
    ):
        ended_at = max(state.change.latest, write.ended_at if write else 0)
    else:
        is_still_valid = earlier and state.replaced_at <= earlier.first_confirmed_at
        return earlier if is_still_valid and result == "succeeded" else None
    return NewFields(paths, earlier.first_confirmed_at if earlier else now, ended_at)


def _explain_unconfirmed(state: TableState, table: Table, names: Sequence[str]) -> str:
    result = state.writes[-1].result if state.writes else None
    if result == "failed":
        cause = "The script that wrote the table failed, so it set no policy tags."
    elif result == "unknown":
        cause = (
            "The script that wrote the table cannot be looked up (that needs bigquery.jobs.get), "
            "so it may have failed before it set policy tags."
        )
    else:
        cause = "No event reported the table's latest write, so it may have set no policy tags."
    return (
        f"{cause} The new columns ({format_names(names)}) stay out until a write succeeds, or "
        f"until you check their tags and run `profiler sync '{table.name}'`."
    )
