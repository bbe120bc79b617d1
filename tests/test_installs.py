"""The product as others get it: the function's upload, a wheel, and a git URL."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from profiler.sandbox import Sandbox
from profiler.sandbox.local_function import create_child_environ, post_entry, serve_function

from harness import ORDERS, Harness, build_published_labels, build_query

pytestmark = pytest.mark.installs

ROOT = Path(__file__).parents[1]
UV = Path(sys.executable).with_name("uv")


def run_process(*command, cwd, check=True, env=os.environ):
    # PYTHONPATH could make an installation import the checkout.
    env = {name: value for name, value in env.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert not check or result.returncode == 0, result.stderr
    return result


def create_virtualenv(directory, *requirements):
    run_process(UV, "venv", "--python", sys.executable, "env", cwd=directory)
    run_process(UV, "pip", "install", "--python", "env", *requirements, cwd=directory)
    return directory / "env/bin"


def assert_writes_report(profiler, directory):
    with Harness() as harness:
        harness.rebuild()
        environ = create_child_environ(harness.sandbox.url)
        run_process(profiler, "report", "--output", "orders.html", cwd=directory, env=environ)
    assert ">shop.orders</a>" in (directory / "orders.html").read_text(encoding="utf-8")


def test_upload_runs_with_only_requirements_txt(tmp_path):
    # .gcloudignore has gitignore's syntax, so git can say what it selects.
    run_process("git", "init", "--bare", "empty", cwd=tmp_path)
    listing = ["ls-files", "--others", "--exclude-from=.gcloudignore"]
    files = run_process(
        "git", f"--git-dir={tmp_path}/empty", "--work-tree=.", *listing, cwd=ROOT
    ).stdout.split()
    assert {file.partition("/")[0] for file in files} == {
        "main.py",
        "profiler",
        "profiler.toml",
        "requirements.txt",
    }
    assert not [file for file in files if "/cli/" in file or "/sandbox/" in file]
    upload = tmp_path / "upload"
    for file in files:
        (upload / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / file, upload / file)
    (upload / "profiler.toml").write_text(
        "settle_seconds = 0\ntag_wait_seconds = 0\npoll_seconds = 0.1"
    )
    python = create_virtualenv(tmp_path, "--no-deps", "-r", upload / "requirements.txt") / "python"

    with (
        Sandbox() as sandbox,
        serve_function(
            sandbox.url, queued=True, source_directory=upload, python=str(python)
        ) as function,
    ):
        assert post_entry(function.url, sandbox.bigquery.rebuild(ORDERS, build_query())[-2]) == 200
        assert function.read_log_entry()["message"] == "bucket created"
        assert function.read_log_entry()["outcome"] == "profiled"
        assert sandbox.bigquery.tables[ORDERS].labels == build_published_labels()


def test_wheel_names_each_missing_extra_and_writes_the_report(tmp_path):
    run_process(UV, "build", "--wheel", "--out-dir", tmp_path, cwd=ROOT)
    [wheel] = tmp_path.glob("*.whl")
    profiler = create_virtualenv(tmp_path, wheel) / "profiler"
    for command, extra in (("--help", "cli"), ("demo", "sandbox")):
        result = run_process(profiler, command, cwd=tmp_path, check=False)
        assert (result.returncode, f"needs the {extra} extra" in result.stderr) == (2, True)
        run_process(UV, "pip", "install", "--python", "env", f"{wheel}[{extra}]", cwd=tmp_path)
    assert "100 times larger" in run_process(profiler, "demo", cwd=tmp_path).stdout
    assert_writes_report(profiler, tmp_path)


def test_git_install_runs_the_demo_and_writes_the_report(tmp_path):
    profiler = (
        create_virtualenv(tmp_path, f"dataform-profiler[sandbox] @ git+{ROOT.as_uri()}")
        / "profiler"
    )
    assert "100 times larger" in run_process(profiler, "demo", cwd=tmp_path).stdout
    assert_writes_report(profiler, tmp_path)
