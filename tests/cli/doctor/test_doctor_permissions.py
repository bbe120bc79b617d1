import shlex

import pytest
from cli.doctor.deployed_harness import ACCOUNT, BUCKET, SINK, get_field, run_doctor
from google.auth.credentials import AnonymousCredentials

from profiler.cli.calls.admin import impersonate_account
from profiler.cli.doctor.permissions import find_grants, list_grants
from profiler.clients import CloudClients
from profiler.model.names import TableName
from profiler.sandbox import PROJECT

EXPORT_TABLE = TableName("reports", "meta", "profiles")
EXPORT_RULES = f'[defaults]\nexport_table = "{EXPORT_TABLE}"\n'


@pytest.mark.parametrize(
    ("permission", "resource", "role"),
    [
        ("bigquery.tables.getData", f"projects add-iam-policy-binding {PROJECT}", "dataViewer"),
        ("storage.objects.delete", f"buckets add-iam-policy-binding gs://{BUCKET}", "objectUser"),
        ("cloudtasks.tasks.create", "queues add-iam-policy-binding dataform-", "enqueuer"),
        ("iam.serviceAccounts.actAs", "accounts add-iam-policy-binding dataform-", "AccountUser"),
    ],
)
def test_caller_is_advised_predefined_role_on_resource(deployed, permission, resource, role):
    deployed.sandbox.denied.add(permission)
    notice, check, *_ = run_doctor(deployed, account="ci@example.com")
    assert (notice["result"], f"--as {ACCOUNT}" in notice["finding"]) == ("unchecked", True)
    assert check["finding"].startswith(f"Lacks {permission} on ")
    [fix] = check["fixes"]
    assert all(part in fix for part in (resource, role, "--member=serviceAccount:ci@example.com"))


def test_every_grant_is_tested_only_if_rules_need_it(deployed):
    grants = list_grants("function")

    def find_missing():
        findings = get_field(run_doctor(deployed, topic="permissions"), "finding")
        return {grant.permission for grant in find_grants(" ".join(findings))}

    deployed.write(EXPORT_TABLE)
    deployed.sandbox.denied |= {grant.permission for grant in grants}
    defaults = [g for g in grants if g.when == "always" and g.on != "export-datasets"]
    assert find_missing() == {grant.permission for grant in defaults}
    deployed.configure(EXPORT_RULES + "catalog = true")
    assert find_missing() == {grant.permission for grant in grants} - {"bigquery.tables.create"}


@pytest.mark.parametrize(
    ("permission", "setting"),
    [
        ("bigquery.tables.update", "DATASETS=${DATASETS:-example-project},reports.meta"),
        (
            "bigquery.tables.updateData",
            "EXPORT_DATASETS=${EXPORT_DATASETS:+$EXPORT_DATASETS,}reports.meta",
        ),
        ("dataplex.entries.update", "CATALOG_PUBLISHING=true"),
    ],
)
def test_function_account_is_advised_deploy_setting(deployed, permission, setting):
    deployed.write(EXPORT_TABLE)
    deployed.deploy(EXPORT_RULES + "catalog = true")
    deployed.sandbox.denied.add(permission)
    [check] = [c for c in run_doctor(deployed, str(EXPORT_TABLE)) if c["result"] == "problem"]
    assert shlex.split(check["fixes"][0])[:2] == [setting, "./deploy.sh"]


def test_missing_export_table_is_unchecked(deployed):
    deployed.deploy(EXPORT_RULES)
    check = run_doctor(deployed)[0]
    assert (check["result"], str(EXPORT_TABLE) in check["finding"]) == ("unchecked", True)


@pytest.mark.parametrize("deployed", ["sink"], indirect=True)
def test_job_permission_is_tested_on_each_sink_parent(deployed):
    sinks = ["projects/builds/sinks/dataform-profiler", "folders/42/sinks/dataform-profiler"]
    deployed.resources |= dict.fromkeys(sinks, deployed.resources[SINK])
    deployed.set_variables(PROFILER_SINKS=",".join(sinks))
    deployed.sandbox.denied.add("bigquery.jobs.get")
    expected = [f"Lacks bigquery.jobs.get on {parent}." for parent in ("builds", "folders/42")]
    assert get_field(run_doctor(deployed), "finding") == expected


def test_as_option_impersonates_and_rejects_invalid_address(queued):
    cloud = CloudClients(PROJECT)
    cloud.credentials = AnonymousCredentials()
    assert impersonate_account(cloud, ACCOUNT).credentials.service_account_email == ACCOUNT
    result = queued.run_cli("doctor", "--as", "a@b/../c")
    assert (result.exit_code, queued.count_calls()) == (2, {})
    assert "expected a service account's address" in result.stderr
