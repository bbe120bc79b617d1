"""Explains why a table did not complete its pending stage."""

import shlex

from profiler.cli.checks import Check
from profiler.cli.doctor.health_checks import run_delivery_checks
from profiler.cli.doctor.permissions import find_grants
from profiler.cli.verify.scratch import ScratchDataset
from profiler.cli.verify.stages import LogEntry, StageTracker


def find_logged_cause(
    tracker: StageTracker, scratch: ScratchDataset, *, is_deployed: bool
) -> Check | None:
    """Return a result if the log shows that the pending stage will not complete."""
    for entry in tracker.log:
        # By default, the entry of the post-operation is ignored as an incremental write.
        if entry.message == "ignored" and '"incremental"' not in entry.reason:
            return _explain_ignored_entry(tracker, scratch, entry)
        grants = find_grants(entry.reason, "function") if is_deployed else []
        if entry.outcome == "failed" and grants:
            finding = "The function lacks a permission."
            dataset = scratch.pattern if all(grant.on == "datasets" for grant in grants) else ""
            if dataset:
                finding += " Add the scratch dataset to DATASETS, or pass another --dataset-prefix."
            fixes = {tracker.deployment.format_redeploy_with(grant, dataset) for grant in grants}
            return Check("problem", finding, sorted(fixes), [entry.reason])
        if entry.outcome == "failed" or (entry.outcome == "skipped" and not entry.job):
            return Check("problem", f"The outcome was `{entry.outcome}`.", details=[entry.reason])
        if entry.message == "waiting" and entry.reason.startswith("min_interval_minutes"):
            finding = "The function's min_interval_minutes postponed the job."
            return Check("unchecked", finding, details=[entry.reason])
    return None


def _explain_ignored_entry(
    tracker: StageTracker, scratch: ScratchDataset, entry: LogEntry
) -> Check:
    if not entry.account:
        finding = "The entry arrived, but the function's rules exclude the scratch dataset."
        details = [f"Reason: {entry.reason}.", scratch.rule_advice]
        return Check("problem", finding, details=details, topic="entry")
    finding = "The entry arrived, but the account that built the table is not in SA_DATAFORM."
    accounts = shlex.quote(",".join((*tracker.deployment.settings.accounts, entry.account)))
    fixes = [tracker.deployment.format_redeploy(f"SA_DATAFORM={accounts}")]
    details = [f"Pass --as with one that is. Or, if Dataform does run as {entry.account}:"]
    return Check("problem", finding, fixes, details, topic="entry")


def find_delivery_faults(tracker: StageTracker) -> list[Check]:
    """Return the delivery checks of `profiler doctor` that are not ok."""
    checks = run_delivery_checks(tracker.deployment, tracker.script.started_at, "unchecked")
    return [check for check in checks if check.result != "ok"]


def explain_timeout(tracker: StageTracker, faults: list[Check], log_error: str = "") -> Check:
    problems = [check for check in faults if check.result == "problem"]
    finding = f"The {tracker.pending_stage} stage timed out."
    if problems:
        finding += f" There is a problem with the {problems[0].topic}."
    elif tracker.pending_stage != "entry":
        finding += " Pass a longer --timeout, or run `profiler doctor`."
    elif log_error:
        finding += " The function's log is unreadable. Check DATASETS, SA_DATAFORM and the rules."
    else:
        finding += " A new trigger or sink can take some minutes to start; try again."
    causes = problems or faults
    details = [entry.reason for entry in tracker.log[-1:]] + [check.finding for check in causes]
    fixes = dict.fromkeys(fix for check in causes for fix in check.fixes)
    return Check("problem", finding, list(fixes), details)
