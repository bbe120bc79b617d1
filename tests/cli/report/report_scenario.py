"""A small warehouse with lineage, whose source table breaks in the last night."""

from profiler.model.names import TableName
from profiler.sandbox import PROJECT

from harness import DAY, ORDERS
from nightly_builds import SCALED_TOTAL, build_orders_query

REVENUE = TableName(PROJECT, "finance", "revenue")
FORECAST = TableName(PROJECT, "finance", "forecast")
SOURCES = {ORDERS: [], REVENUE: [ORDERS], FORECAST: [REVENUE]}
RULES = """
[[tables]]
match = "*.shop.*"
owner = "checkout-team"
"""


def build_incident(harness, lineage=SOURCES):
    for night, fault in enumerate([*["id AS id"] * 4, SCALED_TOTAL]):
        harness.wait(DAY)
        for table, sources in lineage.items():
            query = build_orders_query(1000 + 5 * night, fault)
            harness.send(harness.write(table, query, sources=sources))
            harness.wait(30)
        harness.finish()


def write_report(harness, path, *patterns, exit_code=0):
    result = harness.run_cli("report", *patterns, "--output", str(path))
    assert result.exit_code == exit_code, result.output
    return path.read_text(encoding="utf-8")
