"""One time partition of a table, and its period in UTC."""

from datetime import UTC, datetime, timedelta
from typing import Literal, Self

from msgspec import Struct

type Grain = Literal["HOUR", "DAY", "MONTH", "YEAR"]

# BigQuery's partition id, the name that we print, and a length that reaches into the next period.
_FORMATS: dict[Grain, tuple[str, str, timedelta]] = {
    "HOUR": ("%Y%m%d%H", "%Y-%m-%dT%H", timedelta(hours=1)),
    "DAY": ("%Y%m%d", "%Y-%m-%d", timedelta(days=1)),
    "MONTH": ("%Y%m", "%Y-%m", timedelta(days=31)),
    "YEAR": ("%Y", "%Y", timedelta(days=366)),
}


class Period(Struct, frozen=True, order=True):
    start: datetime
    grain: Grain

    @classmethod
    def from_id(cls, partition_id: str, grain: Grain) -> Self | None:
        """Return None for ids such as __NULL__ and __UNPARTITIONED__."""
        try:
            return cls(
                datetime.strptime(partition_id, _FORMATS[grain][0]).replace(tzinfo=UTC), grain
            )
        except ValueError:
            return None

    @classmethod
    def from_bounds(cls, start: datetime, end: datetime) -> Self | None:
        periods = (cls(start, grain) for grain in _FORMATS)
        return next((period for period in periods if period.end == end), None)

    @classmethod
    def from_timestamp(cls, timestamp: float, grain: Grain) -> Self:
        id_format = _FORMATS[grain][0]
        partition_id = datetime.fromtimestamp(timestamp, UTC).strftime(id_format)
        return cls(datetime.strptime(partition_id, id_format).replace(tzinfo=UTC), grain)

    @property
    def id(self) -> str:
        return self.start.strftime(_FORMATS[self.grain][0])

    @property
    def name(self) -> str:
        return self.start.strftime(_FORMATS[self.grain][1])

    @property
    def end(self) -> datetime:
        return self.from_timestamp(
            (self.start + _FORMATS[self.grain][2]).timestamp(), self.grain
        ).start

    @property
    def seconds(self) -> float:
        return (self.end - self.start).total_seconds()

    def list_backwards(self, count: int) -> list[Self]:
        """Return this period and those before it, `count` in all."""
        periods = [self]
        while len(periods) < count:
            periods.append(self.from_timestamp(periods[-1].start.timestamp() - 1, self.grain))
        return periods


class Partition(Struct, frozen=True):
    period: Period
    size: int
    row_count: int | None = None
    modified_at: float | None = None
