"""Dataform: compile a repository, invoke the result, and list the tables that it built."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from google.cloud.dataform_v1 import (
    CompilationResult,
    CompilationResultAction,
    DataformClient,
    Target,
    WorkflowInvocation,
    WorkflowInvocationAction,
)

from profiler.cli.build.profiling import Build, Problem, State
from profiler.cli.build.resource_names import get_resource_id, resolve_child_name
from profiler.cli.calls.polling import LONG_TIMEOUT, poll_until, start_once
from profiler.cli.calls.workers import call_with_retry
from profiler.cli.session import Session
from profiler.clients.api_errors import translate_errors
from profiler.errors import PermanentError
from profiler.model.names import TableName

_TERMINAL_STATES: dict[int, State] = {
    WorkflowInvocation.State.SUCCEEDED: "succeeded",
    WorkflowInvocation.State.FAILED: "failed",
    WorkflowInvocation.State.CANCELLED: "cancelled",
}
_RelationType = CompilationResultAction.Relation.RelationType
_PAGE_SIZE = {"page_size": 1000}
_INVOKE_PERMISSIONS = (
    "dataform.workflowInvocations.create, and iam.serviceAccounts.actAs on the workflow's account"
)


class Repository:
    def __init__(self, session: Session, name: str) -> None:
        self._session = session
        self._name = name
        self._client = DataformClient(transport="rest", **session.cloud.client_arguments)

    def compile_source(self, source: Mapping[str, str]) -> tuple[str, list[Problem]]:
        """Return the name of a new compilation result, and its errors."""

        def create_result() -> CompilationResult:
            request = {"parent": self._name, "compilation_result": source}
            with translate_errors("compile", "dataform.compilationResults.create") as options:
                return self._client.create_compilation_result(request, **options | LONG_TIMEOUT)

        result = call_with_retry(self._session, create_result)  # a duplicate result builds nothing
        return result.name, [
            Problem(
                error.path or _format_target(error.action_target) or "the project", error.message
            )
            for error in result.compilation_errors
        ]

    def start_invocation(self, compilation: str, config: Mapping[str, Any]) -> str:
        def create_invocation() -> str:
            invocation = {"compilation_result": compilation, "invocation_config": config}
            request = {"parent": self._name, "workflow_invocation": invocation}
            with translate_errors("start the workflow", _INVOKE_PERMISSIONS) as options:
                options |= LONG_TIMEOUT
                return self._client.create_workflow_invocation(request, **options).name

        find_invocation = partial(self._find_invocation, get_resource_id(compilation))
        name = start_once(self._session, create_invocation, find_invocation)
        return resolve_child_name(self._name, "workflowInvocations", get_resource_id(name))

    def wait_for_invocation(self, name: str, deadline: float) -> Build:
        invocation = poll_until(self._session, partial(self._get_if_finished, name), deadline)
        if invocation is None:
            return Build("unfinished", name)
        state, problems = _TERMINAL_STATES[invocation.state], list[Problem]()
        try:
            actions = poll_until(self._session, partial(self._list_actions, name), deadline)
            problems = [
                Problem(_format_target(action.target), action.failure_reason)
                for action in actions or ()
                if action.state == WorkflowInvocationAction.State.FAILED
            ]
            outputs = poll_until(self._session, partial(self._list_outputs, invocation), deadline)
        except PermanentError as error:  # the build's state is still reported
            return Build(state, name, problems, tables_unknown=str(error))
        if actions is None or outputs is None:
            return Build(state, name, problems, tables_unknown="The timeout was exceeded.")
        end_times, name_errors = _collect_built_tables(actions, outputs, self._session.clock.now())
        return Build(state, name, problems, end_times, " ".join(name_errors))

    def _find_invocation(self, compilation_id: str) -> str | None:
        """Find this build's invocation. No other build uses `compilation_id`."""
        request = {"parent": self._name, **_PAGE_SIZE}
        with translate_errors("list invocations", "dataform.workflowInvocations.list") as options:
            for invocation in self._client.list_workflow_invocations(request, **options):
                if _get_compilation_id(invocation) == compilation_id:
                    return str(invocation.name)
        return None

    def _get_if_finished(self, name: str) -> WorkflowInvocation | None:
        with translate_errors("read the invocation", "dataform.workflowInvocations.get") as options:
            invocation = self._client.get_workflow_invocation(name=name, **options)
        return invocation if invocation.state in _TERMINAL_STATES else None

    def _list_actions(self, name: str) -> list[WorkflowInvocationAction]:
        request = {"name": name, **_PAGE_SIZE}
        with translate_errors("list the actions", "dataform.workflowInvocations.query") as options:
            return list(self._client.query_workflow_invocation_actions(request, **options))

    def _list_outputs(self, invocation: WorkflowInvocation) -> dict[str, list[Target]]:
        """Return each action's output tables. Only the compilation result has the action types."""
        name = resolve_child_name(self._name, "compilationResults", _get_compilation_id(invocation))
        request = {"name": name, **_PAGE_SIZE}
        with translate_errors("read the graph", "dataform.compilationResults.query") as options:
            actions = self._client.query_compilation_result_actions(request, **options)
            return {_format_target(action.target): _get_output_tables(action) for action in actions}


def _get_output_tables(action: CompilationResultAction) -> list[Target]:
    """Return the tables that `action` writes. The API does not name those of a notebook."""
    if "data_preparation" in action:
        error_table = action.data_preparation.contents_sql.error_table.target
        return [action.target, error_table] if error_table.name else [action.target]
    is_table = action.relation.relation_type in (
        _RelationType.TABLE,
        _RelationType.INCREMENTAL_TABLE,
    )
    # The output of operations may be a view, which is skipped when it is read.
    return [action.target] if is_table or action.operations.has_output else []


def _collect_built_tables(
    actions: list[WorkflowInvocationAction], outputs: dict[str, list[Target]], now: float
) -> tuple[dict[TableName, float], list[str]]:
    """Return the end time of each built table, and an error for each invalid table name."""
    end_times, name_errors = {}, []
    for action in actions:
        if action.state != WorkflowInvocationAction.State.SUCCEEDED:
            continue
        ended_at = action.invocation_timing.end_time.ToMicroseconds() / 1e6 or now
        for target in outputs.get(_format_target(action.target), ()):
            try:
                end_times[TableName(target.database, target.schema, target.name)] = ended_at
            except ValueError as error:
                name_errors.append(f"{_format_target(target)}: {error}.")
    return end_times, name_errors


def _get_compilation_id(invocation: WorkflowInvocation) -> str:
    # An invocation of a workflow configuration has only `resolved_compilation_result`.
    return get_resource_id(invocation.resolved_compilation_result or invocation.compilation_result)


def _format_target(target: Target) -> str:
    return ".".join(filter(None, (target.database, target.schema, target.name)))
