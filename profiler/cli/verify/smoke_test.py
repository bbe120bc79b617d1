"""The sequence of `profiler verify`: two builds, the experiments, and the cleanup."""

from collections.abc import Sequence

from profiler.cli.checks import Check
from profiler.cli.doctor.deployment import Deployment
from profiler.cli.doctor.fixes import format_grant, format_impersonation_grant
from profiler.cli.verify.assumptions import check_assumptions
from profiler.cli.verify.cleanup import Cleanup
from profiler.cli.verify.deployed_run import DeployedRun
from profiler.cli.verify.local_run import profile_locally
from profiler.cli.verify.report import Report
from profiler.cli.verify.scratch import ScratchDataset
from profiler.cli.verify.stages import ROW_COUNTS, StageTracker
from profiler.errors import ProfilerError
from profiler.model.names import TableName


class SmokeTest:
    def __init__(
        self,
        deployment: Deployment,
        scratch: ScratchDataset,
        report: Report,
        timeout_seconds: float,
    ) -> None:
        self._deployment = deployment
        self._scratch = scratch
        self._report = report
        self._timeout_seconds = timeout_seconds
        settings = deployment.settings if report.is_deployed else deployment.session.settings
        self._bucket = settings.state_bucket
        self._trackers: list[StageTracker] = []
        self._active_builds: set[int] = set()  # those that a function may still be processing

    def run_and_clean_up(self) -> None:
        try:
            self._run_builds()
        except KeyboardInterrupt:
            self._report.is_interrupted = True
        finally:
            scan_names = [tracker.scan.name for tracker in self._trackers if tracker.scan]
            # During a local run, a deployed function can profile the tables too.
            buckets = {self._bucket, self._deployment.settings.state_bucket}
            cleanup = Cleanup(self._deployment, self._scratch, self._report, scan_names, buckets)
            cleanup.delete_resources(is_function_active=bool(self._active_builds))

    def _run_builds(self) -> None:
        scratch, report = self._scratch, self._report
        report.print_heading("First build: a new table")
        if trackers := self._run_build(1, [scratch.plain, scratch.japanese, scratch.partitioned]):
            if trackers[0].has_succeeded:
                report.print_heading("Second build: the table is replaced, and loses its labels")
                self._run_build(2, [scratch.plain])
            report.print_heading("Assumptions about Google Cloud")
            for name, check in check_assumptions(scratch, *trackers):
                report.add_assumption(name, check)

    def _run_build(self, number: int, tables: Sequence[TableName]) -> list[StageTracker]:
        """Build `tables` and track their stages. Return no tracker if the build fails."""
        try:
            if number == 1:
                self._scratch.create_dataset()
            if self._deployment.session.settings.queues:
                self._active_builds.add(number)
            script = self._scratch.build_tables(ROW_COUNTS[number], all_tables=number == 1)
        except ProfilerError as error:
            self._report.add_stage(number, "build", self._explain_build_error(error))
            return []
        finding = "A script built the table, and its post-operation added rows."
        seconds = script.ended_at - script.started_at
        self._report.add_stage(number, "build", Check("ok", finding, seconds=seconds))
        trackers = [
            StageTracker(self._deployment, table, script, number, self._bucket) for table in tables
        ]
        self._trackers += trackers
        self._track_stages(number, trackers)
        return trackers

    def _track_stages(self, number: int, trackers: list[StageTracker]) -> None:
        reported: set[tuple[str, str]] = set()

        def report_new_stages() -> None:
            for stage, check in trackers[0].reached_stages.items():
                if (stage, check.result) not in reported:
                    reported.add((stage, check.result))
                    self._report.add_stage(number, stage, check)

        try:
            if self._report.is_deployed:
                run = DeployedRun(self._scratch, trackers)
                run.wait_for_stages(self._timeout_seconds, report_new_stages)
                if all(tracker.has_succeeded for tracker in trackers):
                    self._active_builds.discard(number)
            else:
                profile_locally(self._scratch, trackers, self._timeout_seconds)
        except ProfilerError as error:
            finding = "This command could not read the table or its scan."
            for tracker in trackers:
                tracker.stop_tracking(Check("problem", finding, details=[str(error)]))
        report_new_stages()

    def _explain_build_error(self, error: ProfilerError) -> Check:
        scratch, fixes = self._scratch, []
        finding = "The script did not run." if scratch.may_exist else "The dataset was not created."
        if error.status == "UNAUTHENTICATED" and scratch.account and scratch.may_exist:
            finding = "You may not impersonate the account that builds the table."
            fixes = [format_impersonation_grant(scratch.account)]
        elif error.status == "PERMISSION_DENIED" and not scratch.may_exist:
            fixes = [format_grant(scratch.project, "roles/bigquery.user")]
        elif "bigquery.jobs.create" in str(error):
            fixes = [format_grant(scratch.job_project, "roles/bigquery.jobUser", scratch.account)]
        return Check("problem", finding, fixes, [str(error)])
