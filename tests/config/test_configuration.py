"""Parsing of the environment variables and the rules file."""

import re
from pathlib import Path

import pytest
from msgspec.structs import fields

from profiler.config.rules import Options, Rule
from profiler.config.rules_file import MAX_BYTES, find_rules, parse_rules, read_rules
from profiler.config.settings import Settings
from profiler.errors import PermanentError
from profiler.model.names import TableName
from profiler.sandbox.local_function import create_environ

from harness import ORDERS

ROOT = Path(__file__).parents[2]
RULES = """\
settle_seconds = 5

[defaults]
exclude_columns = ["氏名"]
max_scan_gib = 1

[[tables]]
match = "*.shop.*"
exclude_columns = ["b"]
row_filter = '''a > 1
AND b > 2'''

[[tables]]
match = "`example-project:shop.ord*`"
max_scan_gib = 2.5

[[tables]]
match = "*.Shop.*"
enabled = false
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_sections_merge_in_order_in_any_encoding(tmp_path, encoding, newline):
    (tmp_path / "r.toml").write_text(RULES, encoding=encoding, newline=newline)
    rules = read_rules(tmp_path / "r.toml")
    assert rules.settle_seconds == 5
    assert rules.get_rule(ORDERS) == Rule(
        exclude_columns=("氏名", "b"), max_scan_gib=2.5, row_filter="a > 1\nAND b > 2"
    )
    other_table = TableName("shop", "x", "shop")
    assert rules.get_rule(other_table) == Rule(exclude_columns=("氏名",), max_scan_gib=1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("settle_secs = 1", "settle_secs: unknown key; expected one of settle_seconds"),
        ("enabled = false", "enabled: expected under [defaults] or [[tables]]"),
        ("[defaults]\npoll_seconds = 1", "poll_seconds: expected at the top of the file"),
        ("poll_seconds = 0", "poll_seconds: expected a number from 0.01 to 3600, got 0"),
        ("[defaults]\nmax_scan_gib = nan", "max_scan_gib: expected a number above 0, got nan"),
        ('[defaults]\nenabled = "no"', "[defaults] enabled: expected true or false, got 'no'"),
        ('[defaults]\non = ["merge"]', 'on: expected a list of "rebuild", "incremental"'),
        ('[defaults]\nexclude_columns = "email"', "exclude_columns: expected a list"),
        ("[defaults]\ninclude_columns = []", "include_columns: expected a list of at least one"),
        ('[defaults]\nexport_table = "d.t"', 'export_table: expected "project.dataset.table"'),
        ('[defaults]\nscan = "My Scan"', 'scan: expected "SCAN_ID"'),
        ('[regions]\nUS = "us"', "regions: expected a region for each multi-region"),
        ('[tables]\nmatch = "*.*.*"', "[[tables]], with double brackets"),
        ("[[tables]]\nenabled = false", "[[tables]] number 1: match: expected three parts"),
        ('[[tables]]\nmatch = "shop.orders"', "match: expected three parts"),
        ('[[tables]]\nmatch = "p.my-dataset.t"', "match: expected three parts"),
        ('[[tables]]\nmatch = "p.shop.orders.email"', "match: expected three parts"),
        ('[[tables]]\nmatch = "*.*.*"\nexclude = []', "number 1: exclude: unknown key"),
        ("[defaults]\nenabled = False", "line 2, column 11"),
        ("a = " + "[" * 100000, "nest"),
        ("a." * 20000 + "a = 1", "keys are nested too deeply"),
        ("#" * (MAX_BYTES + 1), "larger than the limit of 1 MiB"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_rule_error_names_file_key_and_expected_value(tmp_path, text, message):
    (tmp_path / "r.toml").write_text(text, encoding="utf-8")
    with pytest.raises(PermanentError, match=rf"r\.toml: .*{re.escape(message)}"):
        read_rules(tmp_path / "r.toml")


def test_match_with_long_japanese_name_and_one_invalid_character_is_rejected():
    pattern = "my-project.mart." + "売上明細" * 50
    assert parse_rules(f'[[tables]]\nmatch = "{pattern}_*"').sections[1].patterns[1] == "mart"
    with pytest.raises(ValueError, match="number 1: match: expected three parts"):
        parse_rules(f'[[tables]]\nmatch = "{pattern}_[0-9]*"')


def test_legacy_encoding_or_missing_file_is_error(tmp_path):
    (tmp_path / "r.toml").write_text(RULES, encoding="shift_jis")
    with pytest.raises(PermanentError, match="line 4 is not UTF-8"):
        read_rules(tmp_path / "r.toml")
    with pytest.raises(PermanentError, match=r"none\.toml: No such file"):
        find_rules({"PROFILER_CONFIG": str(tmp_path / "none.toml")})


def test_size_limit_applies_to_file_without_size():
    with pytest.raises(PermanentError, match="larger than the limit"):
        read_rules(Path("/dev/zero"))


def test_default_file_has_default_values_and_manual_names_every_key():
    default_file = (ROOT / "profiler.toml").read_text(encoding="utf-8")
    rules, empty_rules = (
        parse_rules(re.sub(r"(?m)^# (?=\w+ = )", "", default_file)),
        parse_rules(""),
    )
    assert rules.get_rule(ORDERS) == Rule()
    assert (rules.settle_seconds, rules.poll_seconds, rules.regions) == (
        10,
        10,
        empty_rules.regions,
    )
    manual = (ROOT / "docs/configuration.md").read_text(encoding="utf-8")
    for key in (*fields(Rule), *fields(Options)):
        assert key.name in default_file
        assert f"`{key.name}`" in manual


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"PROJECT_ID": "", "SA_DATAFORM": " "}, "PROJECT_ID is not set.*SA_DATAFORM is not set"),
        ({"PROJECT_ID": "123456"}, "not the number"),
        ({"SA_DATAFORM": "dataform"}, "SA_DATAFORM is 'dataform'"),
        ({"SA_DATAFORM": "a@x.com;b@x.com"}, "separated by commas"),
        ({"SA_DATAFORM": "serviceAccount:a@x.com"}, "e-mail addresses"),
        ({"PROFILER_ENDPOINT": "localhost:8085"}, "expected an http or https URL"),
        ({"PROFILER_RUN_QUEUE": "runs"}, "a queue's full name"),
        ({"PROFILER_INVOKER": ""}, "PROFILER_INVOKER is not set: the four queue variables"),
    ],
)
def test_invalid_variable_is_named_in_error(overrides, message):
    with pytest.raises(PermanentError, match=message):
        Settings.read(create_environ("http://127.0.0.1:8085", "http://127.0.0.1:8080") | overrides)
