"""No protected or personal value stays in a published profile under default settings."""

import copy

import pytest

from profiler.model.names import TableName
from profiler.sandbox import PROJECT

from dataform_builds import (
    WITH_TIER,
    list_warnings,
    measure_exposure,
    run_build,
    run_first_night,
    schedule,
    set_tags,
    start_build,
)
from harness import DAY, ORDERS, build_published_labels, build_query

KNOWN = ["id", "segment", "amount"]
ADDRESSES = "'user' || i || '@example.com'"


def fail_incremental_run(harness):
    """ALTER TABLE ADD COLUMN and MERGE, and then a post-operation that fails."""
    script = harness.bigquery.begin_script(ORDERS)
    harness.bigquery.tables[ORDERS].rows = harness.sandbox.warehouse.select(WITH_TIER)
    harness.send(harness.bigquery.append(ORDERS, WITH_TIER, script=script))
    harness.bigquery.end_script(script, failed=True)


@pytest.mark.parametrize(
    "cause",
    [
        "failed incremental run",
        "lost event",
        "bigquery.jobs.get",
        "bigquery.tables.get",
        "dataplex.datascans.update",
        "dataplex.datascans.list",
        "storage.objects.create",
    ],
)
def test_new_column_stays_out_until_write_is_known_to_have_succeeded(queued_per_behaviour, cause):
    harness = queued_per_behaviour
    run_first_night(harness)
    if cause == "failed incremental run":
        fail_incremental_run(harness)
    else:
        harness.sandbox.denied.add(cause)
        schedule(harness, 3600, harness.sandbox.denied.clear)
        start_build(harness, WITH_TIER, fails=True, loses_event=cause == "lost event")
    for _ in range(2):
        harness.wait(DAY)
        harness.sweep()
    assert (harness.get_published_columns(), harness.get_read_columns()) == (KNOWN, set(KNOWN))
    assert sum("new columns (tier) stay out" in text for text in list_warnings(harness)) == 1
    run_build(harness, WITH_TIER)
    assert harness.get_published_columns() == [*KNOWN, "tier"]


@pytest.mark.parametrize(("loses_event", "tables"), [(True, ()), (False, ("shop.orders",))])
def test_sync_releases_unconfirmed_column_and_the_sweep_keeps_it(queued, loses_event, tables):
    run_first_night(queued)
    run_build(queued, WITH_TIER, fails=True, loses_event=loses_event)
    queued.wait(3600)
    assert queued.run_cli("sync", *tables).exit_code == 0
    queued.sweep()
    assert queued.get_published_columns() == [*KNOWN, "tier"]


@pytest.mark.parametrize("options", [{"tag_delay": 20}, {"tag_delay": 290}, {"fails": True}])
def test_new_field_in_known_record_waits_for_its_tag(queued_per_behaviour, options):
    run_first_night(queued_per_behaviour, build_query(extra=", {'city': i} AS details"))
    query = build_query(extra=", {'city': i, 'tier': i} AS details")
    run_build(queued_per_behaviour, query, ["details.tier"], **options)
    assert [job.columns for job in queued_per_behaviour.get_scan().jobs[1:]] == [KNOWN]
    assert queued_per_behaviour.get_published_columns() == KNOWN


def test_new_untagged_field_in_known_record_is_read_after_the_wait(queued):
    run_first_night(queued, build_query(extra=", {'city': i} AS details"))
    run_build(queued, build_query(extra=", {'city': i, 'tier': i} AS details"))
    assert (queued.get_published_columns(), list_warnings(queued)) == ([*KNOWN, "details"], [])


@pytest.mark.parametrize("write", ["rebuild", "incremental"])
@pytest.mark.parametrize("protection", ["tag", "row policy"])
@pytest.mark.parametrize("delay", [90, 299])
def test_first_protection_after_job_is_unpublished_at_tag_wait(queued, write, protection, delay):
    run_first_night(queued)
    if write == "rebuild":
        start_build(queued)
    else:
        queued.send(queued.bigquery.append(ORDERS, build_query(5)))
    if protection == "tag":
        schedule(queued, delay, set_tags, queued, ["segment"])
    else:
        schedule(queued, delay, setattr, queued.bigquery.tables[ORDERS], "row_policies", True)
    assert measure_exposure(queued, "segment") <= 310
    assert queued.get_published_columns() == (["id", "amount"] if protection == "tag" else [])
    assert sum("still holds values" in text for text in list_warnings(queued)) == 1


def test_recheck_makes_no_dataplex_call_and_no_write(queued):
    run_first_night(queued)
    start_build(queued)
    queued.wait(200)
    queued.sandbox.calls.clear()
    queued.finish()
    assert set(queued.count_calls()) == {"bigquery.get", "bigquery.row_policies", "storage.read"}


def test_labels_are_removed_during_dataplex_outage(queued):
    run_first_night(queued)
    start_build(queued, tags=["segment"], tag_delay=200)
    queued.wait(150)
    queued.sandbox.denied |= {"dataplex.datascans.list", "dataplex.datascans.getData"}
    queued.finish()
    assert queued.get_labels() == {}


@pytest.mark.parametrize("column", ["segment", "tier"])
def test_labels_that_we_wrote_for_external_scan_are_removed(queued_per_behaviour, column):
    harness = queued_per_behaviour
    scan = harness.add_scan("theirs")
    fields = copy.deepcopy(scan.fields)
    run_first_night(harness)
    start_build(harness, tags=["segment"] * (column == "segment"))
    if column == "tier":  # a second rebuild adds it while the job is pending
        schedule(harness, 14, start_build, harness, WITH_TIER, ["tier"], tag_delay=100)
    assert measure_exposure(harness, column) <= 320
    assert (harness.get_labels(), scan.fields) == ({}, fields)


@pytest.mark.parametrize("scan_id", [None, "theirs"])
@pytest.mark.parametrize("keeps_original", [True, False], ids=["clone", "rename"])
def test_labels_carried_to_another_table_are_removed(queued, scan_id, keeps_original):
    if scan_id:
        queued.add_scan(scan_id)
    run_first_night(queued)
    name, tables = TableName(PROJECT, "shop", "orders_v2"), queued.bigquery.tables
    tables[name] = copy.copy(tables[ORDERS]) if keeps_original else tables.pop(ORDERS)
    tables[name].name, tables[name].row_policies = name, True
    assert queued.run_cli("sync", "shop.orders_v2").exit_code == 0
    assert queued.get_labels(name) == {}


def test_columns_named_like_personal_data_are_never_read(queued_per_behaviour):
    harness = queued_per_behaviour
    extra = ", 'a' AS email, 'b' AS cardNumber, {'phone': 'c'} AS buyer, 'd' AS product_name"
    run_build(harness, build_query(extra=extra))
    assert harness.get_read_columns() == {*KNOWN, "product_name"}
    [plan] = harness.run_cli_json("plan")["tables"]
    assert plan["left_out"] == dict.fromkeys(("email", "cardNumber", "buyer"), "suspected_pii")
    assert "the field buyer.phone suggests a phone number" in plan["why_left_out"]["buyer"]
    assert harness.results == [("profiled", "INFO")]


@pytest.mark.parametrize("rule", ['allow_columns = ["email", "note"]', "detect_pii = false"])
def test_rules_let_personal_columns_through(queued, rule):
    queued.configure(f"[defaults]\n{rule}")
    run_build(queued, build_query(extra=f", {ADDRESSES} AS email, {ADDRESSES} AS note"))
    assert queued.get_published_columns() == [*KNOWN, "email", "note"]
    assert (len(queued.get_job_states()), list_warnings(queued)) == (1, [])


@pytest.mark.parametrize("is_new_table", [True, False])
def test_column_with_personal_values_is_never_visible(harness, is_new_table):
    if not is_new_table:
        run_first_night(harness)
    start_build(harness, build_query(extra=f", {ADDRESSES} AS note"))
    assert measure_exposure(harness, "note") == 0
    [job] = [job for job in harness.get_scan().jobs if "note" in job.columns]
    [warning] = list_warnings(harness)
    assert f"job {job.id} still holds values" in warning
    assert "note: one of its top values is an e-mail address" in warning
    assert "user1" not in str(harness.logs) + str(harness.read_state())
    run_build(harness, build_query(extra=", 'harmless' AS note"))
    assert harness.get_published_columns() == KNOWN


def test_forget_releases_column_excluded_by_value_but_not_by_name(queued):
    run_first_night(queued, build_query(extra=f", {ADDRESSES} AS note, 'a' AS email"))
    run_build(queued, build_query(extra=", 'harmless' AS note, 'a' AS email"))
    [release] = queued.run_cli_json("forget", "shop.orders", "--yes")["scans"]
    assert (release["columns"], release["kept"]) == (["note"], ["email"])


def test_suspicion_does_not_block_external_scan_and_is_logged_once(queued):
    scan = queued.add_scan("theirs")
    for _ in range(2):
        run_build(queued, build_query(extra=f", 'a' AS email, {ADDRESSES} AS note"))
    assert (len(scan.jobs), queued.get_labels()) == (2, build_published_labels(scan="theirs"))
    [warning] = list_warnings(queued)
    assert ("(email)" in warning, "(note)" in warning) == (True, True)
    assert "user1" not in queued.run_cli("show", "shop.orders", "--values").output
