"""Checks the scans: each region's capacity, and the result of the latest jobs."""

import heapq
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence

from profiler.cli.calls.regions import list_scans_by_region
from profiler.cli.calls.workers import map_concurrently
from profiler.cli.checks import Check
from profiler.cli.doctor.deployment import Deployment
from profiler.cli.doctor.fixes import format_ignored_accounts_query
from profiler.cli.doctor.permissions import extract_permissions
from profiler.cli.doctor.service_agents import format_agent_grants
from profiler.cli.output import format_count
from profiler.cli.selection import format_short_name
from profiler.model.formatting import format_names
from profiler.model.names import ProjectRegion, TableName
from profiler.model.resources import MAX_SCANS_PER_REGION, Job, Scan
from profiler.sweep import NEAR_LIMIT_RATIO

DEDICATED_QUEUE_SCAN_COUNT = 100  # a run queue needs over three minutes for this many
RECENT_DAYS = 7
RECENT_SCANS_PER_PROJECT = 20


class ScanInventory:
    def __init__(self, deployment: Deployment) -> None:
        self.managed: dict[TableName, Scan] = {}
        self.full_regions: set[ProjectRegion] = set()
        self._is_loaded = False
        self._deployment = deployment
        self._project = deployment.project

    def load_scans(self, regions: Sequence[str]) -> Iterator[Check]:
        """List the scans for the later checks, and check each region."""
        deployment, project = self._deployment, self._project
        listings, unreadable = list_scans_by_region(
            deployment.session, regions, deployment.scan_projects
        )
        self._is_loaded = True
        for region, scans in listings.items():
            managed = {s.table: s for s in scans if s.table and s.is_managed_by(project)}
            for table, scan in managed.items():
                # A table whose scan has moved has two. The one that ran last is in use.
                if scan.last_job_created_at >= self.managed.get(table, scan).last_job_created_at:
                    self.managed[table] = scan
            if scans:
                yield from self._check_region(region, len(scans), len(managed))
        if not any(listings.values()):
            finding = "There is no scan yet. If Dataform has run, see which accounts were ignored."
            yield Check("warning", finding, [format_ignored_accounts_query(project)])
        if unreadable:
            names = format_names([region.format_title(project) for region in unreadable])
            yield Check("unchecked", f"Could not count the scans in {names}.")

    def _check_region(
        self, region: ProjectRegion, scan_count: int, managed_count: int
    ) -> Iterator[Check]:
        deployment, name = self._deployment, region.format_title(self._project)
        finding = f"{name} holds {scan_count:,} of {MAX_SCANS_PER_REGION:,} scans; "
        finding += f"{managed_count:,} are ours."
        if scan_count >= MAX_SCANS_PER_REGION:
            self.full_regions.add(region)
        if scan_count < NEAR_LIMIT_RATIO * MAX_SCANS_PER_REGION:
            yield Check("ok", finding)
        else:
            finding += " Prune those of dropped tables, or set scan_project in the rules file."
            prune = f"profiler prune --region={region.region}"
            yield Check("problem" if region in self.full_regions else "warning", finding, [prune])

        queues = deployment.settings.queues
        if (
            queues
            and managed_count >= DEDICATED_QUEUE_SCAN_COUNT
            and region not in queues.dedicated_regions
        ):
            queue_regions = {paced.region for paced in queues.dedicated_regions}
            setting = f"SCAN_REGIONS={','.join(sorted({*queue_regions, region.region}))}"
            if region.region in queue_regions:
                setting = f"SCAN_PROJECTS={','.join(deployment.scan_projects[1:])}"
            finding = f"{name} has {managed_count:,} scans of ours and no dedicated run queue, "
            finding += "so it shares one rate limit with every other such region."
            yield Check("warning", finding, [deployment.format_redeploy(setting)])

    def check_latest_jobs(self, named: Sequence[TableName]) -> Iterator[Check]:
        if not self._is_loaded:
            yield Check("unchecked", "The scans could not be listed, so no job was checked.")
            return
        tables = dict.fromkeys(
            t for t in (*named, *self._list_recent_tables()) if t in self.managed
        )
        jobs = map_concurrently(
            self._deployment.session, "Reading jobs", [*tables], self._get_latest_job
        )
        tables_by_cause: defaultdict[tuple[str, ...], list[TableName]] = defaultdict(list)
        for table, job in zip(tables, jobs, strict=True):
            if job and job.state == "FAILED":
                cause = (self.managed[table].name.project, *extract_permissions(job.message))
                tables_by_cause[cause].append(table)
        for (project, *permissions), failed_tables in tables_by_cause.items():
            yield self._report_failure(project, permissions, failed_tables)
        if not (job_count := sum(job is not None for job in jobs)):
            finding = f"No job of ours has ended in the last {RECENT_DAYS} days."
            yield Check("unchecked", finding, ["profiler verify"])
        elif not tables_by_cause:
            yield Check(
                "ok", f"The latest job of {format_count(job_count, 'recent scan')} succeeded."
            )

    def _list_recent_tables(self) -> Iterator[TableName]:
        since = self._deployment.session.clock.now() - RECENT_DAYS * 24 * 3600
        runs_by_project = defaultdict(list)
        for table, scan in self.managed.items():
            if scan.last_job_created_at > since:
                runs_by_project[scan.name.project].append((scan.last_job_created_at, table))
        for runs in runs_by_project.values():
            yield from (table for _, table in heapq.nlargest(RECENT_SCANS_PER_PROJECT, runs))

    def _get_latest_job(self, table: TableName) -> Job | None:
        """Return the latest finished job, unless it may have failed because `table` is dropped."""
        cloud = self._deployment.cloud
        jobs = cloud.dataplex.list_jobs(self.managed[table].name)
        job = next((job for job in jobs if job.has_succeeded or job.state == "FAILED"), None)
        is_unexplained = job and job.has_failed and not extract_permissions(job.message)
        return None if is_unexplained and cloud.bigquery.get_table(table) is None else job

    def _report_failure(self, project: str, missing: list[str], tables: list[TableName]) -> Check:
        names = format_names([format_short_name(table, self._project) for table in tables])
        finding = f"The latest job failed for {names}"
        if not missing:
            show = f"profiler show --values {shlex.quote(str(tables[0]))}"
            return Check("problem", f"{finding}.", [show])
        finding += f": Dataplex's service agent in {project} lacks {', '.join(missing)}."
        fixes = format_agent_grants(self._deployment, missing, project, tables[0])
        sync = shlex.join(["profiler", "sync", *map(str, tables)])
        return Check("problem", finding, [*fixes, sync])
