"""The audit entry filter."""

import copy
import json
from datetime import datetime
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from profiler.config.rules_file import parse_rules
from profiler.config.settings import Settings
from profiler.events import Accepted, Ignored, filter_entry
from profiler.model.names import TableName
from profiler.sandbox.audit import wrap_in_sink_message

from harness import ORDERS

ROOT = Path(__file__).parents[2]
EXTERNAL_DATA = ROOT.parent / "shared"  # third-party entries, which are not in the repository
ENTRY = json.loads((ROOT / "examples/events/rebuild.json").read_text(encoding="utf-8"))
ALL_KINDS_RULES = '[defaults]\non = ["rebuild", "incremental", "load"]'
JOB = "protoPayload.metadata.jobChange.job"
QUERY = f"{JOB}.jobConfig.queryConfig"
REMOVED = object()

needs_real_entries = pytest.mark.skipif(
    not (EXTERNAL_DATA / "audit-logs.json").exists(), reason="no real entries beside the checkout"
)


def apply_filter(entry, accounts="dataform@example-project.iam.gserviceaccount.com", rules=""):
    return filter_entry(entry, Settings.read({"SA_DATAFORM": accounts}, ()), parse_rules(rules))


def replace_field(path, value, entry=ENTRY):
    part = entry = copy.deepcopy(entry)
    *parents, last_key = path.split(".")
    for key in parents:
        part = part[key]
    if value is REMOVED:
        del part[last_key]
    else:
        part[last_key] = value
    return entry


def test_rebuild_entry_yields_table_end_time_and_script():
    ended_at = datetime.fromisoformat("2027-01-04T03:00:12.345Z").timestamp()
    accepted = apply_filter(ENTRY)
    assert (accepted.table, accepted.write.kind, accepted.write.ended_at) == (
        ORDERS,
        "rebuild",
        ended_at,
    )
    assert str(accepted.write.script) == "example-project:US.dataform-gcp-synthetic1"


@pytest.mark.parametrize(
    ("text", "fraction"), [("12Z", 0), ("12.50Z", 0.5), ("12.250000001Z", 0.25), ("12+00:00", 0)]
)
def test_end_time_is_parsed_at_any_precision(text, fraction):
    entry = replace_field(f"{JOB}.jobStats.endTime", f"2027-01-04T03:00:{text}")
    assert apply_filter(entry).write.ended_at == 1799031612 + fraction


@pytest.mark.parametrize(
    ("accounts", "expected"),
    [
        ("other@example.com, DataForm@Example-Project.iam.gserviceaccount.com,", True),
        ("*@example-project.iam.gserviceaccount.com", True),
        ("*", True),
        ("dataform@example-project.iam.gserviceaccount.co", False),
        ("form@example-project.iam.gserviceaccount.com", False),
    ],
)
def test_account_matches_fully_ignoring_case_or_by_wildcard(accounts, expected):
    assert isinstance(apply_filter(ENTRY, accounts), Accepted) == expected


@pytest.mark.parametrize(
    ("path", "value", "reason"),
    [
        ("protoPayload.metadata.jobChange.after", "RUNNING", "not the end of a job"),
        (f"{JOB}.jobStatus.errorResult", {}, "the job failed"),
        ("protoPayload.status", {"code": 3}, "the job failed"),
        (f"{QUERY}.statementType", "CREATE_VIEW", "writes no rows (CREATE_VIEW)"),
        (f"{QUERY}.statementType", "NEWLY_INVENTED", "writes no rows"),
        (f"{QUERY}.statementType", "MERGE", '"incremental" is not in `on`'),
        (f"{QUERY}.destinationTable", REMOVED, "no valid destination"),
        (f"{QUERY}.destinationTable", "projects/p/datasets/d/tables/a?b", "no valid destination"),
        (f"{QUERY}.destinationTable", "projects/p/datasets/_script1/tables/t", "temporary"),
        (f"{QUERY}.destinationTable", "projects/p/datasets/d/tables/t_df_temp_1", "temporary"),
        ("protoPayload.authenticationInfo", REMOVED, "not in SA_DATAFORM"),
        (f"{JOB}.jobStats.endTime", "yesterday", "not an audit entry"),
    ],
)
def test_ignored_entry_has_reason(path, value, reason):
    assert reason in apply_filter(replace_field(path, value), "*").reason


def test_legacy_audit_format_is_named_in_reason():
    legacy_entry = replace_field("protoPayload.serviceData", {"jobCompletedEvent": {}})
    assert (
        "older audit format"
        in apply_filter(replace_field("protoPayload.metadata", REMOVED, legacy_entry)).reason
    )


def test_create_table_with_column_list_is_rebuild_without_rows():
    write = apply_filter(replace_field(f"{QUERY}.statementType", "CREATE_TABLE")).write
    assert (write.kind, write.without_rows) == ("rebuild", True)
    assert not apply_filter(ENTRY).write.without_rows


def test_sink_message_has_same_result_as_its_entry():
    assert apply_filter(wrap_in_sink_message(ENTRY)) == apply_filter(ENTRY)


@pytest.mark.parametrize("message", [None, {}, {"data": "%"}, {"data": "/w=="}, {"data": "W10="}])
def test_sink_message_without_entry_is_ignored(message):
    assert "not an audit entry" in apply_filter({"message": message}).reason


def test_non_fatal_job_errors_are_accepted():
    assert isinstance(
        apply_filter(replace_field(f"{JOB}.jobStatus.errors", [{"code": 3}])), Accepted
    )


@pytest.mark.parametrize(
    ("statement", "kind"),
    [
        *[(s, "incremental") for s in ("INSERT", "MERGE", "UPDATE", "DELETE", "TRUNCATE_TABLE")],
        *[(s, "load") for s in ("SELECT", "LOAD_DATA")],
    ],
)
def test_statement_maps_to_write_kind_and_partition_decorator_is_dropped(statement, kind):
    entry = replace_field(f"{QUERY}.destinationTable", f"{ORDERS.path}$20270105")
    write = apply_filter(
        replace_field(f"{QUERY}.statementType", statement, entry), rules=ALL_KINDS_RULES
    )
    assert (write.table, write.write.kind) == (ORDERS, kind)


@pytest.mark.parametrize("config", ["loadConfig", "tableCopyConfig"])
def test_load_and_copy_jobs_have_kind_load(config):
    entry = replace_field(f"{JOB}.jobConfig", {config: {"destinationTable": ORDERS.path}})
    assert apply_filter(entry, rules=ALL_KINDS_RULES).write.kind == "load"


@pytest.mark.parametrize(
    ("decorator", "kind", "is_accepted"),
    [("$20270105", "incremental", True), ("$20270105", "load", True), ("", "incremental", False)],
)
def test_partition_copy_counts_as_incremental_and_as_load(decorator, kind, is_accepted):
    config = {"tableCopyConfig": {"destinationTable": ORDERS.path + decorator}}
    entry = replace_field(f"{JOB}.jobConfig", config)
    result = apply_filter(entry, rules=f'[defaults]\non = ["{kind}"]')
    assert isinstance(result, Accepted) == is_accepted
    assert result.write.kind == (kind if is_accepted else "load")


def test_source_tables_are_parsed_from_referenced_tables():
    source = TableName("other-project", "raw", "orders")
    paths = [source.path, f"{source.path}$20270105", ORDERS.path, f"{source.path}_*"]
    entry = replace_field(f"{JOB}.jobStats.queryStats", {"referencedTables": paths})
    assert apply_filter(entry).write.source_tables == (source,)


def test_lone_surrogate_in_job_label_is_replaced_and_table_is_profiled(queued):
    labels = {"dataform_repository_id": "a\ud800"}
    entry = replace_field(f"{JOB}.jobConfig.labels", labels, queued.write()[-2])
    assert apply_filter(entry).write.origin.repository == "a?"
    queued.send([entry])
    queued.finish()
    assert queued.results == [("profiled", "INFO")]
    assert set(queued.statuses) == {200}


def filter_real_entries(rules):
    annotations = json.loads((EXTERNAL_DATA / "audit-logs.json").read_text(encoding="utf-8"))
    results = {
        annotation["file"]: apply_filter(
            json.loads((EXTERNAL_DATA / "audit-logs" / annotation["file"]).read_bytes()),
            "user@example.com",
            rules,
        )
        for annotation in annotations
    }
    return annotations, {
        file: result.table for file, result in results.items() if isinstance(result, Accepted)
    }


@needs_real_entries
def test_default_rules_accept_only_rebuilds_of_real_entries():
    assert set(filter_real_entries("")[1]) == {"ctas.json", "ctas_no_source_table.json"}


@needs_real_entries
def test_all_kinds_rules_accept_every_real_write():
    annotations, writes = filter_real_entries(ALL_KINDS_RULES)
    assert writes == {
        annotation["file"]: TableName.parse(annotation["changed_table"])
        for annotation in annotations
        if annotation["is_job_completed_entry_for_write"]
    }


def list_field_paths(value, prefix=""):
    for key, child in value.items():
        yield prefix + key
        if isinstance(child, dict):
            yield from list_field_paths(child, f"{prefix}{key}.")


any_text = st.text(st.characters(exclude_categories=()))  # lone surrogates too
any_value = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | any_text | st.binary(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(any_text, inner, max_size=3),
    max_leaves=5,
)
almost_valid_values = (
    st.datetimes().map(lambda timestamp: f"{timestamp.isoformat()}-23:59")
    | any_text.map("projects/p/datasets/d/tables/{}".format)
    | st.just(REMOVED)
)


@settings(derandomize=True, max_examples=600, deadline=None, database=None)
@given(
    any_value
    | st.builds(
        replace_field,
        st.sampled_from(list(list_field_paths(ENTRY))),
        any_value | almost_valid_values,
    )
)
def test_filter_never_raises(body):
    result = apply_filter(body)
    if isinstance(result, Ignored):
        assert "synthetic" not in json.dumps(result.to_log_entry())
    else:
        assert result.write.ended_at >= 0
