"""A profile holds real values, so protected columns stay out of it."""

import pytest

from profiler.sandbox.api import ApiError
from profiler.sandbox.bigquery import POLICY_TAG

from harness import ORDERS, build_published_labels, build_query

TAGGED = {"segment": POLICY_TAG}
ALL, SAFE = ["id", "segment", "amount"], ["id", "amount"]


def list_job_columns(harness):
    return [job.columns for job in harness.get_scan().jobs]


def test_tagged_column_is_excluded_and_recorded(harness):
    harness.rebuild(columns=TAGGED)
    assert harness.get_scan().spec == {
        "includeFields": {"fieldNames": ["amount", "id"]},
        "excludeFields": {"fieldNames": ["segment"]},
    }
    assert (list_job_columns(harness), harness.get_labels()) == ([SAFE], build_published_labels())


@pytest.mark.parametrize(
    ("addition", "expected"),
    [
        ({"dataPolicies": [{"name": "mask"}]}, SAFE),
        ({"dataPolicyList": {"dataPolicies": [{"name": "mask"}]}}, SAFE),
        ({"dataGovernanceTagsInfo": {"dataGovernanceTags": {"org/pii": "high"}}}, SAFE),
        ({"policyTags": {"names": []}, "dataPolicyList": {"dataPolicies": []}}, ALL),
        ({"type": "BIGNUMERIC"}, SAFE),
        ({"collation": "und:ci"}, SAFE),
    ],
)
def test_each_exclusion_reason_excludes_the_column(queued, addition, expected):
    queued.rebuild(columns={"segment": addition})
    assert (list_job_columns(queued), queued.get_job_states()) == ([expected], ["SUCCEEDED"])


def test_nested_tag_protects_its_top_level_column(queued):
    query = build_query(extra=", {'home': {'zip': i}} AS address, [{'sku': i}] AS items")
    queued.rebuild(query=query, columns={"address.home.zip": POLICY_TAG})
    assert list_job_columns(queued) == [[*ALL, "items"]]


def test_tags_dropped_by_a_rebuild_still_protect(harness):
    harness.rebuild(columns=TAGGED)
    harness.rebuild(query=build_query().replace("AS segment", "AS SEGMENT"), columns={})
    harness.rebuild(query=build_query(), columns=TAGGED)
    assert list_job_columns(harness) == [SAFE] * 3


def test_tag_is_recorded_while_the_scan_cannot_be_updated(harness):
    harness.run_before_call("dataplex.create", lambda: harness.bigquery.rebuild(ORDERS, columns={}))
    harness.sandbox.inject_faults("dataplex.create", ApiError(429), ApiError(503))
    harness.rebuild(columns=TAGGED)
    assert list_job_columns(harness) == [SAFE]


@pytest.mark.parametrize("count", [0, 500])
def test_tags_are_recorded_when_no_job_runs(harness, count):
    harness.rebuild(query=build_query(count), columns=dict.fromkeys(ALL, POLICY_TAG))
    harness.rebuild(query=build_query(extra=", i AS note"), columns={})
    assert list_job_columns(harness) == [["note"]]
    assert [result for result, _ in harness.results] == ["skipped", "profiled"]


@pytest.mark.parametrize("labels_survive", [False, True])
def test_labels_wait_for_the_new_job_once_a_profiled_column_is_tagged(harness, labels_survive):
    harness.rebuild()
    harness.send(
        harness.write(columns=TAGGED, labels=build_published_labels() if labels_survive else {})
    )
    harness.wait(50)
    assert (harness.get_job_states()[-1], harness.get_labels()) == ("RUNNING", {})
    harness.finish()
    assert (list_job_columns(harness), harness.get_labels()) == (
        [ALL, SAFE],
        build_published_labels(),
    )


def test_result_with_differently_cased_names_does_not_block_the_labels(queued):
    queued.rebuild()
    for field in queued.get_scan().jobs[0].get_result()["profile"]["fields"]:
        field["name"] = f"`{field['name']}`"
    queued.send(queued.write())
    queued.wait(15)
    assert queued.get_labels() == build_published_labels()


def test_labels_stay_removed_while_the_last_complete_result_has_the_column(queued_per_behaviour):
    queued_per_behaviour.rebuild()
    queued_per_behaviour.dataplex.runner.planned_results.append(
        ("SUCCEEDED_WITH_ERRORS", "One column")
    )
    queued_per_behaviour.rebuild(columns=TAGGED)
    # Only a scan that comes with its result proves that the partial one has replaced it.
    proven = queued_per_behaviour.sandbox.api_behaviour.scan_includes_result
    assert queued_per_behaviour.get_labels() == (build_published_labels() if proven else {})
    assert ("The labels stay off" in queued_per_behaviour.outcomes[-1]["reason"]) == (not proven)


def test_labels_stay_removed_if_the_replacement_job_fails(harness):
    harness.rebuild()
    harness.dataplex.runner.planned_results.append(("FAILED", "Internal error"))
    entries = harness.write(columns=TAGGED)
    harness.send(entries)
    harness.send(entries, after=7200)
    harness.finish()
    assert (harness.get_job_states(), harness.get_labels()) == (["SUCCEEDED", "FAILED"], {})


def test_tag_added_while_the_run_waits_is_honoured(harness):
    harness.run_before_call(
        "dataplex.run", lambda: harness.bigquery.update_metadata(ORDERS, columns=TAGGED)
    )
    harness.sandbox.inject_faults("dataplex.run", ApiError(429))
    harness.rebuild()
    assert list_job_columns(harness) == [SAFE]


def test_column_added_while_the_job_is_pending_is_not_read_by_it(harness):
    query = build_query(extra=", i AS tier")
    harness.run_before_call(
        "dataplex.run",
        lambda: harness.bigquery.rebuild(ORDERS, query, columns={"tier": POLICY_TAG}),
    )
    harness.rebuild()
    assert list_job_columns(harness)[0] == ALL
    assert "tier" not in str(list_job_columns(harness))


def test_late_task_waits_for_the_tags_of_a_newer_rebuild(harness):
    harness.rebuild()
    entries = harness.write()
    harness.wait(600)
    harness.write(query=build_query(extra=", i AS tier"))
    harness.send(entries, after=0)
    harness.wait(8)
    harness.bigquery.update_metadata(ORDERS, columns={"tier": POLICY_TAG})
    harness.finish()
    assert list_job_columns(harness) == [ALL, ALL]


def test_tag_added_during_the_job_starts_a_second_job(harness):
    harness.run_before_call(
        "dataplex.list_jobs", lambda: harness.bigquery.update_metadata(ORDERS, columns=TAGGED)
    )
    harness.rebuild()
    assert (list_job_columns(harness), harness.get_labels()) == (
        [ALL, SAFE],
        build_published_labels(),
    )
    assert harness.results == [("profiled", "INFO")]


def test_job_that_is_reading_a_column_now_protected_is_cancelled(harness):
    harness.configure("tag_wait_seconds = 0")
    harness.sandbox.timing.job_seconds = lambda: 200
    harness.send(harness.write())
    harness.wait(60)
    harness.send(harness.write(columns=TAGGED, labels=build_published_labels()))
    harness.wait(20)
    assert harness.get_labels() == {}
    harness.finish()
    assert (harness.get_job_states(), list_job_columns(harness)[-1]) == (
        ["CANCELLED", "SUCCEEDED"],
        SAFE,
    )
    assert "failed" not in dict(harness.results)


def test_request_starts_at_most_two_jobs(queued):
    tags = {}

    def tag_another(call):
        if call.name == "dataplex.run":
            tags[ALL[len(tags)]] = POLICY_TAG
            queued.bigquery.update_metadata(ORDERS, columns=dict(tags))

    queued.sandbox.faults.append(tag_another)
    queued.rebuild()
    assert (len(list_job_columns(queued)), queued.results) == (2, [("skipped", "WARNING")])
    assert queued.get_published_columns() == []


def test_sync_records_tags_before_any_event(queued):
    queued.write(columns=TAGGED)
    queued.run_cli("sync")
    queued.rebuild(columns={})
    assert list_job_columns(queued) == [SAFE, SAFE]
