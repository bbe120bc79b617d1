"""Schedules, seasons and calendars raise no alarm, and hide no fault."""

import random
from datetime import date, timedelta
from itertools import accumulate

import pytest
from msgspec.structs import replace

from profiler.model.profiles import Profile

from build_histories import (
    DAY,
    HOUR,
    MINUTE,
    Table,
    create_constant_column,
    create_ids,
    create_nights,
    create_number_column,
    create_orders,
    create_text_column,
    replace_columns,
)


def add_noise(row_count, seed):
    return round(row_count * random.Random(seed).uniform(0.97, 1.03))


def create_weeks(build_count, builds_per_day=1, weekend_rows=1500):
    days = (index // builds_per_day for index in range(build_count))
    return [add_noise(weekend_rows if day % 7 > 4 else 5000, i) for i, day in enumerate(days)]


@pytest.mark.parametrize("gap", [10 * MINUTE, HOUR, DAY, 30 * DAY])
@pytest.mark.parametrize("step", [0, 1], ids=["same data", "other data"])
def test_any_schedule_is_quiet_and_still_judged(gap, step):
    table = Table()
    assert table.add_all((create_orders(n * step) for n in range(30)), gap) == [[]] * 30
    assert table.add(create_orders(30 * step, unit=100), gap) == ["scale_changed"]


@pytest.mark.parametrize(
    ("gap", "get_version"),
    [
        (3 * HOUR, lambda index: index // 8),
        (3 * HOUR, lambda index: index // 8 * 8 + min(index % 8, 4)),
        (DAY, lambda day: day // 7 * 7 + min(day % 7, 4)),
        (DAY, lambda day: day // 7 * 7 + min(day % 7, 5)),
        (DAY, lambda day: day // 30),
    ],
    ids=["loaded daily", "at night", "at the weekend", "on Sundays", "loaded monthly"],
)
def test_data_that_regularly_rests_is_not_stale(gap, get_version):
    assert not any(Table().add_all((create_orders(get_version(n)) for n in range(90)), gap))


def test_table_that_gains_two_rows_a_day_is_not_stale():
    generator = random.Random(1)
    growths = (generator.binomialvariate(1000, 0.002) for _ in range(100))
    assert not any(Table().add_all(map(create_ids, accumulate(growths, initial=500))))


HOURLY_GROWTHS = [add_noise(3000 if hour % 24 == 3 else 20, hour) for hour in range(150)]
MONTH_DAYS = [(date(2027, 1, 1) + timedelta(day)).day for day in range(190)]


@pytest.mark.parametrize(
    ("row_counts", "gap", "first_index"),
    [
        (create_weeks(56), DAY, 14),
        (create_weeks(112, 2), DAY / 2, 28),
        (create_weeks(30 * 12, 12), DAY / 12, 14 * 12),
        (list(accumulate(HOURLY_GROWTHS, initial=100_000)), HOUR, 72),
        ([add_noise(6000 if day % 30 == 0 else 2000, day) for day in range(160)], DAY, 90),
        (
            [add_noise(600_000 if day == 1 else 200_000, i) for i, day in enumerate(MONTH_DAYS)],
            DAY,
            90,
        ),
    ],
    ids=["weekly", "twice a day", "12 a day", "nightly batch", "30 days", "first of month"],
)
def test_recurring_row_pattern_is_quiet_after_three_periods(row_counts, gap, first_index):
    assert not any(Table().add_all(map(create_ids, row_counts), gap)[first_index:])


@pytest.mark.slow
def test_nightly_batch_is_quiet_among_builds_every_five_minutes():
    growths = (add_noise(3000 if index % 288 == 40 else 20, index) for index in range(5 * 288))
    verdicts = Table().add_all(map(create_ids, accumulate(growths, initial=10**5)), 5 * MINUTE)
    assert not any(verdicts[3 * 288 :])


def test_recurring_column_pattern_is_quiet_after_three_periods():
    profiles = (create_orders(n, nulls=0.5 * (n // 6 % 7 > 4)) for n in range(6 * 30))
    assert not any(Table().add_all(profiles, gap=DAY / 6)[6 * 21 :])


@pytest.mark.parametrize("remaining_share", [0.15, 0.5])
@pytest.mark.parametrize("day", [22, 23, 26, 28, 30, 34])
def test_weekend_dip_does_not_hide_a_loss_on_any_day(day, remaining_share):
    *earlier, row_count = create_weeks(day + 1, weekend_rows=2500)
    table = Table(map(create_ids, earlier))
    assert table.add(create_ids(round(row_count * remaining_share))) == ["rows_fell"]


@pytest.mark.parametrize("day", [25, 26, 27, 28])
@pytest.mark.parametrize("gap_hours", [0.2, 13, 48, 72])
def test_retry_or_skipped_build_around_a_weekend_dip_is_quiet(day, gap_hours):
    row_counts = create_weeks(33, weekend_rows=2500)
    table = Table(map(create_ids, row_counts[: day + 1]))
    row_count = row_counts[day + int(gap_hours // 24)] + 1
    assert table.add(create_ids(row_count), gap=gap_hours * HOUR) == []


def test_growth_during_a_pause_is_expected():
    profiles = [create_orders(0, size=5000 + 100 * night) for night in range(21)]
    assert Table(profiles).add(create_orders(0, size=8000), gap=10 * DAY) == []
    assert Table(profiles).add(create_orders(0, size=8000)) == ["rows_rose"]


def test_one_odd_delta_does_not_excuse_a_rise_after_a_pause():
    row_counts = [*(5000 + 10 * day for day in range(20)), 2000]
    assert "rows_rose" in Table(map(create_ids, row_counts)).add(create_ids(20_000), gap=5 * DAY)


def test_retries_do_not_narrow_the_threshold():
    table = Table(create_nights(21))
    table.add_all((create_orders(20, size=5200 + count) for count in range(20)), gap=MINUTE)
    assert table.add(create_orders(20, size=5450)) == []


@pytest.mark.parametrize(("usual", "odd"), [(1200, 1150), (240_000, 250_000), (55, 54)])
def test_clock_change_or_one_missing_row_is_quiet(usual, odd):
    def create_sales(seed, row_count):
        mean = random.Random(seed).uniform(40, 44)
        return Profile(row_count, (create_number_column("sales", row_count, mean, usual // 2),))

    counts = [*[usual] * 17, odd, usual]
    assert not any(Table().add_all(create_sales(*pair) for pair in enumerate(counts)))


def test_flags_and_calendar_columns_may_jump():
    def create_dated(index):
        profile, today = create_orders(index), date(2026, 12, 10) + timedelta(index)
        months = [f"{today - timedelta(age):%Y-%m}" for age in range(7)]
        constants = {
            "day_of_year": today.timetuple().tm_yday,
            "jour": today.day,
            "holiday": int(index == 30),
        }
        return replace_columns(
            profile,
            create_text_column(
                "period", profile.row_count, {m: months.count(m) / 7 for m in months}
            ),
            *(create_constant_column(name, profile.row_count, n) for name, n in constants.items()),
        )

    assert not any(Table().add_all(map(create_dated, range(60))))


def test_approximate_distinct_counts_are_allowed_for():
    def create_approximate(night, ratio):
        profile = create_orders(night)
        return replace_columns(profile, replace(profile.columns[0], distinct_ratio=ratio))

    table = Table(create_approximate(night, 1.02) for night in range(20))
    assert table.add(create_approximate(20, 0.98)) == []


@pytest.mark.slow
def test_thousand_columns_do_not_add_up_to_an_alarm():
    generator = random.Random(1)

    def create_column(index):
        nulls = generator.binomialvariate(2000, (0.0005, 0.01, 0.3)[index % 3]) / 2000
        # As in real data, a metric now and then moves four times as far as it mostly does.
        distinct_count = generator.gauss(500, generator.choices((15, 60), (30, 1))[0])
        mean = generator.lognormvariate(3, 0.3)
        return create_number_column(f"c{index}", 2000, mean, distinct_count, nulls)

    *profiles, last = (Profile(2000, tuple(map(create_column, range(1000)))) for _ in range(24))
    table = Table()
    assert not any(table.add_all(profiles)[15:])
    bad = replace_columns(last, create_number_column("c3", 2000, 20, 400, nulls=0.3))
    assert table.add(bad) == ["nulls_jumped"]
