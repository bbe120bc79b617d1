"""One warehouse through the whole handler: a good night, a faulty one, and one without a run."""

import random
from collections.abc import Iterator, Mapping
from functools import partial

from cloudevents.http import from_http

from benchmarks.report import Measure, Row, require
from benchmarks.virtual.incidents_warehouse import generate_faults, generate_models
from benchmarks.virtual.runtime import use_direct_transport
from profiler.clients import CloudClients
from profiler.config.rules_file import parse_rules
from profiler.config.settings import Settings
from profiler.handler import Handler
from profiler.sandbox import PROJECT, Sandbox
from profiler.sandbox.audit import deliver_entry
from profiler.sandbox.behaviour import Timing
from profiler.sandbox.clock import VirtualClock
from profiler.sandbox.local_function import create_environ

DAY = 86400
FAULT_COUNT = 12


def measure_handler() -> Iterator[Row]:
    generator, clock = random.Random(0), VirtualClock()
    models = generate_models(generator)
    faults = [*generate_faults(models, range(1, 2), FAULT_COUNT, 1, generator)]
    rules = "defaults.max_age_hours = 30\n"  # two nights are too few to learn a schedule
    for model in models:
        rules += "" if model.is_profiled else f'[[tables]]\nmatch="{model.name}"\nenabled=false\n'
    logs: list[Mapping[str, object]] = []
    timing = Timing(0.05, operation_seconds=3, job_seconds=partial(generator.uniform, 60, 300))
    with Sandbox(clock=clock, timing=timing) as sandbox, use_direct_transport(sandbox):
        settings = Settings.read(create_environ(sandbox.url, sandbox.url))
        cloud = CloudClients(PROJECT, sandbox.url)
        handler = Handler(settings, parse_rules(rules), cloud, clock, logs.append)

        def post_event(headers: dict[str, str], body: bytes) -> int:
            event = from_http(headers, body)
            handler.handle_event(event["type"], event.data)
            return 200

        sandbox.tasks.deliver = lambda task: post_event(task.headers, task.body)
        started_at = clock.now()
        for night, model in ((night, model) for night in (0, 1) for model in models):
            clock.sleep_until(started_at + night * DAY + model.end_offset)
            # Each fault turns half of a column of its own into nulls.
            columns = ", ".join(
                f"if(i % 2 = 0 AND {bool(night) and model.name in fault.flagged}, NULL, i % 5) c{n}"
                for n, fault in enumerate(faults)
            )
            query = f"SELECT {columns} FROM range({1000 + night}) t(i)"
            entry = sandbox.bigquery.rebuild(model.name, query, sources=model.sources)[-2]
            clock.call_at(clock.now() + 2, partial(deliver_entry, entry, post_event, clock))
        clock.finish()
        fault_alert_count = sum(entry["message"] == "incident opened" for entry in logs)
        flagged_count = sum("outcome" in entry and "changes" in entry for entry in logs)
        logs.clear()
        clock.sleep_until(started_at + 3 * DAY)
    fault_count = sum(bool(fault.flagged) for fault in faults)
    name = f"Whole handler: alerts for {fault_count} faults in one night"
    yield Measure(name, "", fault_alert_count, flagged_count, None, None).compare_with_maximum(
        1.2 * fault_count
    )
    name = "Whole handler: alerts for a run that did not happen"
    alert_count = sum(entry["message"] == "incident opened" for entry in logs)
    require(alert_count, "an alert for the missed run")
    yield Measure(name, "", alert_count, None, None, None).compare_with_maximum(1)
