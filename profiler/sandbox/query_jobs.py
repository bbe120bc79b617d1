"""BigQuery's jobs: scripts that last until they are ended, and the statements in them."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field

from profiler.clock import Clock
from profiler.model.names import TableName
from profiler.sandbox.api import ApiError, Json, Request, Route

DATAFORM_ACCOUNT = "dataform@example-project.iam.gserviceaccount.com"


@dataclass
class QueryJob:
    project: str
    location: str
    id: str
    account: str
    labels: dict[str, str]
    started: float
    ended: float | None = None
    statement: str = "SCRIPT"
    table: TableName | None = None
    parent: QueryJob | None = None
    children: list[QueryJob] = field(default_factory=list)
    failed: bool = False
    changed_nothing: bool = False
    sources: Sequence[TableName] = ()

    @property
    def path(self) -> str:
        return f"projects/{self.project}/jobs/{self.id}"


class QueryJobs:
    def __init__(self, clock: Clock) -> None:
        self.jobs: dict[tuple[str, str], QueryJob] = {}
        self._clock = clock

    def get_routes(self) -> list[Route]:
        path = r"/bigquery/v2/projects/([^/]+)/jobs/([^/]+)"
        return [Route("bigquery.get_job", "GET", path, self._get_job, "bigquery.jobs.get")]

    def begin_script(
        self, project: str, location: str, account: str = DATAFORM_ACCOUNT
    ) -> QueryJob:
        """A script, as managed Dataform starts one for each action."""
        suffix = uuid.uuid4().hex
        labels = {"dataform_repository_id": "shop", "dataform_workflow_execution_id": suffix[:12]}
        now = self._clock.now()
        return self._add_job(
            QueryJob(project, location, f"dataform-gcp-{suffix}", account, labels, now)
        )

    def add_statement(self, script: QueryJob, statement: str, table: TableName) -> QueryJob:
        """A child job that has just ended."""
        name, now = f"script_job_{script.id[-32:]}_{len(script.children)}", self._clock.now()
        child = QueryJob(script.project, script.location, name, script.account, script.labels, now)
        child.ended, child.statement, child.table, child.parent = now, statement, table, script
        script.children.append(child)
        return self._add_job(child)

    def _add_job(self, job: QueryJob) -> QueryJob:
        self.jobs[job.project, job.id] = job
        return job

    def _get_job(self, request: Request) -> Json:
        job = self.jobs.get((request.path[0], request.path[1]))
        if job is None or request.query.get("location", "US") != job.location:
            raise ApiError(404, f"Not found: Job {':'.join(request.path)}")
        done = job.ended is not None and job.ended <= self._clock.now()
        status: Json = {"state": "DONE" if done else "RUNNING"}
        query = {"statementType": job.statement}
        statistics: Json = {"startTime": str(int(job.started * 1000)), "query": query}
        if done and job.ended:
            statistics["endTime"] = str(int(job.ended * 1000))
        if done and job.failed:
            status["errorResult"] = {"reason": "invalidQuery", "message": "Synthetic failure"}
        if job.statement.startswith("CREATE"):
            query["ddlOperationPerformed"] = "SKIP" if job.changed_nothing else "REPLACE"
        return {
            "jobReference": {"projectId": job.project, "location": job.location, "jobId": job.id},
            "configuration": {"query": {"query": "-- synthetic"}, "labels": job.labels},
            "status": status,
            "statistics": statistics,
            "user_email": job.account,
        }
