"""The scan that was published before a rebuild is the one that is published after it."""

import pytest

from profiler.clients import CloudClients
from profiler.sandbox import PROJECT
from profiler.sandbox.api import ApiError
from profiler.sandbox.bigquery import POLICY_TAG

from harness import ORDERS, build_published_labels

SAFE = {"excludeFields": {"fieldNames": ["segment"]}}
PROJECT_KEY = "dataplex-dp-published-project"


def publish_scan(harness, labels):
    harness.wait(400)
    harness.bigquery.update_metadata(ORDERS, labels=labels)
    assert harness.run_cli("sync").exit_code == 0


@pytest.mark.parametrize("seen", [True, False])
@pytest.mark.parametrize(("location", "region"), [("US", "us-east1"), ("EU", "europe-west4")])
def test_published_scan_in_another_region_is_republished(harness, seen, location, region):
    harness.write(location=location)
    harness.add_scan("team", location=region, spec=SAFE)
    if seen:
        publish_scan(harness, build_published_labels(location=region, scan="team"))
    harness.rebuild()
    assert (harness.get_labels(), harness.get_read_columns()) == (
        build_published_labels(location=region, scan="team"),
        {"id", "amount"},
    )


def test_published_scan_in_another_project_is_republished(harness):
    harness.write()
    fields = {"data": {"resource": ORDERS.resource}, "dataProfileSpec": {}}
    external_scan = harness.dataplex.add_scan("governance", "us-central1", "team", fields)
    labels = build_published_labels(scan="team") | {PROJECT_KEY: "governance"}
    publish_scan(harness, labels)
    harness.rebuild()
    assert (harness.get_labels(), len(external_scan.jobs), harness.dataplex.scans) == (
        labels,
        2,
        [external_scan],
    )


@pytest.mark.parametrize("spec", [{}, SAFE])
def test_published_one_of_two_scans_is_republished(harness, spec):
    harness.write()
    older = harness.add_scan("older", spec=SAFE)
    harness.add_scan("newer", spec=spec)
    publish_scan(harness, build_published_labels(scan="newer"))
    for _ in range(2):
        harness.rebuild()
    assert (harness.get_labels(), older.jobs) == (build_published_labels(scan="newer"), [])
    assert harness.results == [("profiled", "INFO")] * 2


@pytest.mark.parametrize("ours_first", [False, True])
def test_catalog_scan_takes_precedence(harness, ours_first):
    if ours_first:
        harness.rebuild()
    harness.add_scan("older")
    harness.add_scan("console", spec=SAFE | {"catalogPublishingEnabled": True})
    harness.rebuild()
    assert (harness.get_labels(), harness.get_published_columns()) == (
        build_published_labels(scan="console"),
        ["id", "amount"],
    )


@pytest.mark.parametrize("by", ["sync", "sweep"])
def test_published_scan_newer_than_managed_scan_is_republished(harness, by):
    harness.rebuild()
    harness.add_scan("later", spec=SAFE)
    harness.bigquery.update_metadata(ORDERS, labels=build_published_labels(scan="later"))
    harness.run_cli("sync") if by == "sync" else harness.sweep()
    harness.rebuild()
    assert (harness.get_labels(), len(harness.get_job_states())) == (
        build_published_labels(scan="later"),
        1,
    )


def test_exclusions_of_later_external_scan_are_inherited(harness):
    harness.rebuild()
    later = harness.add_scan("later", spec=SAFE)
    harness.rebuild()
    assert (harness.get_labels(), harness.get_published_columns(), later.jobs) == (
        build_published_labels(),
        ["id", "amount"],
        [],
    )


def test_owner_may_widen_their_own_scan(harness):
    external_scan = harness.add_scan("theirs", spec=SAFE)
    harness.rebuild()
    external_scan.fields["dataProfileSpec"] = {}
    harness.rebuild()
    assert (harness.get_labels(), harness.get_published_columns()) == (
        build_published_labels(scan="theirs"),
        ["id", "segment", "amount"],
    )


def test_table_with_external_scan_gets_no_managed_scan(harness):
    harness.add_scan("theirs")
    for _ in range(2):
        harness.rebuild()
    assert [scan.id for scan in harness.dataplex.scans] == ["theirs"]


@pytest.mark.parametrize("may_read", [True, False])
def test_second_deployment_does_not_replace_the_published_scan(harness, may_read):
    for _ in range(2):  # a first job's labels follow it, which only its own deployment knows
        harness.rebuild(columns={"segment": POLICY_TAG})
    first, before = harness.get_scan(), dict(harness.get_scan().fields)
    harness.environ["PROJECT_ID"] = "second-project"
    harness.cloud = CloudClients("second-project", harness.sandbox.url)
    harness.configure("")
    if not may_read:
        closed = ApiError(403, "Denied")
        harness.sandbox.faults.append(
            lambda c: closed if c.name.startswith("dataplex") and c.path[0] == PROJECT else None
        )
    harness.run_cli("sync", "example-project.shop.orders")
    assert harness.get_labels() == build_published_labels()
    harness.rebuild(columns={})
    assert (harness.get_labels(), first.fields) == (
        build_published_labels() if may_read else {},
        before,
    )
    assert [len(scan.jobs) for scan in harness.dataplex.scans] == [2 + may_read]
    assert harness.results[-1] == (("profiled", "INFO") if may_read else ("skipped", "WARNING"))
