"""Waits for the deployed function to profile the tables of one build."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from profiler.cli.calls.admin import decode_response, read_log
from profiler.cli.calls.polling import poll_until
from profiler.cli.checks import Check
from profiler.cli.output import print_note
from profiler.cli.verify.diagnosis import explain_timeout, find_delivery_faults, find_logged_cause
from profiler.cli.verify.scratch import ScratchDataset
from profiler.cli.verify.stages import LogEntry, StageTracker
from profiler.errors import PermanentError, TransientError
from profiler.model.writes import CLOCK_SKEW_SECONDS

_EXPECTED_DELIVERY_SECONDS = 120  # Eventarc normally needs under a minute; a new trigger, two
_DELIVERY_TIMEOUT_SECONDS = 300


class DeployedRun:
    """The first of `trackers` is the main one. If it fails, the others are abandoned."""

    def __init__(self, scratch: ScratchDataset, trackers: Sequence[StageTracker]) -> None:
        self._scratch = scratch
        self._trackers = trackers
        self._main = trackers[0]
        self._deployment = self._main.deployment
        self._log: list[LogEntry] = []
        self._log_error = ""
        self._has_checked_delivery = False
        rules = self._deployment.session.rules
        wait_seconds = rules.settle_seconds + rules.tag_wait_seconds
        self._waits_end_at = self._main.script.observed_at + wait_seconds

    def wait_for_stages(self, timeout_seconds: float, on_update: Callable[[], None]) -> None:
        def poll_stages() -> bool | None:
            self._update_trackers()
            on_update()
            pending = {tracker.pending_stage for tracker in self._trackers} - {None}
            if self._main.failed_stage or not pending:
                return True
            awaits_entry = self._main.pending_stage == "entry" or pending == {"entry"}
            return (awaits_entry and self._has_delivery_failed()) or None

        deadline = self._waits_end_at + timeout_seconds
        if not poll_until(self._deployment.session, poll_stages, deadline):
            self._update_trackers()  # raises if this command's own reads are failing
        for tracker in self._trackers:
            if tracker.pending_stage and not self._main.failed_stage:
                faults = find_delivery_faults(tracker)
                tracker.stop_tracking(explain_timeout(tracker, faults, self._log_error))

    def _has_delivery_failed(self) -> bool:
        """While new columns wait for tags, only the function's log shows that an entry arrived."""
        now = self._deployment.session.clock.now()
        is_late = now >= self._main.script.observed_at + _EXPECTED_DELIVERY_SECONDS
        if is_late and not (self._has_checked_delivery or self._log_error or self._log):
            self._has_checked_delivery = True
            return any(check.result == "problem" for check in find_delivery_faults(self._main))
        return now >= self._waits_end_at + _DELIVERY_TIMEOUT_SECONDS

    def _update_trackers(self) -> None:
        self._read_log()
        for tracker in (tracker for tracker in self._trackers if tracker.pending_stage):
            tracker.update_stages(self._log)
            checks = tracker.checks
            if self._log_error:
                finding = "The function's log could not be read."
                checks["outcome"] = Check("unchecked", finding, details=[self._log_error])
            for entry in tracker.log:
                if entry.message == "waiting" and "bigquery.jobs.get" in entry.reason:
                    finding = "The entry arrived, but the function cannot see when a script ends."
                    fixes = [self._deployment.format_redeploy()]
                    check = Check("warning", finding, fixes, [entry.reason])
                    checks["entry"] = replace(check, seconds=checks["entry"].seconds)
            if cause := find_logged_cause(tracker, self._scratch, is_deployed=True):
                tracker.stop_tracking(cause)

    def _read_log(self) -> None:
        deployment, dataset = self._deployment, self._scratch.dataset
        log_filter = f'{deployment.log_filter} AND jsonPayload.table=~"[.]{dataset}[.]"'
        since = self._main.script.started_at - CLOCK_SKEW_SECONDS
        try:
            entries = read_log(deployment.cloud, deployment.project, since, log_filter)
        except TransientError:
            return  # the next poll reads all entries again
        except PermanentError as error:
            self._log_error = str(error)
            return
        previous_log, self._log = self._log, [_parse_entry(entry) for entry in reversed(entries)]
        for entry in self._log:
            is_new = entry.table == str(self._main.table) and entry not in previous_log
            if is_new and entry.message in ("waiting", "delayed"):
                print_note(f"The function is waiting. {entry.reason}")


def _parse_entry(entry: dict[str, Any]) -> LogEntry:
    timestamp = decode_response(entry["timestamp"], datetime).timestamp()
    return decode_response(entry["jsonPayload"] | {"timestamp": timestamp}, LogEntry)
