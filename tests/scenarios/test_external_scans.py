"""External scans are used where that is safe, and never edited."""

import copy

import pytest

from profiler.model.names import TableName
from profiler.sandbox import PROJECT
from profiler.sandbox.behaviour import ApiBehaviour
from profiler.sandbox.bigquery import POLICY_TAG

from harness import ORDERS, Harness, build_published_labels, build_query

TAGGED = {"segment": POLICY_TAG}


def list_scan_ids(harness):
    return sorted(scan.id for scan in harness.dataplex.scans)


def test_external_scan_is_run_and_published_unmodified(harness):
    scan = harness.add_scan(
        "tf-orders",
        spec={"samplingPercent": 50, "excludeFields": {"fieldNames": ["SEGMENT"]}},
        labels={"goog-terraform-provisioned": "true"},
        executionSpec={"trigger": {"schedule": {"cron": "0 3 * * *"}}},
    )
    before = copy.deepcopy(scan.fields)
    harness.rebuild(columns=TAGGED)
    harness.rebuild()
    assert (list_scan_ids(harness), scan.fields) == (["tf-orders"], before)
    assert [job.state for job in scan.jobs] == ["SUCCEEDED"] * 2
    assert harness.get_labels() == build_published_labels(scan="tf-orders")
    assert not [
        c for c in harness.sandbox.calls if c.name == "dataplex.update" and scan.id in c.path
    ]


def test_scan_of_unusual_table_name_is_found_in_any_encoding(queued_per_behaviour):
    table = TableName(PROJECT, "shop", "注文 1")
    quoted = table.resource.replace("注文 1", "%E6%B3%A8%E6%96%87%201")
    queued_per_behaviour.add_scan("theirs", data={"resource": quoted})
    queued_per_behaviour.rebuild(table)
    assert (list_scan_ids(queued_per_behaviour), queued_per_behaviour.get_labels(table)) == (
        ["theirs"],
        build_published_labels(scan="theirs"),
    )


def test_precedence_is_pinned_published_managed_oldest(queued_per_behaviour):
    harness = queued_per_behaviour

    def get_selected_scan_id(**options):
        harness.rebuild(**options)
        return harness.get_labels()["dataplex-dp-published-scan"]

    for scan_id in ("z-oldest", "a-newer", "pinned"):
        harness.add_scan(scan_id)
    assert get_selected_scan_id() == "z-oldest"
    harness.configure(f'[defaults]\nscan = "{ORDERS.scan_id}"')
    assert get_selected_scan_id() == ORDERS.scan_id
    harness.configure("")
    assert get_selected_scan_id() == ORDERS.scan_id
    assert get_selected_scan_id(labels=build_published_labels(scan="a-newer")) == "a-newer"
    assert get_selected_scan_id(labels=build_published_labels(scan="deleted-since")) == "a-newer"
    assert get_selected_scan_id(labels=build_published_labels()) == ORDERS.scan_id
    assert (
        get_selected_scan_id(labels=build_published_labels(scan="a-newer", location="us"))
        == ORDERS.scan_id
    )
    harness.configure('[defaults]\nscan = "pinned"')
    assert get_selected_scan_id(labels=build_published_labels(scan="a-newer")) == "pinned"


def test_scan_in_another_region_is_used_if_published_or_pinned(queued):
    scan = queued.add_scan("east", location="us-east1")
    queued.rebuild(labels=build_published_labels(location="us-east1", scan="east"))
    queued.configure('[defaults]\nscan = "us-east1/east"')
    queued.rebuild()
    assert (len(scan.jobs), queued.get_labels()) == (
        2,
        build_published_labels(location="us-east1", scan="east"),
    )


def test_lake_one_time_quality_and_other_tables_scans_are_ignored(harness):
    entity = f"projects/{PROJECT}/locations/us-central1/lakes/l/zones/z/entities/orders"
    others = [
        harness.add_scan("lake", data={"entity": entity}),
        harness.add_scan("once", executionSpec={"trigger": {"oneTime": {}}}),
        harness.add_scan("rules", dataQualitySpec={"rules": []}),
        harness.add_scan("namesake", TableName(PROJECT, "archive", "orders")),
    ]
    harness.rebuild(labels=build_published_labels(scan="lake"))
    assert (harness.get_job_states(), harness.get_labels()) == (
        ["SUCCEEDED"],
        build_published_labels(),
    )
    assert [scan.jobs for scan in others] == [[]] * 4


@pytest.mark.parametrize(
    ("fields", "properties", "fault"),
    [
        ({"executionSpec": {"field": "day"}}, {}, "is incremental"),
        ({"spec": {"samplingPercent": 50}}, {"numBytes": str(10**12)}, "more than max_scan_gib"),
        ({"spec": {"samplingPercent": 10}}, {}, "fewer than 100 rows"),
        ({}, {"timePartitioning": {}, "requirePartitionFilter": True}, "partition filter"),
    ],
)
def test_costly_or_partial_scan_is_published_but_not_run(queued, fields, properties, fault):
    scan = queued.add_scan("theirs", **fields)
    queued.rebuild(query=build_query(500 if "100 rows" in fault else 50000), properties=properties)
    assert (scan.jobs, queued.get_labels()) == ([], build_published_labels(scan="theirs"))
    assert (queued.results, list_scan_ids(queued)) == ([("skipped", "WARNING")], ["theirs"])
    assert fault in queued.outcomes[0]["reason"]
    assert 'scan = "theirs"' in queued.outcomes[0]["reason"]


def test_scan_that_would_read_protected_columns_is_neither_run_nor_published(harness):
    scan = harness.add_scan("theirs")
    harness.rebuild(columns=TAGGED)
    harness.rebuild(columns={})  # only the state document holds the tag now
    assert (scan.jobs, list_scan_ids(harness), harness.get_labels()) == ([], ["theirs"], {})
    assert harness.results == [("skipped", "WARNING")] * 2
    assert "protected or excluded columns (segment)" in harness.outcomes[1]["reason"]

    harness.configure('[defaults]\nscan = "theirs"')
    harness.rebuild()
    assert (len(scan.jobs), harness.get_labels()) == (1, build_published_labels(scan="theirs"))


def test_managed_scan_takes_over_with_recorded_exclusions_when_external_scan_is_deleted(queued):
    queued.add_scan("theirs")
    queued.rebuild(columns=TAGGED)
    del queued.dataplex.regions[PROJECT, "us-central1"]["theirs"]
    queued.rebuild(columns={})
    assert [job.columns for job in queued.get_scan().jobs] == [["id", "amount"]]


def test_scan_that_reads_an_excluded_column_is_refused_but_not_unpublished(queued):
    queued.configure('[defaults]\nexclude_columns = ["se*"]')
    scan = queued.add_scan("theirs")
    queued.rebuild(labels=build_published_labels(scan="theirs"))
    assert (scan.jobs, queued.get_labels()) == ([], build_published_labels(scan="theirs"))


def test_corrected_scan_is_published_only_after_a_new_job(queued_per_behaviour):
    harness = queued_per_behaviour
    scan = harness.add_scan("theirs")
    harness.rebuild()
    scan.fields["dataProfileSpec"] = {"excludeFields": {"fieldNames": ["segment"]}}
    harness.send(harness.write(columns=TAGGED))
    harness.wait(40)
    assert (len(scan.jobs), harness.get_labels()) == (2, {})
    harness.finish()
    assert harness.get_labels() == build_published_labels(scan="theirs")


def test_pin_without_matching_scan_fails_with_its_cause(queued):
    queued.add_scan("wrong", TableName(PROJECT, "shop", "other"))
    queued.configure('[defaults]\nscan = "wrong"')
    queued.rebuild()
    assert (queued.results, queued.get_labels()) == ([("failed", "ERROR")], {})
    assert "pins the scan wrong" in queued.outcomes[0]["reason"]


def test_scan_with_our_id_but_not_our_label_is_not_edited(queued):
    scan = queued.add_scan(ORDERS.scan_id, spec={"rowFilter": "id < 200"})
    queued.rebuild()
    assert (scan.spec, scan.jobs[0].get_result()["rowCount"]) == ({"rowFilter": "id < 200"}, "200")


def test_cron_job_since_the_write_covers_it(harness):
    scan = harness.add_scan("theirs")
    harness.rebuild()
    harness.send(harness.write())
    harness.wait(5)
    harness.dataplex.start_job(scan)
    harness.finish()
    assert (len(scan.jobs), harness.results) == (2, [("profiled", "INFO")] * 2)


@pytest.mark.parametrize("scheduler", ["inline", "queued"])
def test_refused_list_filter_is_tried_only_once(scheduler):
    with Harness(
        scheduler, ApiBehaviour(supports_list_filter=False, list_filter_is_refused=True)
    ) as harness:
        harness.write()
        harness.add_scan("theirs")
        harness.rebuild()
        harness.rebuild()
        lists = [call.status for call in harness.sandbox.calls if call.name == "dataplex.list"]
        assert (harness.get_labels(), lists.count(400)) == (
            build_published_labels(scan="theirs"),
            1,
        )
