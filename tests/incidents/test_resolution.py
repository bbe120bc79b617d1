"""An incident is open until the data is repaired, or until someone accepts it."""

import pytest

from harness import DAY, ORDERS
from pipelines import CENTS, NULLS, Pipeline, get_name, list_entries, list_open_trees, list_trees

slow = pytest.mark.slow


def accept(harness, *arguments):
    return harness.run_cli("accept", *arguments, "--reason", "prices are in cents now", "--yes")


def run_gate(harness):
    return harness.run_cli("status", "--fail-on-change").exit_code


@pytest.mark.parametrize("is_by_id", [True, pytest.param(False, marks=slow)])
def test_accept_closes_incident_with_downstream_tables_and_sets_baseline(queued, is_by_id):
    faults = dict.fromkeys("abc", CENTS)
    pipeline = Pipeline(queued, {"a": "", "b": "a", "c": "b"}).run_nights(4).run_nights(1, **faults)
    incident_id = list_entries(queued)[0]["incident"]
    for command in ("incidents", "status"):
        lines = queued.run_cli(command).output.splitlines()
        index = next(index for index, line in enumerate(lines) if line.startswith(incident_id))
        tree = [line.split(":")[0] for line in lines[index + 1 : index + 5]]
        assert tree == ["shop.a", "  total", "└── shop.b", "    └── shop.c"]
    assert {table["incident"] for table in queued.run_cli_json("status")["tables"]} == {incident_id}

    target = incident_id if is_by_id else "shop.a"
    unconfirmed = queued.run_cli("accept", target, "--reason", "cents")
    assert (unconfirmed.exit_code, run_gate(queued)) == (2, 4)
    assert accept(queued, target).exit_code == 0
    assert (list_open_trees(queued), run_gate(queued)) == ([], 0)
    assert "prices are in cents now" in queued.run_cli("history", "shop.c").output

    pipeline.run_night(**faults)
    assert queued.results[-3:] == [("profiled", "INFO")] * 3
    assert [len(list_entries(queued, event)) for event in ("opened", "resolved")] == [1, 1]


@slow
def test_accept_of_one_column_or_one_branch_leaves_the_rest_open(queued):
    faults = dict.fromkeys("abc", f"{CENTS}, {NULLS}")
    Pipeline(queued, {"a": "", "b": "a", "c": "a"}).run_nights(4).run_night(**faults)
    assert accept(queued, "shop.b").exit_code == 0
    assert accept(queued, "shop.a", "--column", "TOT*").exit_code == 0
    [incident] = queued.run_cli_json("incidents")["incidents"]
    assert list_trees([incident]) == ["a c"]
    assert [change["column"] for change in incident["changes"]] == ["status"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["inc-0123456789", "--reason", "x"], "inc-0123456789 is not open"),
        (["shop.a", "--reason", "x"], "shop.a has no open incident"),
        (["shop.a", "--reason", " "], "--reason is empty"),
    ],
)
def test_accept_rejects_bad_input(queued, arguments, message):
    result = queued.run_cli("accept", *arguments, "--yes")
    assert (result.exit_code, message in result.output) == (2, True)


def test_compare_false_resolves_incidents(queued):
    Pipeline(queued, {"a": ""}).run_nights(4).run_night(a=CENTS)
    queued.configure("[defaults]\ncompare = false\nmax_age_hours = 1")
    queued.wait(DAY)
    assert (list_open_trees(queued), run_gate(queued)) == ([], 0)
    queued.sweep()
    assert [len(list_entries(queued, event)) for event in ("opened", "resolved")] == [1, 1]


def test_incident_that_sync_opens_is_listed_and_later_announced_by_sweep(queued):
    queued.send = lambda entries: None  # nothing is deployed
    pipeline = Pipeline(queued, {"a": ""})
    for fault in (None, None, None, None, CENTS):
        pipeline.run_night(a=fault)
        [outcome] = queued.run_cli_json("sync", "shop.a")["outcomes"]
    [incident] = queued.run_cli_json("incidents")["incidents"]
    assert (incident["id"], incident["table"]) == (outcome["incident"], str(get_name("a")))
    for _ in range(2):
        queued.sweep()
    assert [entry["incident"] for entry in list_entries(queued)] == [incident["id"]]


@slow
def test_severe_anomaly_fails_gate_on_every_night_and_alerts_once(queued):
    pipeline = Pipeline(queued, {"a": ""}).run_nights(10)
    assert [run_gate(pipeline.run_nights(1, a=CENTS).harness) for _ in range(5)] == [4] * 5
    assert (len(list_entries(queued)), list_entries(queued, "resolved")) == (1, [])


@slow
def test_retries_with_new_build_timestamp_never_clear_incident(queued):
    def rebuild(row_count, copies=1):
        built_at = f"to_timestamp({queued.clock.now():.0f}) AS built_at"
        rows = f"range({row_count * copies}) t(i)"
        queued.rebuild(
            ORDERS, f"SELECT i // {copies} AS id, i % 50 AS total, {built_at} FROM {rows}"
        )

    for night in range(16):
        rebuild(1000 + 20 * night)
        queued.wait(DAY)
    rebuild(1300)
    assert [change["kind"] for change in list_entries(queued)[0]["changes"]] == ["stale"]
    for _ in range(5):
        rebuild(1320, copies=2)
        assert run_gate(queued) == 4
    assert len(list_entries(queued)) == 2


@slow
@pytest.mark.parametrize(
    ("row_counts", "rules", "first_quiet_index"),
    [
        ([0] * 10, "", 3),
        ([3] + [0] * 20, "", 4),
        ([3] + [0] * 20, "[defaults]\ncompare = false", 0),
        ([0 if day % 7 > 4 else 1000 + day for day in range(35)], "", 21),
    ],
)
def test_usually_empty_table_is_quiet(queued, row_counts, rules, first_quiet_index):
    queued.configure(rules)
    for index, row_count in enumerate(row_counts):
        if index == first_quiet_index:
            queued.logs.clear()
        queued.wait(DAY)
        queued.rebuild(ORDERS, f"SELECT i AS id FROM range({row_count}) t(i)")
    assert "WARNING" not in {entry["severity"] for entry in queued.logs}
    assert queued.run_cli("sync", "shop", "--yes", "--fail-on-change").exit_code == 0


@slow
def test_emptied_table_opens_incident(queued):
    Pipeline(queued, {"a": ""}).run_nights(4)
    queued.rebuild(get_name("a"), "SELECT 1 AS id, '' AS status, 1 AS total WHERE false")
    assert queued.outcomes[-1]["incident"] == list_entries(queued)[0]["incident"]
