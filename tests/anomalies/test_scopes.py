"""Samples, row filters and partitions."""

import random

import pytest
from msgspec.structs import replace

from build_histories import (
    DAY,
    HOUR,
    Table,
    create_nights,
    create_orders,
    format_partition,
)


def add_partition(table, day, gap=DAY, total=None, **fault):
    total = total or 3_000_000 + 5200 * day
    job = {"partition": format_partition(day), "table_row_count": total}
    return table.add(create_orders(day, **fault), gap, **job)


def add_sample(table, day, total=None, **fault):
    """Add a sample of about ten blocks, in which every metric swings."""
    generator = random.Random(day)
    swings = {"size": generator.randint(5, 15) * 3000, "nulls": generator.uniform(0, 0.2)}
    job = {"sampling_percent": 1, "table_row_count": total or 3_000_000 + 5200 * day}
    return table.add(create_orders(day, **swings | fault), **job)


def create_table(add_build):
    table = Table()
    assert [add_build(table, day) for day in range(21)] == [[]] * 21
    return table


@pytest.mark.parametrize(
    ("job", "part"),
    [
        ({"row_filter": "amount > 5"}, {"size": 900, "nulls": 0.5}),
        ({"sampling_percent": 10}, {"size": 520}),
        ({"sampling_percent": 10}, {}),  # one block, so the whole table
    ],
)
def test_changed_spec_is_quiet_there_and_back(job, part):
    table = Table(create_nights(21))
    assert table.add_all(create_nights(3, first=21, **part), **job) == [[]] * 3
    assert table.add_all(create_nights(3, first=24)) == [[]] * 3


def test_incremental_scan_is_not_compared():
    profiles = [replace(create_orders(0, size=size), incremental=True) for size in (9000, 200)]
    assert Table(profiles).get_kinds() == []


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        ({"unit": 1000}, "scale_changed"),
        ({"total": 2_900_000}, "rows_fell"),
        ({"total": 3_000_000 + 5200 * 20}, "stale"),
    ],
)
def test_sample_shows_large_fault_and_exact_row_count(fault, kind):
    assert add_sample(create_table(add_sample), 21, **fault) == [kind]


def test_filtered_rows_of_sampled_table_are_judged():
    table = Table()
    for day, size in enumerate([*[5200] * 21, 500]):
        job = {"sampling_percent": 1, "row_filter": "paid", "table_row_count": 10**7 + 5000 * day}
        table.add(create_orders(day, size=size), **job)
    [anomaly] = table.get_anomalies()
    assert (anomaly.kind, anomaly.message[:13]) == ("rows_fell", "rows about 49")


@pytest.mark.parametrize("is_accepted", [True, False])
def test_good_next_partition_does_not_resolve_severe_anomaly(is_accepted):
    table = create_table(add_partition)
    assert add_partition(table, 21, nulls=0.6) == ["nulls_jumped"]
    assert [add_partition(table, day) for day in range(22, 28)] == [["nulls_jumped"]] * 6
    [anomaly] = table.get_anomalies()
    assert anomaly.partition == "1970-01-22"
    assert anomaly.message == "partition 1970-01-22: amount: nulls 60%, usually 0%"
    if is_accepted:
        table.accept()
    else:
        assert add_partition(table, 21, gap=HOUR, total=3_000_000 + 5200 * 27) == []
    assert add_partition(table, 28) == []


def test_good_reprofile_resolves_only_its_own_partition():
    table = create_table(add_partition)
    add_partition(table, 21, unit=100)
    add_partition(table, 22, unit=100)
    assert table.get_anomalies()[0].message.startswith("partition 1970-01-22 and 1 more: ")
    assert add_partition(table, 22, gap=HOUR, unit=100) == ["scale_changed"]
    assert add_partition(table, 22, gap=HOUR) == ["scale_changed"]
    assert table.get_anomalies()[0].message.startswith("partition 1970-01-22: ")


def test_good_next_partition_resolves_mild_anomaly():
    table = create_table(add_partition)
    assert (add_partition(table, 21, nulls=0.05), add_partition(table, 22)) == (
        ["nulls_jumped"],
        [],
    )


def test_lost_old_partitions_are_flagged_until_they_return():
    table = create_table(add_partition)
    assert add_partition(table, 21, total=30_000) == ["rows_fell"]
    [anomaly] = table.get_anomalies()
    assert (anomaly.metric, anomaly.partition) == ("table_rows", "")
    assert add_partition(table, 22, total=35_200) == ["rows_fell"]
    assert add_partition(table, 23) == []


def test_same_partition_is_a_rerun_until_the_next_is_due():
    table = create_table(add_partition)
    assert add_partition(table, 20, gap=6 * HOUR) == []
    assert add_partition(table, 20, gap=18 * HOUR) == ["stale"]
    assert add_partition(table, 22) == []


def test_partition_that_is_profiled_several_times_a_day_is_quiet():
    table = Table()
    assert not any(add_partition(table, index // 6, gap=4 * HOUR) for index in range(100))


@pytest.mark.parametrize("day_count", [1, 5])
def test_switch_between_sample_and_partition_is_quiet(day_count):
    table = create_table(add_sample)
    builders = [*[add_partition] * 9, *[add_sample] * day_count, *[add_partition] * 5]
    assert not any(add_build(table, day) for day, add_build in enumerate(builders, 21))
