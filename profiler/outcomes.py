"""Builds the outcome that ends the work on a table."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from profiler.model.anomalies import Anomaly
from profiler.model.formatting import format_names
from profiler.model.outcomes import Outcome, ReasonCode, Result, Severity
from profiler.model.resources import Job
from profiler.model.tasks import ReconcileTask
from profiler.model.writes import Write, WriteOrigin
from profiler.planning import protection, scan_updates, write_log
from profiler.planning.actions import Stop
from profiler.planning.desired_state import DesiredState
from profiler.planning.observation import Observation
from profiler.planning.plan import Plan
from profiler.state.document import JobSummary, TableState

MAX_ANOMALIES = 50  # keeps the entry far below Cloud Logging's limit, however wide the table

PERMISSION_PATTERN = re.compile(
    r"\b(?:bigquery|datacatalog|dataplex)\.(?!googleapis)[a-zA-Z]+\.[a-zA-Z]+"
)
_MISSED = (
    "The sweep found a rebuild that no event had reported. Unless an error was logged for it, "
    "check the trigger and SA_DATAFORM with `profiler doctor`."
)


def create_outcome(
    task: ReconcileTask,
    state: TableState | None,
    result: Result,
    severity: Severity,
    reason: str,
    owner: str,
) -> Outcome:
    """Return an outcome that needs no plan, as for an error."""
    writes = [write for write in state.writes if write.requests_job] if state else []
    write = task.write or next(reversed(writes), None)
    return Outcome(
        table=task.table,
        kind=task.kind,
        result=result,
        severity=severity,
        reason=reason,
        scan=state.get_scan_state(task.kind).scan if state else None,
        origin=write.origin if write else WriteOrigin(),
        owner=owner,
    )


def create_timeout_outcome(
    task: ReconcileTask, problem: str, owner: str, *, is_running: bool = False
) -> Outcome:
    if is_running:
        reason = "The time ran out. The job goes on, and `profiler status` shows its result."
        return create_outcome(task, None, "running", "INFO", reason, owner)
    reason = f"Gave up at the deadline. {problem} Once that is settled, run `profiler sync`."
    return create_outcome(task, None, "failed", "ERROR", reason, owner)


def create_stop_outcome(
    outcome: Outcome, plan: Plan, stop: Stop, *, is_empty_unexpected: bool
) -> Outcome:
    """`is_empty_unexpected`: the history has no earlier empty build."""
    outcome = replace(outcome, reason_code=stop.code, job=stop.job_id)
    if not (plan.observation and plan.desired):
        return replace(outcome, scan=None)
    observation = plan.observation
    write = _find_write(observation, observation.now)
    if stop.code is ReasonCode.EMPTY and observation.kind == "profile":
        is_intended = write is not None and write.without_rows
        if is_empty_unexpected and not is_intended and observation.rule.compare:
            outcome = replace(outcome, severity="WARNING")
    return _complete_outcome(outcome, observation, write, warnings=())


def create_job_outcome(
    outcome: Outcome, observation: Observation, desired: DesiredState, summary: JobSummary
) -> Outcome:
    job = observation.resources.get_job(desired.scan_name, summary.id)
    job = job or Job(summary.id, summary.state, summary.created_at)
    write = _find_write(observation, job.created_at)
    outcome, warnings = replace(outcome, job=job.id), []
    if write and write.result == "failed" and not desired.grace_period.columns:
        warnings.append("The script that wrote the table failed, so it may be half-built.")
    if job.has_failed:
        reason = _explain_failure(job, format_tag_advice(observation, desired))
        outcome = replace(outcome, result="failed", severity="ERROR", reason=reason)
    elif job.broken_rules:
        reason = f"{len(job.broken_rules)} of the table's quality rules failed."
        outcome = replace(outcome, result="quality_failed", severity="ERROR", reason=reason)
        outcome = replace(outcome, broken_rules=job.broken_rules)
    else:
        warnings += _find_job_warnings(job, observation, desired)
    return _complete_outcome(outcome, observation, write, warnings=warnings)


def add_anomalies(outcome: Outcome, anomalies: Sequence[Anomaly]) -> Outcome:
    if not anomalies:
        return outcome
    summary = f"The table changed: {format_anomalies(anomalies)}." if outcome.job else ""
    reason = " ".join(filter(None, (outcome.reason, summary)))
    shown = tuple(anomalies[:MAX_ANOMALIES])
    return replace(outcome, severity="WARNING", reason=reason, anomalies=shown)


def get_open_anomalies(observation: Observation) -> tuple[Anomaly, ...]:
    is_judged = observation.kind == "profile" and observation.rule.compare
    return observation.state.anomalies if is_judged else ()


def format_anomalies(anomalies: Sequence[Anomaly]) -> str:
    suffix = f" (and {len(anomalies) - 1} more)" if len(anomalies) > 1 else ""
    return anomalies[0].message + suffix


def format_tag_advice(observation: Observation, desired: DesiredState) -> str:
    """Return what to grant if a job has to read a tagged column, which may be why it failed."""
    columns = protection.find_tagged_columns_to_read(
        observation.table, observation.rule, desired.spec.row_filter
    )
    if not columns:
        return ""
    return (
        f" It has to read tagged columns ({format_names(columns)}), for its row filter or by "
        "allow_columns. That takes two grants on their tags: to Dataplex's service agent, and to "
        "the account that creates or updates the scan. The role is "
        "roles/datacatalog.categoryFineGrainedReader, which Dataplex's docs call "
        "roles/datacatalog.fineGrainedReader."
    )


def _find_write(observation: Observation, before: float) -> Write | None:
    """Return the write that the outcome is about, unless an unreported one has replaced it."""
    state = observation.state
    is_reported = write_log.is_change_reported(state, observation.table, observation.rules)
    candidates = (w for w in reversed(state.writes) if w.requests_job and w.ended_at <= before)
    write = next(candidates, None) if observation.request.has_write else None
    is_replaced = write and not is_reported and write.ended_at < state.replaced_at <= before
    return None if is_replaced else write


def _complete_outcome(
    outcome: Outcome,
    observation: Observation,
    write: Write | None,
    *,
    warnings: Sequence[str],
) -> Outcome:
    is_missed = observation.request.is_missed
    pending = observation.state.pending_warnings if observation.kind == "profile" else []
    warnings = (*pending, *warnings, *([_MISSED] if is_missed else []))
    reason = outcome.reason.rstrip(".") + "." if warnings and outcome.reason else outcome.reason
    return replace(
        outcome,
        severity="WARNING" if warnings and outcome.severity == "INFO" else outcome.severity,
        reason=" ".join(filter(None, (reason, *warnings))),
        warnings=warnings,
        origin=write.origin if write else WriteOrigin(),
        is_missed=is_missed,
    )


def _find_job_warnings(job: Job, observation: Observation, desired: DesiredState) -> list[str]:
    warnings = [f"{action.capitalize()} failed." for action in job.failed_actions]
    if scan_updates.is_exposing(desired):
        warnings.append("The labels stay off: the latest full result holds an excluded column.")
    if job.state == "SUCCEEDED_WITH_ERRORS":
        warnings.append("The job succeeded only in part; `profiler show --values` says why.")
    if observation.kind == "quality" and job.broken_rules is None:
        warnings.append("The job came without a result; grant roles/dataplex.dataScanDataViewer.")
    return warnings


def _explain_failure(job: Job, tag_advice: str) -> str:
    if job.state == "CANCELLED":
        return "The job was cancelled. `profiler sync` starts a new one."
    # Dataplex's message can quote SQL and cell values, so only permission names are taken from it.
    if permissions := sorted(set(PERMISSION_PATTERN.findall(job.message))):
        return (
            "The job failed: the account that runs the scan (normally Dataplex's service agent) "
            f"lacks {', '.join(permissions)}.{tag_advice} Grant that, then run `profiler sync`."
        )
    return (
        f"The job failed.{tag_advice} `profiler show --values` says why; "
        "`profiler sync` tries again."
    )
