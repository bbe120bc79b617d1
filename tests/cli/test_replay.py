import base64
import json
from pathlib import Path

import pytest

from profiler.cli.replay import entry_files
from profiler.sandbox.audit import wrap_in_sink_message

from harness import build_published_labels

EXAMPLES = Path(__file__).parents[2] / "examples/events"
ENTRY = json.loads((EXAMPLES / "rebuild.json").read_text(encoding="utf-8"))
LINE = json.dumps(ENTRY)
NO_CLOUD = {"PROJECT_ID": None, "PROFILER_ENDPOINT": None}


def run_dry_run(harness, *files):
    return harness.run_cli("replay", "--dry-run", "--json", *map(str, files), env=NO_CLOUD)


def get_verdicts(harness, *files):
    return [
        entry["verdict"] for entry in json.loads(run_dry_run(harness, *files).stdout)["entries"]
    ]


def test_dry_run_filters_examples_without_credentials(queued):
    assert (
        get_verdicts(queued, EXAMPLES / "rebuild.json", EXAMPLES / "cloudevent.json")
        == ["accepted"] * 2
    )
    assert get_verdicts(queued, EXAMPLES / "dataform-action.jsonl").count("accepted") == 1
    result = queued.run_cli(
        "replay", "--dry-run", str(EXAMPLES / "logging-read.json"), env=NO_CLOUD
    )
    assert [line.partition(".json:")[2] or line for line in result.stdout.splitlines()] == [
        "1  ignored   the job failed",
        '2  ignored   example-project.shop.orders: "incremental" is not in `on`',
        "3  ignored   example-project.shop.orders: the account is not in SA_DATAFORM "
        "(analyst@example.com)",
        "4  accepted  example-project.tokyo.売上 日次: rebuild",
        "1 accepted, 3 ignored.",
    ]


@pytest.mark.parametrize(
    "encoding",
    [
        "utf-16",
        pytest.param("utf-8", marks=pytest.mark.slow),
        pytest.param("utf-8-sig", marks=pytest.mark.slow),
    ],
)
def test_every_file_layout_is_parsed_in_every_encoding(queued, tmp_path, encoding):
    wrapped = {"specversion": "1.0", "data_base64": base64.b64encode(LINE.encode()).decode()}
    layouts = [
        json.dumps([ENTRY, ENTRY], indent=2),
        f"{LINE}\n\n{LINE}\n",
        f"[{LINE}]\n\ufeff[{LINE}]",
        json.dumps([wrapped, {"specversion": "1.0", "data": ENTRY}]),
    ]
    for layout in layouts:
        (tmp_path / "e").write_text(layout, encoding=encoding, newline="\r\n")
        assert get_verdicts(queued, tmp_path / "e") == ["accepted"] * 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1, column 1: Expecting value"),
        (f"{LINE}\n{LINE[:40]}", "line 2, column"),
        ("insertId: abc", "line 1, column 1"),
        (f'{LINE}\n{{"name": "package"}}', "line 2, column 1: this is not a log entry"),
        (f"[{LINE}, 7]", "item 2 of the array is not a log entry"),
        ('{"specversion": "1.0", "data_base64": "e30"}', "a value cannot be read"),
        ("[" * 200000, "nested too deeply"),
    ],
    ids=lambda value: value[-20:],
)
def test_invalid_file_error_names_position_before_any_api_call(queued, tmp_path, text, message):
    queued.write()
    (tmp_path / "bad.json").write_text(text, encoding="utf-8")
    result = queued.run_cli("replay", str(EXAMPLES / "rebuild.json"), str(tmp_path / "bad.json"))
    assert (result.exit_code, queued.sandbox.calls) == (2, [])
    assert "bad.json: " in result.stderr
    assert message in result.stderr


def test_file_above_size_limit_is_rejected(queued, tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(entry_files.MAX_BYTES + 1)
    assert "larger than the limit of 1024 MiB" in run_dry_run(queued, tmp_path / "huge.json").stderr


def test_replay_profiles_once_for_last_write(queued, tmp_path):
    (tmp_path / "e.json").write_text(json.dumps([*queued.write(), *queued.write()][::-1]))
    results = [
        queued.run_cli_json("replay", str(tmp_path / "e.json"))["outcomes"] for _ in range(2)
    ]
    assert [[o["outcome"] for o in outcomes] for outcomes in results] == [["profiled"], ["skipped"]]
    assert (queued.get_job_states(), queued.get_labels()) == (
        ["SUCCEEDED"],
        build_published_labels(),
    )


def test_replay_reads_log_sink_messages(queued, tmp_path):
    path = tmp_path / "messages.json"
    path.write_text(json.dumps([wrap_in_sink_message(entry) for entry in queued.write()]))
    assert queued.run_cli("replay", str(path)).exit_code == 0
    assert queued.get_job_states() == ["SUCCEEDED"]
