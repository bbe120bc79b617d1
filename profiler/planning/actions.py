"""What a plan says to do once the scan and the labels are in order."""

from msgspec import Struct

from profiler.model.outcomes import ReasonCode, Result, Severity
from profiler.state.document import JobSummary


class RunJob(Struct, frozen=True):
    pass


class PollJob(Struct, frozen=True):
    job: JobSummary


class ReportJob(Struct, frozen=True):
    job: JobSummary


class RequeueAfter(Struct, frozen=True):
    """Reconcile again at `until`, and with backoff from `polls_from` if that is set."""

    code: ReasonCode
    reason: str = ""
    until: float | None = None
    polls_from: float | None = None


class Stop(Struct, frozen=True):
    """There is no job to start."""

    code: ReasonCode
    reason: str = ""
    severity: Severity = "INFO"
    job_id: str = ""  # the job that makes a new one unnecessary

    @property
    def result(self) -> Result:
        return "failed" if self.severity == "ERROR" else "skipped"


type NextAction = RunJob | PollJob | ReportJob | RequeueAfter | Stop
