import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from markdown_it import MarkdownIt

from profiler.cli.diff.markdown import render_comment
from profiler.cli.diff.results import ColumnDiff, DatasetDiff, ProfileSummary, TableDiff
from profiler.model.names import TableName
from profiler.sandbox import PROJECT, Sandbox
from profiler.sandbox.bigquery import POLICY_TAG
from profiler.sandbox.local_function import create_child_environ

from harness import DAY, ORDERS
from nightly_builds import REMOVED_VALUE, SCALED_TOTAL, build_nights, build_orders_query

DEV = TableName(PROJECT, "dev", "orders")
DIFF_TABLES = ("diff", "shop.orders", "dev.orders")
DIFF_DATASETS = ("diff", "shop", "dev")
DEV_RULES = '[[tables]]\nmatch = "*.dev.*"\ncompare = false\n'
WORKFLOW = Path(__file__).parents[2] / "examples/github-actions/profile-diff.yml"


def diff_queries(harness, query_a, query_b):
    harness.rebuild(ORDERS, query_a)
    harness.rebuild(DEV, query_b)
    columns = harness.run_cli_json(*DIFF_TABLES)["columns"]
    return {column["name"]: column["differences"] for column in columns}


def get_states(result):
    return {table["name"]: table["state"] for table in result["tables"]}


def parse_markdown(comment):
    return MarkdownIt("commonmark").enable("table").parse(comment)


@pytest.fixture
def production(queued):
    queued.configure(DEV_RULES)
    build_nights(queued)
    return queued


def test_diff_describes_column_differences_without_cell_values(queued_per_behaviour):
    faults = f"{SCALED_TOTAL}, {REMOVED_VALUE}, id::VARCHAR AS id"
    changed = f"SELECT *, 1 AS added FROM ({build_orders_query(1000, faults)})"
    assert diff_queries(
        queued_per_behaviour, f"SELECT *, 1 AS lost FROM ({build_orders_query()})", changed
    ) == {
        "id": ["type INTEGER to STRING"],
        "status": [
            "distinct",
            "length ×0.833",
            "1 value only in A (20.0%)",
            "a value's share 40.0% to 60.0%",
        ],
        "total": ["mean ×100"],
        "lost": ["only in A"],
        "added": ["only in B"],
    }
    for output_format in ([], ["--markdown"], ["--json"]):
        default_output, values_output = (
            queued_per_behaviour.run_cli(*DIFF_TABLES, *output_format, *options).stdout
            for options in ([], ["--values"])
        )
        for value in ("returned", "704900", "702450"):
            assert (value in default_output, value in values_output) == (False, True), value


def test_smaller_copy_differs_only_in_changed_columns(queued):
    result = diff_queries(
        queued,
        build_orders_query(5000),
        build_orders_query(1000, "if(id < 100, NULL, total) AS total"),
    )
    assert result == {"id": ["mean ×0.2"], "status": [], "total": ["nulls"]}


def test_duplicated_rows_are_reported_as_lost_uniqueness(queued):
    result = diff_queries(
        queued, build_orders_query(), f"SELECT o.* FROM ({build_orders_query()}) o, range(2)"
    )
    assert result == {"id": ["unique only in A"], "status": [], "total": []}


def test_diff_compares_one_table_at_two_dates(queued):
    build_nights(queued, normal_count=2, faults=[SCALED_TOTAL])
    first, second, third = (
        build["profiled_at"] for build in queued.run_cli_json("history", "shop.orders")["builds"]
    )

    def get_profile_times(*operands):
        result = queued.run_cli_json("diff", *operands)
        return result["a"]["profiled_at"], result["b"]["profiled_at"]

    assert get_profile_times(f"shop.orders@{first[:10]}", "shop.orders") == (first, third)
    assert get_profile_times(f"shop.orders@{first}", f"@{second[:16]}") == (first, second)
    assert get_profile_times(f"@{second[:10]}T09:00+09:00", "shop.orders") == (first, third)
    assert "the same profile" in queued.run_cli("diff", "shop.orders", "@2100-01-01").stdout


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        (["shop.orders@2001-01-01", "shop.orders"], "no profile as early as 2001-01-01"),
        (["shop.orders@01/02/2027", "shop.orders"], "write 2027-01-31"),
        (["shop.orders@2027-02-30", "shop.orders"], "Cannot read the date '2027-02-30'"),
        (["shop.orders@", "shop.orders"], "Cannot read the date ''"),
        (["@2027-01-01", "@2027-01-02"], "Name a table"),
        (["shop.orders", ""], "Name a table"),
        (["shop", "dev.orders"], "Expected two tables or two datasets"),
        (["shop", "absent"], "absent"),
        (["shop.orders", "dev.orders"], "dev.orders has no profile yet. `profiler sync`"),
        (["shop.orders", "dev.none"], "There is no table"),
        (["shop.orders", "shop.orders", "--markdown", "--json"], "not both"),
    ],
)
def test_invalid_operands_exit_with_2_and_name_the_cause(queued, arguments, expected_error):
    queued.rebuild()
    queued.write(DEV)
    result = queued.run_cli("diff", *arguments)
    assert (result.exit_code, expected_error in result.stderr) == (2, True), result.stderr


def test_names_and_values_stay_text_in_markdown_and_on_the_terminal(queued):
    name, value = "[bold]a|b`_c_", "`` <b>@me\\| [x](y)"
    diff_queries(queued, f"SELECT '{value}' || chr(10) AS \"{name}\"", f'SELECT [1] AS "{name}"')
    markdown = queued.run_cli(*DIFF_TABLES, "--markdown", "--values").stdout
    tokens = parse_markdown(markdown)
    cells = [token.children for token in tokens if token.type == "inline"][-8:]
    assert [(part.type, part.content) for part in (*cells[0], *cells[5], *cells[6])] == [
        ("code_inline", name),
        ("text", "type STRING to ARRAY<INTEGER>, distinct"),
        ("code_inline", f'"{value}\\n" (1)'),
    ]
    assert name in queued.run_cli(*DIFF_TABLES).stdout


def test_wide_table_lists_only_differing_columns(queued):
    equal_columns = ", ".join(f"1 AS equal_{number}" for number in range(51))
    result = diff_queries(
        queued, f"SELECT {equal_columns}, 1 AS changed", f"SELECT {equal_columns}, 2 AS changed"
    )
    output = queued.run_cli(*DIFF_TABLES).stdout
    assert (len(result), "changed" in output, "equal" in output) == (52, True, False)
    assert "Differences in 1 of 52 columns. --json has the others." in output


@pytest.mark.parametrize("command", [DIFF_TABLES, DIFF_DATASETS], ids=["tables", "datasets"])
def test_gate_judges_b_against_the_history_of_a(production, command):
    def run_gate():
        return production.run_cli(*command, "--markdown", "--fail-on-change")

    production.write(DEV, build_orders_query(1020))
    assert (run_gate().exit_code, run_gate().stdout[:18]) == (1, "### No verdict yet")
    production.rebuild(DEV, build_orders_query(1020))
    assert (run_gate().exit_code, run_gate().stdout[:16]) == (0, "### No anomalies")
    production.rebuild(DEV, build_orders_query(1020, REMOVED_VALUE))
    result = run_gate()
    assert (result.exit_code, result.stdout[:13]) == (4, "### Anomalies")
    assert ("held 20%" in result.stdout, "returned" in result.stdout) == (True, False)
    ungated = production.run_cli(*command)
    assert (ungated.exit_code, "flagged: status" in ungated.stdout) == (0, True)
    production.write(DEV, build_orders_query(1020))
    assert run_gate().exit_code == 1  # the profile is of the previous build
    production.rebuild(DEV, build_orders_query(0))
    assert run_gate().exit_code == 4  # an empty table gets no job


def test_gate_with_dates_ignores_later_history(queued):
    build_nights(queued, faults=[SCALED_TOTAL])
    good_at = queued.run_cli_json("history", "shop.orders")["builds"][-2]["profiled_at"]
    arguments = ("diff", f"shop.orders@{good_at}", "shop.orders", "--fail-on-change")
    [change] = queued.run_cli_json(*arguments, exit_code=4)["changes"]
    assert change["column"] == "total"


def test_gate_applies_the_rule_of_a(production):
    production.rebuild(DEV, build_orders_query(700))
    for rule, exit_code in {"": 4, "compare = false": 0, "max_row_drop_percent = 40": 0}.items():
        production.configure(f'{DEV_RULES}[[tables]]\nmatch = "*.shop.*"\n{rule}')
        assert production.run_cli(*DIFF_DATASETS, "--fail-on-change").exit_code == exit_code, rule


@pytest.mark.parametrize("table", [ORDERS, DEV], ids=["a", "b"])
def test_column_protected_on_one_side_is_neither_shown_nor_judged(production, table):
    production.rebuild(DEV, build_orders_query(1020, REMOVED_VALUE))
    production.bigquery.update_metadata(table, columns={"status": POLICY_TAG})
    production.run_cli("sync", str(table))
    [result] = production.run_cli_json(*DIFF_DATASETS, "--values", "--fail-on-change")["tables"]
    assert (result.pop("left_out"), "status" in json.dumps(result)) == (["status"], False)


def test_datasets_are_paired_by_table_name(queued):
    queued.configure(f'{DEV_RULES}[[tables]]\nmatch = "*.dev.disabled"\nenabled = false')
    for dataset, own_table in (("shop", "old"), ("dev", "new")):
        for name in ("same", "secured", "disabled", own_table, f"{own_table}_df_temp"):
            queued.rebuild(TableName(PROJECT, dataset, name))
    queued.bigquery.tables[TableName(PROJECT, "shop", "secured")].row_policies = True
    assert get_states(queued.run_cli_json(*DIFF_DATASETS, exit_code=1)) == {
        "disabled": "unjudged",
        "new": "only_in_b",
        "old": "only_in_a",
        "same": "unchanged",
        "secured": "skipped",
    }
    comment = queued.run_cli(*DIFF_DATASETS, "--markdown").stdout
    assert comment.startswith("### No verdict yet for 1 of 2 tables\n")
    assert "#### Only in A (1)\n\n- `old`" in comment
    assert "<details><summary>Unchanged (1)</summary>\n\n- `same`" in comment


def test_sampled_table_is_judged_by_its_exact_row_count(production):
    production.configure(f"{DEV_RULES}sampling_percent = 50")
    production.rebuild(DEV, build_orders_query(333))
    [change] = production.run_cli_json(*DIFF_TABLES)["changes"]
    assert change["message"].startswith("rows 333, usually 1,000")


def test_different_row_filters_are_reported(production):
    production.configure(f'{DEV_RULES}row_filter = "id >= 0"')
    production.rebuild(DEV, build_orders_query(1020))
    assert "read different rows" in production.run_cli_json(*DIFF_TABLES)["reason"]


def test_development_dataset_raises_no_alert_and_keeps_no_scan(production):
    production.configure(f"[defaults]\nmax_age_hours = 30\n{DEV_RULES}")
    for fault in [*["id AS id"] * 8, SCALED_TOTAL]:
        production.wait(DAY)
        production.rebuild(DEV, build_orders_query(1020, fault))
    assert production.run_cli(*DIFF_DATASETS, "--fail-on-change").exit_code == 4
    assert production.run_cli("prune", "--all", "dev", "--yes").exit_code == 0
    for _ in range(2):
        production.wait(3 * DAY)
        production.sweep()
        assert [scan.table for scan in production.dataplex.scans] == [ORDERS]
        production.bigquery.tables.pop(DEV, None)
    entries = [entry for entry in production.logs if entry.get("table") == str(DEV)]
    assert {entry["severity"] for entry in entries} <= {"INFO", "DEBUG"}
    assert str(DEV) not in production.run_cli("incidents", "--json").stdout


def test_comment_for_800_tables_fits_the_limit_and_keeps_names_as_text():
    name = "@team <img src=x> | `a` [b](c) #1 " * 3
    summary = ProfileSummary(name, "job", "", False, 1, 1, 100, False)
    columns = [ColumnDiff(name, None, None, ["only in A"])] * 30
    states = ("anomalous", "unjudged", "only_in_a", "only_in_b", "different", "unchanged")
    tables = [
        TableDiff(name, states[index % 6], name, [{"message": name}], summary, summary, columns)
        for index in range(800)
    ]
    wide_table = TableDiff(name, "different", a=summary, b=summary, columns=columns * 300)
    for diff in (wide_table, DatasetDiff(name, name, tables)):
        comment = render_comment(diff, values=False)
        parts = [part for token in parse_markdown(comment) for part in token.children or ()]
        assert 50_000 < len(comment) < 65_000
        assert {part.type for part in parts if "@team" in part.content} == {"code_inline"}
        assert "more, which `--json` lists" in comment
    assert comment.startswith("### Anomalies in 134 of 534 tables\n")
    assert all(title in comment for title in ("Only in A (133)", "Unchanged (133)"))


# Keeps one comment in a file, and appends each write's method to another.
FAKE_GH = """#!/bin/bash
if [[ $2 == --paginate ]]; then
  [[ ! -f comment ]] || jq -Rs '[{id: 7, user: {login: "github-actions[bot]"}, body: .}]' comment |
    jq -r "${@: -1}"
else
  body="${@: -1}"
  cp "${body#body=@}" comment
  [[ $* == *"PATCH repos/o/r/issues/comments/7 "* ]] && echo PATCH >> calls || echo POST >> calls
fi
"""


@pytest.mark.slow
def test_example_workflow_updates_one_comment_gates_and_deletes_its_scans(tmp_path):
    job = yaml.safe_load(WORKFLOW.read_text())["jobs"]["diff"]
    assert [step for step in job["steps"] if "${{" in step.get("run", "")] == []
    names = [step.get("name") for step in job["steps"]]
    (tmp_path / "gh").write_text(FAKE_GH)
    (tmp_path / "gh").chmod(0o755)
    (tmp_path / "profiler.toml").write_text(
        "poll_seconds = 0.1\nsettle_seconds = 0\ntag_wait_seconds = 0\n"
        + DEV_RULES.replace("dev", "*_ci_*")
    )

    def run_workflow(query):
        table = TableName(PROJECT, "shop_ci_42", "orders")
        with sandbox.lock:
            sandbox.bigquery.rebuild(table, query)
        exit_codes = []
        for step in job["steps"][names.index("Build") + 1 :]:
            output = (tmp_path / "output").read_text() if (tmp_path / "output").exists() else ""
            variables = {
                **job["env"],
                **step.get("env", {}),
                **create_child_environ(sandbox.url),
                "PATH": os.pathsep.join(
                    (str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"])
                ),
                "PROFILER_STATE_BUCKET": "",
                "PR_NUMBER": "42",
                "PR_DATASET": table.dataset,
                "RUNNER_TEMP": str(tmp_path),
                "GITHUB_OUTPUT": str(tmp_path / "output"),
                "GITHUB_REPOSITORY": "o/r",
                "EXIT_CODE": output.rpartition("=")[2].strip(),
            }
            process = subprocess.run(["bash", "-ec", step["run"]], cwd=tmp_path, env=variables)
            exit_codes.append(process.returncode)
        return exit_codes, (tmp_path / "comment").read_text().partition("\n")[0]

    with Sandbox() as sandbox:
        with sandbox.lock:
            sandbox.bigquery.rebuild(ORDERS, build_orders_query())
        sync = [sys.executable, "-m", "profiler", "sync", "shop"]
        subprocess.run(sync, cwd=tmp_path, env=create_child_environ(sandbox.url), check=True)
        broken = run_workflow(build_orders_query(300))
        repaired = run_workflow(build_orders_query())
        assert broken == ([0, 0, 0, 4, 0], "### Anomalies in 1 of 1 table")
        assert repaired == ([0, 0, 0, 0, 0], "### No anomalies in 1 table")
        assert (tmp_path / "calls").read_text().split() == ["POST", "PATCH"]
        assert [scan.table for scan in sandbox.dataplex.scans] == [ORDERS]
