"""The body of a task. Tasks outlive a deployment, so every released version stays readable."""

import msgspec

from profiler.errors import TransientError
from profiler.model.tasks import IncidentTask, ReconcileTask, SweepTask, Task
from profiler.scheduling import legacy_payloads

# Raise this with any change to a task's fields. During a deployment, old and new instances get each
# other's tasks, and an old one refuses a newer task so that it is delivered again.
VERSION = 3


class _Payload(msgspec.Struct, omit_defaults=True):
    version: int
    task: object = None
    sweep: object = None
    incident: object = None
    step: object = None  # versions 1 and 2


def encode_task(task: Task) -> bytes:
    field = {ReconcileTask: "task", SweepTask: "sweep", IncidentTask: "incident"}[type(task)]
    payload = _Payload(VERSION, **{field: task})
    return msgspec.json.encode(payload, order="deterministic")


def decode_task(body: object) -> Task:
    """Raise ValueError for a body that no version could use."""
    payload = msgspec.convert(body, _Payload)
    if payload.version > VERSION:
        raise TransientError(f"A task of version {payload.version} waits for a newer instance.")
    if payload.version < VERSION:
        return legacy_payloads.import_task(payload.version, payload.step, payload.sweep)
    if payload.sweep is not None:
        return msgspec.convert(payload.sweep, SweepTask)
    if payload.incident is not None:
        return msgspec.convert(payload.incident, IncidentTask)
    task = msgspec.convert(payload.task, ReconcileTask)
    if task.command:
        raise ValueError("it holds a command's options")
    return task
