"""The recall and the false-positive rate of personal-data detection.

`PII_COLUMNS_CSV` may name a file of labelled columns (`table,column,pii_type,sensitive`), such as
the GitTables annotations of trl-lab/sensitive-data-detection.
"""

import csv
import os
import random
import tomllib
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path

from stdnum import ean, luhn

from benchmarks.report import EMPTY_CELL, Row, format_verdict
from profiler.model.profiles import ColumnProfile
from profiler.pii import classify_field, classify_values

HEADERS = ("Measure", "Columns", "Flagged", "Target", "Result")
COLUMNS_PER_GENERATOR = 2000
DIRECT_IDENTIFIERS = (
    *("PERSON_NAME", "EMAIL_ADDRESS", "PHONE_NUMBER"),
    *("STREET_ADDRESS", "DATE_OF_BIRTH", "IP_ADDRESS"),
)
SPLITS = ("tuning half", "held-out half")

type Field = tuple[str, str, str]  # the arguments of classify_field
type ValueGenerator = Callable[[random.Random], list[str]]


def measure_detection() -> Iterator[Row]:
    for split_index, split in enumerate(SPLITS):
        for label, title, target in (
            ("personal", "Personal names", ("at least", 90)),
            ("look_alike", "Look-alike names", ("at most", 5)),
        ):
            kinds = (classify_field(*field) for field in read_fields(label, split_index))
            yield _build_row(f"{title}, {split}", kinds, target)
    if csv_path := os.environ.get("PII_COLUMNS_CSV"):
        yield from _measure_labelled_columns(Path(csv_path))
    for name, generator in NON_PERSONAL_GENERATORS.items():
        yield _build_row(f"Values: {name}", classify_generated(generator, COLUMNS_PER_GENERATOR))


def read_fields(label: str, split_index: int) -> Iterator[Field]:
    """Yield the fields of pii_columns.toml that have `label` and are in `SPLITS[split_index]`."""
    document = tomllib.loads(Path(__file__).with_name("pii_columns.toml").read_text("utf-8"))
    for table, entries in document[label].items():
        for entry in entries.split():
            path, _, field_type = entry.partition(":")
            if zlib.crc32(path.encode()) % 2 == split_index:
                yield table, path, field_type or "STRING"


def classify_generated(generator: ValueGenerator, column_count: int) -> Iterator[str | None]:
    for seed in range(column_count):
        top_values = tuple((value, 1) for value in generator(random.Random(seed)))
        yield classify_values(ColumnProfile("value", "STRING", 0, 1, top_values))


def _measure_labelled_columns(csv_path: Path) -> Iterator[Row]:
    """The file has neither table ids nor types, so each column is a STRING without context."""
    with csv_path.open(encoding="utf-8", newline="") as file:
        records = list(csv.DictReader(file))
    for split_index, split in enumerate(SPLITS):
        direct, unlabelled = [], []
        for record in records:
            if int(record["table"]) % 2 == split_index:
                kind = classify_field("", record["column"], "STRING")
                if record["sensitive"] == "1" and record["pii_type"] in DIRECT_IDENTIFIERS:
                    direct.append(kind)
                elif record["pii_type"] == "None":
                    unlabelled.append(kind)
        yield _build_row(f"Real direct identifiers, {split}", direct, ("at least", 80))
        yield _build_row(f"Real columns without a personal type, {split}", unlabelled)


def _build_row(
    title: str, kinds: Iterable[str | None], target: tuple[str, int] | None = None
) -> Row:
    flags = [kind is not None for kind in kinds]
    percent = 100 * sum(flags) / len(flags)
    cells = (title, f"{len(flags):,}", f"{sum(flags):,} ({percent:.2f}%)")
    if not target:
        return (*cells, EMPTY_CELL, EMPTY_CELL)
    bound, limit = target
    is_met = percent >= limit if bound == "at least" else percent <= limit
    return (*cells, f"{bound} {limit}%", format_verdict(is_met))


def _repeat(generate_value: Callable[[random.Random], object]) -> ValueGenerator:
    return lambda rng: [str(generate_value(rng)) for _ in range(10)]


def _generate_ids(rng: random.Random, spread: int, count: int = 10) -> list[str]:
    """Return `count` ids of 9 to 19 digits, out of `spread` consecutive ones."""
    digit_count = rng.randint(9, 19)
    first_id = rng.randrange(10 ** (digit_count - 1), 10**digit_count)
    return [str(first_id + offset) for offset in rng.sample(range(spread), count)]


def _fill_digits(rng: random.Random, template: str) -> str:
    return "".join(str(rng.randrange(10)) if char == "#" else char for char in template)


def _repeat_template(*templates: str) -> ValueGenerator:
    """Each column uses one of `templates`, with a random digit for each `#`."""

    def generate_values(rng: random.Random) -> list[str]:
        template = rng.choice(templates)
        return [_fill_digits(rng, template) for _ in range(10)]

    return generate_values


def _generate_timestamps(rng: random.Random) -> list[str]:
    time_format = rng.choice(
        (
            *(
                "%s",
                "%s000",
                "%s%f",
                "%Y%m%d%H",
                "%Y%m%d%H%M%S",
                "%y%m%d%H%M%S%f",
                "%d.%m.%Y %H.%M",
            ),
            *("%m-%d-%Y %H:%M", "%d %m %Y", "%Y-%m-%dT%H:%M:%S+09:00", "%F %T.%f +1000"),
        )
    )
    start = rng.uniform(1.5e9, 2e9)
    times = (datetime.fromtimestamp(start + rng.uniform(0, 1e7), UTC) for _ in range(10))
    return [time.strftime(time_format) for time in times]


NON_PERSONAL_GENERATORS: dict[str, ValueGenerator] = {
    "sequential ids": lambda rng: _generate_ids(rng, 10),
    "sparse ids with a shared prefix": lambda rng: _generate_ids(rng, 10 ** rng.randint(2, 8)),
    "1 to 3 distinct ids": lambda rng: _generate_ids(rng, 10**6, rng.randint(1, 3)),
    "random ids": _repeat_template(*("#" * length for length in range(9, 20)), "4" + "#" * 15),
    "64-bit hashes": _repeat(lambda rng: rng.getrandbits(64) - 2**63),
    "grouped ids": _repeat_template(
        "####-####-####-####", "###-###-####", "###-#######-#######", "0####-####", "0###-####-##"
    ),
    "ids in text": _repeat_template("order 4" + "#" * 15 + " failed", "DE" + "#" * 20),
    "timestamps and dates": _generate_timestamps,
    "versions": _repeat_template("#.##.#", "1##.0.####.###", "pkg@#.#.#-rc.final", "1.#+2########"),
    "UUIDs": _repeat(lambda rng: uuid.UUID(int=rng.getrandbits(128))),
    "EANs": _repeat(lambda rng: (n := _fill_digits(rng, "4" + "#" * 11)) + ean.calc_check_digit(n)),
    "ISBNs": _repeat_template("0-###-#####-#", "978-4-##-######-#", "0#########"),
    "IMEIs": _repeat(
        lambda rng: (n := _fill_digits(rng, "35" + "#" * 12)) + luhn.calc_check_digit(n)
    ),
    "amounts": _repeat(lambda rng: f"{rng.choice('+-')}{int(10 ** rng.uniform(0, 12))}"),
    "coordinates": _repeat_template("+##.###### +1##.######", "##.################,-##.####"),
}
