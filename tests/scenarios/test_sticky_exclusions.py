"""A column or a table that was once excluded stays excluded."""

import pytest

from profiler.sandbox import PROJECT
from profiler.sandbox.api import ApiError
from profiler.sandbox.bigquery import POLICY_TAG

from harness import ORDERS, build_published_labels, build_query

ALL_COLUMNS = ["id", "segment", "amount"]
WITH_TIER = build_query(extra=", 'TIER-' || i % 5 AS tier")
TAG = {"tier": POLICY_TAG}
EXCLUDE = '[defaults]\nexclude_columns = ["tier"]'
ALLOW = '[defaults]\nallow_columns = ["TIER"]'
EXCLUDES_TIER = {"excludeFields": {"fieldNames": ["TIER"]}}


def rebuild_without_tags(harness, query=WITH_TIER):
    harness.wait(86400)
    harness.rebuild(query=query, columns={})


def sync_with_rules(harness, rules, *arguments):
    """With other rules than the function's."""
    harness.rules_path.write_text(rules, encoding="utf-8")
    return harness.run_cli("sync", *arguments)


def test_exclusion_persists_across_builds_without_the_column(harness):
    harness.rebuild(query=WITH_TIER, columns=TAG)
    for query in (
        build_query(),
        build_query(extra=", i AS note"),
        WITH_TIER.replace("AS tier", "AS TIER"),
    ):
        rebuild_without_tags(harness, query)
    assert (harness.get_published_columns(), "TIER" in harness.get_read_columns()) == (
        ALL_COLUMNS,
        False,
    )
    assert "failed" not in dict(harness.results)


@pytest.mark.parametrize("tagged", [True, False])
def test_exclusion_persists_after_external_scan_is_deleted(harness, tagged):
    harness.write(query=WITH_TIER, columns=TAG if tagged else {})
    harness.add_scan("theirs", spec=EXCLUDES_TIER)
    rebuild_without_tags(harness) if not tagged else harness.run_cli("sync")
    assert harness.get_labels() == build_published_labels(scan="theirs")
    del harness.dataplex.regions[PROJECT, "us-central1"]["theirs"]
    rebuild_without_tags(harness)
    assert (harness.get_labels(), harness.get_read_columns()) == (
        build_published_labels(),
        set(ALL_COLUMNS),
    )


@pytest.mark.parametrize("rules", [EXCLUDE, '[defaults]\ninclude_columns = ["id", "*m*"]'])
def test_exclusion_persists_after_its_rule_is_removed(harness, rules):
    harness.write(query=WITH_TIER)
    sync_with_rules(harness, rules)
    assert "Nothing to do" in sync_with_rules(harness, "").stdout
    rebuild_without_tags(harness)
    assert (harness.get_published_columns(), harness.get_read_columns()) == (
        ALL_COLUMNS,
        set(ALL_COLUMNS),
    )
    assert "tier: it was excluded before; `profiler forget`" in harness.run_cli("plan").stdout


@pytest.mark.parametrize("seen_before", [True, False])
def test_allow_columns_overrides_an_exclusion_only_while_it_is_set(harness, seen_before):
    harness.write(query=WITH_TIER, columns=TAG)
    if seen_before:
        harness.run_cli("sync")
    sync_with_rules(harness, ALLOW)
    assert "tier" in harness.get_published_columns()
    rebuild_without_tags(harness)
    assert (harness.get_published_columns(), harness.results) == (
        ALL_COLUMNS,
        [("profiled", "WARNING")],
    )


def test_sync_with_stricter_rules_during_the_functions_job_is_no_error(harness):
    harness.sandbox.timing.job_seconds = lambda: 150
    harness.rebuild(query=WITH_TIER)
    harness.send(harness.write())
    harness.wait(40)
    assert sync_with_rules(harness, EXCLUDE).exit_code == 0
    harness.finish()
    assert (harness.get_job_states(), harness.get_published_columns()) == (
        ["SUCCEEDED", "CANCELLED", "SUCCEEDED"],
        ALL_COLUMNS,
    )
    assert "ERROR" not in {line["severity"] for line in harness.logs}


def test_job_that_sync_cancels_against_the_functions_allow_columns_is_no_error(harness):
    harness.configure(ALLOW)
    harness.sandbox.timing.job_seconds = lambda: 150
    harness.rebuild(query=WITH_TIER, columns=TAG)
    harness.send(harness.write())
    harness.wait(40)
    sync_with_rules(harness, "", "--timeout=1")
    harness.finish()
    assert "CANCELLED" in harness.get_job_states()
    assert "ERROR" not in {line["severity"] for line in harness.logs}


@pytest.mark.parametrize("how", ["label", "rule"])
@pytest.mark.parametrize("by", ["sync", "sweep"])
def test_disabling_a_table_removes_our_labels(harness, how, by):
    harness.rebuild(query=WITH_TIER, labels={"team": "sales"})
    labels = {"profiler": "off"} if how == "label" else {}
    harness.bigquery.update_metadata(ORDERS, columns=TAG, labels=labels)
    if how == "rule":
        harness.configure('[[tables]]\nmatch = "*.shop.*"\nenabled = false')
        assert '[[tables]] number 1 (match = "*.shop.*")' in harness.run_cli("plan").stdout
    harness.run_cli("sync") if by == "sync" else harness.sweep()
    assert (harness.get_labels(), len(harness.get_job_states())) == ({"team": "sales"} | labels, 1)
    assert "TIER-" not in harness.run_cli("show", "shop.orders", "--values").output

    harness.configure("")
    rebuild_without_tags(harness)
    assert harness.get_published_columns() == ALL_COLUMNS


def test_disabling_a_table_keeps_external_labels_and_creates_no_scan(queued_per_behaviour):
    queued_per_behaviour.add_scan("theirs", spec=EXCLUDES_TIER)
    labels = {"profiler": "off"} | build_published_labels(scan="theirs")
    queued_per_behaviour.rebuild(query=WITH_TIER, labels=labels, columns=TAG)
    queued_per_behaviour.run_cli("sync")
    assert (queued_per_behaviour.get_labels(), len(queued_per_behaviour.dataplex.scans)) == (
        labels,
        1,
    )


@pytest.mark.parametrize("extra", ["", ", i AS big"])
def test_table_whose_columns_are_all_protected_is_skipped(harness, extra):
    columns = dict.fromkeys(ALL_COLUMNS, POLICY_TAG) | {"big": {"type": "BIGNUMERIC"}}
    for _ in range(2):
        harness.rebuild(query=build_query(extra=extra), columns=columns)
    assert (harness.results, harness.get_labels()) == ([("skipped", "INFO")] * 2, {})
    assert harness.dataplex.scans == []


def test_many_absent_columns_stay_excluded(queued):
    names = [f"c{hash((n, 7)) & 0xFFFFFFFFFF:x}" for n in range(600)]
    wide = build_query(extra="".join(f", 1 AS {name}" for name in names))
    queued.rebuild(query=wide, columns=dict.fromkeys(names, POLICY_TAG))
    rebuild_without_tags(queued, build_query())
    rebuild_without_tags(queued, wide)
    assert (queued.get_read_columns(), queued.results) == (
        set(ALL_COLUMNS),
        [("profiled", "INFO")] * 3,
    )


@pytest.mark.parametrize("theirs", [False, True])
def test_table_with_row_access_policies_is_skipped_and_recorded(harness, theirs):
    if theirs:
        harness.add_scan("theirs")
    harness.send(harness.write())
    harness.bigquery.tables[ORDERS].row_policies = True
    harness.finish()
    rebuild_without_tags(harness, build_query())  # which drops the policies
    assert (harness.get_read_columns(), harness.get_labels()) == (set(), {})
    assert harness.results == [("skipped", "INFO")] * 2
    assert "allow_row_security" in harness.outcomes[-1]["reason"]

    sync_with_rules(harness, "[defaults]\nallow_row_security = true")
    assert harness.get_published_columns() == ALL_COLUMNS
    rebuild_without_tags(harness, build_query())
    assert (harness.get_labels(), harness.outcomes[-1]["outcome"]) == ({}, "skipped")


def test_row_policy_is_recorded_while_it_is_allowed(harness):
    harness.write()
    harness.bigquery.tables[ORDERS].row_policies = True
    sync_with_rules(harness, "[defaults]\nallow_row_security = true")
    rebuild_without_tags(harness, build_query())
    assert (len(harness.get_job_states()), harness.get_labels()) == (1, {})


def test_row_policy_is_recorded_while_the_scan_is_unreadable(harness):
    harness.send(harness.write())
    harness.bigquery.tables[ORDERS].row_policies = True
    harness.run_before_call("dataplex.get", lambda: harness.bigquery.rebuild(ORDERS))
    harness.sandbox.inject_faults("dataplex.get", ApiError(503))
    harness.finish()
    assert (harness.get_read_columns(), harness.results) == (set(), [("skipped", "INFO")])


def test_caller_who_may_not_check_for_row_policies_starts_no_job(harness):
    harness.rebuild()
    harness.sandbox.denied.add("bigquery.rowAccessPolicies.list")
    assert harness.run_cli("status", "--check").exit_code == 0
    harness.rebuild(columns={"segment": POLICY_TAG})
    synced = harness.run_cli("sync")
    assert (harness.results[-1], synced.exit_code) == (("failed", "ERROR"), 1)
    for told in (harness.outcomes[-1]["reason"], synced.stdout, harness.run_cli("plan").stdout):
        assert "This needs bigquery.rowAccessPolicies.list" in told
    assert (len(harness.get_job_states()), harness.get_labels()) == (1, {})
    assert harness.get_scan().spec["excludeFields"] == {"fieldNames": ["segment"]}


@pytest.mark.parametrize(
    "rules", ["row_filter = \"TIER != ''\"", 'allow_columns = ["tier"]', "# it is the partition"]
)
def test_failure_names_the_tagged_column_that_the_job_had_to_read(harness, rules):
    harness.configure(f"[defaults]\n{rules}")
    required = {"rangePartitioning": {"field": "tier"}, "requirePartitionFilter": True}
    properties = required if "partition" in rules else {}
    harness.dataplex.runner.planned_results.append(("FAILED", "Access denied"))
    harness.rebuild(query=build_query(extra=", i AS tier"), columns=TAG, properties=properties)
    reason = harness.outcomes[0]["reason"]
    assert "tagged columns (tier)" in reason
    assert "two grants" in reason
    assert "roles/datacatalog.categoryFineGrainedReader" in reason


def test_failure_with_no_tagged_column_to_read_names_none(queued):
    queued.configure('[defaults]\nrow_filter = "amount > 0 -- no frontier"')
    queued.dataplex.runner.planned_results.append(("FAILED", "Internal error"))
    queued.rebuild(query=WITH_TIER, columns=TAG)
    assert "fineGrainedReader" not in queued.outcomes[0]["reason"]
