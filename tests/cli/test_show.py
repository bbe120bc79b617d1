import pytest

from profiler.sandbox.bigquery import POLICY_TAG

from harness import ORDERS, build_query
from nightly_builds import REMOVED_VALUE, build_nights, build_orders_query


def test_show_prints_metrics_and_anomalies_and_values_only_on_request(queued_per_behaviour):
    queued_per_behaviour.rebuild()
    queued_per_behaviour.rebuild(query=build_query(200, ", if(i < 50, NULL, i % 2) AS flag"))
    stdout = queued_per_behaviour.run_cli("show", "shop.orders").stdout
    assert "flag     INTEGER  ██········  25.0%         2" in stdout.replace("\xa0", " ")
    assert "rows fell from 500 to 200" in stdout
    assert "g0" not in stdout + str(queued_per_behaviour.run_cli_json("show", "shop.orders"))
    with_values = queued_per_behaviour.run_cli("show", "shop.orders", "--values").stdout
    assert ("g0 (1)" in with_values, "0 to 199" in with_values) == (True, True)


def test_show_escapes_markup_and_control_characters(queued):
    queued.rebuild(query="SELECT '[/red]' || chr(27) || '[2J:smile:' AS \"[bold]\" FROM range(5)")
    stdout = queued.run_cli("show", "shop.orders", "--values").stdout
    assert "[bold]" in stdout
    assert r"[/red]\x1b[2J:smile: (5)" in stdout


def test_show_json_encodes_infinity_as_null(queued):
    queued.rebuild(query="SELECT unnest([1, 'inf'::DOUBLE]) AS x")
    [column] = queued.run_cli_json("show", "shop.orders", "--values")["columns"]
    assert column["value_range"] == [1, None]


def test_show_hides_column_protected_after_job(queued):
    queued.rebuild()
    queued.bigquery.update_metadata(ORDERS, columns={"segment": POLICY_TAG})
    shown = queued.run_cli_json("show", "shop.orders", "--values")
    assert ([c["name"] for c in shown["columns"]], shown["left_out"]) == (
        ["id", "amount"],
        ["segment"],
    )


def test_show_prints_job_error_only_with_values(queued):
    queued.dataplex.runner.planned_results.append(("FAILED", "Bad value: u7"))
    queued.rebuild()
    result = queued.run_cli("show", "shop.orders")
    assert (result.exit_code, "FAILED." in result.stdout, "u7" in result.stdout) == (1, True, False)
    assert "FAILED: Bad value: u7" in queued.run_cli("show", "shop.orders", "--values").stdout
    assert "There is no table" in queued.run_cli("show", "shop.none").stderr
    assert "is not one table" in queued.run_cli("show", "shop").stderr


def test_show_counts_distinct_values_and_marks_truncation(queued):
    queued.rebuild(
        query="SELECT 1 AS one, repeat('x', 60) || i % 105 AS many FROM range(99999) t(i)"
    )
    columns = queued.run_cli_json("show", "shop.orders")["columns"]
    assert [column["distinct_count"] for column in columns] == [1, 105]
    stdout = " ".join(queued.run_cli("show", "shop.orders", "--values").stdout.split())
    assert "x" * 39 + "… (953)" in stdout
    assert "and 100 more" in stdout


def test_show_prints_anomaly_start_and_its_value_only_on_request(queued):
    build_nights(queued, faults=[REMOVED_VALUE, REMOVED_VALUE])
    [anomaly] = queued.run_cli_json("show", "shop.orders")["changes"]
    assert anomaly == queued.outcomes[-1]["changes"][0]
    stdout = queued.run_cli("show", "shop.orders").stdout
    assert f"flagged: {anomaly['message']}, since {anomaly['since']}" in stdout
    assert "returned" not in stdout
    assert "(the value is returned)" in queued.run_cli("show", "shop.orders", "--values").stdout


def test_show_json_contains_values_only_on_request(queued):
    queued.rebuild(query=build_orders_query())
    *_, total = queued.run_cli_json("show", "shop.orders")["columns"]
    assert total == {
        "name": "total",
        "type": "INTEGER",
        "null_ratio": 0,
        "distinct_ratio": 0.05,
        "distinct_count": 50,
        "top_values": [],
        "value_range": None,
        "mean": None,
    }
    *_, total = queued.run_cli_json("show", "shop.orders", "--values")["columns"]
    assert (total["value_range"], total["mean"]) == ([7000, 7049], 7024.5)


def test_show_names_broken_quality_rules(queued):
    queued.configure("[defaults]\nquality = true")
    queued.write()
    rules = [{"name": "unique-amount", "column": "amount", "uniquenessExpectation": {}}]
    queued.add_scan("checks", dataQualitySpec={"rules": rules})
    queued.rebuild()
    assert queued.run_cli_json("show", "shop.orders")["broken_rules"] == ["unique-amount"]
    assert "broken rule: unique-amount" in queued.run_cli("show", "shop.orders").stdout


@pytest.mark.parametrize(
    ("rules", "table", "advice"),
    [
        ("", {}, "`profiler sync` profiles it"),
        ("enabled = false", {}, "no job: the rules file sets enabled = false"),
        ('exclude_columns = ["*"]', {}, "no job: every column is excluded"),
        ("", {"labels": {"profiler": "off"}}, "no job: the table has the label profiler: off"),
        ("", {"query": build_query(0)}, "no job: the table is empty"),
        ("", {"properties": {"type": "VIEW"}}, "no job: not a table (VIEW)"),
    ],
)
def test_show_advises_sync_only_if_it_would_start_job(queued, rules, table, advice):
    queued.configure(f"[defaults]\n{rules}")
    queued.write(**table)
    shown = queued.run_cli("show", "shop.orders")
    assert (shown.exit_code, advice in shown.stdout) == (1, True), shown.stdout


def test_show_explains_min_interval_for_postponed_table(queued):
    queued.configure("[defaults]\nmin_interval_minutes = 600")
    queued.rebuild()
    queued.write()
    stdout = queued.run_cli("show", "shop.orders").stdout
    assert "has changed since. `profiler sync` would start no job: min_interval_minutes" in stdout
