"""Evaluates the Terraform module without Terraform.

tfparse runs HashiCorp's own HCL library, so loops, functions and files give their real values. It
runs no provider: computed attributes, such as a project's number, are injected into a copy.
"""

import importlib
import json
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from deploy_shell import REPOSITORY
from fake_gcloud.hierarchy import PARENTS, PROJECT_NUMBERS, get_agent_email
from resource_names import BUCKET, NAME

MODULE = "deploy/terraform"
WRITERS = {parent: f"serviceAccount:{get_agent_email('logging', parent)}" for parent in PARENTS}
BUCKETS = [{"name": "x", "labels": {}}, {"name": BUCKET, "labels": {"managed-by": NAME}}]
COMPUTED_ATTRIBUTES = {
    'data "google_storage_buckets" "existing" {': f"buckets = {json.dumps(BUCKETS)}",
    'data "google_project" "scans" {': f"number = {json.dumps(PROJECT_NUMBERS)}[each.key]",
    'resource "google_logging_project_sink" "sink" {': (
        writer := f"writer_identity = {json.dumps(WRITERS)}[each.key]"
    ),
    'resource "google_logging_folder_sink" "sink" {': writer,
}
DYNAMIC = re.compile(
    r'^( +)dynamic "(\w+)" \{\s+for_each = ([^\n]+)\s+content (\{.*?)^\1\}',
    re.MULTILINE | re.DOTALL,
)


@dataclass
class Block:
    mode: str  # resource, data or variable
    type: str
    address: str
    body: dict


def install_tools(directory):
    uv = Path(sys.executable).with_name("uv")
    options = ["--quiet", "--no-deps", "--python", sys.executable, "--target", directory]
    subprocess.run(
        [uv, "pip", "install", *options, "--group", "terraform"], cwd=REPOSITORY, check=True
    )
    sys.path.append(str(directory))
    importlib.invalidate_caches()


def copy_product(directory):
    ignore = shutil.ignore_patterns("__pycache__", ".terraform")
    for name in ("deploy", "profiler"):
        shutil.copytree(REPOSITORY / name, directory / name, ignore=ignore)
    for name in ("main.py", "requirements.txt", "profiler.toml"):
        shutil.copy(REPOSITORY / name, directory)


def prepare_copy(directory):
    """Rewrites a copy for tfparse, and returns the module's original text."""
    original = "\n".join(path.read_text() for path in sorted((directory / MODULE).glob("*.tf")))
    for path in (directory / MODULE).glob("*.tf"):
        # tfparse would print each dependency in full.
        text = re.sub(r"depends_on *= \[[^]]*]", "", path.read_text())
        text = DYNAMIC.sub(convert_dynamic_block, text)
        for opening, attribute in COMPUTED_ATTRIBUTES.items():
            text = text.replace(opening, f"{opening}\n{attribute}")
        path.write_text(text)
    return original


def convert_dynamic_block(dynamic):
    """tfparse drops some dynamic blocks silently, so each becomes a list of objects."""
    _, name, items, content = dynamic.groups()
    content = re.sub(r"(?m)^( +\w+) \{$", r"\1 = {", content)
    pairs = f"[for k, v in {items} : {{ key = k, value = v }}]"
    return f"dynamic_{name} = [for {name} in {pairs} : {content}]"


def evaluate(directory, arguments, source=MODULE):
    """Returns the evaluated blocks of a module call, one for each instance."""
    lines = "".join(f"{name} = {json.dumps(value)}\n" for name, value in arguments.items())
    (directory / "main.tf").write_text(f'module "it" {{\nsource = "./{source}"\n{lines}}}\n')
    parsed = importlib.import_module("tfparse").load_from_path(directory, stop_on_hcl_error=True)
    return [
        Block(
            block["__tfmeta"].get("type", kind),
            kind,
            block["__tfmeta"]["path"],
            normalize_block(block),
        )
        for kind, blocks in parsed.items()
        for block in blocks
    ]


def normalize_block(value):
    """Removes tfparse's metadata, and converts the loops back into blocks."""
    if isinstance(value, list):
        return [normalize_block(item) for item in value]
    if not isinstance(value, dict) or "__tfmeta" not in value:
        return value
    block = {
        key: normalize_block(item) for key, item in value.items() if key not in ("__tfmeta", "id")
    }
    for key in [key for key in block if key.startswith("dynamic_")]:
        if (items := block.pop(key)) != []:
            is_single = isinstance(items, list) and len(items) == 1
            block[key.removeprefix("dynamic_")] = items[0] if is_single else items
    return block


def convert_to_variables(settings):
    """Returns the module's variables for settings of deploy.sh."""
    lists = ("SA_DATAFORM", "DATASETS", "NOTIFICATION_CHANNEL", "_PROJECTS", "_FOLDERS", "_REGIONS")

    def parse_value(name, text):
        if name.endswith(lists):
            return [item.strip() for item in text.split(",")]
        return json.loads(text) if text.isdigit() or text in ("true", "false") else text

    return {
        name.lower().replace("profiler_state", "state"): parse_value(name, text)
        for name, text in settings.items()
    }
