"""The scratch tables' objects in the state bucket."""

from profiler.cli.calls.admin import get_object_update_time
from profiler.cli.checks import Check
from profiler.clients import CloudClients
from profiler.errors import PermanentError
from profiler.model.names import TableName


def get_object_names(project: str, table: TableName) -> tuple[str, str]:
    """Return the names of the state object and the history object of `table`."""
    return f"tables/{project}/{table.scan_id}.json", f"history/{project}/{table.scan_id}.json"


def check_state_object(cloud: CloudClients, bucket: str, table: TableName, since: float) -> Check:
    """Check that the state of `table` was written at or after `since`."""
    name, _ = get_object_names(cloud.project, table)
    try:
        updated_at = get_object_update_time(cloud, bucket, name)
    except PermanentError as error:
        return Check("unchecked", "The table's state could not be read.", details=[str(error)])
    if updated_at and updated_at >= since:
        return Check("ok", "The table's state was written to the bucket.")
    finding = "The table's state was not written during this build."
    return Check("problem", finding, ["profiler doctor"], [f"Expected gs://{bucket}/{name}."])
