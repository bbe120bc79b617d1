"""Runs deploy.sh against the fake gcloud, in a minimal checkout."""

import copy
import io
import os
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from fake_gcloud import READ_VERBS, FakeCloud
from fake_gcloud.hierarchy import PROJECT
from fake_gcloud.parsing import GcloudError

REPOSITORY = Path(__file__).parents[2]
# Set DEPLOY_BASH to try another bash, such as macOS's /bin/bash.
BASH = shutil.which(os.environ.get("DEPLOY_BASH", "bash"))
# The only programs on PATH, so that an installed gcloud cannot be called.
TOOLS = ("awk", "cat", "cp", "dirname", "find", "mkdir", "mktemp", "rm", "sort", "tee")
HASHER = "sha256sum" if shutil.which("sha256sum") else "shasum"
REQUIRED_SETTINGS = {
    "PROJECT_ID": PROJECT,
    "LOCATION": "us-central1",
    "SA_DATAFORM": "dataform@example.com",
}

# Shell functions that forward to the test process: a Python start per call would take minutes.
STUBS = r"""
forward() {
  local status output
  printf '%s\0' "$#" "$@" >&"$REQUESTS"
  IFS= read -r -d '' -u "$REPLIES" status
  IFS= read -r -d '' -u "$REPLIES" output
  if [[ $status == 0 ]]; then printf %s "$output"; else printf '%s\n' "$output" >&2; fi
  return "$status"
}
gcloud() { forward gcloud "$@"; }
sleep() { forward sleep "$@"; }
"""


@dataclass
class RunResult:
    status: int | None = None
    stdout: str = ""
    stderr: str = ""
    calls: list = field(default_factory=list)
    sleep_seconds: int = 0

    @property
    def mutations(self):
        return [call for call in self.calls if not set(call[:4]) & set(READ_VERBS)]


class Shell:
    def __init__(self, directory):
        self.directory = directory
        self.cloud = FakeCloud()
        self.errors = {}  # command prefix -> the errors of its next calls
        self.checkout = directory / "the team's checkout"
        self.cwd = directory / "cwd"
        for path in (self.checkout / "profiler", self.cwd, directory / "bin", directory / "tmp"):
            path.mkdir(parents=True)
        for name in ("deploy.sh", "deploy", ".gcloudignore"):
            (self.checkout / name).symlink_to(REPOSITORY / name)
        for name in ("main.py", "requirements.txt", "profiler.toml", "profiler/__init__.py"):
            (self.checkout / name).write_text(f"# the checkout's {name}\n")
        shutil.copy(REPOSITORY / "profiler/permissions.csv", self.checkout / "profiler")
        for tool in (*TOOLS, HASHER):
            (directory / "bin" / tool).symlink_to(shutil.which(tool))
        (directory / "stubs").write_text(STUBS)

    def copy_cloud(self, other):
        self.cloud = copy.deepcopy(other.cloud)
        return self.cloud

    def use_real_package(self):
        shutil.rmtree(self.checkout / "profiler")
        (self.checkout / "profiler").symlink_to(REPOSITORY / "profiler")

    def deploy(self, *arguments, **settings):
        """Runs deploy.sh, which must succeed."""
        run = self.try_deploy(*arguments, **settings)
        assert run.status == 0, run.stderr
        return run

    def try_deploy(self, *arguments, **settings):
        return self.run_bash(
            self.checkout / "deploy.sh", *arguments, **REQUIRED_SETTINGS | settings
        )

    def run_bash(self, *arguments, with_gcloud=True, **variables):
        run = RunResult()
        requests, child_requests = os.pipe()
        child_replies, replies = os.pipe()
        environment = {
            "PATH": self.directory / "bin",
            "TMPDIR": self.directory / "tmp",
            "BASH_ENV": self.directory / "stubs" if with_gcloud else None,
            "REQUESTS": child_requests,
            "REPLIES": child_replies,
        } | variables
        out, err = self.directory / "stdout", self.directory / "stderr"
        with out.open("w") as stdout, err.open("w") as stderr:
            process = subprocess.Popen(
                [BASH, *arguments],
                env={name: str(value) for name, value in environment.items() if value is not None},
                cwd=self.cwd,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                pass_fds=(child_requests, child_replies),
            )
        os.close(child_requests)
        os.close(child_replies)
        with process, io.FileIO(requests) as reader, io.FileIO(replies, "w") as writer:
            words = read_words(reader)
            for count in words:
                status, output = self.handle_request(run, *[next(words) for _ in range(int(count))])
                writer.write(f"{status}\0{output}\0".encode())
        run.status, run.stdout, run.stderr = process.returncode, out.read_text(), err.read_text()
        return run

    def handle_request(self, run, program, *arguments):
        if program == "sleep":
            run.sleep_seconds += int(arguments[0])
            return 0, ""
        run.calls.append(arguments)
        for prefix, errors in self.errors.items():
            if errors and " ".join(arguments).startswith(prefix):
                return 1, f"ERROR: {errors.pop(0)}"
        try:
            return 0, self.cloud.run_command(arguments)
        except GcloudError as error:
            return 1, f"ERROR: {error}"


def read_words(reader):
    rest = b""
    while chunk := reader.read(65536):
        *words, rest = (rest + chunk).split(b"\0")
        yield from (word.decode() for word in words)
