"""The result of planning: a few API writes, and the action that follows them."""

from msgspec import Struct

from profiler.model.resources import ScanUpdate
from profiler.planning import (
    next_action,
)
from profiler.planning.actions import NextAction, RunJob
from profiler.planning.desired_state import DesiredState
from profiler.planning.observation import (
    Observation,
)
from profiler.state.document import JobSummary


class Plan(Struct, frozen=True):
    next_action: NextAction  # it follows the writes below
    observation: Observation | None = None
    desired: DesiredState | None = None  # None if no scan had to be read
    cancel_job_ids: tuple[str, ...] = ()
    labels_to_remove: tuple[str, ...] = ()
    # Nothing is exposed yet, so this can wait for the save. Unrecorded, it looks like a rebuild.
    removes_labels_in_advance: bool = False
    scan_update: ScanUpdate | None = None
    labels_to_set: dict[str, str] = {}
    keeps_request: bool = False  # more work follows the outcome

    @property
    def has_writes(self) -> bool:
        return bool(
            self.cancel_job_ids or self.labels_to_remove or self.scan_update or self.labels_to_set
        )

    def is_last_job(self, job: JobSummary) -> bool:
        """Return whether the end of `job` leaves nothing to do but to log its outcome."""
        if not (self.observation and self.desired) or self.desired.grace_period.wait:
            return False
        table, kind = self.observation.table, self.observation.kind
        had_labels = table.has_labels_for(self.desired.scan_name, kind)
        is_published = self.labels_to_set or (had_labels and not self.labels_to_remove)
        is_new = isinstance(self.next_action, RunJob)
        is_sufficient = is_new or next_action.satisfies_request(self.observation, self.desired, job)
        return bool(is_published) and is_sufficient
