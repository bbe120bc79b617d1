"""Cloud Tasks: schedules the delivery of a CloudEvent to the function."""

from datetime import UTC, datetime

from google.cloud.tasks_v2 import CloudTasksClient

from profiler.clients.api_errors import suppress_status, translate_errors
from profiler.config.settings import Queues


class Tasks:
    def __init__(self, client: CloudTasksClient) -> None:
        self.client = client

    def enqueue(
        self, queues: Queues, queue: str, task_id: str, due: float, event_type: str, body: bytes
    ) -> bool:
        """Return False if `queue` has, or recently had, a task named `task_id`."""
        task = {
            "name": f"{queue}/tasks/{task_id}",
            "schedule_time": datetime.fromtimestamp(due, UTC),
            "http_request": {
                "url": queues.url,
                "http_method": "POST",
                "headers": {
                    "content-type": "application/json",
                    "ce-specversion": "1.0",
                    "ce-id": task_id,
                    "ce-source": "dataform-profiler",
                    "ce-type": event_type,
                },
                "body": body,
                "oidc_token": {"service_account_email": queues.invoker, "audience": queues.url},
            },
        }
        permission = "cloudtasks.tasks.create, and iam.serviceAccounts.actAs on PROFILER_INVOKER"
        # ABORTED raises the same exception as ALREADY_EXISTS, but no task was created.
        with (
            suppress_status("ALREADY_EXISTS"),
            translate_errors("enqueue a task", permission) as options,
        ):
            self.client.create_task({"parent": queue, "task": task}, **options)
            return True
        return False
