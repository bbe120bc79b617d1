"""A large time-partitioned table is profiled on its newest complete partition."""

from datetime import UTC, datetime, timedelta

import pytest

from profiler.sandbox.api import ApiError
from profiler.sandbox.bigquery import POLICY_TAG

from harness import DAY, ORDERS

GIB = 2**30
TODAY = datetime(2027, 1, 15, tzinfo=UTC)  # the virtual clock starts at 08:00 on this day
INCREMENTAL = '[defaults]\non = ["rebuild", "incremental"]\n'


def build_rows(
    first, last=None, count=300, total="100 + i % 50", unit="days", cast="DATE", name="day"
):
    """Return `count` rows for each period from `first` to `last`, counted from today."""
    periods = f"range({first}, {(first if last is None else last) + 1}) p(n)"
    time = f"(TIMESTAMP '{TODAY:%Y-%m-%d}' + to_{unit}(n::INT))::{cast}"
    columns = f'{time} AS "{name}", n * 1000 + i AS id, {total} AS total'
    return f"SELECT {columns} FROM {periods}, range({count}) t(i)"


def create_table(harness, query, grain="DAY", gib=100, field="day", **options):
    partitioning = {"type": grain} | ({"field": field} if field else {})
    properties = {"timePartitioning": partitioning, "numBytes": str(int(gib * GIB))}
    harness.rebuild(query=query, properties=properties | options.pop("properties", {}), **options)


def append_rows(harness, query):
    harness.send(harness.bigquery.append(ORDERS, query))
    harness.finish()


def run_nights(harness, count, first=0):
    """Append yesterday's rows each night."""
    for night in range(first, first + count):
        harness.clock.sleep_until((TODAY + timedelta(days=night + 1, hours=8)).timestamp())
        append_rows(harness, build_rows(night, count=300 + night % 5))


def get_partition(harness):
    return harness.run_cli_json("history", "shop.orders")["builds"][-1]["partition"]


@pytest.mark.parametrize(
    ("query", "options", "expected"),
    [
        (build_rows(-20, -1), {}, "2027-01-14"),
        (build_rows(-20, -1), {"properties": {"requirePartitionFilter": True}}, "2027-01-14"),
        (f"{build_rows(-20, -1)} UNION ALL {build_rows(0, count=90)}", {}, "2027-01-14"),
        (f"{build_rows(-20, -1)} UNION ALL {build_rows(400, 402)}", {}, "2027-01-14"),
        (build_rows(-420, -400), {}, "2025-12-11"),
        (build_rows(-20, 8, unit="hours", cast="TIMESTAMPTZ"), {"grain": "HOUR"}, "2027-01-15T07"),
        (build_rows(-20, 0, unit="months", cast="TIMESTAMP"), {"grain": "MONTH"}, "2026-12"),
        (
            build_rows(-20, -1, cast="TIMESTAMPTZ", name="_PARTITIONTIME"),
            {"field": ""},
            "2027-01-14",
        ),
    ],
    ids=["daily", "required filter", "filling", "future", "gap", "hourly", "monthly", "ingestion"],
)
def test_job_reads_newest_complete_partition(queued, query, options, expected):
    create_table(queued, query, **options)
    [job] = queued.get_scan().jobs
    assert (get_partition(queued), job.get_result()["rowCount"]) == (expected, "300")
    assert expected in queued.get_scan().fields["description"]
    assert queued.run_cli_json("show", "shop.orders")["partition"] == expected


def test_partition_written_at_once_is_complete_before_its_period_ends(queued):
    queued.configure(INCREMENTAL)
    create_table(queued, build_rows(-20, 0))
    queued.wait(DAY)
    append_rows(queued, build_rows(1))
    assert get_partition(queued) == "2027-01-16"


@pytest.mark.parametrize(
    ("rules", "options", "expected"),
    [
        ('profile_scope = "table"', {}, None),
        ("sampling_percent = 20", {}, None),
        ("row_filter = \"day > '2027-01-01'\"", {}, None),
        ("", {"gib": 5}, None),
        ("", {"columns": {"day": POLICY_TAG}}, None),
        ('profile_scope = "latest_partition"', {"gib": 5}, "2027-01-14"),
        ('row_filter = "total > 110 -- large ones"', {}, "2027-01-14"),
    ],
)
def test_rules_and_size_decide_the_scope(queued, rules, options, expected):
    queued.configure(f"[defaults]\n{rules}")
    create_table(queued, build_rows(-20, -1), **options)
    assert (get_partition(queued), queued.results) == (expected, [("profiled", "INFO")])


@pytest.mark.parametrize(
    ("failing_calls", "expected"),
    [
        (["bigquery.list_partitions"], "2027-01-14"),
        (["bigquery.get_partition"], None),  # the listing begins with such a call too
    ],
)
def test_refused_metadata_call_falls_back(queued, failing_calls, expected):
    queued.sandbox.faults.append(lambda c: ApiError(400) if c.name in failing_calls else None)
    create_table(queued, build_rows(-20, -1))
    assert (get_partition(queued), queued.results) == (expected, [("profiled", "INFO")])
    assert queued.get_scan().spec.get("samplingPercent") == (None if expected else 10)


def test_listing_alone_selects_partition_and_its_size_is_estimated(queued):
    queued.sandbox.faults.append(
        lambda c: ApiError(400) if c.path[-1:] and c.path[-1].isdigit() else None
    )
    create_table(queued, build_rows(-20, 0))
    assert get_partition(queued) == "2027-01-14"


@pytest.mark.parametrize(("gib", "expected_gib"), [(700 * 300 / 1024, 300 / 1024), (700 * 20, 10)])
def test_plan_prices_partition_and_samples_one_that_is_too_large(queued, gib, expected_gib):
    queued.write(
        query=build_rows(-700, -1, count=400),
        properties={"timePartitioning": {"field": "day"}, "numBytes": str(int(gib * GIB))},
    )
    [plan] = queued.run_cli_json("plan")["tables"]
    assert (plan["partition"], plan["bytes_to_read"]) == ("2027-01-14", int(expected_gib * GIB))
    assert "bigquery.insert_job" not in queued.count_calls()


def test_new_day_without_write_starts_no_job(queued_per_behaviour):
    create_table(queued_per_behaviour, build_rows(-20, 0))
    queued_per_behaviour.wait(3 * DAY)
    queued_per_behaviour.sweep()
    assert queued_per_behaviour.run_cli("status", "--check").exit_code == 0
    assert len(queued_per_behaviour.get_job_states()) == 1


def test_anomaly_names_its_partition_and_stays_open_until_that_is_repaired(queued):
    queued.configure(INCREMENTAL)
    create_table(queued, build_rows(-20, -1))
    run_nights(queued, 8)
    assert {severity for _, severity in queued.results} == {"INFO"}
    queued.wait(DAY)
    append_rows(queued, build_rows(8, total="100 * (100 + i % 50)"))
    [anomaly] = queued.outcomes[-1]["changes"]
    assert (anomaly["kind"], anomaly["partition"]) == ("scale_changed", "2027-01-23")
    run_nights(queued, 1, first=9)
    assert queued.run_cli("status", "--fail-on-change").exit_code == 4
    queued.wait(3600)
    queued.bigquery.delete(ORDERS, "day = '2027-01-23'")
    append_rows(queued, build_rows(8, count=301))
    assert get_partition(queued) == "2027-01-23"
    assert queued.run_cli("status", "--fail-on-change").exit_code == 0


def test_rebuild_that_loses_old_partitions_is_flagged(queued):
    queued.configure(INCREMENTAL)
    create_table(queued, build_rows(-60, -1))
    run_nights(queued, 6)
    queued.wait(DAY)
    create_table(queued, build_rows(-10, 6))
    assert [anomaly["kind"] for anomaly in queued.outcomes[-1]["changes"]] == ["rows_fell"]


def test_required_partition_filter_does_not_stop_comparison(queued):
    create_table(queued, build_rows(-20, -1), gib=1)
    queued.wait(DAY)
    create_table(queued, build_rows(-4, 0), gib=1, properties={"requirePartitionFilter": True})
    assert queued.outcomes[-1]["changes"][0]["kind"] == "rows_fell"
