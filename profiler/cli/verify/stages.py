"""Tracks one table through the stages after one build, by polling Google's APIs."""

import itertools
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from profiler.cli.checks import Check
from profiler.cli.doctor.deployment import Deployment
from profiler.cli.doctor.permissions import extract_permissions
from profiler.cli.doctor.service_agents import format_agent_grants
from profiler.cli.verify.scratch import Script
from profiler.cli.verify.state import check_state_object
from profiler.config.rules import Rule
from profiler.model.names import ScanName, TableName
from profiler.model.resources import Job, Scan, Table
from profiler.model.writes import CLOCK_SKEW_SECONDS
from profiler.planning.spec import build_row_spec

# By build number. The labels stay off during a column's first job.
_STAGES = {
    1: ("entry", "scan", "job", "labels", "outcome", "state"),
    2: ("entry", "scan", "labels", "job", "outcome", "state"),
}
# They differ, to tell the profiles apart, but too little to be an anomaly.
ROW_COUNTS = {1: 200, 2: 201}


class LogEntry(Struct, frozen=True):
    """An entry of the function's log, or an outcome of a local run."""

    timestamp: float
    table: str = ""
    message: str = ""
    outcome: str = ""
    reason: str = ""
    scan: str = ""
    job: str = ""
    account: str = ""


class StageTracker:
    def __init__(
        self,
        deployment: Deployment,
        table: TableName,
        script: Script,
        build_number: int,
        bucket: str,
    ) -> None:
        self.deployment = deployment
        self.table = table
        self.script = script
        self.log: list[LogEntry] = []  # oldest first
        self.checks: dict[str, Check] = {}  # by stage
        self.scan: Scan | None = None
        self._cloud = deployment.cloud
        self._stages = _STAGES[build_number]
        self._row_count = ROW_COUNTS[build_number]
        self._bucket = bucket
        self._is_stopped = False

    @property
    def reached_stages(self) -> dict[str, Check]:
        """The checks in order, up to the first stage that has none or has a problem."""
        reached = {}
        for stage in itertools.takewhile(self.checks.__contains__, self._stages):
            reached[stage] = self.checks[stage]
            if reached[stage].result == "problem":
                break
        return reached

    @property
    def failed_stage(self) -> str | None:
        return next((s for s in self.reached_stages if self.checks[s].result == "problem"), None)

    @property
    def has_succeeded(self) -> bool:
        return len(self.reached_stages) == len(self._stages) and not self.failed_stage

    @property
    def pending_stage(self) -> str | None:
        is_done = self._is_stopped or self.failed_stage or self.has_succeeded
        return None if is_done else self._stages[len(self.reached_stages)]

    def stop_tracking(self, check: Check) -> None:
        """Record `check` for the stage in its `topic`, or else the pending one, if there is one."""
        if stage := self.pending_stage:
            self.checks[check.topic or stage], self._is_stopped = check, True

    def update_stages(self, log: Sequence[LogEntry]) -> None:
        """Read the table, its scan and its job. `log` must have been read before this call."""
        self.log = [entry for entry in log if entry.table == str(self.table)]
        if (table := self._cloud.bigquery.get_table(self.table)) is None:
            self.stop_tracking(Check("problem", "Another process has dropped the table."))
            return
        self.scan = scan = self._cloud.dataplex.get_scan(self._resolve_scan_name(table))
        jobs = self._cloud.dataplex.list_jobs(scan.name) if scan and scan.is_ready else []
        job = next((job for job in jobs if job.created_at >= self.script.started_at), None)
        for stage, ended_at, check in self._check_stages(table, scan, job):
            seconds = None if ended_at is None else max(0, ended_at - self.script.ended_at)
            self.checks.setdefault(stage, replace(check, seconds=seconds))

    def _resolve_scan_name(self, table: Table) -> ScanName:
        """Prefer the log and the labels, because the function's rules may not be the local ones."""
        if logged_name := next((entry.scan for entry in self.log if entry.scan), None):
            return ScanName(*logged_name.split("/")[1::2])
        published = ScanName.from_labels(table.labels, "profile", self.deployment.scan_projects)
        return published or self.deployment.get_scan_name(table.name, table.location)

    def _check_stages(
        self, table: Table, scan: Scan | None, job: Job | None
    ) -> Iterator[tuple[str, float | None, Check]]:
        """Yield each stage that has ended, with its end time if known, and its result."""
        created_at = scan.created_at if scan and scan.created_at >= self.script.started_at else None
        labelled_at = None
        if scan and table.has_labels_for(scan.name, "profile"):
            # A label patch may not change the modification time.
            now = self.deployment.session.clock.now()
            labelled_at = table.modified_at if table.modified_at > self.script.ended_at else now
        # The function does not log an accepted entry, so its first visible effect is used.
        logged_at = (entry.timestamp for entry in self.log if entry.message != "ignored")
        if times := [t for t in (*logged_at, created_at, labelled_at, job and job.created_at) if t]:
            yield "entry", min(times), Check("ok", "The audit entry reached the function.")
        if scan and scan.is_ready and scan.spec.include:
            finding = "The scan was created." if created_at else "The same scan was reused."
            yield "scan", created_at, Check("ok", finding)
        if labelled_at:
            yield "labels", labelled_at, Check("ok", "The table's labels point at the scan.")
        if scan and job and not job.is_active:
            job = self._cloud.dataplex.get_job(scan.name, job.id) or job
            check = (
                self._explain_failure(scan, job) if job.has_failed else self._check_job(table, job)
            )
            yield "job", job.ended_at, check
            # The state is saved before a job starts, so there is nothing to wait for.
            since = self.script.started_at - CLOCK_SKEW_SECONDS
            yield "state", None, check_state_object(self._cloud, self._bucket, table.name, since)
            for entry in self.log:
                if entry.outcome in ("profiled", "skipped") and entry.job == job.id:
                    yield "outcome", entry.timestamp, Check("ok", "The outcome was reported.")

    def _check_job(self, table: Table, job: Job) -> Check:
        if job.created_at < self.script.ended_at - CLOCK_SKEW_SECONDS:
            return Check("problem", "The job started before the script had ended.")
        if not (job.profile and job.spec):
            details = ["That may need roles/dataplex.dataScanDataViewer."]
            return Check("unchecked", "The job's result could not be read.", details=details)
        all_rows_filter = build_row_spec(table, Rule()).row_filter
        if (job.spec.row_filter, job.spec.sampling_percent) != (all_rows_filter, 100):
            return Check("ok", "The job ran after the script, on the rows that the rules select.")
        if job.profile.row_count != self._row_count:
            return Check(
                "problem", f"The job read {job.profile.row_count} of {self._row_count} rows."
            )
        return Check("ok", f"The job read all {self._row_count} rows of the table.")

    def _explain_failure(self, scan: Scan, job: Job) -> Check:
        # The cleanup deletes the scan, and with it the only copy of this message.
        details = [f"Dataplex says: {job.message:.600}"] if job.message else []
        if not (missing := extract_permissions(job.message)):
            return Check("problem", f"The job ended as {job.state}.", details=details)
        finding = "The job failed, because Dataplex's service agent lacks a permission."
        fixes = format_agent_grants(self.deployment, missing, scan.name.project, self.table)
        return Check("problem", finding, fixes, details)
