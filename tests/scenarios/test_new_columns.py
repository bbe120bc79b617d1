"""Dataform sets tags after its script, so no job reads a new column before they could come."""

import pytest

from profiler.sandbox.bigquery import POLICY_TAG

from harness import ORDERS, build_published_labels, build_query

ALL_COLUMNS = ["id", "segment", "amount"]
WITH_TIER = build_query(extra=", 'TIER-' || i % 5 AS tier")
PROFILED = ("profiled", "INFO")


def rebuild_table(harness, query=WITH_TIER, tag_after=None):
    harness.send(harness.write(query=query, columns={}))
    if tag_after is not None:
        harness.wait(tag_after)
        harness.bigquery.update_metadata(ORDERS, columns={"tier": POLICY_TAG})
    harness.finish()


@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize("delay", [5, 40, 120, 295])
def test_tag_within_the_wait_excludes_its_column(harness, known, delay):
    if known:
        harness.rebuild()
    for _ in range(2):
        rebuild_table(harness, tag_after=delay)
    assert (harness.get_published_columns(), harness.get_read_columns()) == (
        ALL_COLUMNS,
        set(ALL_COLUMNS),
    )
    assert harness.results == [PROFILED] * (2 + known)
    assert len(harness.get_job_states()) == 2 + known


def test_wait_lasts_tag_wait_seconds_and_is_logged_once(harness):
    harness.configure("tag_wait_seconds = 200")
    rebuild_table(harness, tag_after=120)
    [job] = harness.get_scan().jobs
    assert 200 <= job.created_at - harness.bigquery.tables[ORDERS].written_at < 215
    [waiting] = [line for line in harness.logs if line["message"] == "waiting"]
    assert (waiting["severity"], waiting["table"]) == ("INFO", str(ORDERS))
    assert "New columns (id, segment, amount, tier) wait until 2027-01-15T08:03:20Z" in str(waiting)


def test_known_columns_get_their_labels_and_their_job_at_once(harness):
    harness.rebuild()
    harness.send(harness.write(query=WITH_TIER))
    harness.wait(15)
    assert (harness.get_labels(), len(harness.get_job_states())) == (build_published_labels(), 2)
    harness.finish()
    _, first, second = harness.get_scan().jobs
    assert (first.columns, second.columns) == (ALL_COLUMNS, [*ALL_COLUMNS, "tier"])
    assert second.created_at - harness.bigquery.tables[ORDERS].written_at >= 300
    assert (harness.results, harness.outcomes[-1]["job"]) == ([PROFILED] * 2, second.id)


def test_external_scan_waits_only_for_columns_that_it_reads(harness):
    is_external = harness.add_scan("theirs")
    harness.rebuild()
    harness.send(harness.write(query=WITH_TIER))
    harness.wait(250)
    assert (len(is_external.jobs), harness.get_labels()) == (
        1,
        build_published_labels(scan="theirs"),
    )
    harness.bigquery.update_metadata(ORDERS, columns={"tier": POLICY_TAG})
    harness.finish()
    assert "tier" not in harness.get_read_columns()

    is_external.fields["dataProfileSpec"] = {"includeFields": {"fieldNames": ALL_COLUMNS}}
    harness.send(harness.write(query=build_query(extra=", i AS note")))
    harness.wait(60)
    assert len(is_external.jobs) == 2
    harness.finish()


def test_second_rebuild_restarts_the_wait(harness):
    harness.send(harness.write(query=WITH_TIER))
    harness.wait(200)
    rebuild_table(harness, tag_after=280)
    assert (harness.get_published_columns(), harness.get_read_columns()) == (
        ALL_COLUMNS,
        set(ALL_COLUMNS),
    )


def test_table_that_is_rebuilt_more_often_than_the_wait_still_gets_a_profile(queued_per_behaviour):
    for _ in range(40):
        queued_per_behaviour.send(queued_per_behaviour.write(query=WITH_TIER, columns={})[-2:])
        queued_per_behaviour.wait(60)
        queued_per_behaviour.bigquery.update_metadata(ORDERS, columns={"tier": POLICY_TAG})
        queued_per_behaviour.wait(60)
    assert (
        queued_per_behaviour.get_read_columns(),
        len(queued_per_behaviour.get_job_states()) > 0,
    ) == (
        set(ALL_COLUMNS),
        True,
    )
    queued_per_behaviour.finish()


def test_sync_waits_for_a_recently_written_table_and_reports_it(queued_per_behaviour):
    harness = queued_per_behaviour
    harness.write(query=WITH_TIER)
    tags = {"tier": POLICY_TAG}
    harness.clock.call_at(
        harness.clock.now() + 120, lambda: harness.bigquery.update_metadata(ORDERS, columns=tags)
    )
    [planned] = harness.run_cli_json("plan")["tables"]
    assert (planned["action"], planned["due_at"]) == ("profile", "2027-01-15T08:05:00Z")
    result = harness.run_cli("sync")
    assert "shop.orders: New columns (id, segment, amount, tier) wait until" in result.stderr
    assert (result.exit_code, harness.get_read_columns(), len(harness.get_job_states())) == (
        0,
        set(ALL_COLUMNS),
        1,
    )


def test_table_that_was_written_long_ago_does_not_wait(queued_per_behaviour):
    queued_per_behaviour.write()
    queued_per_behaviour.wait(301)
    started_at = queued_per_behaviour.clock.now()
    assert "wait" not in queued_per_behaviour.run_cli("sync").output
    assert queued_per_behaviour.get_scan().jobs[0].created_at - started_at < 15


@pytest.mark.parametrize("protection", ["tag", "row policy", "off"])
@pytest.mark.parametrize("usual_seconds", [60, 200])
def test_running_job_is_cancelled_at_the_first_poll_that_finds_it_protected(
    harness, protection, usual_seconds
):
    harness.sandbox.timing.job_seconds = lambda: usual_seconds
    harness.rebuild()
    harness.wait(60)
    harness.sandbox.timing.job_seconds = lambda: 200
    harness.send(harness.write())
    harness.wait(35)
    match protection:
        case "tag":
            harness.bigquery.update_metadata(ORDERS, columns={"segment": POLICY_TAG})
        case "row policy":
            harness.bigquery.tables[ORDERS].row_policies = True
        case "off":
            harness.bigquery.update_metadata(ORDERS, labels={"profiler": "off"})
    harness.wait(90)
    assert (harness.get_published_columns(), harness.get_job_states()[1]) == ([], "CANCELLED")
    harness.finish()
    [*_, outcome] = harness.outcomes
    assert outcome["severity"] == ("INFO" if protection == "off" else "WARNING")
    if protection != "off":
        assert "still holds values" in outcome["reason"]
        assert "profiler prune --all 'example-project.shop.orders' --yes" in outcome["reason"]


def test_running_job_is_checked_against_newly_deployed_rules(queued):
    queued.rebuild()
    queued.send(queued.write())
    queued.wait(35)
    queued.configure('[defaults]\nexclude_columns = ["segment"]')
    queued.finish()
    assert queued.get_job_states() == ["SUCCEEDED", "CANCELLED", "SUCCEEDED"]


def test_stored_values_warning_is_logged_once(harness):
    harness.rebuild()
    for _ in range(2):
        harness.rebuild(columns={"segment": POLICY_TAG})
    assert [severity for _, severity in harness.results] == ["INFO", "WARNING", "INFO"]
    assert "excluded (segment)" in harness.outcomes[1]["reason"]
