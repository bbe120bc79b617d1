from profiler.cli.sparklines import WIDTH, render_sparkline

from harness import build_query
from nightly_builds import REMOVED_VALUE, SCALED_TOTAL, build_nights, build_orders_query


def test_history_matches_logged_outcomes(queued_per_behaviour):
    build_nights(queued_per_behaviour, faults=[SCALED_TOTAL, SCALED_TOTAL, None])
    builds = queued_per_behaviour.run_cli_json("history", "shop.orders")["builds"]
    assert [(build["job"], build["changes"]) for build in builds] == [
        (outcome["job"], outcome.get("changes", [])) for outcome in queued_per_behaviour.outcomes
    ]
    assert [len(build["changes"]) for build in builds] == [0, 0, 0, 0, 1, 1, 0]
    assert [build["rows"] for build in builds] == list(range(1000, 1035, 5))
    assert builds[5]["changes"][0]["since"] == builds[4]["profiled_at"]


def test_history_draws_changed_metrics_and_prints_values_only_on_request(queued):
    build_nights(queued, faults=[f"{SCALED_TOTAL}, {REMOVED_VALUE}", None])
    stdout = queued.run_cli("history", "shop.orders").stdout
    lines = [" ".join(line.split()) for line in stdout.splitlines()]
    assert "rows ▁▂▄▅▇█ 1,000 to 1,025" in lines
    assert "total: mean ▁▁▁▁█▁ 1.0% to 100.0% of its peak" in lines
    timeline = queued.run_cli_json("history", "shop.orders")
    assert "returned" not in stdout + str(timeline)
    assert [max(series["levels"]) <= 1 for series in timeline["series"][1:]] == [True, True]
    assert "the value is returned" in queued.run_cli("history", "shop.orders", "--values").stdout


def test_days_option_limits_builds_but_not_baseline(queued):
    build_nights(queued, faults=[SCALED_TOTAL])
    queued.sandbox.calls.clear()
    [build] = queued.run_cli_json("history", "shop.orders", "--days=1")["builds"]
    assert build["changes"] == queued.outcomes[-1]["changes"]
    reads = [call.path for call in queued.sandbox.calls if call.name == "dataplex.get_job"]
    assert len(reads) == len(set(reads))
    queued.wait(3 * 86400)
    result = queued.run_cli("history", "shop.orders", "--days=1")
    assert (result.exit_code, "pass more --days" in result.stdout) == (1, True)


def test_history_lists_failed_job_and_empty_table(queued):
    build_nights(queued, normal_count=1)
    queued.dataplex.runner.planned_results.append(("FAILED", "Bad value: u7"))
    queued.rebuild()
    queued.rebuild(query=build_orders_query(0))
    timeline = queued.run_cli_json("history", "shop.orders", "--values")
    assert [
        (build["state"], build["rows"], len(build["changes"])) for build in timeline["builds"]
    ] == [
        ("SUCCEEDED", 1000, 0),
        ("FAILED", None, 0),
        ("EMPTY", 0, 1),
    ]
    stdout = queued.run_cli("history", "shop.orders").stdout
    assert ("the job is FAILED" in stdout, "█·▁" in stdout) == (True, True)


def test_history_reports_table_row_count_for_sampled_job(queued):
    queued.configure("[defaults]\nsampling_percent = 50")
    queued.rebuild(query=build_query(4000))
    [build] = queued.run_cli_json("history", "shop.orders")["builds"]
    assert (build["rows"], build["sampling_percent"]) == (4000, 50)


def test_history_without_job_advises_sync(queued):
    queued.write()
    result = queued.run_cli("history", "shop.orders")
    assert (result.exit_code, "`profiler sync` profiles it" in result.stdout) == (1, True)


def test_long_sparkline_preserves_single_outlier():
    line = render_sparkline([100] * 200 + [0] + [100] * 99)
    assert (len(line), line.count("▁")) == (WIDTH, 1)
    assert (render_sparkline([5, 5]), render_sparkline([None])) == ("▁▁", "·")
