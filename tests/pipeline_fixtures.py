"""Helpers for the tests of `profiler build`."""

import shlex

from profiler.model.names import TableName
from profiler.sandbox import PROJECT
from profiler.sandbox.dataform import SAMPLE_REPOSITORY, Action, Repository

from harness import build_query


def name_table(name, dataset="shop"):
    return TableName(PROJECT, dataset, name)


def create_action(name, kind="table", needs=(), **fields):
    fields = {"query": build_query(), "seconds": 20} | fields
    return Action(name_table(name), kind, needs=list(map(name_table, needs)), **fields)


def define_repository(harness, *actions, **fields):
    harness.sandbox.dataform.repositories[SAMPLE_REPOSITORY] = Repository(list(actions), **fields)


def count_jobs(harness):
    """Return the number of profile jobs by table id."""
    table_ids = {name.scan_id: name.table for name in harness.bigquery.tables}
    return {table_ids[scan.id]: len(scan.jobs) for scan in harness.dataplex.scans}


def get_outcomes(report):
    return {entry["table"].rpartition(".")[2]: entry["outcome"] for entry in report["outcomes"]}


def parse_attach_arguments(result):
    [line] = [line for line in result.stderr.splitlines() if line.startswith("  profiler build")]
    return shlex.split(line)[1:]
