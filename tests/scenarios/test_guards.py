"""Guards that no ordinary scenario reaches."""

import itertools

from profiler.sandbox.bigquery import POLICY_TAG

from harness import ORDERS, build_published_labels, build_query

TAGGED = {"segment": POLICY_TAG}


def test_job_with_unknown_spec_counts_as_reading_every_column(queued_per_behaviour, monkeypatch):
    harness = queued_per_behaviour
    harness.rebuild()
    [old] = harness.get_scan().jobs
    to_json = old.to_json
    monkeypatch.setattr(old, "to_json", lambda name, **_: to_json(name))
    harness.send(harness.write(columns=TAGGED))
    harness.wait(50)
    assert (harness.get_job_states()[-1], harness.get_labels()) == ("RUNNING", {})


def test_scan_with_nothing_to_profile_reads_no_rows_when_run_manually(queued_per_behaviour):
    harness = queued_per_behaviour
    harness.rebuild()
    harness.rebuild(columns=dict.fromkeys(("id", "segment", "amount"), POLICY_TAG))
    harness.write(query=build_query(extra=", 'secret' AS tier"))
    job = harness.dataplex.start_job(harness.get_scan())
    harness.wait(100)
    harness.finish()
    assert not (job.has_succeeded and "secret" in str(job.get_result()))


def test_write_during_a_wait_is_not_covered_by_an_earlier_job(queued):
    queued.sandbox.timing.job_seconds = lambda: 900
    queued.rebuild()
    queued.send(queued.write())
    queued.wait(5)
    queued.dataplex.start_job(
        queued.get_scan()
    )  # after the write, but under what is now an old spec
    queued.configure('[defaults]\nrow_filter = "id >= 0"')
    queued.wait(100)
    queued.send(queued.write(query=build_query(700)))
    queued.wait(100)
    queued.configure("")
    queued.finish()
    assert queued.get_scan().jobs[-1].get_result()["rowCount"] == "700"


def test_continuously_written_table_is_profiled(queued):
    queued.send(queued.write(properties={"timePartitioning": {"type": "DAY"}}))
    for _ in range(1200):
        queued.wait(6)
        queued.bigquery.update_metadata(ORDERS, columns={})
    assert queued.get_job_states() == ["SUCCEEDED"]


def test_tags_that_have_arrived_are_recorded_without_waiting_for_more(queued):
    queued.send(queued.write())
    queued.wait(9)
    queued.bigquery.update_metadata(ORDERS, columns=TAGGED)
    queued.wait(6)
    assert queued.read_state()["protection"]["columns"] == ["segment"]


def test_scan_that_is_being_deleted_is_not_updated(queued):
    queued.rebuild()
    queued.get_scan().state = "DELETING"
    queued.send(queued.write(columns=TAGGED))
    queued.wait(60)
    assert queued.count_calls()["dataplex.update"] == 0
    queued.dataplex.regions.clear()
    queued.finish()
    assert [job.columns for job in queued.get_scan().jobs] == [["id", "amount"]]


def test_poll_interval_is_short_while_the_labels_wait_for_the_job(queued):
    queued.rebuild()
    queued.sandbox.timing.job_seconds = lambda: 2000
    queued.sandbox.calls.clear()
    queued.rebuild(columns=TAGGED)
    started_at = queued.get_scan().jobs[-1].created_at
    polls = [
        c.called_at
        for c in queued.sandbox.calls
        if c.name == "dataplex.list_jobs" and c.called_at > started_at
    ]
    assert max(later - earlier for earlier, later in itertools.pairwise(polls)) < 61
    assert queued.get_labels() == build_published_labels()
