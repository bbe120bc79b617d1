"""`--fail-on-change`, and anomalies in the output of `status`."""

import pytest

from profiler.cli import output
from profiler.model.names import TableName
from profiler.sandbox import PROJECT

from harness import ORDERS, build_query
from nightly_builds import DAY, SCALED_TOTAL, build_nights, build_orders_query
from pipeline_fixtures import create_action, define_repository

BUILD = ("build", "dataform", "shop", "--location", "us-central1", "--git", "main")
GATED_COMMANDS = [("status",), ("sync",), BUILD]


def get_exit_codes(harness, query, commands=GATED_COMMANDS):
    define_repository(harness, create_action("orders", query=query))
    return [harness.run_cli(*command, "--fail-on-change").exit_code for command in commands]


def test_gate_fails_on_every_retry_until_repair(queued_per_behaviour):
    harness = queued_per_behaviour
    build_nights(harness)
    assert get_exit_codes(harness, build_orders_query(1015)) == [0, 0, 0]
    harness.wait(DAY)
    assert (
        get_exit_codes(
            harness,
            build_orders_query(1020, SCALED_TOTAL),
            [BUILD, *GATED_COMMANDS, *GATED_COMMANDS],
        )
        == [4] * 7
    )
    assert [harness.run_cli(*command).exit_code for command in GATED_COMMANDS] == [0, 0, 0]
    assert get_exit_codes(harness, build_orders_query(1020), [BUILD, *GATED_COMMANDS]) == [0] * 4


def test_sync_gate_reports_anomalies_with_or_without_new_job(queued):
    build_nights(queued)
    queued.wait(DAY)
    queued.write(query=build_orders_query(1020, SCALED_TOTAL))
    first, second = (queued.run_cli_json("sync", "--fail-on-change", exit_code=4) for _ in range(2))
    changes = first["outcomes"][0]["changes"]
    assert first["gate"] == second["gate"] == {"flagged": {str(ORDERS): changes}, "unjudged": {}}
    assert second["outcomes"] == []
    stdout = queued.run_cli("sync", "--fail-on-change").stdout
    assert f"flagged: {changes[0]['message']}\nFlagged: shop.orders.\n" in stdout


def test_gate_fails_for_table_that_became_empty(queued):
    queued.rebuild()
    assert get_exit_codes(queued, build_query(0), [BUILD, *GATED_COMMANDS]) == [4] * 4
    assert "rows fell from 500 to 0" in queued.run_cli(*BUILD).stdout


def test_gate_passes_table_that_never_had_rows(queued):
    assert get_exit_codes(queued, build_query(0), [BUILD, *GATED_COMMANDS]) == [0] * 4


@pytest.mark.slow
def test_postponed_table_keeps_its_anomalies(queued):
    build_nights(queued, faults=[SCALED_TOTAL])
    queued.configure("[defaults]\nmin_interval_minutes = 600")
    queued.write()
    assert get_exit_codes(queued, build_orders_query(1020, SCALED_TOTAL)) == [4, 4, 4]
    assert len(queued.get_job_states()) == 5


def test_anomaly_exit_code_takes_precedence_over_failed_profile(queued):
    build_nights(queued, faults=[SCALED_TOTAL])
    queued.write()
    queued.dataplex.runner.planned_results.extend([("FAILED", "Internal error")] * 2)
    assert get_exit_codes(queued, build_orders_query(1020, SCALED_TOTAL), [("sync",), BUILD]) == [
        4,
        4,
    ]
    assert queued.run_cli("status", "--check", "--fail-on-change").exit_code == 4


@pytest.mark.parametrize(
    "rule", ["compare = false", pytest.param("enabled = false", marks=pytest.mark.slow)]
)
def test_gate_passes_if_rule_disables_comparison_or_table(queued, rule):
    build_nights(queued, faults=[SCALED_TOTAL])
    queued.configure(f"[defaults]\n{rule}")
    assert get_exit_codes(queued, build_orders_query(1020, SCALED_TOTAL)) == [0, 0, 0]


def test_status_marks_flagged_tables_and_broken_rules(queued):
    queued.configure("[defaults]\nquality = true")
    queued.write(query=build_orders_query())
    rules = [{"name": "unique-total", "column": "total", "uniquenessExpectation": {}}]
    queued.add_scan("checks", dataQualitySpec={"rules": rules})
    build_nights(queued, faults=[SCALED_TOTAL])
    profile, quality = queued.run_cli_json("status")["tables"]
    assert (profile["flagged"], profile["changes"][0]["kind"]) == (True, "scale_changed")
    assert (quality["flagged"], quality["broken_rules"]) == (False, ["unique-total"])
    lines = [" ".join(line.split()) for line in queued.run_cli("status").stdout.splitlines()]
    assert lines[1:5] == [
        "shop.orders fresh, flagged 6 min ago",
        "flagged: total: the average value is about 100 times larger than usual",
        "shop.orders (quality) fresh, broken 6 min ago",
        "broken rule: unique-total",
    ]


@pytest.mark.slow
def test_status_fits_50_character_name_in_80_columns(queued, monkeypatch):
    names = [TableName(PROJECT, "shop", letter * 45) for letter in "abc"]
    build_nights(queued, faults=[SCALED_TOTAL], table=names[0])
    queued.wait(400 * DAY)
    queued.write(names[1])
    queued.write(names[2], labels={"profiler": "off"})
    monkeypatch.setattr(output, "_PIPE_WIDTH", 80)
    lines = queued.run_cli("status").stdout.splitlines()
    assert f"shop.{'a' * 45}  fresh, flagged  400 days ago" in lines
    assert f"shop.{'b' * 45}  never profiled" in lines


def test_status_reports_anomalies_without_dataplex_read_per_table(queued):
    build_nights(queued, faults=[SCALED_TOTAL])
    queued.sandbox.calls.clear()
    assert queued.run_cli("status", "--fail-on-change").exit_code == 4
    assert [name for name in queued.count_calls() if name.startswith("dataplex")] == [
        "dataplex.list"
    ]
    [entry] = queued.run_cli_json("status", "--freshness-only")["tables"]
    assert (entry["state"], entry["flagged"], entry["changes"]) == ("fresh", None, None)
    assert queued.run_cli("status", "--freshness-only", "--fail-on-change").exit_code == 2


def test_gate_fails_when_state_document_is_unreadable(queued):
    build_nights(queued, normal_count=2)
    queued.sandbox.denied.add("storage.objects.get")
    assert get_exit_codes(queued, build_orders_query()) == [1, 1, 1]
