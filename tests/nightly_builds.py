"""Nightly builds of one table, for the tests of the commands that read its history."""

from harness import DAY, ORDERS

# Faults, as expressions for SELECT * REPLACE.
REMOVED_VALUE = "if(status = 'returned', 'paid', status) AS status"
SCALED_TOTAL = "total * 100 AS total"


def build_orders_query(row_count=1000, fault="id AS id"):
    return f"""
        SELECT * REPLACE ({fault}) FROM (
            SELECT i AS id, ['paid', 'paid', 'open', 'sent', 'returned'][1 + i % 5] AS status,
                   7000 + i % 50 AS total
            FROM range({row_count}) t(i))"""


def build_nights(harness, normal_count=4, faults=(), table=ORDERS):
    """Run `normal_count` normal builds, then one for each of `faults` (None: no fault)."""
    for night, fault in enumerate([None] * normal_count + list(faults)):
        harness.wait(DAY)
        row_count = 1000 + 5 * night
        harness.rebuild(
            table, build_orders_query(row_count, fault) if fault else build_orders_query(row_count)
        )
