"""No command prints data that was protected after its job ran, and the gate still fails."""

import pytest

from profiler.model.names import TableName
from profiler.sandbox import PROJECT
from profiler.sandbox.bigquery import POLICY_TAG

from harness import ORDERS
from nightly_builds import REMOVED_VALUE, build_nights, build_orders_query

DEV = TableName(PROJECT, "dev", "orders")


def collect_output(harness):
    commands = [
        ["show", "shop.orders", "--values"],
        ["history", "shop.orders", "--values"],
        ["diff", "shop.orders", "dev.orders", "--values"],
        ["diff", "dev.orders", "shop.orders", "--values"],
        ["status", "shop.orders"],
        ["incidents"],
    ]
    return "".join(
        harness.run_cli(*command, *format_options).output
        for command in commands
        for format_options in ([], ["--json"])
    )


@pytest.fixture
def with_anomaly(queued):
    queued.rebuild(DEV, build_orders_query())
    build_nights(queued, faults=[REMOVED_VALUE])
    return queued


@pytest.mark.parametrize("protection", ["tag", pytest.param("rule", marks=pytest.mark.slow)])
def test_column_protected_after_job_is_hidden(with_anomaly, protection):
    assert all(word in collect_output(with_anomaly) for word in ("returned", "held 20%", "paid"))
    if protection == "tag":
        with_anomaly.bigquery.update_metadata(ORDERS, columns={"status": POLICY_TAG})
    else:
        with_anomaly.configure('[[tables]]\nmatch = "*.shop.*"\nexclude_columns = ["STATUS"]')
    output = collect_output(with_anomaly)
    assert [word for word in ("returned", "held 20%", "paid", "top_share") if word in output] == []
    assert "Left out: status." in output


def test_row_count_anomaly_omits_protected_column(queued):
    queued.rebuild(DEV, build_orders_query())
    build_nights(queued)
    queued.wait(86400)
    queued.rebuild(query=f"FROM ({build_orders_query(1020)}) WHERE status != 'returned'")
    assert "rows 816, usually 1,000 to 1,015; status: a value" in collect_output(queued)
    queued.bigquery.update_metadata(ORDERS, columns={"status": POLICY_TAG})
    output = collect_output(queued)
    assert ("rows 816" in output, "returned" in output, "held" in output) == (True, False, False)


def test_table_with_row_access_policies_is_hidden(with_anomaly):
    with_anomaly.bigquery.tables[ORDERS].row_policies = True
    output = collect_output(with_anomaly)
    assert [word for word in ("returned", "held 20%", "1,020", "7049") if word in output] == []
    assert (
        "row access policies"
        in with_anomaly.run_cli_json("show", "shop.orders", exit_code=1)["hidden"]
    )
    with_anomaly.configure("[defaults]\nallow_row_security = true")
    assert "returned" in collect_output(with_anomaly)


def test_table_is_hidden_if_row_policies_cannot_be_listed(with_anomaly):
    with_anomaly.sandbox.denied.add("bigquery.rowAccessPolicies.list")
    output = collect_output(with_anomaly)
    assert [word for word in ("returned", "held 20%", "1,020", "7049") if word in output] == []
    assert (
        "bigquery.rowAccessPolicies.list" in with_anomaly.run_cli("history", "shop.orders").stdout
    )
    assert with_anomaly.run_cli("status", "--fail-on-change").exit_code == 4
