"""examples/dataform, compiled by the real Dataform CLI and built in the sandbox."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import sqlglot
from sqlglot import exp

from profiler.model.names import TableName
from profiler.sandbox import samples
from profiler.sandbox.dataform import SAMPLE_REPOSITORY, Action

from pipeline_fixtures import count_jobs, define_repository, get_outcomes, name_table

pytestmark = pytest.mark.installs

EXAMPLE = Path(__file__).parents[2] / "examples/dataform"
SOURCE = name_table("raw_orders", "landing")
BUILD = ("build", "dataform", SAMPLE_REPOSITORY, "--git", "main")


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dataform")
    subprocess.run(["npm", "install", "--prefix", directory, "@dataform/cli@latest"], check=True)
    project = shutil.copytree(EXAMPLE, directory / "project")
    command = [directory / "node_modules/.bin/dataform", "compile", project, "--json"]
    compiled = json.loads(subprocess.check_output(command))
    assert not compiled["graphErrors"]
    return compiled


def parse_target(target):
    return TableName(target["database"], target["schema"], target["name"])


def inline_dependencies(graph, name):
    """Return the query of table `name`, with each table that it reads replaced by a subquery."""
    if name == SOURCE:
        return sqlglot.parse_one(samples.build_orders_query(5000), "duckdb")
    [query] = [node["query"] for node in graph["tables"] if parse_target(node["target"]) == name]
    tree = sqlglot.parse_one(query, "bigquery")
    for reference in list(tree.find_all(exp.Table)):
        reference.replace(
            inline_dependencies(
                graph, TableName(reference.catalog, reference.db, reference.name)
            ).subquery()
        )
    return tree


def to_action(graph, node, kind):
    name, options = parse_target(node["target"]), node.get("bigquery", {})
    action = Action(name, kind, tags=node.get("tags", ()), labels=options.get("labels"))
    action.needs = [parse_target(target) for target in node.get("dependencyTargets", ())]
    if "type" in node:
        action.query = inline_dependencies(graph, name).sql("duckdb")
    if "partitionBy" in options:
        action.properties = {
            "timePartitioning": {"type": "DAY", "field": options["partitionBy"]},
            "requirePartitionFilter": options.get("requirePartitionFilter"),
        }
    return action


@pytest.fixture
def example(graph, queued_per_behaviour):
    queued_per_behaviour.write(SOURCE, samples.build_orders_query(5000))
    define_repository(
        queued_per_behaviour,
        *(to_action(graph, node, node["type"]) for node in graph["tables"]),
        *(to_action(graph, node, "assertion") for node in graph["assertions"]),
        *(to_action(graph, node, "declaration") for node in graph["declarations"]),
    )
    return queued_per_behaviour


def test_daily_build_profiles_exactly_two_tables(example):
    assert get_outcomes(example.run_cli_json(*BUILD, "--tag", "daily")) == {
        "customer_totals": "profiled",
        "order_history": "profiled",
        "mailing_queue": "skipped",
    }
    assert count_jobs(example) == {"customer_totals": 1, "order_history": 1}
    unprofiled = {name.table for name in example.bigquery.tables} - count_jobs(example).keys()
    assertion = "shop_customer_totals_assertions_uniqueKey_0"
    assert unprofiled == {"raw_orders", "paid_orders", "mailing_queue", assertion}
    assert (
        example.bigquery.tables[name_table("order_history")].required_filter_column == "ordered_on"
    )


def test_full_build_with_running_function_starts_one_job_per_table(example):
    example.sandbox.dataform.on_write = example.send
    example.run_cli_json(*BUILD)
    example.finish()
    assert count_jobs(example) == {"customer_totals": 1, "order_history": 1, "monthly_revenue": 1}
