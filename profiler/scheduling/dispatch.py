"""Executes one task, for either scheduler."""

from profiler.context import Context
from profiler.incidents.tasks import execute_incident_task
from profiler.model.tasks import IncidentTask, SweepTask, Task
from profiler.scan import reconcile_table
from profiler.sweep import run_sweep


def execute_task(task: Task, context: Context) -> list[Task]:
    """Return the tasks that continue the work."""
    if isinstance(task, SweepTask):
        return run_sweep(task, context)
    if isinstance(task, IncidentTask):
        return [*execute_incident_task(task, context)]
    return reconcile_table(task, context)
