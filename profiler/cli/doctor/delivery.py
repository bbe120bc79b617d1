"""Checks what calls the function: the trigger, the log sinks, the queues and the sweep job."""

from collections.abc import Iterator
from functools import partial

from profiler.cli.calls.admin import get_queue
from profiler.cli.calls.workers import map_concurrently
from profiler.cli.checks import Check
from profiler.cli.doctor import resources
from profiler.cli.doctor.deployment import Deployment
from profiler.cli.doctor.fixes import format_resource_command
from profiler.cli.doctor.permissions import Grant, list_grants
from profiler.cli.doctor.resources import SchedulerJob, Sink, Trigger, get_resource
from profiler.config.settings import Queues
from profiler.model.formatting import format_timestamp

_AUDIT_FILTERS = {
    "type": "google.cloud.audit.log.v1.written",
    "serviceName": "bigquery.googleapis.com",
    "methodName": "google.cloud.bigquery.v2.JobService.InsertJob",
}
_SINK_FILTERS = {"type": "google.cloud.pubsub.topic.v1.messagePublished"}
_QUOTA_FRACTION = 0.96  # as in deploy.sh


def check_trigger(deployment: Deployment) -> Iterator[Check]:
    # The first release did not set PROFILER_EVENTARC_TRIGGER.
    default_name = f"projects/{deployment.project}/locations/global/triggers/{deployment.name}"
    name = deployment.variables.get("PROFILER_EVENTARC_TRIGGER", default_name)
    if not (trigger := get_resource(deployment.cloud, Trigger, name)):
        yield deployment.report_drift(f"The trigger {name} does not exist.")
        return
    filters = {item.get("attribute"): item.get("value") for item in trigger.event_filters}
    service = trigger.destination.get("cloudRun", {}).get("service", "")
    messages = {c.get("code", "OK"): c.get("message") for c in trigger.conditions.values()}
    errors = [text or code for code, text in messages.items() if code not in ("OK", "UNKNOWN")]
    if filters != (_SINK_FILTERS if deployment.uses_sink else _AUDIT_FILTERS):
        delete = format_resource_command("eventarc triggers delete", name)  # its type is immutable
        fixes = [delete, deployment.format_redeploy()]
        yield Check("problem", "The trigger's event filters were changed.", fixes)
    elif service.rpartition("/")[2] != deployment.name:
        yield deployment.report_drift("The trigger's destination is not the function.")
    elif errors:
        yield deployment.report_drift(f"The trigger has failed: {errors[0]:.300}")
    elif "UNKNOWN" in messages:
        yield Check("unchecked", "Eventarc reports the trigger's state as UNKNOWN. Run this again.")
    else:
        source = "the log sinks' messages" if deployment.uses_sink else "BigQuery's audit entries"
        yield Check("ok", f"The trigger sends {source} to the function.")


def check_sink(deployment: Deployment, name: str) -> Iterator[Check]:
    topic = f"projects/{deployment.project}/topics/{deployment.name}"
    subject = f"The log sink {name}"
    if not (sink := get_resource(deployment.cloud, Sink, name)):
        yield deployment.report_drift(f"{subject} does not exist.")
    elif sink.disabled:
        yield deployment.report_drift(f"{subject} is disabled.")
    elif sink.destination != f"pubsub.googleapis.com/{topic}":
        yield deployment.report_drift(f"{subject} does not send to {topic}.")
    else:
        if not all(exclusion.get("disabled") for exclusion in sink.exclusions):
            finding = f"{subject} has exclusions, which may drop a rebuild's audit entry."
            yield Check("warning", finding, [deployment.format_redeploy()])
        writer = sink.writer_identity.removeprefix("serviceAccount:")
        policy = resources.get_resource_policy(deployment.cloud, "pubsub", "v1", topic)
        yield from _check_roles(deployment, writer, policy, list_grants("sink-writer", "topic"))


def check_invoker(deployment: Deployment) -> Iterator[Check]:
    """Check the account whose token authenticates events, tasks and sweeps."""
    queues, service = deployment.settings.queues, deployment.service
    assert queues, "the queue variables identify the deployment"
    policy = resources.get_resource_policy(deployment.cloud, "run", "v2", deployment.path)
    grants = [] if service and service.invoker_iam_disabled else list_grants("invoker", "service")
    grants += [] if deployment.uses_sink else list_grants("invoker", "project")
    yield from _check_roles(deployment, queues.invoker, policy, grants)


def _check_roles(
    deployment: Deployment, account: str, policy: resources.Policy, grants: list[Grant]
) -> Iterator[Check]:
    """Check that `account` has each role of `grants`, in `policy` or in the project's policy."""
    for grant in grants:
        is_bound = grant.role in policy.get_roles(account)
        if is_bound or grant.role in deployment.get_policy(deployment.project).get_roles(account):
            yield Check("ok", f"{account} may {grant.purpose}.")
        else:
            yield deployment.report_drift(f"{account} lacks {grant.role}, to {grant.purpose}.")


def check_queues(deployment: Deployment) -> Iterator[Check]:
    if not (queues := deployment.settings.queues):
        finding = "No queues are configured. A function without them waits inside each request."
        yield Check("warning", finding, [deployment.format_redeploy()])
        return
    names, quota = list_queue_names(queues), deployment.settings.runs_per_minute
    read_queue = partial(get_queue, deployment.cloud)
    results = map_concurrently(deployment.session, "Reading queues", names, read_queue)
    for name, queue in zip(names, results, strict=True):
        subject = f"The queue {name.rpartition('/')[2]}"
        if queue is None:
            yield deployment.report_drift(f"{subject} does not exist.")
        elif queue.state != "RUNNING":
            resume = format_resource_command("tasks queues resume", name)
            yield Check("problem", f"{subject} is {queue.state}.", [resume])
        elif name != queues.steps and round(queue.per_minute, 3) > quota:
            finding = f"{subject} sends {queue.per_minute:g} runs a minute; the quota is {quota}."
            update = format_resource_command("tasks queues update", name)
            rate = quota * _QUOTA_FRACTION / 60
            yield Check("problem", finding, [f"{update} --max-dispatches-per-second={rate:g}"])
        else:
            yield Check("ok", f"{subject} is running, at up to {queue.per_minute:g} a minute.")


def list_queue_names(queues: Queues) -> list[str]:
    return [queues.steps, queues.runs, *map(queues.get_run_queue, queues.dedicated_regions)]


def check_sweep(deployment: Deployment) -> Iterator[Check]:
    name, queues = deployment.variables.get("PROFILER_SWEEP_JOB", "off"), deployment.settings.queues
    if name == "off":
        finding = "There is no sweep, so a rebuild whose event is lost is not detected."
        yield Check("warning", finding, [deployment.format_redeploy("SWEEP_SCHEDULE='0 12 * * *'")])
    elif not (job := get_resource(deployment.cloud, SchedulerJob, name)):
        yield deployment.report_drift(f"The sweep job {name} does not exist.")
    elif job.state == "PAUSED":
        resume = format_resource_command("scheduler jobs resume", name)
        yield Check("problem", "The sweep job is paused.", [resume])
    elif job.state != "ENABLED":
        yield deployment.report_drift(f"The sweep job is {job.state}.")
    elif queues and job.http_target.get("uri", "").rstrip("/") != queues.url.rstrip("/"):
        yield deployment.report_drift("The sweep job's target is not the function.")
    elif not job.last_attempt_time:
        yield Check("ok", f'The sweep is scheduled for "{job.schedule}", and has not run yet.')
    else:
        last_run = format_timestamp(job.last_attempt_time.timestamp())
        if (code := job.status.get("code", 0)) > 0:
            finding = f"The sweep's last attempt, at {last_run}, failed with code {code}."
            yield Check("problem", finding, [format_resource_command("scheduler jobs run", name)])
        else:
            yield Check("ok", f'The sweep is scheduled for "{job.schedule}"; last run {last_run}.')
