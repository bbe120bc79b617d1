"""Runs `profiler verify`, and asserts that it cleans up and that its JSON holds no name."""

import json
import re

from profiler.sandbox import PROJECT


def snapshot_resources(harness):
    tables = {name: (t.rows, dict(t.labels)) for name, t in harness.bigquery.tables.items()}
    scans = {scan.id: (dict(scan.fields), len(scan.jobs)) for scan in harness.dataplex.scans}
    objects = {
        name for bucket in harness.sandbox.storage.buckets.values() for name in bucket.objects
    }
    return set(harness.bigquery.locations), tables, scans, objects


def run_verify(harness, *arguments, exit_code=0, has_leftovers=False, **options):
    """Return the JSON report, with standard error under the key "stderr"."""
    resources = snapshot_resources(harness)
    result = harness.run_cli("verify", "--yes", "--json", *arguments, **options)
    assert result.exit_code == exit_code, result.output
    harness.finish()
    assert (snapshot_resources(harness) != resources) == has_leftovers
    assert not re.search(rf"{PROJECT}|@|profiler_verify|acme|dp-|us-central1", result.stdout)
    return json.loads(result.stdout) | {"stderr": result.stderr}


def list_failed_stages(report):
    return [(s["build"], s["stage"], s["result"]) for s in report["stages"] if s["result"] != "ok"]


def get_failure_finding(report):
    return next(stage["finding"] for stage in report["stages"] if stage["result"] != "ok")


def get_failed_assumptions(report):
    return {a["assumption"]: a["copes"] for a in report["assumptions"] if not a["copes"]}
