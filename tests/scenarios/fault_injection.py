"""The deployed function under random builds and random faults, all from one seed."""

import dataclasses
import random
import threading
from collections import defaultdict

from requests.adapters import HTTPAdapter

from profiler.model.names import TableName
from profiler.sandbox import PROJECT, LostResponse
from profiler.sandbox.api import ApiError
from profiler.sandbox.behaviour import CONTRARY, ApiBehaviour
from profiler.sandbox.bigquery import POLICY_TAG

from harness import Harness, build_query

TABLES = [TableName(PROJECT, dataset, "orders") for dataset in ("shop", "archive")]
RAW = TableName(PROJECT, "raw", "orders")
# The sources of each table: a chain, a cycle, an unprofiled source, and none.
LINEAGES = [([], TABLES[:1]), (TABLES, TABLES), ([RAW], [RAW]), ([], [])]
ERROR_RATE, LOST_RESPONSE_RATE, CRASH_RATE = 0.06, 0.02, 0.02
MAX_DELIVERIES = 3000
RULES = ["", "", '[defaults]\nexclude_columns = ["note"]', "[defaults]\nmax_scan_gib = 5"]
PERMISSIONS = [
    "bigquery.jobs.get",
    "bigquery.rowAccessPolicies.list",
    "bigquery.tables.update",
    "dataplex.datascans.getData",
    "dataplex.datascans.run",
    "dataplex.datascans.update",
    "storage.objects.create",
    "storage.objects.get",
]
EXTERNAL_SPECS = [
    {},
    {"includeFields": {"fieldNames": ["id"]}},
    {"includeFields": {"fieldNames": ["id"]}, "catalogPublishingEnabled": True},
    {"excludeFields": {"fieldNames": ["segment"]}},
]


class Crash(BaseException):
    """The instance is killed. Nothing in the product may catch it."""


@dataclasses.dataclass
class Build:
    started_at: float
    ended_at: float
    tagged_at: float
    tagged_columns: set[str]
    event_delay: float | None  # of the first delivery; None if the event is lost
    is_rebuild: bool = True


class Schema:
    """A table's definition in Dataform, which changes from build to build."""

    def __init__(self):
        self.expressions = {"note": "i"}
        self.nested_fields = ["city"]
        self.tags = {}
        self.is_broken = False

    def build_query(self):
        fields = ", ".join(f"'{name}': i" for name in self.nested_fields)
        expressions = {"details": f"{{{fields}}}"} | self.expressions
        extra = "".join(f", {sql} AS {n}" for n, sql in expressions.items())
        return build_query(200 if self.is_broken else 500, extra)


class FaultyHarness(Harness):
    def __init__(self, seed, monkeypatch):
        self.random = random.Random(seed)
        self.data_random = random.Random(-seed)  # which builds lose rows
        random.seed(seed)  # the product's jitter
        behaviours = [dataclasses.asdict(side) for side in (ApiBehaviour(), CONTRARY)]
        mixed = {key: self.random.choice(behaviours)[key] for key in behaviours[0]}
        super().__init__("queued", ApiBehaviour(**mixed))
        # A deadline holds only while Google's services answer, so some seeds have no faults.
        self.has_faults = self.injects_faults = seed % 4 != 0
        self.sources = dict(zip(TABLES, self.data_random.choice(LINEAGES), strict=True))
        self.delivery_count = 0
        self.handlers = [self.create_handler() for _ in range(2)]
        self.builds = defaultdict(list)
        self.never_readable = defaultdict(set)  # by path; their tag never came later than the wait
        self.personal_columns = defaultdict(set)  # untagged, with a harmless name
        self.seen_tags = {}  # when a request that met no fault first read each tag
        self.denied_lookups = []  # the intervals in which scripts could not be looked up
        self.label_history = defaultdict(list)  # times, and the scan id that the labels named
        self.external_scans = []  # the deleted ones too
        self.own_labels = {}
        self.request = threading.local()
        timing, sign = self.sandbox.timing, self.random.choice([-1, 1])
        timing.bigquery_clock_offset, timing.dataplex_clock_offset = (
            sign * self.random.random() for _ in "12"
        )
        timing.job_seconds = lambda: self.random.choice([2, 30, 90, 400])
        self.sandbox.faults.append(self.inject_fault)
        self.sandbox.tasks.deliver = self.deliver_task
        send = HTTPAdapter.send
        monkeypatch.setattr(HTTPAdapter, "send", lambda *a, **k: self.send_call(send, *a, **k))

    def run(self):
        for table in TABLES:
            self.spawn(self.build_repeatedly, table)
            if self.random.random() < 0.3:
                self.spawn(self.add_external_scan, table)
        if self.random.random() < 0.4:
            self.spawn(self.change_rules)
        if self.has_faults and self.random.random() < 0.4:
            self.spawn(self.deny_permissions)
        self.finish()

    def stop_faults(self):
        self.injects_faults = False
        self.handlers = [self.create_handler()]
        self.wait(3600)

    def spawn(self, action, *arguments):
        self.clock.call_at(self.clock.now(), lambda: action(*arguments))

    def wait_randomly(self, *choices):
        self.wait(self.random.choice(choices) * self.random.uniform(0.5, 1))

    def build_repeatedly(self, table):
        schema = Schema()
        for index in range(self.random.randint(2, 4)):
            self.wait_randomly(0.3, 2, 15, 100, 700, 2000)
            if schema.tags and self.random.random() < 0.25:
                schema.tags = {}  # now only the protection record keeps them out
                self.never_readable[table].clear()
            kept_tags = schema.tags if self.random.random() < 0.4 else {}
            if index and self.random.random() < 0.15:
                self.fail_incremental_run(table, schema, f"added_{index}")
                continue
            self.change_schema(table, schema, index)
            self.run_rebuild(table, schema, kept_tags)

    def change_schema(self, table, schema, index):
        new_tags = []
        if self.random.random() < 0.4:
            name = self.random.choice(["segment", "amount"])
            schema.tags = schema.tags | {name: POLICY_TAG}
            new_tags += [name] * (index == 0)
        if self.random.random() < 0.4:
            schema.expressions[f"new_{index}"] = "i"
            new_tags += [f"new_{index}"] * (self.random.random() < 0.7)
        if self.random.random() < 0.2:
            schema.nested_fields.append(f"field_{index}")
            new_tags.append(f"details.field_{index}")
        if self.random.random() < 0.25:
            schema.expressions[f"memo_{index}"] = "'user' || i || '@example.com'"
            self.personal_columns[table].add(f"memo_{index}")
        schema.tags = schema.tags | dict.fromkeys(new_tags, POLICY_TAG)
        self.never_readable[table].update(new_tags)

    def run_rebuild(self, table, schema, kept_tags):
        schema.is_broken ^= self.data_random.random() < 0.5
        script, query = self.bigquery.begin_script(table), schema.build_query()
        self.own_labels[table] = labels = {"team": "sales"}
        options = {"labels": labels, "columns": kept_tags, "sources": self.sources[table]}
        entries = self.write(table, query, script=script, **options)
        started_at, event_delay = self.clock.now(), self.send_unreliably(entries[-1])
        self.record_labels(table)
        if self.random.random() < 0.5:
            self.wait_randomly(1, 20, 200, 900)
            entries = self.bigquery.append(table, query, "INSERT", script=script)
            self.send(entries[-1:] * (event_delay is not None))
        self.wait_randomly(0.1, 1, 60)
        self.bigquery.end_script(script)
        ended_at = self.clock.now()
        if schema.tags or self.random.random() < 0.5:
            self.wait_randomly(0.5, 5, 40, 295)
            self.bigquery.update_metadata(table, labels={"tier": "gold"}, columns=schema.tags)
            self.own_labels[table] = labels | {"tier": "gold"}
        tagged = {path.partition(".")[0] for path in schema.tags}
        self.builds[table].append(
            Build(started_at, ended_at, self.clock.now(), tagged, event_delay)
        )

    def fail_incremental_run(self, table, schema, name):
        """Add a column and merge rows; then a post-operation fails, so the tag is never set."""
        self.wait(320)  # past the wait of the build before
        schema.expressions[name], started_at = "i", self.clock.now()
        schema.tags = schema.tags | {name: POLICY_TAG}
        self.never_readable[table].add(name)
        script, query = self.bigquery.begin_script(table), schema.build_query()
        self.bigquery.tables[table].rows = self.sandbox.warehouse.select(query)
        delay = self.send_unreliably(self.bigquery.append(table, query, script=script)[-1])
        self.wait_randomly(0.1, 30)
        self.bigquery.end_script(script, failed=True)
        now = self.clock.now()
        self.builds[table].append(Build(started_at, now, now, set(), delay, is_rebuild=False))

    def send_unreliably(self, entry):
        delays = [1, 2, 2, 30, 300, 5000] if self.has_faults else [1, 2, 30]
        delivery_count = self.random.choices(range(4), [1, 4, 2, 2])[0]
        chosen = self.random.choices(delays, k=delivery_count)
        for delay in chosen:
            self.send([entry], after=delay)
        return min(chosen, default=None)

    def add_external_scan(self, table):
        self.wait_randomly(0, 300, 1500)
        scan = self.add_scan(f"of-{table.dataset}", table, spec=self.random.choice(EXTERNAL_SPECS))
        self.external_scans.append(scan)
        self.wait_randomly(200, 1000, 4000)
        del self.dataplex.regions[PROJECT, scan.location][scan.id]

    def change_rules(self):
        for _ in range(3):
            self.wait_randomly(100, 1000)
            self.configure(self.random.choice(RULES))
            self.handlers[self.random.randrange(2)] = self.function

    def deny_permissions(self):
        for _ in range(2):
            self.wait_randomly(100, 1000)
            permission, started_at = self.random.choice(PERMISSIONS), self.clock.now()
            self.sandbox.denied.add(permission)
            self.wait_randomly(20, 200)
            self.sandbox.denied.clear()
            if permission != "bigquery.tables.update":
                self.denied_lookups.append((permission, started_at, self.clock.now()))

    def inject_fault(self, call):
        roll = self.random.random() if self.injects_faults else 1
        if roll < ERROR_RATE:
            errors = [ApiError(503), ApiError(500), ApiError(429), ApiError(409, status="ABORTED")]
            if call.name.startswith("bigquery"):
                errors.append(ApiError(403, reason="rateLimitExceeded"))
            if call.name == "storage.write":
                errors.append(ApiError(412))
            return self.random.choice(errors)
        return LostResponse() if roll < ERROR_RATE + LOST_RESPONSE_RATE else None

    def send_call(self, send, adapter, request, **options):
        had_fault, self.request.has_fault = self.request.has_fault, True
        try:
            response = send(adapter, request, **options)
        finally:
            if request.method == "PATCH":
                for table in self.bigquery.tables:
                    self.record_labels(table)
        self.request.has_fault = had_fault or response.status_code not in (200, 400, 404)
        if "/bigquery/" in request.url and "schema" in (body := response.json()):
            table = TableName(*body["tableReference"].values())
            fields = body["schema"]["fields"]
            self.request.tags |= {(table, f["name"]) for f in fields if "policyTags" in f}
        if self.injects_faults and self.random.random() < CRASH_RATE:
            raise Crash
        return response

    def record_labels(self, table):
        scan_id = self.get_labels(table).get("dataplex-dp-published-scan")
        self.label_history[table].append((self.clock.now(), scan_id))

    def post(self, headers, body, instance=None):
        self.request.tags, self.request.has_fault = set(), False
        try:
            status = super().post(headers, body, self.random.choice(self.handlers))
        except Crash:
            return 503
        # An incident's task reads tables too, but only for their lineage, deadline and owner.
        if status == 200 and not self.request.has_fault and b'"incident":' not in body:
            for table, column in self.request.tags:
                if table.dataset.encode() in body:  # not an upstream table
                    self.seen_tags.setdefault((table, column), self.clock.now())
        return status

    def deliver_task(self, task):
        self.delivery_count += 1
        if self.delivery_count > MAX_DELIVERIES:
            return 200  # so that the run ends, and fails
        if self.random.random() < 0.15:
            repeat_at = self.clock.now() + self.random.choice([0, 0.1, 5, 200])
            self.clock.call_at(repeat_at, lambda: self.post(task.headers, task.body))
        if self.injects_faults and self.random.random() < 0.15:
            self.wait(self.random.uniform(0, 90))
        return self.post(task.headers, task.body)

    def list_scans(self):
        return {id(scan): scan for scan in (*self.external_scans, *self.dataplex.scans)}.values()

    def list_jobs(self, table):
        """Return the jobs of all scans, oldest first, each with its time on the product's clock."""
        jobs = [job for scan in self.list_scans() for job in scan.jobs if job.table == table]
        offset = self.sandbox.timing.dataplex_clock_offset
        return sorted(((job.created_at - offset, job) for job in jobs), key=lambda pair: pair[0])

    def list_published(self, table):
        """Yield the start, the end and the job of each interval in which a profile was shown."""
        offset, history = self.sandbox.timing.dataplex_clock_offset, self.label_history[table]
        ends = [timestamp for timestamp, _ in history[1:]] + [self.clock.now()]
        for (start, scan_id), end in zip(history, ends, strict=True):
            scans = (scan for scan in self.list_scans() if scan.id == scan_id)
            jobs = [job for scan in scans for job in scan.jobs if job.has_succeeded]
            replaced_at = [job.ended - offset for job in jobs[1:]] + [end]
            for job, until in zip(jobs, replaced_at, strict=False):
                if (since := max(start, job.ended - offset)) < min(end, until):
                    yield since, min(end, until), job
