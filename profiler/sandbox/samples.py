"""Made-up tables for the demo and for `profiler sandbox`."""

from profiler.model.names import TableName
from profiler.model.resources import MANAGED_LABELS
from profiler.sandbox import PROJECT, Sandbox
from profiler.sandbox.api import Json
from profiler.sandbox.bigquery import POLICY_TAG, BigQuery

ORDERS = TableName(PROJECT, "shop", "orders")
CUSTOMERS = TableName(PROJECT, "shop", "customers")
PAID_ORDERS = TableName(PROJECT, "shop", "paid_orders")
CUSTOMER_TOTALS = TableName(PROJECT, "marts", "customer_totals")
SALES = TableName(PROJECT, "tokyo", "売上 日次")

_ORDERS = """
    SELECT i AS order_id, (i * 7919) % 800 AS customer_id,
           ['paid', 'paid', 'shipped', 'shipped', 'returned'][1 + i % 5] AS status,
           ((i * 37) % 2000 / 10)::DECIMAL(9, 2) AS total,
           if(i % 4 = 0, 'SAVE' || i % 30, NULL) AS coupon,
           DATE '2026-10-01' + (i % 90)::INTEGER AS ordered_on
    FROM range({rows}) t(i)"""
_CUSTOMERS = """
    SELECT i AS customer_id, 'customer' || i || '@example.com' AS email,
           ['DE', 'JP', 'US', 'US'][1 + i % 4] AS country
    FROM range(800) t(i)"""
_SALES = """
    SELECT DATE '2026-01-01' + i::INTEGER AS 日付, ['渋谷', '梅田', '栄'][1 + i % 3] AS 店舗,
           90000 + (i * 613) % 40000 AS 金額
    FROM range(365) t(i)"""

# Each reads the table before it.
_DOWNSTREAM_QUERIES = {
    PAID_ORDERS: "SELECT order_id, customer_id, total FROM ({source}) WHERE status = 'paid'",
    CUSTOMER_TOTALS: "SELECT customer_id, sum(total) AS revenue FROM ({source}) GROUP BY 1",
}
_DAY = 86400
_PAST_ROW_COUNTS = (4870, 4930, 4890, 4960, 5010, 4950, 4980)


def build_orders_query(row_count: int, *, is_in_cents: bool = False) -> str:
    query = _ORDERS.format(rows=row_count)
    in_cents = f"SELECT * REPLACE ((total * 100)::DECIMAL(9, 2) AS total) FROM ({query})"
    return in_cents if is_in_cents else query


def create_tables(bigquery: BigQuery) -> list[Json]:
    """Create three tables, and return their audit entries."""
    return [
        *bigquery.rebuild(ORDERS, build_orders_query(5000), labels={"team": "sales"}),
        *bigquery.rebuild(CUSTOMERS, _CUSTOMERS, columns={"email": POLICY_TAG}),
        *bigquery.rebuild(SALES, _SALES, location="asia-northeast1"),
    ]


def rebuild_order_tables(bigquery: BigQuery, query: str) -> list[Json]:
    """Rebuild the orders from `query`, then the tables downstream. Return the audit entries."""
    entries, source = bigquery.rebuild(ORDERS, query, labels={"team": "sales"}), ORDERS
    for name, template in _DOWNSTREAM_QUERIES.items():
        query = template.format(source=query)
        entries += bigquery.rebuild(name, query, sources=[source])
        source = name
    return entries


def profile_past_nights(sandbox: Sandbox) -> int:
    """Give the order tables a scan with a job for each past night. Return the night count."""
    timing, scans = sandbox.timing, {}
    for index, row_count in enumerate(_PAST_ROW_COUNTS):
        timing.bigquery_clock_offset = timing.dataplex_clock_offset = (
            index - len(_PAST_ROW_COUNTS)
        ) * _DAY
        rebuild_order_tables(sandbox.bigquery, build_orders_query(row_count))
        for name in (ORDERS, *_DOWNSTREAM_QUERIES):
            if name not in scans:
                columns = [field["name"] for field in sandbox.bigquery.find_table(name).schema]
                fields: Json = {"labels": dict(MANAGED_LABELS), "data": {"resource": name.resource}}
                fields["dataProfileSpec"] = {"includeFields": {"fieldNames": columns}}
                scans[name] = sandbox.dataplex.add_scan(
                    PROJECT, "us-central1", name.scan_id, fields
                )
            sandbox.dataplex.start_job(scans[name])
    timing.bigquery_clock_offset = timing.dataplex_clock_offset = 0
    sandbox.dataplex.process_due_events()
    return len(_PAST_ROW_COUNTS)
