"""The grants that deploy.sh derives from permissions.csv."""

import csv

import pytest
import resource_names as names
from deploy_shell import REPOSITORY
from fake_gcloud.hierarchy import FOLDER, PROJECT, get_agent_email
from fake_gcloud.iam import Grant
from resource_names import FUNCTION_ACCOUNT, NAME, get_role_name

STATE_PERMISSIONS = {f"storage.objects.{it}" for it in ("get", "list", "create", "delete")}
PROJECT_ROLES = ("scans", "tables", "rows", "jobs", "scripts")
BUCKETS = " || ".join(
    f'resource.name.startsWith("projects/_/buckets/{prefix}")'
    for prefix in ("run-sources-", "gcf-v2-sources-", "gcf-v2-uploads-")
)


def build_dataset_condition(project, dataset):
    name = f"projects/{project}/datasets/{dataset}"
    return f'resource.name == "{name}" || resource.name.startsWith("{name}/")'


def exclude_queue_grants(cloud):
    return {grant for grant in cloud.grants if not grant.resource.startswith("queues/")}


def test_default_grants_are_minimal(minimal):
    queues = [f"queues/{name}" for _, name in (names.STEPS, names.RUNS, *names.REGIONAL_RUNS)]
    assert minimal.cloud.grants == {
        *(Grant(PROJECT, FUNCTION_ACCOUNT, get_role_name(name)) for name in PROJECT_ROLES),
        Grant(f"gs://{names.BUCKET}", FUNCTION_ACCOUNT, get_role_name("state")),
        *(Grant(queue, FUNCTION_ACCOUNT, "roles/cloudtasks.enqueuer") for queue in queues),
        Grant(names.INVOKER, FUNCTION_ACCOUNT, "roles/iam.serviceAccountUser"),
        Grant(names.INVOKER, names.PUBSUB, "roles/iam.serviceAccountTokenCreator"),
        Grant(PROJECT, names.INVOKER, "roles/eventarc.eventReceiver"),
        Grant(f"services/{NAME}", names.INVOKER, "roles/run.invoker"),
        Grant(PROJECT, names.BUILDER, "roles/logging.logWriter"),
        Grant(PROJECT, names.BUILDER, "roles/artifactregistry.writer"),
        Grant(PROJECT, names.BUILDER, "roles/storage.objectViewer", NAME, BUCKETS),
        *names.AGENT_ROLES,
    }
    assert {it for role in minimal.cloud.roles.values() for it in role["permissions"]} == {
        *(f"dataplex.datascans.{it}" for it in ("cancel", "create", "get", "getData", "list")),
        *(f"dataplex.{it}" for it in ("datascans.run", "datascans.update", "operations.get")),
        *("dataplex.locations.list", "bigquery.rowAccessPolicies.list"),
        *(f"bigquery.tables.{it}" for it in ("get", "getData", "update")),
        *(f"bigquery.jobs.{it}" for it in ("get", "create")),
        *STATE_PERMISSIONS,
    }
    assert minimal.cloud.roles[get_role_name("state")]["permissions"] == STATE_PERMISSIONS


def test_optional_settings_add_only_scoped_grants(minimal, full):
    sales = build_dataset_condition(PROJECT, "sales")
    exports = {it: build_dataset_condition(it, "profiles") for it in (PROJECT, "audit-project")}
    marts = 'resource.name.startsWith("projects/data-project/datasets/mart_")'
    viewer, editor = "roles/bigquery.dataViewer", "roles/bigquery.dataEditor"
    title = f"{NAME}.{PROJECT}"
    before, after = exclude_queue_grants(minimal.cloud), exclude_queue_grants(full.cloud)

    def build_grants(project, role_names, expression=None):
        condition = (NAME, expression) if expression else ()
        roles = (get_role_name(name, project) for name in role_names.split())
        return (Grant(project, FUNCTION_ACCOUNT, role, *condition) for role in roles)

    assert before - after == {*build_grants(PROJECT, "tables rows")}
    assert after - before == {
        *build_grants(PROJECT, "tables rows", sales),
        *build_grants(PROJECT, "catalog"),
        *build_grants("data-project", "tables rows", marts),
        *build_grants("data-project", "catalog"),
        *build_grants(PROJECT, "export", exports[PROJECT]),
        *build_grants("audit-project", "export", exports["audit-project"]),
        Grant("data-project", names.DATAPLEX, viewer, NAME, marts),
        Grant("audit-project", names.DATAPLEX, editor, NAME, exports["audit-project"]),
        *build_grants("scans-project", "scans jobs"),
        names.SCANS_AGENT_ROLE,
        Grant(PROJECT, names.SCANS_DATAPLEX, viewer, title, sales),
        Grant("data-project", names.SCANS_DATAPLEX, viewer, title, marts),
        *(Grant(parent, names.SCANS_DATAPLEX, editor, title, it) for parent, it in exports.items()),
        *build_grants("more-jobs", "scripts"),
        Grant(FOLDER, FUNCTION_ACCOUNT, "roles/bigquery.resourceViewer"),
        *(
            Grant(names.TOPIC, get_agent_email("logging", parent), "roles/pubsub.publisher")
            for parent in (PROJECT, "more-jobs", FOLDER)
        ),
    }


def test_scan_project_gets_apis_and_default_dataset_access(shell, minimal):
    cloud = shell.copy_cloud(minimal)
    shell.deploy(SCAN_PROJECTS=f"scans-project,{PROJECT}")
    assert cloud.apis - minimal.cloud.apis == {
        ("scans-project", f"{api}.googleapis.com") for api in ("bigquery", "dataplex")
    }
    [reads] = [
        it for it in cloud.grants if (it.resource, it.account) == (PROJECT, names.SCANS_DATAPLEX)
    ]
    assert reads.expression == f'resource.name.startsWith("projects/{PROJECT}/datasets/")'


@pytest.mark.slow
def test_datasets_can_be_replaced_at_condition_limit(shell, minimal):
    cloud = shell.copy_cloud(minimal)
    for prefix in "ab":
        shell.deploy(DATASETS=",".join(f"{PROJECT}.{prefix}{n}" for n in range(20)))
    conditions = {it.expression for it in cloud.grants if it.role == get_role_name("tables")}
    assert conditions == {build_dataset_condition(PROJECT, f"b{n}") for n in range(20)}


def test_upgrade_adds_new_grants_and_revokes_obsolete_ones(shell, minimal):
    cloud = shell.copy_cloud(minimal)
    new_roles = [*map(get_role_name, ("rows", "jobs", "state")), "roles/eventarc.serviceAgent"]
    viewer = Grant(f"queues/{names.RUNS[1]}", FUNCTION_ACCOUNT, "roles/cloudtasks.viewer")
    cloud.grants = {
        it for it in cloud.grants if it.account != names.BUILDER and it.role not in new_roles
    }
    cloud.grants |= {viewer, Grant(PROJECT, names.BUILDER, "roles/run.builder")}
    del cloud.roles[get_role_name("state")], cloud.buckets[f"gs://{names.BUCKET}"]
    cloud.roles[get_role_name("tables")]["permissions"].remove("bigquery.rowAccessPolicies.list")
    cloud.services[names.SERVICE]["labels"] = {"managed-by": NAME}
    assert "has no state bucket" in shell.try_deploy("--function-only").stderr

    shell.errors = {"run deploy": ["INTERNAL"]}
    assert shell.try_deploy().status == 1
    assert viewer in cloud.grants  # the old revision still serves
    shell.deploy(QUALITY_SCANS="true")  # an obsolete setting is ignored
    assert cloud == minimal.cloud


def test_every_csv_row_is_granted_by_full_settings(full):
    text = (REPOSITORY / "profiler/permissions.csv").read_text()
    assert '"' not in text  # bash splits at every comma
    granted_roles = {grant.role for grant in full.cloud.grants}
    for row in csv.DictReader(text.splitlines()):
        assert (len(row), all(row.values())) == (7, True), row
        role = row["role"]
        if not role.startswith("roles/"):
            role = get_role_name(role)
            assert row["permission"] in full.cloud.roles[role]["permissions"], row
        assert role in granted_roles, row
