"""Tables that could cost too much, or take the scans that real tables need."""

import pytest

from profiler.model.names import TableName
from profiler.sandbox import PROJECT

from harness import ORDERS

ICEBERG = {"biglakeConfiguration": {"tableFormat": "ICEBERG"}, "numBytes": "0"}
SHARD = TableName(PROJECT, "shop", "events_20270131")
SCRATCH = TableName(PROJECT, "shop", "scratch")


def test_table_that_reports_no_bytes_is_sampled_by_an_estimate(harness):
    harness.rebuild(properties=ICEBERG | {"numRows": str(20 * 10**9)})
    assert harness.get_scan().spec["samplingPercent"] == 0.5
    [planned] = harness.run_cli_json("plan", "--force")["tables"]
    assert planned["bytes_to_read"] == 20 * 10**9 * (8 + 64 + 8) // 200


def test_table_without_size_or_row_count_needs_sampling_percent(harness):
    harness.rebuild(properties=ICEBERG | {"numRows": "0"})
    assert (harness.results, harness.dataplex.scans) == ([("skipped", "WARNING")], [])
    assert "sampling_percent" in harness.outcomes[0]["reason"]
    harness.configure("[defaults]\nsampling_percent = 100")
    harness.rebuild()
    assert harness.results[-1] == ("profiled", "INFO")


@pytest.mark.parametrize(
    ("tables", "profiled"),
    [
        ((), {ORDERS}),
        (("shop",), {ORDERS}),
        (("shop.events_*", "shop.scratch"), {SHARD, SCRATCH}),
        (("shop", "shop.events_20270131"), {ORDERS, SHARD}),
    ],
)
def test_backfill_gives_shards_and_short_lived_tables_a_scan_only_by_name(queued, tables, profiled):
    queued.write()
    queued.write(SHARD)
    queued.write(
        SCRATCH, properties={"expirationTime": str(int(queued.clock.now() + 86400) * 1000)}
    )
    assert queued.run_cli("sync", "--yes", *tables).exit_code == 0
    assert {scan.table for scan in queued.dataplex.scans} == profiled
