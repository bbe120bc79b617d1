"""The planner's read-only view of BigQuery and Dataplex. One pass reads each resource once."""

from collections.abc import Callable
from typing import TYPE_CHECKING, cast

from msgspec import Struct

from profiler.errors import PermanentError
from profiler.model.names import QueryJobName, ScanName, TableName
from profiler.model.partitions import Partition, Period
from profiler.model.resources import Job, QueryJob, Scan, Table
from profiler.planning.scan_directory import ScanDirectory
from profiler.state.document import TableState
from profiler.state.store import StateStore

if TYPE_CHECKING:
    from profiler.clients import CloudClients


class Denied(Struct, frozen=True):
    """The result of a read that the caller is not permitted."""

    reason: str


class ResourceCache:
    def __init__(
        self,
        cloud: CloudClients,
        store: StateStore,
        directory: ScanDirectory,
        projects: tuple[str, ...],
    ) -> None:
        self.directory = directory
        self.projects = projects  # those that may hold our scans
        self.deployment_project = cloud.project
        self.bucket_label = store.bucket.name
        self._cloud = cloud
        self._store = store
        self._results: dict[tuple[object, ...], object] = {}

    def get_table(self, name: TableName) -> Table | None:
        return self._read_once(self._cloud.bigquery.get_table, name)

    def get_cached_table(self, name: TableName) -> Table | None:
        """Return the table if this pass has read it. It makes no call, so it cannot fail."""
        return cast("Table | None", self._results.get(("get_table", name)))

    def get_state(self, name: TableName) -> TableState:
        """Return another table's state document."""
        return self._read_once(self._store.load_state, name).value

    def has_row_policies(self, name: TableName) -> bool | Denied:
        return self._read_unless_denied(self._cloud.bigquery.has_row_policies, name)

    def list_partitions(self, name: TableName) -> list[str]:
        return self._read_once(self._cloud.bigquery.list_partitions, name)

    def get_partition(self, name: TableName, period: Period) -> Partition | None:
        return self._read_once(self._cloud.bigquery.get_partition, name, period)

    def get_query_job(self, name: QueryJobName) -> QueryJob | Denied:
        """A job that does not exist is `Denied` too, since its result is just as unknown."""
        try:
            return self._read_once(self._cloud.bigquery.get_job, name)
        except PermanentError as error:
            if error.status == "UNAUTHENTICATED":
                raise
            denied = self._results["get_job", name] = Denied(str(error))
            return denied

    def get_scan(self, name: ScanName) -> Scan | Denied | None:
        """Only a scan in a project that holds none of ours can be `Denied`."""
        if name.project not in self.projects:
            return self._read_unless_denied(self._cloud.dataplex.get_scan, name)
        if self.directory.is_known_absent(name):
            return None
        return self._read_once(self._cloud.dataplex.get_scan, name)

    def list_jobs(self, scan: ScanName) -> list[Job]:
        """Return the jobs without specs and results, newest first."""
        return self._read_once(self._cloud.dataplex.list_jobs, scan)

    def get_job(self, scan: ScanName, job_id: str) -> Job | None:
        return self._read_once(self._cloud.dataplex.get_job, scan, job_id)

    def pop_job(self, scan: ScanName, job_id: str) -> Job | None:
        """Like `get_job`, but drop the job from the cache: a wide table's profile is large."""
        job = self.get_job(scan, job_id)
        del self._results["get_job", scan, job_id]
        return job

    def is_operation_finished(self, operation: str, row_filter: str) -> bool:
        return self._cloud.dataplex.is_finished(operation, row_filter)

    def _read_once[*Arguments, T](
        self, read: Callable[[*Arguments], T], *arguments: *Arguments
    ) -> T:
        key = (read.__name__, *arguments)
        if key not in self._results:
            self._results[key] = read(*arguments)
        return cast("T", self._results[key])

    def _read_unless_denied[Name, T](self, read: Callable[[Name], T], name: Name) -> T | Denied:
        try:
            return self._read_once(read, name)
        except PermanentError as error:
            if error.status != "PERMISSION_DENIED":
                raise
            denied = self._results[read.__name__, name] = Denied(str(error))
            return denied
