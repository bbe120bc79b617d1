"""The log filter evaluator, and the agreement of the sink's filter with the handler's."""

import itertools
import json
import os
import subprocess
from functools import cache
from pathlib import Path

import pytest

from profiler.config.rules_file import parse_rules
from profiler.config.settings import Settings
from profiler.events import filter_entry
from profiler.sandbox.log_filter import matches

ROOT = Path(__file__).parents[2]
EXAMPLE = (ROOT / "examples/events/rebuild.json").read_text(encoding="utf-8")
ALL_KINDS_RULES = parse_rules('[defaults]\non = ["rebuild", "incremental", "load"]')
ACCOUNT = "dataform@example.com"
WRITES = (
    *("CREATE_TABLE_AS_SELECT", "CREATE_TABLE", "INSERT", "MERGE", "UPDATE", "DELETE"),
    *("TRUNCATE_TABLE", "LOAD_DATA", "SELECT"),
)
JOB_CONFIGS = ("loadConfig", "tableCopyConfig")
DDL = ("ALTER_TABLE", "DROP_TABLE")
OTHERS = ("SCRIPT", "CALL", "ASSERT", "CREATE_VIEW", "EXPORT_DATA", "", "extractConfig")
CACHE_DATASET = "_" + "0f" * 20
# Dataset -> the job kinds that pass the sink.
EXPECTED_KINDS = {
    "a_b": (*WRITES, *JOB_CONFIGS, *DDL),
    "_script1": (*WRITES, *JOB_CONFIGS),
    CACHE_DATASET: (),
}


@cache
def get_sink_filter(accounts=ACCOUNT):
    command = ["bash", ROOT / "deploy.sh", "--print-filter"]
    environment = {"PATH": os.environ["PATH"], "SA_DATAFORM": accounts}
    return subprocess.check_output(command, env=environment, text=True)


def build_entry(kind="CREATE_TABLE_AS_SELECT", dataset="shop", account=ACCOUNT, status="success"):
    entry = json.loads(EXAMPLE)
    payload = entry["protoPayload"]
    change = payload["metadata"]["jobChange"]
    target = {"destinationTable": f"projects/example-project/datasets/{dataset}/tables/_orders$1"}
    if kind.endswith("Config"):
        change["job"]["jobConfig"] = {kind: target}
    else:
        change["job"]["jobConfig"] = {"queryConfig": target | {"statementType": kind}}
    sources = ["projects/example-project/datasets/raw/tables/orders"]
    change["job"]["jobStats"]["queryStats"] = {"referencedTables": sources}
    payload["authenticationInfo"] = {"principalEmail": account} if account else {}
    match status:
        case "success with a code":
            payload["status"] = {"code": 0}
        case "success with warnings":
            change["job"]["jobStatus"]["errors"] = [{"code": 3}]
        case "error result":
            change["job"]["jobStatus"]["errorResult"] = {"code": 3}
        case "error code":
            payload["status"] = {"code": 7}
        case "running":
            change["after"] = "RUNNING"
        case "insertion":
            payload["metadata"] = {"jobInsertion": change}
        case "table entry":
            payload["metadata"] = {"tableDataChange": {"jobName": change["job"]["jobName"]}}
    return entry


def is_accepted(audit_entry, accounts=ACCOUNT):
    settings = Settings.read({"SA_DATAFORM": accounts}, ())
    return filter_entry(audit_entry, settings, ALL_KINDS_RULES).write is not None


def test_sink_passes_only_expected_entries_and_all_that_handler_accepts():
    statuses = (
        *("success", "success with a code", "success with warnings"),
        *("error result", "error code", "running", "insertion", "table entry"),
    )
    kinds, accounts = (*WRITES, *JOB_CONFIGS, *DDL, *OTHERS), (ACCOUNT, "other@example.com", None)
    for case in itertools.product(kinds, EXPECTED_KINDS, accounts, statuses):
        kind, dataset, account, status = case
        expected = kind in EXPECTED_KINDS[dataset] and account == ACCOUNT and "success" in status
        assert matches(get_sink_filter(), build_entry(*case)) == expected, case
        assert expected or not is_accepted(build_entry(*case)), case


@pytest.mark.parametrize(
    ("dataset", "kinds"),
    [("shop", (*WRITES, *JOB_CONFIGS)), ("shop", DDL), ("_script1", WRITES[:4])],
    ids=["writes", "ddl", "script_tables"],
)
def test_handler_accepts_entries_that_sink_passes(dataset, kinds):
    assert [kind for kind in kinds if not is_accepted(build_entry(kind, dataset))] == []


@pytest.mark.parametrize(("kind", "expected"), [("SELECT", False), ("CREATE_TABLE", True)])
def test_sink_drops_cached_results_in_script_dataset(kind, expected):
    entry = json.loads(json.dumps(build_entry(kind, "_script1")).replace("_orders$1", "anon0f"))
    assert matches(get_sink_filter(), entry) == expected


@pytest.mark.parametrize(
    ("method", "passed"), [("InsertJob", True), ("Query", True), ("GetQueryResults", False)]
)
def test_sink_passes_only_methods_that_start_jobs(method, passed):
    entry = build_entry()
    entry["protoPayload"]["methodName"] = f"google.cloud.bigquery.v2.JobService.{method}"
    assert matches(get_sink_filter(), entry) == passed


@pytest.mark.parametrize(
    ("accounts", "matching", "other"),
    [
        ("Data.Form@Example.com", "data.form@EXAMPLE.com", "dataxform@example.com"),
        ("a@example.com", "a@example.com", "aa@example.com"),
        ("a@example.com", "A@example.com", "a@example.com.example"),
        ("a@example.com, b@example.com", "b@example.com", "a@example.com.b@example.com"),
        ("*@ci.example.com", "job-1@ci.example.com", "job-1@cixexample.com"),
        ("df-*@*.example.com", "df-@x.example.com", "df@x.example.com"),
        ("o'neil+%s@example.com", "o'neil+%s@example.com", "o'neill%s@example.com"),
        ("a*+b@example.com", "ax+b@example.com", "axb@example.com"),
        ("*", "anyone@example.com", None),
    ],
)
def test_sink_matches_accounts_like_handler(accounts, matching, other):
    for account, expected in ((matching, True), (other, False)):
        entry = build_entry(account=account)
        assert matches(get_sink_filter(accounts), entry) == is_accepted(entry, accounts) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('a.b="TEXT"', True),
        ('a.b="tex"', False),
        ('a.b=~"ex"', True),
        ('a.b=~"EX"', False),
        ('a.b=("x" OR "text")', True),
        ('a.b="text" AND n>2', False),
        ('a.b="x" OR n>1', True),
        ('NOT (a.b="x" OR n>1)', False),
        ("a:*", True),
        ("a.b.c:*", False),
        ('missing="x"', False),
        ('NOT missing="x"', True),
        ("severity=WARNING", True),
        ("severity=INFO", False),
        ("severity>=INFO", True),
        ("severity>=ERROR", False),
    ],
)
def test_comparison_evaluates_to_expected(text, expected):
    assert matches(text, {"a": {"b": "Text"}, "n": 2, "severity": "WARNING"}) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected a field"),
        ("orders", "expected a comparison"),
        ('a="1" b="2"', "expected AND or OR"),
        ('a="1" and b="2"', "expected AND or OR"),
        ('a="1" AND b="2" OR c="3"', "mixed without parentheses"),
        ('(a="1"', "expected a closing parenthesis"),
        ('a!="1"', "cannot tokenize"),
        ('a:"1"', "cannot tokenize"),
        (r'a=~"\d"', "cannot tokenize"),
        ("a=word", "expected a quoted string"),
        ("a>=1", "only for severity"),
        ("severity=LOUD", "expected a severity"),
        ('a=~"(?!x)"', "may interpret the pattern"),
        ('a=~"{{accounts}}"', "may interpret the pattern"),
        ('a=~"["', "is not a pattern"),
        pytest.param(f'a="{"x" * 20_000}"', "at most 20,000", id="too long"),
    ],
)
def test_unsupported_syntax_raises_value_error(text, message):
    with pytest.raises(ValueError, match=message):
        matches(text, {})
