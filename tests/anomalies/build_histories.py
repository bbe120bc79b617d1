"""Generated profiles of an orders table, and a history to add them to without a sandbox."""

import random
from datetime import UTC, datetime

from msgspec.structs import replace

from profiler import anomalies
from profiler.config.rules import Rule
from profiler.model.profiles import ColumnProfile, LengthStatistics, NumericStatistics, Profile

MINUTE, HOUR, DAY = 60, 3600, 86400
TABLE = "project.shop.orders"
COUNTRIES = {"France": 0.45, "Japan": 0.31, "Peru": 0.14, "Kenya": 0.1}
WITHOUT_JAPAN = {name: share for name, share in COUNTRIES.items() if name != "Japan"}


def create_text_column(name, row_count, shares, nulls=0.0):
    top = tuple((value, round(share * row_count * (1 - nulls))) for value, share in shares.items())
    mean = sum(len(value) * share for value, share in shares.items())
    lengths = LengthStatistics(min(map(len, shares)), mean, max(map(len, shares)))
    return ColumnProfile(name, "STRING", nulls, len(shares) / row_count, top, lengths=lengths)


def create_number_column(name, row_count, mean, distinct_count, nulls=0.0):
    numbers = NumericStatistics(mean, abs(mean) / 2)
    ratio = distinct_count / row_count
    return ColumnProfile(name, "FLOAT", nulls, ratio, (), (0, 2 * mean), numbers)


def create_constant_column(name, row_count, value):
    top = ((str(value), row_count),)
    return ColumnProfile(
        name, "INTEGER", 0, 1 / row_count, top, (value, value), NumericStatistics(value, 0)
    )


def create_ids(row_count):
    """Return a profile of only a key, or None for an empty table."""
    if not row_count:
        return None
    return Profile(row_count, (create_number_column("id", row_count, row_count / 2, row_count),))


def create_orders(seed, size=5200, copies=1, nulls=0.0, unit=1, countries=COUNTRIES):
    """Return one night's profile. Every metric varies a little with `seed`."""
    generator = random.Random(seed)
    id_count = round(size * generator.uniform(0.98, 1.02))
    row_count = round(id_count * copies)
    weights = {name: share * generator.uniform(0.97, 1.03) for name, share in countries.items()}
    shares = {name: weight / sum(weights.values()) for name, weight in weights.items()}
    price_count = min(generator.randint(290, 310), id_count / 2) * (1 - nulls)
    mean = unit * generator.uniform(41, 43)
    columns = (
        create_number_column("id", row_count, id_count / 2, id_count),
        create_number_column("amount", row_count, mean, price_count, nulls),
        create_text_column("country", row_count, shares),
    )
    return Profile(row_count, columns)


def create_nights(count, first=0, **fault):
    return [create_orders(night, **fault) for night in range(first, first + count)]


def replace_columns(profile, *added, without=()):
    names = {*without, *(column.name for column in added)}
    return replace(profile, columns=(*(c for c in profile.columns if c.name not in names), *added))


def format_partition(day):
    return datetime.fromtimestamp(day * DAY, UTC).date().isoformat()


class Table:
    """A history under one rule. A profile of None is an empty table."""

    def __init__(self, profiles=(), gap=DAY, **rule):
        self.history, self.rule, self.now = anomalies.History(table=TABLE), Rule(**rule), -gap
        self.add_all(profiles, gap)

    def create_build(self, profile, **job):
        if profile is None:
            return anomalies.create_empty_build(self.now)
        job_id = f"job-{self.now}"
        return anomalies.create_build(
            TABLE, job_id=job_id, created_at=self.now, profile=profile, **job
        )

    def add(self, profile, gap=DAY, **job):
        """Add a build `gap` seconds after the last, and return the kinds that are open."""
        self.now += gap
        build = self.create_build(profile, **job)
        self.history = anomalies.add_build(self.history, build, self.rule)
        return self.get_kinds()

    def add_all(self, profiles, gap=DAY, **job):
        return [self.add(profile, gap, **job) for profile in profiles]

    def get_anomalies(self):
        return anomalies.get_open_anomalies(self.history, self.rule)

    def get_kinds(self):
        return [anomaly.kind for anomaly in self.get_anomalies()]

    def accept(self, is_accepted=lambda anomaly: True):
        self.history = anomalies.accept_anomalies(
            self.history, accepted_at=self.now + 1, reason="intended", is_accepted=is_accepted
        )
