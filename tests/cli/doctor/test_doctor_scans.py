import shlex

import pytest
from cli.doctor.deployed_harness import get_field, run_doctor

from profiler.model.names import ProjectRegion, TableName
from profiler.model.resources import MANAGED_LABELS
from profiler.sandbox import PROJECT
from profiler.sandbox.api import ApiError
from profiler.sandbox.bigquery import POLICY_TAG
from profiler.sandbox.deployment import get_service_agent

from harness import ORDERS, build_query


def add_scans(harness, scan_count, region="us-central1"):
    for table in (TableName(PROJECT, f"d{n % 50}", f"{region}-{n}") for n in range(scan_count)):
        harness.bigquery.rebuild(table, build_query(), location=region)
        fields = {"data": {"resource": table.resource}, "dataProfileSpec": {}}
        scan = harness.dataplex.add_scan(
            PROJECT, region, table.scan_id, fields | {"labels": MANAGED_LABELS}
        )
        harness.dataplex.start_job(scan)
    harness.wait(100)


def get_results(harness, topic, *arguments):
    return get_field(run_doctor(harness, *arguments, topic=topic), "result")


def test_failed_job_reports_only_permission_names_of_its_message(queued):
    message = "No bigquery.jobs.create permission, at the value 'secret@example.com'."
    queued.dataplex.runner.planned_results.append(("FAILED", message))
    queued.rebuild()
    output = queued.run_cli("doctor").output
    assert "service agent in example-project lacks bigquery.jobs.create." in output
    assert f"{get_service_agent('dataplex', PROJECT)} --role=roles/dataplex." in output
    assert "secret" not in output
    queued.rebuild()
    assert get_results(queued, "jobs") == ["ok"]


@pytest.mark.slow
def test_unexplained_job_failure_is_problem_unless_old_or_table_dropped(queued):
    table = TableName(PROJECT, "shop", "売上 日次")
    queued.dataplex.runner.planned_results.append(("FAILED", "Bad value 'secret'."))
    queued.rebuild(table)
    [check] = run_doctor(queued, topic="jobs")
    assert check["finding"] == "The latest job failed for shop.売上 日次."
    assert shlex.split(check["fixes"][0]) == ["profiler", "show", "--values", str(table)]
    queued.wait(8 * 24 * 3600)
    assert get_results(queued, "jobs") == ["unchecked"]
    assert get_results(queued, "jobs", str(table)) == ["problem"]
    queued.bigquery.drop(table)
    assert get_results(queued, "jobs", str(table)) == ["unchecked"]
    assert get_results(queued, "tables", str(table)) == ["problem"]


def test_denied_scan_creation_advises_grant_on_dataset(deployed):
    deployed.sandbox.inject_faults(
        "dataplex.create", ApiError(403, "Lacks bigquery.tables.getData.")
    )
    [check] = run_doctor(deployed)
    assert (check["topic"], check["result"]) == ("create", "problem")
    assert f'{PROJECT}.shop" ./deploy.sh' in " ".join(check["fixes"])


def test_scan_creation_is_validated_although_table_has_scan(queued_per_behaviour):
    queued_per_behaviour.rebuild(columns={"email": POLICY_TAG})
    assert get_results(queued_per_behaviour, "create") == ["ok"]
    queued_per_behaviour.bigquery.locations[PROJECT, "shop"] = "EU"
    queued_per_behaviour.configure('[regions]\nEU = "us-central1"')
    [check] = run_doctor(queued_per_behaviour, topic="create")
    assert (check["result"], "The table is in EU" in check["finding"]) == ("problem", True)
    assert [scan.id for scan in queued_per_behaviour.dataplex.scans] == [ORDERS.scan_id]


def test_scan_creation_and_patterns_are_unchecked_until_table_exists(queued):
    queued.configure('[[tables]]\nmatch = "*.Shop.orders"\nenabled = false')
    assert get_results(queued, "create") == get_results(queued, "slips") == ["unchecked"]
    queued.write()
    scope, warning = get_field(run_doctor(queued, "shop.orders", topic="slips"), "finding")
    assert ("that you named" in scope, "case-sensitive" in warning) == (True, True)


def test_other_scan_project_is_checked_with_its_queue(queued):
    regions = [ProjectRegion(PROJECT, "us-central1"), ProjectRegion("scans-2", "us-central1")]
    queued.environ |= queued.sandbox.tasks.create_run_queues(regions, per_second=1.92)
    queued.configure('[defaults]\nscan_project = "scans-2"')
    queued.rebuild()
    result = queued.run_cli("doctor", env={"PROFILER_RUNS_PER_MINUTE": "120"})
    assert result.exit_code == 0
    assert "runs-scans-2-us-central1 is running" in result.stdout
    assert "scans-2/us-central1 holds 1 of 1,000 scans; 1 are ours" in result.stdout
    assert "May manage scans (example-project, scans-2)" in result.stdout
    assert "Dataplex's service agent in scans-2 has its role" in result.stdout
    assert "in scans-2 lacks roles/bigquery.dataViewer in example-project" in result.stdout


def test_full_region_is_problem(queued):
    for index in range(1000):
        queued.dataplex.add_scan(
            PROJECT, "us-east1", f"s{index}", {"data": {}, "dataProfileSpec": {}}
        )
    [check] = run_doctor(queued, topic="regions")
    assert (check["result"], check["fixes"]) == ("problem", ["profiler prune --region=us-east1"])


@pytest.mark.slow
def test_region_with_100_scans_and_no_dedicated_queue_is_warning(queued):
    queued.environ |= queued.sandbox.tasks.create_run_queues(
        [ProjectRegion(PROJECT, "us-central1")]
    )
    for region, count in (("us-central1", 100), ("asia-northeast1", 100), ("europe-west1", 99)):
        add_scans(queued, count, region)
    [check] = [check for check in run_doctor(queued, topic="regions") if check["result"] != "ok"]
    assert check["finding"].startswith("asia-northeast1 has 100 scans of ours and no dedicated")
    assert check["fixes"][0].startswith("SCAN_REGIONS=asia-northeast1,us-central1 ./deploy.sh")


@pytest.mark.slow
def test_sample_of_800_tables_covers_narrow_rule_with_bounded_call_count(queued):
    add_scans(queued, 800)
    queued.write()
    queued.configure('[[tables]]\nmatch = "*.shop.*"\nexclude_columns = ["segmnet"]')
    scope, warning = get_field(run_doctor(queued, topic="slips"), "finding")
    assert ("a sample of 30 tables" in scope, 'Did you mean "segment"?' in warning) == (True, True)
    assert queued.count_calls().total() < 100
