"""Synthetic audit entries, as BigQuery would write them and Eventarc would deliver them."""

import base64
import json
import uuid
from collections.abc import Callable

from profiler.clock import Clock
from profiler.model.names import TableName
from profiler.sandbox.api import Json, format_rfc3339
from profiler.sandbox.query_jobs import QueryJob

_METHOD = "google.cloud.bigquery.v2.JobService.InsertJob"


def create_statement_entries(statement: QueryJob) -> list[Json]:
    """What a script's child logs. The last entry is the one that matters."""
    assert statement.table, "a statement of the sandbox writes a table"
    of_table = {"jobName": statement.path, "reason": "QUERY"}
    creates = statement.statement.startswith("CREATE") and not statement.changed_nothing
    return [
        create_start_entry(statement),
        *[_build_entry(statement, {"tableCreation": of_table}, statement.table, "activity")]
        * creates,
        _build_entry(statement, {"tableDataChange": of_table}, statement.table),
        create_end_entry(statement),
    ]


def create_start_entry(job: QueryJob) -> Json:
    return _build_entry(job, {"jobInsertion": {"job": _render_job(job, "RUNNING")}})


def create_end_entry(job: QueryJob) -> Json:
    return _build_entry(job, {"jobChange": {"after": "DONE", "job": _render_job(job, "DONE")}})


def _build_entry(
    job: QueryJob, metadata: Json, table: TableName | None = None, log: str = "data_access"
) -> Json:
    labels = {"dataset_id": table.dataset} if table else {"location": job.location}
    return {
        "insertId": uuid.uuid4().hex[:12],
        "logName": f"projects/{job.project}/logs/cloudaudit.googleapis.com%2F{log}",
        "timestamp": format_rfc3339(job.ended or job.started),
        "severity": "INFO",
        "resource": {
            "type": "bigquery_dataset" if table else "bigquery_project",
            "labels": {"project_id": job.project} | labels,
        },
        "protoPayload": {
            "serviceName": "bigquery.googleapis.com",
            "methodName": _METHOD,
            "resourceName": table.path if table else job.path,
            "status": {},
            "authenticationInfo": {"principalEmail": job.account},
            "metadata": metadata,
        },
    }


def _render_job(job: QueryJob, state: str) -> Json:
    config = {"query": "-- synthetic", "statementType": job.statement}
    stats: Json = {
        "createTime": format_rfc3339(job.started),
        "startTime": format_rfc3339(job.started),
    }
    status: Json = {"jobState": state}
    if job.table:
        config["destinationTable"] = job.table.path
    if job.parent:
        stats["parentJobName"] = job.parent.path
    if state == "DONE" and job.ended:
        stats["endTime"] = format_rfc3339(job.ended)
        stats["queryStats"] = {"referencedTables": [source.path for source in job.sources]}
        status |= {"errorResult": {"code": 3}} if job.failed else {}
    return {
        "jobName": job.path,
        "jobConfig": {"type": "QUERY", "labels": job.labels, "queryConfig": config},
        "jobStatus": status,
        "jobStats": stats,
    }


def wrap_in_sink_message(entry: Json) -> Json:
    """The body that Eventarc delivers for an entry that a log sink has sent to Pub/Sub."""
    data = base64.b64encode(json.dumps(entry).encode()).decode()
    message = {"data": data, "messageId": entry["insertId"], "publishTime": entry["timestamp"]}
    return {"message": message, "subscription": "projects/example-project/subscriptions/eventarc"}


def create_event_headers(entry: Json) -> dict[str, str]:
    """The headers that Eventarc sends with an entry, or with a sink's message."""
    if "message" in entry:
        event_type = "google.cloud.pubsub.topic.v1.messagePublished"
        return _build_headers(event_type, "//pubsub.googleapis.com", entry["message"]["messageId"])
    project, _, log = entry["logName"].partition("/logs/cloudaudit.googleapis.com%2F")
    source = f"//cloudaudit.googleapis.com/{project}/logs/{log}"
    return _build_headers(
        "google.cloud.audit.log.v1.written", source, entry["logName"] + entry["insertId"]
    )


def create_sweep_headers() -> dict[str, str]:
    """What Cloud Scheduler sends, with the body {}."""
    return _build_headers("dataform-profiler.sweep", "dataform-profiler", "sweep")


def _build_headers(event_type: str, source: str, event_id: str) -> dict[str, str]:
    attributes = {"ce-type": event_type, "ce-source": source, "ce-id": event_id}
    return {"content-type": "application/json", "ce-specversion": "1.0"} | attributes


def deliver_entry(entry: Json, post: Callable[[dict[str, str], bytes], int], clock: Clock) -> bool:
    """Post an entry until it gets a 200, as Eventarc does. False if a day was not enough."""
    backoff, drop_at = 10, clock.now() + 24 * 3600
    while post(create_event_headers(entry), json.dumps(entry).encode()) != 200:
        clock.sleep_until(clock.now() + backoff)
        backoff = min(2 * backoff, 600)
        if clock.now() > drop_at:
            return False
    return True
