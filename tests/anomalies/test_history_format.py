"""What the stored history holds, how large it gets, and the series that charts read from it."""

import gzip
import random
import re

import pytest
from msgspec.structs import replace

from profiler import anomalies
from profiler.model.profiles import Profile

from build_histories import (
    COUNTRIES,
    DAY,
    Table,
    create_constant_column,
    create_ids,
    create_nights,
    create_number_column,
    create_orders,
    create_text_column,
    replace_columns,
)

MAX_BYTES = 8 * 2**20


def read_document(history):
    return gzip.decompress(anomalies.encode_history(history)).decode()


def test_history_round_trips_and_holds_no_cell_value_or_sql():
    table = Table()
    for night, unit in enumerate([*[1] * 9, 100]):
        profile = create_orders(night)
        salary = create_constant_column("salary", profile.row_count, 73_519 * unit)
        table.add(replace_columns(profile, salary), row_filter="secret > 1")
    assert table.get_kinds() == ["scale_changed"]
    table.accept()
    assert anomalies.decode_history(anomalies.encode_history(table.history)) == table.history
    assert not re.search("|".join([*COUNTRIES, "secret", r"\b73519"]), read_document(table.history))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "corrupt"),
        (b"{}", "corrupt"),
        (gzip.compress(b'{"schema_version": 1, "table": "t"}')[:-9], "corrupt"),
        (gzip.compress(b'{"schema_version": 1, "table": "\xff"}'), "corrupt"),
        (gzip.compress(b'{"schema_version": 1, "table": "t", "builds": [7]}'), "corrupt"),
        (gzip.compress(b'{"schema_version": 2, "builds": "other"}'), "schema_version 2"),
    ],
)
def test_decode_rejects_corrupt_or_newer_history(data, message):
    with pytest.raises(ValueError, match=message):
        anomalies.decode_history(data)


@pytest.mark.parametrize("hidden", ["id", "amount", "tax"])
@pytest.mark.parametrize("fault", [{"nulls": 0.9}, {"copies": 2}])
def test_erase_removes_every_mention_of_a_column_and_keeps_other_anomalies(hidden, fault):
    def add_tax(profile, nulls):
        tax = create_number_column("Tax.Rate", profile.row_count, 4, 30, nulls)
        return replace_columns(profile, tax)

    bad = add_tax(create_orders(21, **fault), fault.get("nulls", 0))
    table = Table([*(add_tax(profile, 0) for profile in create_nights(21)), bad, bad])
    kinds = table.get_kinds()
    table.history = anomalies.erase_columns(table.history, lambda name: name == hidden)
    assert not re.search(rf'[" ]{hidden}\b', read_document(table.history).lower())
    assert table.get_kinds() == [each.kind for each in table.history.builds[-2].anomalies] == kinds
    assert table.add(bad, excluded_columns=[hidden]) == kinds


@pytest.mark.parametrize("gap", [300, DAY])
def test_history_keeps_400_days_of_rows_and_nine_weeks_of_columns(gap):
    table = Table([create_ids(5000)])
    [build] = table.history.builds
    builds = tuple(replace(build, created_at=time) for time in range(-500 * DAY, 0, gap))
    table.history = replace(table.history, builds=builds)
    table.add(create_ids(5001), gap=1)
    builds = table.history.builds
    assert -400 * DAY <= builds[0].created_at <= -399 * DAY
    assert -63 * DAY <= next(b.created_at for b in builds if b.columns) <= -62 * DAY
    assert len(builds) <= 460


@pytest.mark.slow
@pytest.mark.parametrize(("name_length", "expected"), [(30, ["nulls_jumped"]), (300, [])])
def test_history_of_ten_thousand_faulty_columns_stays_under_8_mib(name_length, expected):
    generator = random.Random(1)
    names = [generator.randbytes(name_length // 2).hex() for _ in range(10_000)]
    shares = {f"value-{index}": 0.1 for index in range(10)}
    table = Table()
    for night, nulls in enumerate([*[0] * 8, 0.9]):
        rows = 5000 + 7 * night
        table.add(Profile(rows, tuple(create_text_column(n, rows, shares, nulls) for n in names)))
        assert len(read_document(table.history)) < MAX_BYTES
    assert table.get_kinds() == expected


def test_series_holds_no_cell_value():
    without_amount = replace_columns(create_orders(1), without=["amount"])
    profiles = [create_orders(0), without_amount, create_orders(0, unit=4, nulls=0.5)]
    history = Table([*profiles, None]).history

    def get_series(metric, column=None):
        return pytest.approx(anomalies.get_metric_series(history, metric, column), abs=0.02)

    assert get_series("rows") == [*(profile.row_count for profile in profiles), 0]
    assert get_series("nulls", "Amount") == [0, None, 0.5, None]
    assert get_series("mean", "amount") == [0.25, None, 1, None]
    assert get_series("largest", "amount") == [0.25, None, 1, None]
    assert get_series("distinct", "country") == [4, 4, 4, None]
    assert get_series("top_share", "country") == [0.45, 0.45, 0.45, None]
    assert get_series("length", "country") == [1, 1, 1, None]


def test_expected_range_is_that_of_the_builds_before_the_anomaly():
    table = Table([*create_nights(21), *create_nights(5, first=21, unit=100)])
    for anomaly in (*table.get_anomalies(), *table.history.builds[21].anomalies):
        low, high = anomalies.get_expected_range(table.history, anomaly)
        assert 0.009 < low < high < 0.011
    assert anomalies.get_expected_range(table.history, anomalies.Anomaly("overdue", "")) is None


@pytest.mark.parametrize("seed", range(5))
def test_arbitrary_builds_are_judged_and_stored_consistently(seed):
    generator, table = random.Random(seed), Table()

    def choose_value(usual, *rare):
        return generator.choice(rare) if generator.random() < 0.15 else usual

    job = {}
    for day in range(150):
        row_count = choose_value(1000 + 50 * day, 0, 1, 12, 10**9)
        shares = choose_value(COUNTRIES, {"": 1}, {"peru": 0.5, "Peru": 0.5}, {"x" * 99: 0.01})
        mean = choose_value(40 + day % 3, 0, -1e300, 1e308, 1e-300, float("nan"))
        columns = (
            create_text_column("a", row_count or 1, shares, choose_value(0, 0.5, 1)),
            create_number_column(
                choose_value("b", "B", "b.c"), row_count or 1, mean, choose_value(900, 0, 1)
            ),
        )
        job = choose_value(
            job, {}, {}, {"sampling_percent": 5}, {"row_filter": "x"}, {"partition": "2027"}
        )
        profile = choose_value(Profile(row_count, columns), None, Profile(row_count, ()))
        table.add(profile, gap=choose_value(DAY, 1, 600, 40 * DAY), **job)
        assert table.get_anomalies() == table.history.builds[-1].anomalies
        if choose_value(False, True):
            table.accept()
    assert anomalies.decode_history(anomalies.encode_history(table.history)) == table.history
