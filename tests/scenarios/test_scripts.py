"""A build is a whole script, and no profile is taken of a table that is half-built."""

import pytest

from profiler.sandbox.api import ApiError
from profiler.sandbox.audit import wrap_in_sink_message
from profiler.sandbox.bigquery import POLICY_TAG

from harness import ORDERS, build_published_labels, build_query

PROFILED = ("profiled", "INFO")
EVERY_WRITE = '[defaults]\non = ["rebuild", "incremental"]'


def list_scanned_row_counts(harness):
    return [
        int(job.get_result()["rowCount"]) for job in harness.get_scan().jobs if job.has_succeeded
    ]


def build_with_post_operation(harness, gap=300, *, failed=False, first=None):
    """400 rows, and 600 more from a post-operation."""
    script = harness.bigquery.begin_script(ORDERS)
    harness.send(harness.write(query=first or build_query(400), script=script))
    harness.wait(gap)
    if not failed:
        harness.send(harness.bigquery.append(ORDERS, build_query(600), "INSERT", script=script))
    harness.send(harness.bigquery.end_script(script, failed=failed))


@pytest.mark.parametrize("rules", ["", EVERY_WRITE])
@pytest.mark.parametrize("gap", [5, 300, 3000])
def test_post_operation_is_part_of_the_build(harness, rules, gap):
    harness.configure(rules)
    for _ in range(2):
        build_with_post_operation(harness, gap)
        harness.finish()
    harness.wait(60)  # the inline scheduler may have left the last job running
    harness.finish()
    assert (list_scanned_row_counts(harness), harness.get_labels()) == (
        [1000, 1000],
        build_published_labels(),
    )
    assert {severity for _, severity in harness.results} == {"INFO"}


def test_table_is_not_modified_until_the_script_has_ended_and_settled(harness):
    harness.rebuild()
    harness.sandbox.calls.clear()
    build_with_post_operation(harness, 200)
    ended = harness.clock.now()
    harness.finish()
    touched = [
        c.called_at for c in harness.sandbox.calls if c.name in ("bigquery.patch", "dataplex.run")
    ]
    assert 10 <= min(touched) - ended <= 61
    assert "The script that writes the table is still running." in str(harness.logs)


def test_delete_then_insert_is_profiled_once_and_whole(harness):
    harness.configure(EVERY_WRITE)
    harness.rebuild()
    script = harness.bigquery.begin_script(ORDERS)
    harness.send(harness.bigquery.delete(ORDERS, "id >= 100", script))
    harness.wait(200)
    harness.send(
        harness.bigquery.append(ORDERS, f"FROM ({build_query()}) WHERE id >= 100", script=script)
    )
    harness.bigquery.end_script(script)
    harness.finish()
    assert list_scanned_row_counts(harness) == [500, 500]
    assert {severity for _, severity in harness.results} == {"INFO"}


@pytest.mark.parametrize("one_script", [True, False])
@pytest.mark.parametrize("gap", [5, 600])
def test_table_replaced_with_a_column_list_and_then_filled_is_a_rebuild(harness, one_script, gap):
    harness.rebuild()
    script = harness.bigquery.begin_script(ORDERS) if one_script else None
    harness.send(harness.write(query=build_query(0), statement="CREATE_TABLE", script=script))
    harness.wait(gap)
    harness.send(harness.bigquery.append(ORDERS, build_query(), "INSERT", script=script))
    if script:
        harness.bigquery.end_script(script)
    harness.finish()
    assert (list_scanned_row_counts(harness), harness.get_labels()) == (
        [500, 500],
        build_published_labels(),
    )
    assert harness.results == [PROFILED] * 2


def test_table_created_empty_logs_no_warning(harness):
    harness.rebuild(query=build_query(0), statement="CREATE_TABLE")
    assert (harness.results, harness.dataplex.scans) == ([("skipped", "INFO")], [])


@pytest.mark.parametrize("statement", ["CREATE_TABLE", "CREATE_TABLE_AS_SELECT"])
def test_create_that_changed_nothing_is_no_rebuild(harness, statement):
    harness.rebuild()
    script = harness.bigquery.begin_script(ORDERS)
    harness.send(harness.bigquery.create_if_not_exists(ORDERS, script, statement))
    harness.send(harness.bigquery.append(ORDERS, build_query(10), script=script))
    harness.bigquery.end_script(script)
    harness.finish()
    assert list_scanned_row_counts(harness) == [500]
    assert harness.outcomes[-1]["reason"] == "the CREATE statement changed nothing"


def test_without_job_lookup_only_an_unmodified_table_proves_a_no_op_create(harness):
    harness.rebuild()
    harness.wait(60)
    harness.sandbox.denied.add("bigquery.jobs.get")
    script = harness.bigquery.begin_script(ORDERS)
    harness.send(harness.bigquery.create_if_not_exists(ORDERS, script, "CREATE_TABLE"))
    harness.finish()
    harness.rebuild(labels=build_published_labels())
    assert harness.results[:3] == [PROFILED, ("skipped", "INFO"), PROFILED]


@pytest.mark.parametrize("hidden", ["denied", "missing"])
def test_tag_wait_is_the_assumed_duration_of_an_unreadable_script(harness, hidden):
    harness.rebuild()
    if hidden == "denied":
        harness.sandbox.denied.add("bigquery.jobs.get")
    else:
        harness.run_before_call("bigquery.get_job", harness.bigquery.query_jobs.jobs.clear)
    build_with_post_operation(harness, 290)
    harness.finish()
    assert list_scanned_row_counts(harness) == [500, 1000]
    assert "tag_wait_seconds is taken as the length of the script" in str(harness.logs)
    assert ("bigquery.jobs.get" in str(harness.logs)) == (hidden == "denied")


@pytest.mark.parametrize("late_by", [400, 7200])
def test_late_event_does_not_profile_an_incomplete_build(harness, late_by):
    harness.rebuild()
    harness.send(harness.write(), after=late_by)
    harness.wait(late_by - 30)
    build_with_post_operation(harness, 900)
    harness.finish()
    assert (list_scanned_row_counts(harness), harness.get_labels()) == (
        [500, 1000],
        build_published_labels(),
    )


def test_postponed_job_does_not_profile_an_incomplete_build(queued):
    queued.configure("[defaults]\nmin_interval_minutes = 60")
    queued.rebuild()
    queued.send(queued.write())
    queued.wait(3400)
    build_with_post_operation(queued, 900)
    queued.finish()
    assert list_scanned_row_counts(queued) == [500, 1000]


def test_wait_for_tags_does_not_end_in_the_middle_of_the_next_build(queued_per_behaviour):
    queued_per_behaviour.send(queued_per_behaviour.write())
    queued_per_behaviour.wait(100)
    build_with_post_operation(queued_per_behaviour, 900)
    queued_per_behaviour.finish()
    assert list_scanned_row_counts(queued_per_behaviour) == [1000]


def test_unreported_later_rebuild_is_profiled(harness):
    harness.rebuild()
    harness.send(harness.write(), after=600)
    harness.wait(590)
    harness.write(query=build_query(520), account="analyst@example.com")
    harness.finish()
    assert (list_scanned_row_counts(harness), harness.get_labels()) == (
        [500, 520],
        build_published_labels(),
    )
    assert "account" not in harness.outcomes[-1]


def test_failed_script_leaves_a_profile_of_the_known_columns_and_a_warning(harness):
    harness.rebuild(query=build_query(400))
    build_with_post_operation(harness, 20, failed=True, first=build_query(400, ", i AS tier"))
    harness.finish()
    assert (harness.results[-1], harness.get_labels()) == (
        ("profiled", "WARNING"),
        build_published_labels(),
    )
    assert (
        "failed, so it set no policy tags. The new columns (tier)" in harness.outcomes[-1]["reason"]
    )

    harness.wait(86400)
    harness.sweep()
    assert harness.run_cli("sync", "--force").exit_code == 0
    assert "tier" not in harness.get_read_columns()

    harness.rebuild()
    assert "tier" in harness.get_published_columns()


def test_failed_script_is_reported_without_new_columns(harness):
    harness.rebuild(query=build_query(400))
    build_with_post_operation(harness, 20, failed=True)
    harness.finish()
    assert harness.outcomes[-1]["reason"].startswith("The script that wrote the table failed")


@pytest.mark.parametrize("is_external", [False, True])
def test_new_table_whose_script_failed_is_not_read_until_it_is_released(harness, is_external):
    if is_external:
        harness.add_scan("theirs")
    build_with_post_operation(harness, 20, failed=True)
    harness.finish()
    harness.wait(3600)
    harness.run_cli("sync")
    assert (harness.results, harness.get_read_columns()) == ([("skipped", "WARNING")], set())
    assert "a failed script added" in harness.run_cli("forget", "shop.orders", "--yes").stdout
    harness.run_cli("sync")
    assert harness.get_published_columns() == ["id", "segment", "amount"]


def test_sync_counts_the_wait_for_tags_from_the_end_of_a_script_that_the_function_saw(
    queued_per_behaviour,
):
    harness = queued_per_behaviour
    script = harness.bigquery.begin_script(ORDERS)
    harness.send(harness.write(script=script))
    harness.wait(250)
    harness.bigquery.end_script(script)
    tag = lambda: harness.bigquery.update_metadata(ORDERS, columns={"segment": POLICY_TAG})  # noqa: E731
    harness.clock.call_at(harness.clock.now() + 280, tag)
    harness.wait(80)
    harness.run_cli("sync")
    harness.finish()
    assert harness.get_read_columns() == {"id", "amount"}


@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize("may_look_up", [True, False])
def test_sync_waits_for_a_long_script_that_the_function_is_following(
    queued_per_behaviour, known, may_look_up
):
    harness = queued_per_behaviour
    if known:
        harness.rebuild(query=build_query(1000))
    with_tier, script = build_query(500, ", i AS tier"), harness.bigquery.begin_script(ORDERS)
    harness.send(harness.write(query=with_tier, script=script))

    def continue_script():
        harness.bigquery.append(ORDERS, with_tier, "INSERT", script=script)
        harness.bigquery.end_script(script)
        harness.wait(200)
        harness.bigquery.update_metadata(ORDERS, columns={"tier": POLICY_TAG})

    harness.clock.call_at(harness.clock.now() + 1200, continue_script)
    harness.wait(400)
    if not may_look_up:
        harness.sandbox.inject_faults("bigquery.get_job", *[ApiError(403)] * 2)
    assert "The script that writes" in harness.run_cli("sync").stderr or not may_look_up
    harness.finish()
    assert (set(list_scanned_row_counts(harness)), "tier" in harness.get_read_columns()) == (
        {1000},
        False,
    )


def test_late_task_does_not_profile_between_delete_and_insert(queued_per_behaviour):
    harness = queued_per_behaviour
    harness.configure(EVERY_WRITE)
    harness.rebuild()
    harness.send(harness.bigquery.append(ORDERS, build_query(10)), after=500)
    harness.wait(300)
    script = harness.bigquery.begin_script(ORDERS)
    harness.send(harness.bigquery.delete(ORDERS, "id >= 100", script))
    harness.wait(900)
    harness.bigquery.append(ORDERS, f"FROM ({build_query()}) WHERE id >= 100", script=script)
    harness.bigquery.end_script(script)
    harness.finish()
    assert list_scanned_row_counts(harness) == [500, 510]


def test_entry_from_a_log_sink_is_handled_like_any_other(harness):
    harness.send(map(wrap_in_sink_message, harness.write()))
    harness.finish()
    assert (harness.results, harness.get_labels()) == ([PROFILED], build_published_labels())


@pytest.mark.parametrize("service", ["bigquery_clock_offset", "dataplex_clock_offset"])
@pytest.mark.parametrize("seconds", [-1, -0.5, 1])
@pytest.mark.parametrize("settle", [0, 10])
def test_clocks_a_second_apart_neither_lose_a_write_nor_make_a_table_stale(
    queued_per_behaviour, service, seconds, settle
):
    harness = queued_per_behaviour
    harness.configure(f"settle_seconds = {settle}")
    setattr(harness.sandbox.timing, service, seconds)
    harness.rebuild()
    harness.send(harness.write() * 2, after=0)
    harness.finish()
    assert (len(harness.get_job_states()), harness.run_cli("status", "--check").exit_code) == (2, 0)

    # The next write ends just after a job has begun to read the table.
    harness.sandbox.timing.pending_fraction = 0
    harness.run_before_call(
        "dataplex.run", lambda: harness.clock.call_at(harness.clock.now() + 0.3, rebuild_again)
    )

    def rebuild_again():
        harness.send(harness.write(query=build_query(520)))

    harness.rebuild()
    assert list_scanned_row_counts(harness)[-1] == 520


def test_transient_denial_does_not_end_the_wait_for_a_script(harness):
    harness.rebuild()
    harness.sandbox.denied.add("bigquery.jobs.get")
    harness.clock.call_at(harness.clock.now() + 30, harness.sandbox.denied.clear)
    build_with_post_operation(harness, 700)
    harness.finish()
    assert list_scanned_row_counts(harness) == [500, 1000]
