"""Deletes the scratch dataset and its tables' managed scans and state, and nothing else."""

import shlex
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from profiler.cli.calls.admin import delete_object, delete_scan
from profiler.cli.calls.polling import poll_until
from profiler.cli.calls.workers import call_with_retry
from profiler.cli.checks import Check
from profiler.cli.doctor.deployment import Deployment
from profiler.cli.managed_scans import wait_for_operation
from profiler.cli.output import format_count, print_note
from profiler.cli.verify.report import Report
from profiler.cli.verify.scratch import ScratchDataset
from profiler.cli.verify.state import get_object_names
from profiler.clients.api_errors import suppress_status
from profiler.clients.timeouts import CALL_SECONDS
from profiler.errors import PermanentError, ProfilerError
from profiler.model.names import ALL_REGIONS, ProjectRegion, ScanName

# A task that read its table just before the deletion can still create a scan, two calls later.
_GRACE_SECONDS = 2 * CALL_SECONDS
_DELETE_TIMEOUT_SECONDS = 180
_ACTIVE_JOB_STATUSES = ("FAILED_PRECONDITION", "INVALID_ARGUMENT")


class Cleanup:
    def __init__(
        self,
        deployment: Deployment,
        scratch: ScratchDataset,
        report: Report,
        scans: Iterable[ScanName],
        buckets: Iterable[str],
    ) -> None:
        default_names = (deployment.get_scan_name(t, scratch.location) for t in scratch.tables)
        self._scan_names = sorted({*scans, *default_names})
        names = [n for table in scratch.tables for n in get_object_names(deployment.project, table)]
        self._objects = [(bucket, name) for bucket in sorted(buckets) for name in names]
        self._deployment = deployment
        self._session = deployment.session
        self._dataplex = deployment.cloud.dataplex
        self._scratch = scratch
        self._report = report
        self._operations: dict[ScanName, str] = {}  # for each scan whose deletion has started

    def delete_resources(self, *, is_function_active: bool) -> None:
        if not self._scratch.may_exist:
            return
        self._report.print_heading("Cleanup")
        # The dataset is first: a task whose table is gone creates no scan and raises no alert.
        deletions = {
            "dataset": self._scratch.delete_dataset,
            "scan": self._delete_scans_twice if is_function_active else self._delete_scans,
            "state": self._delete_objects,
        }
        remaining_kinds = list(deletions)
        try:
            for kind, delete_kind in deletions.items():
                try:
                    delete_kind()
                except ProfilerError as error:
                    self._report_leftover(kind, str(error))
                remaining_kinds.remove(kind)
        except KeyboardInterrupt:
            self._report.is_interrupted = True
            for kind in remaining_kinds:
                self._report_leftover(kind, "Interrupted.")
        if not self._report.leftovers:
            scans = format_count(len(self._operations), "scan")
            self._report.add_check(Check("ok", f"Deleted the dataset, its state and {scans}."))

    def _delete_scans_twice(self) -> None:
        grace_ends_at = self._session.clock.now() + _GRACE_SECONDS
        self._delete_scans()
        print_note(f"Waiting up to {_GRACE_SECONDS} s, in case the function is creating a scan.")
        self._session.clock.sleep_until(grace_ends_at)
        self._delete_scans()

    def _delete_scans(self) -> None:
        session, names = self._session, self._find_scans()
        for name in names:
            deadline = session.clock.now() + _DELETE_TIMEOUT_SECONDS
            operation = poll_until(session, partial(self._try_delete_scan, name), deadline)
            if operation is None:
                raise PermanentError(f"{name.id} was still busy after {_DELETE_TIMEOUT_SECONDS} s.")
            self._operations[name] = operation
        for name in names:
            call_with_retry(session, partial(wait_for_operation, session, self._operations[name]))

    def _try_delete_scan(self, name: ScanName) -> str | None:
        """Return the operation, or None while the scan is being created or has an active job."""
        scan = self._dataplex.get_scan(name)
        if scan and not scan.is_ready:
            return None
        active_jobs = [job for job in self._dataplex.list_jobs(name) if job.is_active]
        for job in active_jobs:
            with suppress(PermanentError):  # the job may have just ended
                self._dataplex.cancel_job(name, job.id)
        with suppress_status("ABORTED", *(_ACTIVE_JOB_STATUSES if active_jobs else ())):
            return delete_scan(self._session.cloud, name)
        return None

    def _find_scans(self) -> list[ScanName]:
        session, dataplex = self._session, self._dataplex
        scans = [
            call_with_retry(session, partial(dataplex.get_scan, name)) for name in self._scan_names
        ]
        # The function's rules may put its scans in another region.
        for project in self._deployment.scan_projects if session.settings.queues else ():
            with suppress_status("PERMISSION_DENIED"):
                all_regions = ProjectRegion(project, ALL_REGIONS)
                scans += call_with_retry(session, partial(dataplex.list_scans, all_regions))
        managed = (scan for scan in scans if scan and scan.is_managed_by(self._deployment.project))
        return sorted({scan.name for scan in managed if scan.table in self._scratch.tables})

    def _delete_objects(self) -> None:
        for bucket, name in self._objects:
            call_with_retry(
                self._session, partial(delete_object, self._session.cloud, bucket, name)
            )

    def _report_leftover(self, kind: str, cause: str) -> None:
        scratch, options = self._scratch, [f"--project={self._deployment.project}", "--defaults"]
        commands = {
            "dataset": ["bq", "rm", "-r", "-d", f"{scratch.project}:{scratch.dataset}"],
            "scan": ["profiler", "prune", "--all", f"{scratch}.*", *options, "--yes"],
            "state": ["gcloud", "storage", "rm", "--continue-on-error"]
            + [f"gs://{bucket}/{name}" for bucket, name in self._objects],
        }
        self._report.add_leftover(kind, cause, shlex.join(commands[kind]))
