"""The function's source, rules and build, and --function-only."""

import copy
import hashlib
import re
import sys

import pytest
import resource_names as names
from deploy_shell import REPOSITORY
from fake_gcloud.hierarchy import PROJECT
from resource_names import FULL_SETTINGS, FUNCTION_ACCOUNT, NAME, get_variables

BROKEN_BUILD = (
    "Container build failed and logs are available at "
    "[ https://console.cloud.google.com/cloud-build/builds;region=us-central1/1f?project=1 ]."
)


def compute_sha256(data):
    return hashlib.sha256(data).hexdigest()


def test_function_is_private_and_has_expected_variables(minimal):
    service = minimal.cloud.services[names.SERVICE]
    queues = f"projects/{PROJECT}/locations/us-central1/queues"
    assert service["set-env-vars"] == {
        "PROJECT_ID": PROJECT,
        "SA_DATAFORM": "dataform@example.com",
        "PROFILER_STATE_BUCKET": names.BUCKET,
        "LOG_EXECUTION_ID": "false",
        "PROFILER_STEP_QUEUE": f"{queues}/{NAME}-steps",
        "PROFILER_RUN_QUEUE": f"{queues}/{NAME}-runs",
        "PROFILER_URL": names.URL,
        "PROFILER_INVOKER": names.INVOKER,
        "PROFILER_CONFIG": "profiler.toml",
        "THREADS": "32",
        "PROFILER_PACED_REGIONS": f"{PROJECT}/us-central1,{PROJECT}/europe-west1",
        "PROFILER_RUNS_PER_MINUTE": "30",
        "PROFILER_SOURCE_SHA256": compute_source_digest(minimal.checkout),
        "PROFILER_RULES_SHA256": compute_sha256(service["files"]["profiler.toml"].encode()),
        "PROFILER_TRIGGER": "audit",
        "PROFILER_EVENTARC_TRIGGER": f"projects/{PROJECT}/locations/global/triggers/{NAME}",
        "PROFILER_SWEEP_JOB": f"projects/{PROJECT}/locations/us-central1/jobs/{NAME}-sweep",
    }
    assert "no-allow-unauthenticated" in service
    assert (service["ingress"], service["service-account"]) == ("internal", FUNCTION_ACCOUNT)
    assert (service["function"], service["base-image"]) == ("main", "python314")
    assert service["concurrency"] == "32"
    assert int(service["timeout"]) > 120


def compute_source_digest(root):
    files = (path.relative_to(root).as_posix() for path in (root / "profiler").rglob("*.py"))
    excluded = ("profiler/cli/", "profiler/sandbox/", "profiler/__main__.py")
    deployed = sorted(file for file in files if not file.startswith(excluded))
    lines = (f"{compute_sha256((root / file).read_bytes())}  {file}\n" for file in deployed)
    return compute_sha256("".join(lines).encode())


def test_source_digest_matches_python_implementation(shell):
    shell.use_real_package()
    script = shell.deploy("--dry-run", "--function-only", LC_ALL="en_US.UTF-8").stdout
    assert f"PROFILER_SOURCE_SHA256={compute_source_digest(REPOSITORY)};" in script


def test_source_is_staged_and_temp_directory_removed(minimal):
    files = minimal.cloud.services[names.SERVICE]["files"]
    top_level = {".gcloudignore", "main.py", "profiler.toml", "requirements.txt"}
    assert files.keys() == top_level | {"profiler/__init__.py", "profiler/permissions.csv"}
    assert files["profiler.toml"] == "# the checkout's profiler.toml\n"
    assert not list((minimal.directory / "tmp").iterdir())


def test_printed_exports_match_function_variables(shell, full):
    suffixes = "STATE_BUCKET STEP_QUEUE RUN_QUEUE URL INVOKER PACED_REGIONS RUNS_PER_MINUTE"
    keys = ("PROJECT_ID", "SA_DATAFORM", *(f"PROFILER_{name}" for name in suffixes.split()))
    expected = {name: get_variables(full.cloud)[name] for name in keys}
    assert expected["SA_DATAFORM"] == FULL_SETTINGS["SA_DATAFORM"].replace(" ", "")
    expected["PROFILER_CONFIG"] = str(full.checkout / "profiler.toml")
    report = 'profiler() { printf "%s\\n" "$*" ' + " ".join(f'"${name}"' for name in expected)
    run = shell.run_bash("-euc", f"{report}; }}\n{full.run.stdout}")
    assert run.stdout.splitlines() == [f"doctor --as {FUNCTION_ACCOUNT}", *expected.values()]


@pytest.mark.parametrize(
    ("name", "setting"), [("my * rules.toml", "my * rules.toml"), ("profiler.toml", None)]
)
def test_deploy_uploads_rules_file_resolved_like_cli(shell, minimal, name, setting):
    cloud = shell.copy_cloud(minimal)
    (shell.cwd / name).write_text("settle_seconds = 3\n")
    shell.deploy(PROFILER_CONFIG=setting)
    assert cloud.services[names.SERVICE]["files"]["profiler.toml"] == "settle_seconds = 3\n"


def test_failed_first_build_is_attempted_three_times(shell):
    shell.errors = {"run deploy": [f"{BROKEN_BUILD} PERMISSION_DENIED UNAVAILABLE"] * 99}
    run = shell.try_deploy()
    assert (run.status, run.sleep_seconds, len(shell.errors["run deploy"])) == (1, 180, 96)
    assert run.stderr.splitlines()[-2].endswith("/builds;region=us-central1/1f?project=1")


def test_first_build_succeeds_after_grants_propagate(shell, minimal):
    shell.errors = {"run deploy": [BROKEN_BUILD] * 2}
    shell.deploy()
    assert shell.cloud == minimal.cloud


def test_function_only_makes_no_iam_call(shell, full):
    cloud = shell.copy_cloud(full)
    (shell.checkout / "profiler.toml").write_text("settle_seconds = 3\n")
    (shell.checkout / "profiler/new.py").write_text("NEW = True\n")
    run = shell.deploy("--function-only", **FULL_SETTINGS)
    assert [call[:2] for call in run.mutations] == [("run", "deploy"), ("run", "services")]
    # gcloud would edit the service's policy for --no-allow-unauthenticated.
    assert not [call for call in run.calls if re.search(r"^iam|iam-policy|unauth", " ".join(call))]

    function_only = copy.deepcopy(cloud)
    shell.deploy(**FULL_SETTINGS)
    assert function_only == cloud != full.cloud


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in FULL_SETTINGS if name != "TRIGGER"])
def test_function_only_rejects_changed_setting(shell, full, name):
    shell.copy_cloud(full)
    other = {"SA_DATAFORM": "a@example.com", "DATASETS": PROJECT}.get(name)
    run = shell.try_deploy("--function-only", **FULL_SETTINGS | {name: other})
    assert (run.status, run.mutations) == (1, [])
    assert "deploy without --function-only" in run.stderr


def test_function_only_rejects_first_deploy_new_trigger_and_new_permissions(shell, minimal):
    assert "There is no function" in shell.try_deploy("--function-only").stderr
    cloud = shell.copy_cloud(minimal)
    assert "differ from" in shell.try_deploy("--function-only", TRIGGER="sink").stderr
    with (shell.checkout / "profiler/permissions.csv").open("a") as file:
        file.write("function,tables,bigquery.tables.list,datasets,always,list,roles/viewer\n")
    assert "differ from" in shell.try_deploy("--function-only").stderr
    assert cloud == minimal.cloud


def deploy_rules(shell, rules, *arguments, **settings):
    shell.use_real_package()
    (shell.cwd / "profiler.toml").write_text(rules)
    return shell.try_deploy(*arguments, **{"PYTHON": sys.executable} | settings)


@pytest.mark.parametrize("arguments", [[], ["--dry-run"], ["--function-only"]])
def test_invalid_rules_fail_before_gcloud_call(shell, arguments):
    run = deploy_rules(shell, "[defaults]\nmax_scan_gib = 0", *arguments)
    assert (run.status, run.calls) == (1, [])
    assert "max_scan_gib: expected a number above 0" in run.stderr


@pytest.mark.parametrize("python", [None, "/no/such/python"])
def test_missing_python_skips_rules_check_with_warning(shell, python):
    run = deploy_rules(shell, "not even TOML", "--dry-run", PYTHON=python)
    assert (run.status, "were NOT checked" in run.stdout) == (0, True)


def test_rules_scan_project_must_be_in_scan_projects(shell):
    rules = '[[tables]]\nmatch = "*.big.*"\nscan_project = "scans-project"'
    run = deploy_rules(shell, rules)
    assert (run.status, run.calls) == (1, [])
    assert "scan_project names scans-project, which SCAN_PROJECTS lacks" in run.stderr
    run = shell.deploy("--dry-run", PYTHON=sys.executable, SCAN_PROJECTS="scans-project")
    assert "# Checked the rules" in run.stdout


def test_rules_needing_unset_settings_print_warnings(shell):
    rules = '[regions]\nUS="us-east4"\n[defaults]\nexport_table="jobs-project.p.t"\ncatalog=true'
    notes = ("us-east4. Add it to SCAN_REGIONS", "EXPORT_DATASETS", "CATALOG_PUBLISHING=true")
    run = deploy_rules(shell, rules, "--dry-run")
    assert (run.status, [note for note in notes if note not in run.stdout]) == (0, [])
    settings = FULL_SETTINGS | {"SCAN_REGIONS": "us-east4"}
    assert "# The rules" not in shell.deploy("--dry-run", PYTHON=sys.executable, **settings).stdout
