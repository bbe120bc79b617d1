"""An anomaly is open until the data returns, someone accepts it, or it is mild and has lasted."""

import random

import pytest
from msgspec.structs import replace

from profiler import anomalies
from profiler.config.rules import Rule
from profiler.model.profiles import ColumnProfile

from build_histories import (
    DAY,
    HOUR,
    MINUTE,
    WITHOUT_JAPAN,
    Table,
    create_ids,
    create_nights,
    create_number_column,
    create_orders,
    replace_columns,
)


def rename_amount(night):
    id_column, amount, country = (profile := create_orders(night)).columns
    return replace(profile, columns=(id_column, replace(amount, name="total"), country))


SEVERE_FAULTS = {
    "rows_fell": lambda night: create_orders(night, size=2600),
    "rows_rose": lambda night: create_orders(night, copies=2),
    "nulls_jumped": lambda night: create_orders(night, nulls=0.6),
    "not_unique": lambda night: create_orders(night, size=2600, copies=2),
    "scale_changed": lambda night: create_orders(night, unit=10),
    "column_vanished": rename_amount,
    "type_changed": lambda night: replace_columns(
        create_orders(night), ColumnProfile("amount", "STRING", 0, 0.05)
    ),
}
each_severe_fault = pytest.mark.parametrize("kind", SEVERE_FAULTS)


def create_mild_fault(night):
    return create_orders(night, countries=WITHOUT_JAPAN)


@each_severe_fault
def test_severe_anomaly_stays_open_until_repair_and_does_not_excuse_the_next(kind):
    table = Table(create_nights(21))
    assert table.add_all(map(SEVERE_FAULTS[kind], range(21, 41))) == [[kind]] * 20
    [anomaly] = table.get_anomalies()
    assert (anomaly.since, anomaly.is_severe) == (21 * DAY, True)
    assert table.add_all(create_nights(2, first=41)) == [[], []]
    assert table.add(SEVERE_FAULTS[kind](43)) == [kind]


def test_severe_anomaly_outlasts_retention_period():
    table = Table(create_nights(21))
    verdicts = table.add_all(create_nights(30, first=21, unit=100), gap=20 * DAY)
    assert verdicts == [["scale_changed"]] * 30
    assert table.add(create_orders(99)) == []


@each_severe_fault
def test_acceptance_makes_the_new_level_the_baseline(kind):
    table = Table([*create_nights(21), SEVERE_FAULTS[kind](21)])
    table.accept()
    assert (table.get_kinds(), len(table.history.acceptances)) == ([], 1)
    assert table.add(SEVERE_FAULTS[kind](21), gap=MINUTE) == []
    assert table.add_all(map(SEVERE_FAULTS[kind], range(22, 27))) == [[]] * 5


def test_return_to_level_before_acceptance_is_flagged():
    table = Table([*create_nights(21), create_orders(21, unit=100)])
    table.accept()
    assert table.add_all([create_orders(22, unit=100), create_orders(23)]) == [
        [],
        ["scale_changed"],
    ]


def test_accepting_one_column_leaves_the_rest_of_its_group_open():
    def add_tax(profile, nulls):
        return replace_columns(
            profile, create_number_column("tax", profile.row_count, 4, 30, nulls)
        )

    table = Table([add_tax(create_orders(0), 0), add_tax(create_orders(1, nulls=0.9), 0.6)])
    table.accept(lambda anomaly: anomaly.column == "amount")
    assert [anomaly.column for anomaly in table.get_anomalies()] == ["tax"]
    assert table.history.acceptances[0].columns == ("amount",)


def test_new_fault_is_caught_while_another_is_open():
    table = Table([*create_nights(21), *create_nights(5, first=21, unit=100)])
    assert table.add(create_orders(26, unit=100, nulls=0.9)) == ["nulls_jumped", "scale_changed"]
    assert [anomaly.since for anomaly in table.get_anomalies()] == [None, 21 * DAY]
    assert table.add(create_orders(27, nulls=0.9)) == ["nulls_jumped"]


def test_partial_repair_leaves_severe_anomaly_open():
    table = Table([*create_nights(21), create_orders(21, nulls=0.99)])
    assert table.add(create_orders(22, nulls=0.3)) == ["nulls_jumped"]


def test_weekend_dip_neither_closes_nor_prolongs_doubled_rows():
    def create_day(day, copies):
        return create_ids(copies * (2500 if day % 7 > 4 else 5000) + day)

    table = Table(create_day(day, 1) for day in range(30))
    assert table.add_all(create_day(day, 2) for day in range(30, 40)) == [["rows_rose"]] * 10
    assert table.add_all(create_day(day, 1) for day in range(40, 50)) == [[]] * 10


def test_repair_closes_doubled_rows_after_table_has_grown():
    table = Table(create_ids(2000 + 50 * day) for day in range(21))
    table.add_all(create_ids(2 * (2000 + 50 * day)) for day in range(21, 90))
    assert table.get_kinds() == ["rows_rose"]
    assert table.add(create_ids(2000 + 50 * 90)) == []


@pytest.mark.parametrize(("gap", "open_count"), [(HOUR, 72), (DAY, 3), (7 * DAY, 3)])
def test_mild_anomaly_becomes_normal_after_three_builds_and_three_days(gap, open_count):
    table = Table(create_nights(21), gap)
    verdicts = table.add_all(map(create_mild_fault, range(21, 23 + open_count)), gap)
    assert verdicts == [["value_gone"]] * open_count + [[], []]


def test_repair_of_anomaly_that_became_normal_is_quiet():
    table = Table([*create_nights(21), *map(create_mild_fault, range(21, 29))])
    assert table.add(create_orders(29)) == []


@pytest.mark.parametrize("step", [0, 1], ids=["same data", "other data"])
def test_retries_do_not_count_as_builds(step):
    table = Table([*create_nights(21), create_mild_fault(21)], gap=7 * DAY)
    retries = (create_mild_fault(21 + step * count) for count in range(1, 13))
    assert table.add_all(retries, gap=2 * MINUTE) == [["value_gone"]] * 12
    assert table.add(create_mild_fault(50), gap=7 * DAY) == ["value_gone"]


def test_bad_build_that_comes_again_is_not_also_stale():
    verdicts = Table(create_nights(21)).add_all([create_mild_fault(21)] * 5)
    assert verdicts == [["value_gone"]] * 3 + [[]] * 2


def test_small_breach_of_a_limit_stays_open():
    table = Table(create_nights(21), max_null_rise_percent=5)
    assert table.add_all(create_nights(9, first=21, nulls=0.08)) == [["nulls_jumped"]] * 9
    assert table.add(create_orders(30)) == []


def test_compare_false_hides_anomalies_and_next_build_closes_them():
    table = Table([*create_nights(21), create_orders(21, unit=100)])
    table.rule = Rule(compare=False)
    assert table.get_kinds() == table.add(create_orders(22, unit=100)) == []
    table.rule = Rule()
    assert table.get_kinds() == table.add(create_orders(23, unit=100)) == []


def test_excluding_a_column_closes_its_anomaly():
    table = Table([*create_nights(21), create_orders(21, nulls=0.9)])
    assert table.add(create_orders(22, nulls=0.9), excluded_columns=["amount"]) == []


def test_creeping_nulls_are_one_anomaly_until_repair():
    generator = random.Random(1)
    table = Table(create_orders(n, nulls=generator.uniform(0.02, 0.04)) for n in range(21))
    shares = [0.03 * step + generator.uniform(-0.005, 0.005) for step in range(1, 30)]
    verdicts = table.add_all(create_orders(30 + n, nulls=share) for n, share in enumerate(shares))
    assert verdicts[9:] == [["nulls_crept"]] * 20
    assert table.add(create_orders(99, nulls=0.03)) == []


def test_emptied_table_is_flagged_whatever_the_limits_until_it_has_rows():
    table = Table([create_ids(41)], compare_min_rows=1000, max_row_drop_percent=90)
    assert table.add_all([None] * 9) == [["rows_fell"]] * 9
    assert table.get_anomalies()[0].message == "rows fell from 41 to 0"
    assert table.add(create_ids(44)) == []


@pytest.mark.parametrize(
    ("row_counts", "first_index"),
    [
        ([0] * 10, 0),
        ([3] + [0] * 20, 4),
        ([0, 0, 0, 0, 70, 0, 0, 2, 0, 0, 900, 0, 0], 0),
        ([0 if day % 7 > 4 else 1000 + 20 * day for day in range(100)], 14),
        ([5, 2, 7, 3, 1, 8, 2, 6, 1, 9, 4], 0),
    ],
    ids=["always", "once had rows", "rejects", "weekends", "tiny"],
)
def test_tiny_or_often_empty_table_is_quiet(row_counts, first_index):
    assert not any(Table().add_all(map(create_ids, row_counts))[first_index:])


def test_table_that_is_empty_at_weekends_is_flagged_when_empty_on_a_weekday():
    table = Table(create_ids(0 if day % 7 > 4 else 1000 + 20 * day) for day in range(30))
    assert table.add(None) == ["rows_fell"]


def test_adding_a_known_or_older_build_changes_no_verdict():
    table = Table([*create_nights(5), create_orders(5, nulls=0.9), None])
    for build in table.history.builds:
        assert anomalies.add_build(table.history, build, table.rule) == table.history
    expected = table.get_anomalies()
    table.add(create_orders(9), gap=-3.5 * DAY)
    assert table.get_anomalies() == expected
    assert table.history.builds[3].created_at == 2.5 * DAY


@pytest.mark.parametrize(
    ("production", "candidate", "expected"),
    [
        (create_orders(21), create_orders(21), []),
        (create_orders(21), create_orders(15), []),
        (create_orders(21), create_orders(21, unit=100), ["scale_changed"]),
        (create_orders(21), rename_amount(21), ["column_vanished"]),
        (create_orders(21), None, ["rows_fell"]),
        (create_orders(21, unit=100), create_orders(21), []),
        (create_orders(21, unit=100), create_orders(21, unit=100), []),
        (create_orders(21, unit=100), create_orders(21, unit=100, nulls=0.5), ["nulls_jumped"]),
    ],
)
def test_candidate_gets_only_its_own_anomalies(production, candidate, expected):
    table = Table([*create_nights(21), production])
    table.now += 2 * DAY
    found = anomalies.judge_candidate(table.history, table.create_build(candidate), table.rule)
    assert [anomaly.kind for anomaly in found] == expected


@pytest.mark.parametrize(
    "row_counts",
    [
        [10**6 + 500 * day for day in range(35)],
        [2500 if d % 7 > 4 else 5000 + d for d in range(35)],
    ],
    ids=["growing", "weekend dip"],
)
def test_candidate_with_slightly_older_data_is_quiet(row_counts):
    table = Table(map(create_ids, row_counts))
    table.now += DAY
    candidate = table.create_build(create_ids(row_counts[-2]))
    assert anomalies.judge_candidate(table.history, candidate, table.rule) == ()
