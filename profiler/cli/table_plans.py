"""Plans a table as `sync` would, without writing anything."""

from functools import cached_property

from profiler import anomalies, judging, outcomes
from profiler.context import Context
from profiler.model.anomalies import Anomaly
from profiler.model.history import History
from profiler.model.names import ScanKind, TableName, compute_digest
from profiler.model.outcomes import ReasonCode
from profiler.model.tasks import CommandOptions, ProfileRequest, ReconcileTask
from profiler.planning.planner import build_plan
from profiler.state.document import TableState


def create_sync_task(
    table: TableName,
    now: float,
    kind: ScanKind = "profile",
    *,
    force: bool = False,
    is_named: bool = True,
) -> ReconcileTask:
    request = ProfileRequest(
        includes_all_changes=True,
        failed_jobs_retried_before=now,
        may_create_scan=True,
        approves_new_columns=True,
    )
    options = CommandOptions(
        request=request, force=force, is_table_named=is_named, overrides_failed_write=is_named
    )
    return ReconcileTask(table, now, kind=kind, command=options)


class TablePlan:
    def __init__(
        self,
        context: Context,
        name: TableName,
        kind: ScanKind = "profile",
        *,
        force: bool = False,
        is_named: bool = True,
    ) -> None:
        self._store = context.store
        self.resources = context.create_resource_cache()
        self.table = self.resources.get_table(name)
        self.name = self.table.name if self.table else name  # as BigQuery spells it
        self.stored = stored = context.store.load_state(self.name)
        now = context.clock.now()
        task = create_sync_task(self.name, now, kind, force=force, is_named=is_named)
        self.kind, self.is_forced, self.state = kind, force, stored.value
        recorded = _compute_record_digest(self.state)
        self.plan = build_plan(task, self.state, self.resources, context.rules, now)
        self.observation, self.desired = self.plan.observation, self.plan.desired
        self.has_unsaved_state = _compute_record_digest(self.state) != recorded

    @property
    def has_unjudged_builds(self) -> bool:
        observation, desired = self.observation, self.desired
        return bool(observation and desired and judging.is_history_outdated(observation, desired))

    @cached_property
    def history(self) -> History:
        """The stored history, with the builds that it lacks judged in memory."""
        history = self._store.load_history(self.name).value
        if self.observation and self.desired and self.has_unjudged_builds:
            return judging.update_history(history, self.observation, self.desired)
        return history

    def get_open_anomalies(self) -> tuple[Anomaly, ...]:
        """A table that gets no more jobs has none, since nothing could close them."""
        if not (self.observation and self.desired) or self.kind != "profile":
            return ()
        if self.desired.skip and self.desired.skip.code is not ReasonCode.EMPTY:
            return ()
        if self.has_unjudged_builds:
            return anomalies.get_open_anomalies(self.history, self.observation.rule)
        return outcomes.get_open_anomalies(self.observation)

    def get_broken_rules(self) -> tuple[str, ...]:
        has_result = self.desired and any(job.has_succeeded for job in self.desired.jobs)
        return self.state.quality.broken_rules if self.kind == "quality" and has_result else ()


def _compute_record_digest(state: TableState) -> str:
    """Cover the part of `state` that a rebuild could make unrecoverable."""
    return compute_digest(state.protection, state.profile.last_published_scan, state.is_imported)
