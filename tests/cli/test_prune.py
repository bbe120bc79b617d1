from profiler.model.names import TableName
from profiler.sandbox import PROJECT
from profiler.sandbox.api import ApiError

from harness import ORDERS, build_published_labels

DROPPED = TableName(PROJECT, "tokyo", "消えた")


def create_dropped_table(harness):
    harness.rebuild(labels={"team": "sales"})
    harness.rebuild(DROPPED, location="asia-northeast1")
    harness.add_scan("external", DROPPED, "asia-northeast1")
    harness.bigquery.drop(DROPPED)


def get_scan_ids(harness):
    return {scan.id for scan in harness.dataplex.scans}


def test_prune_deletes_only_managed_scans_and_only_with_yes(queued_per_behaviour):
    create_dropped_table(queued_per_behaviour)
    assert "tokyo.消えた" in queued_per_behaviour.run_cli("prune").stdout
    assert len(get_scan_ids(queued_per_behaviour)) == 3
    [scan] = queued_per_behaviour.run_cli_json("prune", "--yes")["scans"]
    assert (scan["table"], scan["deleted"]) == (str(DROPPED), True)
    assert get_scan_ids(queued_per_behaviour) == {ORDERS.scan_id, "external"}


def test_prune_keeps_scan_of_unreadable_table(queued):
    create_dropped_table(queued)
    queued.sandbox.denied.add("bigquery.tables.get")
    assert (queued.run_cli("prune", "--yes").exit_code, len(get_scan_ids(queued))) == (1, 3)


def test_prune_all_deletes_scans_and_profile_labels_of_named_tables(queued):
    create_dropped_table(queued)
    assert queued.run_cli("prune", "--all", "--yes").exit_code == 2
    queued.bigquery.update_metadata(ORDERS, labels=build_published_labels(scan="rules", kind="dq"))
    assert queued.run_cli("prune", "--all", "--yes", "shop").exit_code == 0
    assert get_scan_ids(queued) == {DROPPED.scan_id, "external"}
    assert queued.get_labels() == {"team": "sales"} | build_published_labels(
        scan="rules", kind="dq"
    )


def test_prune_continues_after_denied_region(queued):
    create_dropped_table(queued)
    queued.sandbox.faults.append(lambda call: ApiError(403) if "us-central1" in call.path else None)
    report = queued.run_cli_json("prune", exit_code=1)
    assert (len(report["scans"]), list(report["unreadable_regions"])) == (1, ["us-central1"])
    assert queued.run_cli("prune", "--region=asia-northeast1").exit_code == 0
