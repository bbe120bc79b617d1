"""With `quality = true`, the table's own data-quality scan is re-run and published."""

import copy

import pytest

from harness import build_published_labels, build_query

RULES = [
    {"name": "id-unique", "column": "id", "dimension": "UNIQUENESS", "uniquenessExpectation": {}},
    {"column": "segment", "dimension": "COMPLETENESS", "nonNullExpectation": {}},
    {"dimension": "VALIDITY", "rowConditionExpectation": {"sqlExpression": "amount < 99"}},
]
BOTH = build_published_labels() | build_published_labels(scan="rules", kind="dq")


def add_quality_scan(harness):
    harness.configure("[defaults]\nquality = true")
    return harness.add_scan("rules", dataQualitySpec={"rules": RULES})


def group_outcomes_by_kind(harness):
    return {outcome["kind"]: outcome for outcome in harness.outcomes}


def test_both_scans_run_once_and_both_are_published(harness):
    scan = add_quality_scan(harness)
    before = copy.deepcopy(scan.fields)
    harness.send(harness.write() * 2)
    harness.finish()
    assert (len(scan.jobs), harness.get_job_states(), harness.get_labels()) == (
        1,
        ["SUCCEEDED"],
        BOTH,
    )
    assert {
        kind: o["outcome"] for kind, o in group_outcomes_by_kind(harness).items()
    } == dict.fromkeys(("profile", "quality"), "profiled")
    assert scan.fields == before
    assert harness.run_cli("status", "--check").exit_code == 0


def test_broken_rules_are_an_error_with_their_names_and_no_sql(harness):
    add_quality_scan(harness)
    harness.rebuild(query=build_query() + " UNION ALL SELECT 1, NULL, 100")
    outcome = group_outcomes_by_kind(harness)["quality"]
    assert (outcome["outcome"], outcome["severity"]) == ("quality_failed", "ERROR")
    assert outcome["rules"] == [
        "id-unique",
        "segment non_null_expectation",
        "row_condition_expectation",
    ]
    assert ("amount <" in str(harness.logs), harness.get_labels()) == (False, BOTH)


def test_quality_is_disabled_by_default_and_needs_a_scan(queued):
    queued.configure("[defaults]\nquality = true")
    queued.rebuild()
    scan = add_quality_scan(queued)
    queued.configure("")
    queued.rebuild()
    assert (scan.jobs, queued.get_labels(), list(group_outcomes_by_kind(queued))) == (
        [],
        build_published_labels(),
        ["profile"],
    )


def test_quality_runs_even_if_there_is_nothing_to_profile(queued):
    scan = add_quality_scan(queued)
    queued.configure('[defaults]\nquality = true\nexclude_columns = ["*"]')
    queued.rebuild()
    assert (len(scan.jobs), queued.get_labels()) == (
        1,
        build_published_labels(scan="rules", kind="dq"),
    )


@pytest.mark.parametrize(("extra", "exit_code"), [("", 0), (" UNION ALL SELECT 1, 'x', 1", 1)])
def test_sync_runs_only_the_stale_scan(queued_per_behaviour, extra, exit_code):
    harness = queued_per_behaviour
    harness.rebuild(query=build_query() + extra)
    scan = add_quality_scan(harness)
    assert harness.run_cli("sync").exit_code == exit_code
    assert "Nothing to do" in harness.run_cli("sync").stdout
    assert (len(scan.jobs), harness.get_job_states(), harness.get_labels()) == (
        1,
        ["SUCCEEDED"],
        BOTH,
    )
