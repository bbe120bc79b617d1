"""What a job may read: how large a sample, which rows, and which columns."""

import pytest
from msgspec.structs import replace

from profiler.config.rules_file import parse_rules
from profiler.model.names import TableName
from profiler.model.resources import Column, Spec, Table
from profiler.planning import eligibility, protection
from profiler.planning.spec import GIB, build_row_spec, estimate_read_bytes
from profiler.state.document import ProtectionRecord

from harness import ORDERS


def create_table(**fields):
    columns = (Column("id", "INTEGER"), Column("segment", "INTEGER"))
    return replace(Table(ORDERS, "TABLE", "US", columns, 500, 8000, 0, 0, {}, ""), **fields)


def parse_rule(keys):
    return parse_rules(f"[defaults]\n{keys}").get_rule(ORDERS)


def build_spec(rules="", **table):
    return build_row_spec(create_table(**table), parse_rule(rules))


@pytest.mark.parametrize(
    ("rules", "size", "rows", "percent"),
    [
        ("", 10 * GIB, 10**9, 100),
        ("", 10 * GIB + 1, 10**9, 50),
        ("", 1000 * GIB, 10**9, 1),
        ("", 1000 * GIB + 1, None, 0.5),
        ("", 10**7 * GIB, 10**12, 0.001),
        ("max_scan_gib = 1", 10 * GIB, 10**9, 10),
        ("", 0, 10 * GIB // 16, 100),  # two columns of eight bytes
        ("", 0, 10 * GIB // 16 + 1, 50),
        ("sampling_percent = 3.14159", GIB, 10**9, 3.142),
        ("sampling_percent = 4", GIB, 5000, 4),
        ("sampling_percent = 4", GIB, 4999, 5),
        ("sampling_percent = 4", GIB, 4000, 5),
        ("sampling_percent = 4", GIB, 3999, 10),
        ("sampling_percent = 4", GIB, 150, 100),
        ("sampling_percent = 0.5", 0, None, 0.5),
    ],
)
def test_sampling_percent_fits_max_scan_gib(rules, size, rows, percent):
    assert build_spec(rules, size_bytes=size, row_count=rows).sampling_percent == percent


@pytest.mark.parametrize(("size", "rows", "read"), [(1001, 5, 101), (0, 100, 160), (0, None, 0)])
def test_read_bytes_of_a_ten_percent_sample(size, rows, read):
    assert (
        estimate_read_bytes(
            create_table(size_bytes=size, row_count=rows), Spec(sampling_percent=10)
        )
        == read
    )


@pytest.mark.parametrize(
    ("column", "rules", "condition"),
    [
        (None, 'row_filter = " a > 1 "', "a > 1"),
        (
            Column("a`\\", "INTEGER"),
            "",
            r"(`a\`\\` IS NULL OR `a\`\\` >= -9223372036854775808)",
        ),
        (
            Column("_PARTITIONTIME", "DATE"),
            'row_filter = "a -- b"',
            "(_PARTITIONTIME IS NULL OR _PARTITIONTIME >= DATE '0001-01-01') AND (a -- b\n)",
        ),
    ],
)
def test_row_filter_combines_partition_and_user_conditions(column, rules, condition):
    assert build_spec(rules, required_filter_column=column).row_filter == condition


VARIED = (
    *(Column(name, "STRING") for name in ("Plain", "Ruled", "Known", "Lent")),
    Column("Tag", "STRING", protected=True),
    Column("Big", "BIGNUMERIC", bignumeric=True),
    Column("Folded", "STRING", collated=True),
    Column("Nest", "RECORD", nested=(("Nest.a", "RECORD"), ("Nest.a.Zip", "STRING"))),
)
ALWAYS = {"Ruled": "rule", "Big": "unsupported", "Nest": "rule"}
GUARDED = {"Tag": "tagged", "Known": "recorded", "Lent": "inherited", "Folded": "unsupported"}


def test_nested_field_matches_by_path_and_by_name():
    assert {*protection.get_matchable_names(VARIED[-1])} == {
        "nest",
        "nest.a",
        "nest.a.zip",
        "a",
        "zip",
    }


@pytest.mark.parametrize("nested", ["zip", "nest.a.z*", " `ZIP` "])
@pytest.mark.parametrize(("allow", "expected"), [("none", ALWAYS | GUARDED), ("*", ALWAYS)])
def test_each_excluded_column_has_its_reason(allow, expected, nested):
    rules = f'exclude_columns = ["ruled", "{nested}"]\nallow_columns = ["{allow}"]'
    table, rule = create_table(columns=VARIED), parse_rule(rules)
    record = ProtectionRecord(columns={"known"}, inherited={"lent"})
    protection.record_protection(record, table, rule)
    assert protection.find_exclusions(record, table, rule) == expected
    assert record.columns == {"tag", "ruled", "known", "nest"}


@pytest.mark.parametrize(
    ("rules", "row_filter", "needed"),
    [
        ("", "`TAG` > 1", ["Tag"]),
        ("", "tags > 1 AND stag > 1 AND plain > 1", []),
        ('allow_columns = ["*"]', "", ["Tag"]),
    ],
)
def test_tagged_columns_that_a_job_reads_are_listed(rules, row_filter, needed):
    table, rule = create_table(columns=VARIED), parse_rule(rules)
    assert protection.find_tagged_columns_to_read(table, rule, row_filter) == needed


@pytest.mark.parametrize(
    ("name", "is_shard"),
    [
        ("events_20270131", True),
        ("log19991201", True),
        ("events_20271301", False),
        ("events_20270132", False),
        ("orders_120270131", False),
        ("events_20270131_copy", False),
        ("orders_2027", False),
    ],
)
def test_date_shard_is_detected_by_name(name, is_shard):
    table = create_table(name=TableName("p", "shop", name))
    assert bool(eligibility.check_backfill(table, now=0)) is is_shard
