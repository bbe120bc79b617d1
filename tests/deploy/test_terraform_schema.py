"""The Terraform module is valid for its providers, and rejects invalid variables."""

import re

import pytest
from deploy_shell import REPOSITORY, REQUIRED_SETTINGS
from resource_names import BUCKET, FULL_SETTINGS, INVALID_SETTINGS
from terraform_module import MODULE, convert_to_variables, copy_product, evaluate, prepare_copy
from terraform_schema import PROVIDERS, check_blocks, read_package

pytestmark = [pytest.mark.installs, pytest.mark.usefixtures("terraform_tools")]

COMPUTED_NAMES = {"buckets", "number", "writer_identity"}
FULL = convert_to_variables(REQUIRED_SETTINGS | FULL_SETTINGS)


@pytest.fixture
def product(tmp_path):
    copy_product(tmp_path)
    return tmp_path


def test_every_resource_matches_provider_schema(product):
    text = prepare_copy(product)
    blocks = [*evaluate(product, convert_to_variables(REQUIRED_SETTINGS)), *evaluate(product, FULL)]
    assert list(check_blocks(blocks, text, COMPUTED_NAMES)) == []
    checked = {re.sub(r"^module\.it\.(data\.)?|\[.*", "", block.address) for block in blocks}
    declared = re.findall(r'(?m)^(?:resource|data) "(\w+)" "(\w+)"', text)
    assert {".".join(names) for names in declared} <= checked


def test_example_matches_schema_and_module(product):
    prepare_copy(product)
    text = (product / MODULE / "example/main.tf").read_text()
    arguments = {"project_id": REQUIRED_SETTINGS["PROJECT_ID"], "alert_email": "team@example.com"}
    blocks = evaluate(product, arguments, source=f"{MODULE}/example")
    own = [block for block in blocks if "module.profiler." not in block.address]
    assert list(check_blocks(own, text, COMPUTED_NAMES)) == []

    def list_names(mode):
        prefix = f"module.it.module.profiler.{mode}."
        return {it.address.removeprefix(prefix) for it in blocks if it.address.startswith(prefix)}

    [call] = [block for block in own if block.address.endswith("module.profiler")]
    required = set(convert_to_variables(REQUIRED_SETTINGS))
    assert required <= call.body.keys() - {"source"} <= list_names("variable")
    assert set(re.findall(r"module\.profiler\.(\w+)", text)) <= list_names("output")


@pytest.mark.parametrize("provider", PROVIDERS)
def test_schema_version_satisfies_module_constraint(provider):
    versions = (REPOSITORY / MODULE / "versions.tf").read_text()
    minimum = re.search(rf'"hashicorp/{provider}"\s+version = "~> (\d+)\.(\d+)"', versions)
    major, minor, _ = read_package(provider)[0].split(".")
    assert (major, int(minor) >= int(minimum[2])) == (minimum[1], True)


@pytest.mark.parametrize(
    ("file", "original", "replacement", "expected_error"),
    [
        ("queues.tf", "max_doublings ", "max_doubling ", "max_doubling: no such argument"),
        ("queues.tf", "= 100\n", '= "many"\n', "'many' is not a number"),
        ("events.tf", "topic = transport", "name = transport", "pubsub.name: no such argument"),
        ("events.tf", 'uri         = "${local.url}/"', "", "http_target: uri is missing"),
        ("events.tf", "base64encode(", "base64_encode(", "body: None is not a string"),
        ("events.tf", "[folder].writer_identity", "[folder].writer", "has no attribute writer"),
        ("events.tf", "pubsub_topic.topic]", "pubsub_topic.it]", "it is not declared"),
        ("function.tf", "var.base_image", "var.image", "var.image is not declared"),
        ("main.tf", "provider   = google-beta", "", "google has no such type"),
    ],
)
def test_schema_check_detects_injected_error(product, file, original, replacement, expected_error):
    path = product / MODULE / file
    path.write_text(path.read_text().replace(original, replacement))
    text = prepare_copy(product)
    assert expected_error in "\n".join(check_blocks(evaluate(product, FULL), text, COMPUTED_NAMES))


def list_invalid_variables(product, arguments):
    names = set()
    for block in evaluate(product, arguments):
        checks = block.body.get("validation", []) if block.mode == "variable" else []
        for check in checks if isinstance(checks, list) else [checks]:
            assert isinstance(check["condition"], bool), block.address
            if not check["condition"]:
                names.add(block.address.rpartition(".")[2])
    return names


def test_variable_validation_rejects_only_invalid_values(product):
    prepare_copy(product)
    minimal = convert_to_variables(REQUIRED_SETTINGS)
    invalid = convert_to_variables({name: values[0] for name, values in INVALID_SETTINGS.items()})
    for arguments, expected in (
        (minimal, set()),
        (FULL, set()),
        (invalid, set(invalid)),
        (minimal | {"datasets": []}, {"datasets"}),
        (minimal | {"job_folders": ["77"]}, {"datasets", "trigger"}),
    ):
        assert list_invalid_variables(product, arguments) == expected


@pytest.mark.parametrize(("name", "is_allowed"), [(BUCKET, True), ("team-state", False)])
def test_state_bucket_precondition_rejects_second_bucket(product, name, is_allowed):
    prepare_copy(product)
    blocks = evaluate(product, FULL | {"state_bucket": name})
    [bucket] = [it.body for it in blocks if it.address.endswith("bucket.state")]
    assert bucket["lifecycle"]["precondition"]["condition"] is is_allowed
