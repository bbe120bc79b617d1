"""`scan_project` and `[regions]` locate a table's scan. Moving it preserves the state."""

import pytest

from profiler.model.names import ProjectRegion, TableName
from profiler.sandbox import PROJECT
from profiler.sandbox.bigquery import POLICY_TAG
from profiler.sandbox.tasks import RUN_QUEUE

from harness import ORDERS, build_published_labels

OTHER_PROJECT = '[defaults]\nscan_project = "scans-2"'
MOVES = {
    OTHER_PROJECT: ("scans-2", "us-central1"),
    '[regions]\nUS = "us-east1"': (PROJECT, "us-east1"),
}


def get_labelled_region(harness):
    return tuple(harness.get_labels()[key] for key in list(build_published_labels())[:2])


def test_scan_in_another_project_is_run_published_swept_and_pruned(harness):
    harness.configure(OTHER_PROJECT)
    harness.rebuild()
    assert (harness.get_scan().project, get_labelled_region(harness)) == (
        "scans-2",
        MOVES[OTHER_PROJECT],
    )
    assert harness.run_cli_json("plan")["totals"]["regions"] == {
        "scans-2/us-central1": {"scans": 1, "new_scans": 0, "limit": 1000}
    }
    harness.write()
    harness.wait(3600)
    harness.sweep()
    assert harness.get_job_states() == ["SUCCEEDED"] * 2
    assert harness.run_cli("prune", "--all", "shop.orders", "--yes").exit_code == 0
    assert (harness.dataplex.scans, harness.get_labels()) == ([], {})


@pytest.mark.parametrize("rules", MOVES)
def test_moving_a_scan_and_back_preserves_exclusions(harness, rules):
    harness.rebuild(columns={"segment": POLICY_TAG})
    harness.configure(rules)
    harness.rebuild(columns={})
    assert (get_labelled_region(harness), harness.get_published_columns()) == (
        MOVES[rules],
        ["id", "amount"],
    )
    harness.rebuild(columns={"amount": POLICY_TAG})
    harness.configure("")
    harness.rebuild(columns={})
    assert (harness.get_labels(), harness.get_published_columns()) == (
        build_published_labels(),
        ["id"],
    )
    assert "segment" not in harness.get_read_columns()
    assert "failed" not in dict(harness.results)


@pytest.mark.parametrize("rules", MOVES)
def test_prune_deletes_only_the_moved_scan(queued_per_behaviour, rules):
    harness = queued_per_behaviour
    harness.rebuild(columns={"segment": POLICY_TAG})
    harness.configure(rules)
    assert harness.run_cli_json("prune")["scans"] == []  # the table has no new scan yet
    harness.run_cli("sync")
    assert len(harness.run_cli_json("prune", "--yes")["scans"]) == 1
    harness.rebuild(columns={})
    assert (get_labelled_region(harness), harness.get_published_columns()) == (
        MOVES[rules],
        ["id", "amount"],
    )


def test_deployed_scan_project_is_searched_after_its_rule_is_gone(queued):
    queued.environ |= queued.sandbox.tasks.create_run_queues(
        [ProjectRegion("scans-2", "us-central1")]
    )
    queued.configure(OTHER_PROJECT)
    queued.rebuild(columns={"segment": POLICY_TAG})
    queued.configure("")
    queued.rebuild(columns={})
    assert (queued.get_labels(), queued.get_read_columns()) == (
        build_published_labels(),
        {"id", "amount"},
    )


def test_external_scan_in_deployment_project_takes_precedence(harness):
    harness.configure(OTHER_PROJECT)
    harness.add_scan("theirs")
    harness.rebuild()
    assert (harness.get_labels(), len(harness.dataplex.scans)) == (
        build_published_labels(scan="theirs"),
        1,
    )


def test_each_listed_region_has_its_own_run_queue_and_the_others_share_one(queued):
    regions = [ProjectRegion(PROJECT, "us-central1"), ProjectRegion("scans-2", "us-central1")]
    queued.environ |= queued.sandbox.tasks.create_run_queues(regions)
    queued.configure('[[tables]]\nmatch = "*.far.*"\nscan_project = "scans-2"')
    queued.rebuild()
    queued.rebuild(TableName(PROJECT, "far", "orders"))
    queued.rebuild(TableName(PROJECT, "tokyo", "orders"), location="asia-northeast1")
    queues = [name.partition("/tasks/")[0] for name in queued.sandbox.tasks.tasks]
    assert [name.removeprefix(RUN_QUEUE) for name in queues if name.startswith(RUN_QUEUE)] == [
        "-example-project-us-central1",
        "-scans-2-us-central1",
        "",
    ]


def test_tables_in_a_full_region_fail_without_using_the_quota(queued):
    queued.rebuild()
    for number in range(999):
        queued.dataplex.add_scan(
            PROJECT, "us-central1", f"s{number}", {"data": {}, "dataProfileSpec": {}}
        )
    queued.wait(60)
    queued.sandbox.calls.clear()
    for number in range(20):
        queued.send(queued.write(TableName(PROJECT, "shop", f"t{number}"))[-2:])
        queued.wait(1)
    queued.finish()
    assert sum(n for name, n in queued.count_calls().items() if name.startswith("dataplex")) <= 3
    assert queued.results[1:] == [("failed", "ERROR")] * 20
    assert "scan_project" in queued.outcomes[-1]["reason"]
    queued.rebuild()
    assert (queued.results[-1], queued.get_labels(ORDERS)) == (
        ("profiled", "INFO"),
        build_published_labels(),
    )


def test_move_between_two_scan_projects_preserves_the_exclusions_of_both(harness):
    def configure_scan_project(project):
        elsewhere = '[[tables]]\nmatch = "*.other.*"\nscan_project = "{}"\n'
        named = "".join(elsewhere.format(name) for name in ("scans-2", "scans-3"))
        harness.configure(f'[defaults]\nscan_project = "{project}"\n{named}')

    configure_scan_project("scans-2")
    harness.rebuild()
    configure_scan_project("scans-3")
    harness.rebuild(columns={"segment": POLICY_TAG})
    harness.rebuild(columns={"amount": POLICY_TAG})
    configure_scan_project("scans-2")
    harness.rebuild(columns={})
    assert (
        harness.get_published_columns(),
        harness.get_labels()["dataplex-dp-published-project"],
    ) == (
        ["id"],
        "scans-2",
    )
