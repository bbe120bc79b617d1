"""`profiler build scheduled-query`, through the sandbox."""

from datetime import UTC, datetime

import pytest

from profiler.cli.build.destination import render_table_id
from profiler.sandbox import LostResponse
from profiler.sandbox.api import ApiError
from profiler.sandbox.dataform import to_project_number
from profiler.sandbox.transfers import SAMPLE_QUERY, Query

from harness import ORDERS, build_published_labels, build_query
from pipeline_fixtures import count_jobs, get_outcomes, name_table, parse_attach_arguments

BUILD = ("build", "scheduled-query", SAMPLE_QUERY)


def define_query(harness, writes=(ORDERS,), **fields):
    fields = {"dataset": "shop", "template": "orders", "seconds": 40} | fields
    harness.sandbox.transfers.queries[SAMPLE_QUERY] = Query(
        dict.fromkeys(writes, build_query()), **fields
    )


def test_destination_is_profiled_once_with_deployed_function(queued_per_behaviour):
    define_query(queued_per_behaviour)
    queued_per_behaviour.sandbox.transfers.on_write = queued_per_behaviour.send
    report = queued_per_behaviour.run_cli_json(
        "build", "scheduled-query", "orders", "--location", "us"
    )
    queued_per_behaviour.finish()
    assert (get_outcomes(report), count_jobs(queued_per_behaviour)) == (
        {"orders": "profiled"},
        {"orders": 1},
    )
    assert (queued_per_behaviour.get_labels(), len(queued_per_behaviour.outcomes)) == (
        build_published_labels(),
        1,
    )


def test_destination_template_uses_run_time_not_end_time(queued):
    queued.clock.sleep_until(datetime(2027, 3, 1, 23, 59, 50, tzinfo=UTC).timestamp())
    define_query(queued, [name_table("orders_20270301")], template="orders_{run_date}")
    assert get_outcomes(queued.run_cli_json(*BUILD)) == {"orders_20270301": "profiled"}


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("sales${run_date}", "sales"),
        ('sales${run_time-1h|"%Y%m%d%H"}', "sales"),
        ('sales_{run_time-1s|"%Y%m%d"}', "sales_20270228"),
        ('sales_{run_time+25h|"%d"}_{run_time+1.5h|"%H%M"}', "sales_02_0130"),
        ('sales_{run_time+1h2m3s|"%H_%M_%S"}', "sales_01_02_03"),
        ('sales_{run_time|"%b"}', 'sales_{run_time|"%b"}'),
    ],
)
def test_render_table_id_expands_run_time(template, expected):
    assert render_table_id(template, datetime(2027, 3, 1, tzinfo=UTC).timestamp()) == expected


def test_table_option_selects_tables_to_profile(queued):
    define_query(
        queued, [name_table("a"), name_table("b"), name_table("c")], dataset="", template=""
    )
    assert queued.run_cli(*BUILD, "--no-profile").exit_code == 0
    assert count_jobs(queued) == {}
    assert queued.run_cli(*BUILD, "--table", "shop.a", "--table", "shop.b").exit_code == 0
    assert count_jobs(queued) == {"a": 1, "b": 1}


def test_missing_named_table_fails(queued):
    define_query(queued)
    report = queued.run_cli_json(*BUILD, "--table", "shop.ordrs", exit_code=1)
    assert get_outcomes(report) == {"ordrs": "failed"}


def test_unresolvable_destination_fails_before_run_starts(queued):
    for fields, arguments, message in [
        ({"template": ""}, BUILD, "no destination table"),
        ({"template": "orders_{week}"}, BUILD, "Invalid destination table"),
        ({"source": "amazon_s3"}, BUILD, "not a scheduled query"),
        ({}, (*BUILD[:2], to_project_number(SAMPLE_QUERY)), "project id, not number"),
        ({}, (*BUILD[:2], SAMPLE_QUERY + "x"), "404"),
        ({}, (*BUILD, "--table", "shop"), "is not one table"),
        ({}, (*BUILD, "--table", "shop.a", "--no-profile"), "has no effect"),
        ({}, (*BUILD, "--run", ""), "--run is empty"),
    ]:
        define_query(queued, **fields)
        result = queued.run_cli(*arguments)
        assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
    assert not queued.count_calls()["transfers.start"]


@pytest.mark.parametrize(
    ("ending", "error", "message"),
    [("FAILED", "Syntax error at [1:8]", "Syntax error at [1:8]"), ("CANCELLED", "", "cancelled")],
)
def test_failed_or_cancelled_run_profiles_nothing(queued, ending, error, message):
    queued.write()
    define_query(queued, ending=ending, error=error)
    result = queued.run_cli(*BUILD)
    assert (result.exit_code, message in result.stdout, count_jobs(queued)) == (3, True, {})


def test_attach_command_resumes_run_after_timeout(queued):
    queued.configure("tag_wait_seconds = 0")
    define_query(queued, [name_table("売上 日次")], seconds=400)
    queued.sandbox.inject_faults("transfers.get", *[ApiError(503)] * 3)
    result = queued.run_cli(*BUILD, "--table", "shop.売上 日次", "--timeout", "5")
    assert (result.exit_code, "It was not cancelled" in result.stdout) == (3, True)
    assert queued.run_cli(*parse_attach_arguments(result)).exit_code == 0
    assert (queued.count_calls()["transfers.start"], count_jobs(queued)) == (1, {"売上 日次": 1})


def test_lost_response_finds_run_by_run_time(queued_per_behaviour):
    define_query(queued_per_behaviour, seconds=1)
    for _ in range(2):
        queued_per_behaviour.run_cli(*BUILD, "--no-profile")
    queued_per_behaviour.sandbox.inject_faults("transfers.start", LostResponse())
    report = queued_per_behaviour.run_cli_json(*BUILD, "--no-profile")
    assert list(queued_per_behaviour.sandbox.transfers.runs)[2:] == [report["build"]["name"]]

    queued_per_behaviour.sandbox.inject_faults("transfers.start", ApiError(503))
    result = queued_per_behaviour.run_cli(*BUILD)
    assert (result.exit_code, queued_per_behaviour.count_calls()["transfers.start"]) == (2, 4)
    assert "may or may not have started" in result.stderr
