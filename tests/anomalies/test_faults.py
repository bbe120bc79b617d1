"""What is flagged, what the message says, and what the rule keys do."""

import math
import random

import pytest
from msgspec.structs import replace

from profiler import anomalies
from profiler.model.profiles import ColumnProfile, LengthStatistics, Profile

from build_histories import (
    COUNTRIES,
    DAY,
    TABLE,
    WITHOUT_JAPAN,
    Table,
    create_constant_column,
    create_ids,
    create_nights,
    create_number_column,
    create_orders,
    create_text_column,
    replace_columns,
)

LOWER_CASE = {name.lower(): share for name, share in COUNTRIES.items()}
WITHOUT_AMOUNT = replace_columns(create_orders(21), without=["amount"])


@pytest.mark.parametrize(
    ("fault", "kind", "message"),
    [
        ({"size": 4400}, "rows_fell", "rows 4,341, usually 5,"),
        ({"copies": 2}, "rows_rose", "; id: was unique, now 50% distinct"),
        ({"nulls": 0.02}, "nulls_jumped", "amount: nulls 2%, usually 0%"),
        ({"unit": 100}, "scale_changed", "amount: the average value is about 100 times larger"),
        ({"unit": 0.01}, "scale_changed", "amount: the average value is about 100 times smaller"),
        ({"countries": WITHOUT_JAPAN}, "value_gone", "a value that held 31% of rows is gone"),
        ({"countries": COUNTRIES | {"": 0.1}}, "value_rose", "country: blanks 9"),
        ({"countries": COUNTRIES | {"Chile": 0.2}}, "value_rose", "was absent holds 17%"),
        ({"countries": COUNTRIES | {"Peru": 3}}, "value_rose", "one value's share of rows 78%"),
        ({"countries": LOWER_CASE}, "spelling_changed", "far more lower case"),
        ({"countries": COUNTRIES | {"Peru ": 0.02}}, "spelling_changed", "case or padding"),
        ({"countries": COUNTRIES | {"Fra": 0.02}}, "spelling_changed", "or truncated"),
    ],
)
def test_fault_gets_one_message_without_cell_value(fault, kind, message):
    [anomaly] = Table([*create_nights(21), create_orders(21, **fault)]).get_anomalies()
    assert (anomaly.kind, anomaly.since) == (kind, None)
    assert message in anomaly.message
    assert not [name for name in COUNTRIES if name[:3].lower() in anomaly.message.lower()]


CODES = ColumnProfile("shop", "STRING", 0, 0.06, lengths=LengthStatistics(8, 8, 8))


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (replace(CODES, distinct_ratio=0.006), "shop: distinct values 30, usually 300"),
        (replace(CODES, distinct_ratio=0.08), "shop: distinct values 400, usually 300"),
        (replace(CODES, type="DATE"), "shop: STRING became DATE"),
        (replace(CODES, lengths=LengthStatistics(8, 10, 12)), "is 25% longer than usual"),
        (
            replace(CODES, lengths=LengthStatistics(4, 7.99, 8)),
            "shortest value is far shorter than usual",
        ),
    ],
)
def test_change_of_steady_statistic_is_described(column, message):
    table = Table([*(Profile(5000 + n % 5, (CODES,)) for n in range(20)), Profile(5000, (column,))])
    [anomaly] = table.get_anomalies()
    assert anomaly.message.endswith(message)


@pytest.mark.parametrize("number", [math.nan, math.inf])
def test_first_non_finite_value_is_flagged_and_can_be_stored(number):
    column = replace(create_number_column("amount", 5200, number, 300), value_range=(0, number))
    table = Table(create_nights(21))
    assert table.add(replace_columns(create_orders(21), column)) == ["not_finite"]
    assert anomalies.decode_history(anomalies.encode_history(table.history)) == table.history
    assert table.add(create_orders(22)) == []


@pytest.mark.parametrize("size", [5200, 4400], ids=["by itself", "with lost rows"])
def test_find_value_resolves_the_hash_for_its_own_table_only(size):
    profiles = [*create_nights(21), create_orders(21, size=size, countries=WITHOUT_JAPAN)]
    [anomaly] = Table(profiles).get_anomalies()
    assert anomalies.find_value(TABLE, anomaly, profiles) == "Japan"
    assert anomalies.find_value("project.shop.other", anomaly, profiles) is None


def test_many_small_new_values_are_flagged_unless_seen_in_earlier_weeks():
    def create_tags(night, prefix):
        tags = COUNTRIES | {f"{prefix}-{index}": 0.02 for index in range(6)}
        return create_orders(night, countries=tags)

    profiles = [create_tags(night, "old" if night < 10 else "now") for night in range(50)]
    assert Table(profiles).add(create_tags(50, "new")) == ["value_rose"]
    assert Table(profiles).add(create_tags(50, "old")) == []


def test_failed_join_is_one_anomaly_and_severe_comes_first():
    def create_joined(night, nulls, **fault):
        profile = create_orders(night, **fault)
        added = (create_text_column(f"c{n}", profile.row_count, {"a": 1}, nulls) for n in range(30))
        return replace_columns(profile, *added)

    good = [create_joined(night, 0) for night in range(20)]
    first, second = Table([*good, create_joined(20, 0.9, countries=WITHOUT_JAPAN)]).get_anomalies()
    assert first.message == "c0: nulls 90%, usually 0% (likewise c1, c2, c3 and 26 more)"
    assert (len(first.other_columns), second.kind) == (20, "value_gone")
    assert Table(good).add(create_joined(20, 0.01, unit=100)) == ["scale_changed", "nulls_jumped"]


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({}, {"size": 1200}, ["rows_fell"]),
        ({}, {"size": 3200}, []),
        ({}, {"size": 50000}, []),
        ({}, {"nulls": 0.25}, ["nulls_jumped"]),
        ({}, {"nulls": 0.15}, []),
        ({}, {"copies": 2}, ["not_unique"]),
        ({}, {"copies": 1.04}, []),
        ({"size": 90}, {"size": 3, "nulls": 0.9}, []),
    ],
)
def test_default_limits_judge_the_second_build(before, after, expected):
    assert Table([create_orders(0, **before)]).add(create_orders(1, **after)) == expected


@pytest.mark.parametrize(
    ("rule", "fault", "expected"),
    [
        ({}, {"size": 4400, "nulls": 0.6}, ["nulls_jumped", "rows_fell"]),
        ({"compare": False}, {"size": 10}, []),
        ({"max_row_drop_percent": 90}, {"size": 1000}, []),
        ({"max_row_drop_percent": 90}, {"size": 400}, ["rows_fell"]),
        ({"max_row_drop_percent": 90}, {"copies": 2}, ["rows_rose"]),
        ({"max_row_drop_percent": 90}, {"size": 1000, "unit": 100}, ["scale_changed"]),
        ({"max_null_rise_percent": 60}, {"nulls": 0.5}, []),
        ({"max_null_rise_percent": 60}, {"nulls": 0.7}, ["nulls_jumped"]),
        ({"max_duplicate_percent": 60}, {"size": 2600, "copies": 2}, []),
        ({"max_duplicate_percent": 5}, {"copies": 2}, ["not_unique", "rows_rose"]),
        ({"compare_min_rows": 6000}, {"size": 1000, "nulls": 0.9}, []),
        ({"compare_min_rows": 2000}, {"size": 1000, "nulls": 0.9}, ["rows_fell"]),
        ({"sensitivity": "low"}, {"size": 4600}, []),
        ({"sensitivity": "normal"}, {"size": 4600}, ["rows_fell"]),
        ({"sensitivity": "normal"}, {"size": 4850}, []),
        ({"sensitivity": "high"}, {"size": 4850}, ["rows_fell"]),
    ],
)
def test_rule_keys_decide_what_is_flagged(rule, fault, expected):
    assert Table(create_nights(21), **rule).add(create_orders(21, **fault)) == expected


def test_row_limit_holds_for_a_usual_fall_but_spares_a_repair():
    profiles = [create_orders(night, size=5200 if night % 2 else 6500) for night in range(20)]
    assert Table(profiles).get_kinds() == []
    assert Table(profiles, max_row_drop_percent=10).get_kinds() == ["rows_fell"]
    doubled = [*create_nights(21), create_orders(21, copies=2)]
    assert Table(doubled, max_row_drop_percent=10).add(create_orders(22)) == []


@pytest.mark.parametrize(
    ("job", "is_gone"),
    [
        ({}, True),
        ({"row_filter": "id > 5"}, True),
        ({"is_partial": True, "included_columns": ["id", "country"]}, True),
        ({"is_partial": True, "included_columns": ["id", "country", "amount"]}, False),
        ({"is_partial": True}, False),
        ({"excluded_columns": ["amount"]}, False),
    ],
)
def test_column_that_was_not_read_has_not_vanished(job, is_gone):
    assert Table(create_nights(3)).add(WITHOUT_AMOUNT, **job) == ["column_vanished"] * is_gone


def test_build_without_profile_or_metrics_is_skipped():
    table = Table(create_nights(21))
    unknown = anomalies.create_build(TABLE, job_id="j", created_at=table.now + 1, profile=None)
    table.history = anomalies.add_build(table.history, unknown, table.rule)
    no_metrics = ColumnProfile("amount", "FLOAT", None, None)
    assert table.add(replace_columns(create_orders(21), no_metrics)) == []
    assert table.add(create_orders(22, nulls=0.5)) == ["nulls_jumped"]


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        ({"row_count": 400}, "rows_fell"),
        ({"row_count": 2000}, "rows_rose"),
        ({"null_count": 600}, "nulls_jumped"),
        ({"mean": 4200}, "scale_changed"),
        ({"japan_share": 0}, "value_fell"),
    ],
)
def test_fault_in_newest_day_of_long_table_is_found_by_subtraction(fault, kind):
    totals = {"rows": 700_000, "nulls": 70_000, "sum": 42 * 630_000, "japan": 280_000}
    generator = random.Random(1)

    def append_day(row_count=1000, null_count=100, mean=42, japan_share=0.4):
        row_count += generator.randint(-20, 20)
        totals["rows"] += row_count
        totals["nulls"] += null_count * row_count // 1000
        totals["sum"] += mean * row_count * (1 - null_count / 1000)
        totals["japan"] += round(japan_share * row_count)
        rows, nulls, japan = totals["rows"], totals["nulls"], totals["japan"] / totals["rows"]
        amount = create_number_column("amount", rows, totals["sum"] / (rows - nulls), 300)
        amount = replace(amount, null_ratio=nulls / rows, value_range=(0, 1e5))
        shares = {"Japan": japan, "Peru": (1 - japan) / 4, "France": (1 - japan) * 3 / 4}
        return Profile(rows, (amount, create_text_column("country", rows, shares)))

    table = Table()
    assert table.add_all([append_day() for _ in range(20)]) == [[]] * 20
    bad = append_day(**fault)
    assert table.add(bad) == [kind]
    assert "among the added rows" in table.get_anomalies()[0].message
    assert table.add(bad, gap=600) != []
    assert table.add_all([append_day() for _ in range(5)])[-2:] == [[], []]


def test_any_fall_is_flagged_in_table_that_has_only_grown():
    table = Table(create_ids(100_000 + 500 * day + day**2) for day in range(30))
    assert table.add(create_ids(table.history.builds[-1].row_count - 30)) == ["rows_fell"]


def test_return_to_older_data_is_flagged_unless_it_repairs():
    assert Table(create_nights(21)).add(create_orders(15)) == ["rolled_back"]
    assert Table([*create_nights(21), create_orders(21, unit=100)]).add(create_orders(20)) == []


@pytest.mark.parametrize("has_batch_id", [False, True])
def test_repeated_data_is_stale_and_catching_up_is_quiet(has_batch_id):
    def create_growing(day, batch_id):
        profile = create_orders(0, size=5000 + 100 * day)
        batch = create_constant_column("batch", profile.row_count, 10**9 + 10**8 * batch_id)
        return replace_columns(profile, batch) if has_batch_id else profile

    table = Table(create_growing(day, day) for day in range(21))
    assert table.add(create_growing(20, 21), gap=600) == []
    assert table.add_all(create_growing(20, 22 + n) for n in range(2)) == [["stale"]] * 2
    assert table.add(create_growing(23, 24), gap=DAY - 600) == []


@pytest.mark.parametrize("seed", range(10))
def test_severe_rise_in_nulls_is_flagged_despite_nightly_variation(seed):
    generator = random.Random(seed)
    nights = [create_orders(night, nulls=generator.uniform(0.02, 0.07)) for night in range(22)]
    assert Table(nights).add(create_orders(22, nulls=0.5)) == ["nulls_jumped"]
