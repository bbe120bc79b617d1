"""Tables with lineage, built night after night."""

from profiler.model.names import TableName
from profiler.sandbox import PROJECT

from harness import DAY

CENTS = "total * 100 AS total"
NULLS = "if(id % 2 = 0, NULL, status) AS status"


def get_name(table):
    dataset, _, name = table.rpartition(".")
    return TableName(PROJECT, dataset or "shop", name)


def get_short_name(table):
    return str(table).removeprefix(f"{PROJECT}.shop.")


class Pipeline:
    """`sources` maps each table, in build order, to the tables that it reads."""

    def __init__(self, harness, sources):
        self.harness, self.sources = harness, sources
        self.started_at, self.night = harness.clock.now(), 0

    def build(self, table, fault=None, *, invocation=None, **options):
        harness, name = self.harness, get_name(table)
        query = f"""
            SELECT * REPLACE ({fault or "id AS id"}) FROM (
                SELECT i AS id, ['paid', 'open', 'sent'][1 + i % 3] AS status, 70 + i % 50 AS total
                FROM range({1000 + 5 * self.night}) t(i))"""
        script = harness.bigquery.begin_script(name)
        script.labels["dataform_workflow_execution_id"] = invocation or f"night-{self.night}"
        sources = list(map(get_name, self.sources[table].split()))
        entries = harness.write(name, query, sources=sources, script=script, **options)
        harness.bigquery.end_script(script)
        harness.send(entries[-1:])
        harness.wait(2)

    def wait_for_next_night(self):
        self.night += 1
        self.harness.clock.sleep_until(self.started_at + self.night * DAY)

    def run_night(self, skipped="", **faults):
        self.wait_for_next_night()
        for table in self.sources:
            if table not in skipped.split():
                self.build(table, faults.get(table))
        self.harness.finish()

    def run_nights(self, count, skipped="", **faults):
        for _ in range(count):
            self.run_night(skipped, **faults)
        return self


def list_entries(harness, event="opened"):
    return [entry for entry in harness.logs if entry["message"] == f"incident {event}"]


def list_trees(entries):
    """Return the root and the affected tables of each incident, as text."""
    trees = ((entry["table"], *entry["affected"]) for entry in entries)
    return sorted(" ".join(map(get_short_name, tree)) for tree in trees)


def list_open_trees(harness):
    return list_trees(harness.run_cli_json("incidents")["incidents"])


def list_flagged_outcomes(harness):
    return [outcome for outcome in harness.outcomes if "changes" in outcome]
