"""`profiler build dataform`, through the sandbox."""

import pytest

from profiler.cli.calls import polling
from profiler.sandbox import LostResponse
from profiler.sandbox.api import ApiError
from profiler.sandbox.behaviour import CONTRARY
from profiler.sandbox.dataform import SAMPLE_REPOSITORY, to_project_number

from harness import Harness, build_published_labels, build_query
from pipeline_fixtures import (
    count_jobs,
    create_action,
    define_repository,
    get_outcomes,
    name_table,
    parse_attach_arguments,
)

DATAFORM = ("build", "dataform", SAMPLE_REPOSITORY)
BUILD = (*DATAFORM, "--git", "main")


@pytest.fixture
def paginated():
    """Return two items a page, and resource names with the project number."""
    with Harness("queued", CONTRARY) as harness:
        yield harness


def list_invocations(harness):
    return list(harness.sandbox.dataform.invocations.values())


def test_build_profiles_tables_of_every_action_type_across_pages(paginated):
    paginated.write(name_table("source"))
    paginated.write(name_table("disabled"))
    define_repository(
        paginated,
        create_action("source", "declaration"),
        create_action("view", "view"),
        create_action("check", "assertion"),
        create_action("grant", "operations"),
        create_action("report", "notebook"),
        create_action("disabled", disabled=True),
        create_action("off", labels={"profiler": "off"}),
        create_action("history", "incremental"),
        create_action("custom_sql", "operations", has_output=True),
        create_action("prepared", "dataPreparation"),
        create_action("売上 日次", "dataPreparation", error_table=name_table("rejected")),
    )
    report = paginated.run_cli_json(*BUILD)
    profiled = ("history", "custom_sql", "prepared", "売上 日次", "rejected")
    assert get_outcomes(report) == dict.fromkeys(profiled, "profiled") | {"off": "skipped"}
    assert count_jobs(paginated) == dict.fromkeys(profiled, 1)
    assert paginated.get_labels(name_table("history")) == build_published_labels(
        name_table("history")
    )
    assert (
        paginated.count_calls()["dataform.actions"],
        paginated.count_calls()["dataform.graph"],
    ) == (5, 6)


@pytest.mark.slow
def test_build_reuses_jobs_of_deployed_function(queued_per_behaviour):
    harness = queued_per_behaviour
    harness.sandbox.dataform.on_write = harness.send
    # When the build ends, the job of `early` is done, `late` is running, and `last` has none.
    define_repository(
        harness,
        create_action("early"),
        create_action("late", seconds=200),
        create_action("last", seconds=30),
    )
    for builds in (1, 2):
        harness.logs.clear()
        report = harness.run_cli_json(*BUILD)
        harness.finish()
        assert set(get_outcomes(report).values()) == {"profiled"}
        assert report["outcomes"][0]["job"] == harness.outcomes[0]["job"]
        assert len(harness.outcomes) == 3
        assert count_jobs(harness) == dict.fromkeys(("early", "late", "last"), builds)


def test_selection_options_are_passed_to_invocation(queued):
    define_repository(
        queued,
        create_action("before"),
        create_action("daily", needs=["before"], tags=["daily"]),
        create_action("after", needs=["daily"]),
        create_action("other"),
    )

    def list_built_tables(*options):
        report = queued.run_cli_json(*BUILD, "--no-profile", "--tag", "daily", *options)
        return {name.rpartition(".")[2] for name in report["build"]["tables"]}

    assert list_built_tables() == {"daily"}
    assert list_built_tables("--with-dependencies") == {"before", "daily"}
    assert list_built_tables("--with-dependents") == {"daily", "after"}
    list_built_tables("--tag", "x", "--full-refresh", "--service-account", "builder@example.com")
    assert list_invocations(queued)[-1].config == {
        "includedTags": ["daily", "x"],
        "fullyRefreshIncrementalTablesEnabled": True,
        "serviceAccount": "builder@example.com",
    }


def test_every_source_compiles_and_no_profile_requires_no_settings(queued):
    define_repository(queued, create_action("orders"))
    unset = {"PROJECT_ID": None, "PROFILER_CONFIG": "missing.toml"}
    workspace = f"{to_project_number(SAMPLE_REPOSITORY)}/workspaces/dev"
    for source in (("--workspace", workspace), ("--release-config", "production")):
        assert queued.run_cli(*DATAFORM, *source, "--no-profile", env=unset).exit_code == 0
    short = ("build", "dataform", "shop", "--location", "us-central1", "--workspace", "dev")
    assert queued.run_cli(*short, "--no-profile").exit_code == 0
    assert len(list_invocations(queued)) == 3
    assert all(name.startswith("dataform.") for name in queued.count_calls())


def test_compile_errors_are_grouped_by_file_and_prevent_invocation(queued):
    errors = [
        {"path": "definitions/b.sqlx", "message": "[red]Unexpected\x1b[2J\n  at line 3"},
        {"path": "definitions/a.sqlx", "message": "Missing dependency"},
        {"path": "definitions/b.sqlx", "message": "Duplicate name"},
        {"message": "No settings"},
    ]
    define_repository(queued, create_action("orders"), errors=errors)
    result = queued.run_cli(*BUILD)
    assert (result.exit_code, queued.count_calls()["dataform.invoke"]) == (3, 0)
    assert result.stdout.splitlines() == [
        "definitions/a.sqlx",
        "  Missing dependency",
        "definitions/b.sqlx",
        "  [red]Unexpected\\x1b[2J",
        "    at line 3",
        "  Duplicate name",
        "the project",
        "  No settings",
        "The project does not compile, so nothing was built.",
    ]


def test_failed_build_profiles_tables_that_succeeded(queued):
    queued.write(name_table("bad"))
    queued.write(name_table("next"))
    define_repository(
        queued,
        create_action("good"),
        create_action("bad", failure="No such column"),
        create_action("next", needs=["bad"]),
    )
    report = queued.run_cli_json(*BUILD, exit_code=3)
    assert report["build"]["state"] == "failed"
    assert report["build"]["problems"] == [
        {"where": str(name_table("bad")), "message": "No such column"}
    ]
    assert count_jobs(queued) == {"good": 1}


@pytest.mark.slow
def test_cancelled_build_is_polled_until_terminal_state(queued):
    define_repository(queued, create_action("first"), create_action("second", seconds=300))
    dataform = queued.sandbox.dataform
    queued.clock.call_at(
        queued.clock.now() + 60, lambda: dataform.cancel_invocation(*list_invocations(queued))
    )
    report = queued.run_cli_json(*BUILD, exit_code=3)
    assert (report["build"]["state"], get_outcomes(report)) == ("cancelled", {"first": "profiled"})


def test_attach_command_resumes_build_after_timeout(paginated):
    paginated.configure("tag_wait_seconds = 0")
    define_repository(paginated, create_action("orders", seconds=400, tags=["daily"]))
    started = paginated.clock.now()
    result = paginated.run_cli(*BUILD, "--tag", "daily", "--timeout", "5", "--fail-on-change")
    assert (result.exit_code, count_jobs(paginated)) == (3, {})
    assert "It was not cancelled" in result.stdout
    assert 300 <= paginated.clock.now() - started < 305
    assert "--fail-on-change" in parse_attach_arguments(result)
    assert paginated.run_cli(*parse_attach_arguments(result)).exit_code == 0
    assert (
        paginated.run_cli(*DATAFORM, "--invocation", list_invocations(paginated)[0].name).exit_code
        == 0
    )
    assert (len(list_invocations(paginated)), count_jobs(paginated)) == (1, {"orders": 1})


@pytest.mark.slow
def test_timeout_includes_profile_jobs(queued):
    queued.configure("tag_wait_seconds = 0")
    define_repository(queued, create_action("orders"))
    queued.sandbox.timing.job_seconds = lambda: 3600
    report = queued.run_cli_json(*BUILD, "--timeout", "2", exit_code=1)
    assert (report["build"]["state"], get_outcomes(report)) == ("succeeded", {"orders": "running"})


@pytest.mark.slow
def test_sync_retries_failed_profile_without_rebuilding(queued):
    define_repository(queued, create_action("orders"))
    queued.dataplex.runner.planned_results.append(("FAILED", "Internal error"))
    assert get_outcomes(queued.run_cli_json(*BUILD, exit_code=1)) == {"orders": "failed"}
    assert queued.run_cli("sync", "shop.orders").exit_code == 0
    assert (len(list_invocations(queued)), queued.get_job_states()) == (1, ["FAILED", "SUCCEEDED"])


def test_anomaly_reported_by_function_fails_build_only_with_fail_on_change(queued):
    queued.rebuild()
    queued.sandbox.dataform.on_write = queued.send
    define_repository(
        queued,
        create_action("orders", query=build_query(120)),
        create_action("slow", "view", seconds=300),
    )
    result = queued.run_cli(*BUILD)
    assert (result.exit_code, "The table changed" in result.stdout) == (0, True)
    report = queued.run_cli_json(*parse_attach_arguments(result), "--fail-on-change", exit_code=4)
    assert [change["kind"] for change in report["outcomes"][0]["changes"]] == ["rows_fell"]
    assert (count_jobs(queued), queued.results[-1]) == ({"orders": 2}, ("profiled", "WARNING"))


def test_lost_response_finds_invocation_by_compilation_result(paginated):
    define_repository(paginated, create_action("orders", seconds=1))
    for _ in range(2):
        paginated.run_cli(*BUILD, "--no-profile")
    paginated.sandbox.inject_faults("dataform.compile", LostResponse())
    paginated.sandbox.inject_faults("dataform.invoke", LostResponse())
    paginated.sandbox.inject_faults("dataform.list", ApiError(503))
    report = paginated.run_cli_json(*BUILD, "--no-profile")
    assert [run.name for run in list_invocations(paginated)][2:] == [report["build"]["name"]]


@pytest.mark.parametrize(
    ("code", "message"), [(503, "may or may not have started"), (429, "429"), (403, "actAs")]
)
def test_failed_invocation_request_is_not_retried(queued, code, message):
    queued.sandbox.inject_faults("dataform.invoke", ApiError(code))
    result = queued.run_cli(*BUILD)
    assert (result.exit_code, queued.count_calls()["dataform.invoke"]) == (2, 1)
    assert message in result.stderr.splitlines()[-1]


def test_outage_is_retried_and_reported_once(queued):
    define_repository(queued, create_action("orders"))
    queued.sandbox.inject_faults("dataform.get", LostResponse(), *[ApiError(503)] * 25)
    queued.sandbox.inject_faults("dataform.graph", ApiError(500))
    result = queued.run_cli(*BUILD)
    assert (result.exit_code, count_jobs(queued)) == (0, {"orders": 1})
    assert result.stderr.count("Could not read the invocation") == 1


def test_unreadable_graph_does_not_report_build_as_failed(queued):
    define_repository(queued, create_action("orders"))
    queued.sandbox.denied.add("dataform.compilationResults.query")
    result = queued.run_cli(*BUILD)
    assert result.exit_code == 1
    assert "The build succeeded" in result.stdout
    assert "dataform.compilationResults.query" in result.stdout
    assert queued.run_cli(*parse_attach_arguments(result), "--no-profile").exit_code == 0


def test_interrupt_does_not_advise_rebuilding(queued, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(polling, "print_note", raise_interrupt)
    queued.sandbox.inject_faults("dataform.get", ApiError(503))
    result = queued.run_cli(*BUILD)
    assert (result.exit_code, "safe to run again" in result.stderr) == (130, False)
    assert "--invocation" in parse_attach_arguments(result)


def test_invalid_arguments_fail_before_any_api_call(queued, tmp_path, monkeypatch):
    other_invocation = (
        SAMPLE_REPOSITORY.replace("example-project", "other") + "/workflowInvocations/1"
    )
    for arguments, message in [
        (DATAFORM, "Give one of"),
        ((*BUILD, "--workspace", "dev"), "Give one of"),
        ((*BUILD, "--invocation", ""), "--invocation is empty"),
        ((*BUILD, "--invocation", "1"), "--git has no effect with --invocation"),
        ((*BUILD, "--no-profile", "--fail-on-change"), "has no effect with --no-profile"),
        ((*BUILD, "--location", "europe-west1"), "is not in the location"),
        ((*DATAFORM, "--workspace", ".."), "expected an id"),
        ((*DATAFORM, "--invocation", "1:cancel"), "expected an id"),
        ((*DATAFORM, "--invocation", other_invocation), "expected an id"),
        (("build", "dataform", "shop", "--git", "main"), "Pass --location"),
        (("build", "dataform", "a?b", "--location", "us", "--git", "main"), "expected projects/"),
    ]:
        result = queued.run_cli(*arguments)
        assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
    monkeypatch.chdir(tmp_path)
    result = queued.run_cli(*BUILD, env={"PROFILER_CONFIG": None})
    assert (result.exit_code, "no profiler.toml" in result.stderr) == (2, True)
    assert not queued.count_calls()
