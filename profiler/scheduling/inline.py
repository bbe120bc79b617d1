"""Runs the local scheduler inside one request, for a function without queues."""

from collections.abc import Sequence

from profiler import backoff, outcomes
from profiler.clients.timeouts import limit_request_time
from profiler.context import Context
from profiler.errors import TransientError
from profiler.model.tasks import ReconcileTask, Task
from profiler.scheduling.local import LocalScheduler

REQUEST_SECONDS = 500  # an event-driven function may be stopped at 540
LAST_START_SECONDS = REQUEST_SECONDS - 20
# Eventarc's attempts are up to 600 s apart, and each of ours lasts up to 500.
LAST_REDELIVERY_SECONDS = backoff.GIVE_UP_SECONDS - 1800


def run_in_request(tasks: Sequence[Task], context: Context) -> None:
    """Raise `TransientError` if work remains, so that the event is delivered again."""
    started_at = context.clock.now()
    with limit_request_time(REQUEST_SECONDS):
        unfinished = LocalScheduler(context, started_at + LAST_START_SECONDS).run(tasks)
    writes = [task.write for task in tasks if isinstance(task, ReconcileTask) and task.write]
    is_redelivered = all(started_at < w.ended_at + LAST_REDELIVERY_SECONDS for w in writes)
    problem = f"The work did not fit into {REQUEST_SECONDS} s; queues have no such limit."
    needs_redelivery = False
    for task in unfinished:
        if not isinstance(task, ReconcileTask) or (is_redelivered and task.purpose != "poll"):
            needs_redelivery = True
        elif task.purpose != "recheck":
            owner = context.rules.get_rule(task.table).owner
            is_running = task.purpose == "poll"
            context.report(
                outcomes.create_timeout_outcome(task, problem, owner, is_running=is_running)
            )
    if needs_redelivery:
        raise TransientError(problem)
