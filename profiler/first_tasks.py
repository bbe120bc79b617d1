"""Creates the tasks that begin the work on a table."""

from copy import deepcopy

from msgspec.structs import replace

from profiler.config.rules import Rules
from profiler.model.names import TableName
from profiler.model.tasks import CommandOptions, ReconcileTask
from profiler.model.writes import CLOCK_SKEW_SECONDS, Write

MAX_FUTURE_SECONDS = 60
# A script ends just after its last statement. This share of the settle time spares a second pass.
SCRIPT_SLACK_RATIO = 0.1
# Both tasks write the table's state document, which takes one write a second.
QUALITY_TASK_DELAY_SECONDS = 3


def compute_settled_at(write: Write, rules: Rules) -> float:
    # Twice the skew, so that the job is dated after the write on every service's clock.
    return write.ended_at + max(rules.settle_seconds, 2 * CLOCK_SKEW_SECONDS)


def create_write_tasks(
    table: TableName, write: Write, rules: Rules, now: float, command: CommandOptions | None = None
) -> list[ReconcileTask]:
    if write.ended_at > now + MAX_FUTURE_SECONDS:
        # No job could be created after a write that is dated in the future.
        write = replace(write, ended_at=now, create_statement=None)
    slack_seconds = rules.settle_seconds * SCRIPT_SLACK_RATIO if write.script else 0
    due_at = max(now, compute_settled_at(write, rules) + slack_seconds)
    task = ReconcileTask(table, due_at, write=write, command=command)
    return add_quality_task(task, rules) if write.requests_job or command else [task]


def add_quality_task(task: ReconcileTask, rules: Rules) -> list[ReconcileTask]:
    """Return `task`, and one for the table's quality scan if the rules ask for that."""
    if not rules.get_rule(task.table).quality:
        return [task]
    due_at = task.due_at + QUALITY_TASK_DELAY_SECONDS
    return [task, replace(task, kind="quality", due_at=due_at, command=deepcopy(task.command))]
