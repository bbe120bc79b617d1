"""The manual's links resolve, its examples are valid, and its local commands run."""

import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click
import pytest

from profiler.cli import cli
from profiler.config.rules import Options, Rule
from profiler.config.rules_file import read_rules
from profiler.model.names import TableName
from profiler.sandbox import PROJECT
from profiler.sandbox.local_function import create_child_environ, serve_function

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/*.md")]
# A block with one of these needs Google Cloud or another product, or is run by `.ci/run` itself.
NONLOCAL_BLOCK = re.compile(r"deploy\.sh|terraform |gcloud (tasks|services)|dbt |make |doctor ")
NONLOCAL_LINE = re.compile(r"^(gcloud|pip) .*\n", re.MULTILINE)
FAST_RULES = "settle_seconds = 0\ntag_wait_seconds = 0\npoll_seconds = 0.1\n"


def get_page_name(page):
    return str(page.relative_to(ROOT))


def read_prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def read_blocks(page, language):
    text = page.read_text(encoding="utf-8").replace("\\\n", "")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def list_anchors(page):
    headings = re.findall(r"^#+ (.+)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def list_local_blocks(page):
    blocks = (block for block in read_blocks(page, "sh") if not NONLOCAL_BLOCK.search(block))
    scripts = (NONLOCAL_LINE.sub("", block) for block in blocks)
    return [script for script in scripts if re.search("^profiler ", script, re.MULTILINE)]


@pytest.mark.parametrize("page", PAGES, ids=get_page_name)
def test_links_resolve_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", read_prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in list_anchors(target), f"{path}#{anchor}"


@pytest.mark.parametrize("key", [*Options.__struct_fields__, *Rule.__struct_fields__])
def test_each_rule_key_is_documented(key):
    assert f"`{key}`" in read_prose(ROOT / "docs/configuration.md")
    assert key in (ROOT / "profiler.toml").read_text(encoding="utf-8")


def test_each_command_is_in_the_table_of_commands():
    table = read_prose(ROOT / "docs/cli.md").partition("\n## ")[0]
    assert [name for name in cli.list_commands(None) if f"`{name}`" not in table] == []


def test_quoted_commands_use_only_existing_options():
    text = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
    command_lines = re.findall(r"(?:^|`|\| )profiler ([a-z][^`|>#&;\n]*)", text, re.MULTILINE)
    assert len(command_lines) > 50
    for command_line in command_lines:
        command, arguments = cli, shlex.split(command_line)
        while isinstance(command, click.Group) and arguments:
            command = command.get_command(None, arguments.pop(0))
            assert command, command_line
        options = {option for parameter in command.params for option in parameter.opts}
        used = {argument.partition("=")[0] for argument in arguments if argument.startswith("--")}
        assert used <= options, command_line


@pytest.mark.parametrize(
    ("dataset", "is_enabled", "is_compared", "min_interval_minutes"),
    [
        ("shop", True, True, 0),
        ("shop_devices", True, True, 0),
        ("events", True, True, 360),
        ("shop_dev", False, True, 0),
        ("shop_ci_42", True, False, 0),
    ],
)
def test_recommended_rules_match_dataform_suffixes(
    tmp_path, dataset, is_enabled, is_compared, min_interval_minutes
):
    path = tmp_path / "profiler.toml"
    path.write_text(read_blocks(ROOT / "docs/configuration.md", "toml")[0], encoding="utf-8")
    rule = read_rules(path).get_rule(TableName(PROJECT, dataset, "orders"))
    assert (rule.enabled, rule.compare) == (is_enabled, is_compared)
    assert rule.min_interval_minutes == min_interval_minutes


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def run_script(script, directory, environ):
    """Run `script` in bash, and end any process that it leaves in the background."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{environ['PATH']}"
    result = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", f"trap 'jobs -p | xargs -r kill' EXIT\n{script}"],
        cwd=directory,
        env=environ | {"PATH": path},
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert result.returncode == 0, f"{script}\n{result.stdout}\n{result.stderr}"
    return result.stdout


@contextmanager
def serve_sandbox():
    command = [sys.executable, "-m", "profiler", "sandbox", "--port=0", "--job-seconds=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            export_line = next(line for line in process.stdout if "PROFILER_ENDPOINT" in line)
            yield export_line.partition("=")[2].strip()
        finally:
            process.terminate()


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if list_local_blocks(page)], ids=get_page_name
)
def test_local_commands_run(page, tmp_path):
    """Only the README's commands get the files of a checkout."""
    (tmp_path / "people.csv").write_text("id,email\n1,a@example.com\n2,b@example.com\n")
    (tmp_path / "fast.toml").write_text(FAST_RULES)
    shutil.copy(ROOT / "examples/events/rebuild.json", tmp_path / "entries.json")
    if page.name == "README.md":
        shutil.copytree(ROOT / "examples/events", tmp_path / "examples/events")
        for name in ("main.py", "profiler.toml"):
            shutil.copy(ROOT / name, tmp_path)
    tomorrow = f"{datetime.now(UTC) + timedelta(days=1):%Y-%m-%d}"
    with serve_sandbox() as url, serve_function(url, queued=False, rules=FAST_RULES) as function:
        environ = create_child_environ(url)
        configured = environ | {"PROFILER_CONFIG": "fast.toml"}
        setup = """
            for table in shop.guests shop_ci_42.guests shop_dev.orders; do
              profiler sandbox load $table people.csv
            done
            profiler sync shop shop_dev --yes"""
        run_script(setup, tmp_path, configured)
        for block in list_local_blocks(page):
            script = re.sub(r"\d{4}-\d\d-\d\d", tomorrow, block).replace("my-project", PROJECT)
            starts_servers = "functions-framework" in script
            if starts_servers:
                port = find_free_port()
                script = script.replace("sandbox &", f"sandbox --port={port} &")
                script = script.replace("8085", str(port)).replace("8080", str(find_free_port()))
            script = script.replace("http://127.0.0.1:8080", function.url)
            has_rules = page.name == "README.md" or re.search("--defaults|--config", script)
            output = run_script(script, tmp_path, environ if has_rules else configured)
            assert not starts_servers or '"outcome": "profiled"' in output
