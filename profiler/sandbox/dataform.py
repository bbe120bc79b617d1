"""Dataform emulator: compiles a repository defined as a graph, and runs its actions in order."""

import threading
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from graphlib import TopologicalSorter

from profiler.model.names import TableName
from profiler.sandbox.api import ApiError, Json, Request, Route, format_rfc3339, paginate
from profiler.sandbox.behaviour import ApiBehaviour
from profiler.sandbox.bigquery import BigQuery
from profiler.sandbox.clock import SandboxClock
from profiler.sandbox.query_jobs import DATAFORM_ACCOUNT

SAMPLE_REPOSITORY = "projects/example-project/locations/us-central1/repositories/shop"
PROJECT_NUMBER = "123456789012"

_REPOSITORY = r"/v1/(projects/[^/]+/locations/[^/]+/repositories/[^/:]+)"
_RELATION_TYPES = {"table": "TABLE", "incremental": "INCREMENTAL_TABLE", "view": "VIEW"}
_PAGE_SIZE = 100


@dataclass
class Action:
    target: TableName
    kind: str  # a key of _RELATION_TYPES, or the API's field name, such as "dataPreparation"
    query: str | None = None  # in DuckDB's dialect; None keeps the table's current rows
    tags: Sequence[str] = ()
    needs: Sequence[TableName] = ()
    labels: Mapping[str, str] | None = None
    properties: Json | None = None
    has_output: bool = False  # of operations
    error_table: TableName | None = None  # of a data preparation
    disabled: bool = False
    failure: str = ""
    seconds: float = 1


@dataclass
class Repository:
    actions: list[Action]
    errors: list[Json] = field(default_factory=list)
    sources: Sequence[str] = ("main", "workspaces/dev", "releaseConfigs/production")


@dataclass
class Invocation:
    name: str
    compilation: str
    config: Json
    actions: list[Action]
    state: str = "RUNNING"
    results: dict[TableName, Json] = field(default_factory=dict)


class Dataform:
    def __init__(
        self,
        bigquery: BigQuery,
        clock: SandboxClock,
        api_behaviour: ApiBehaviour,
        lock: threading.RLock,
    ) -> None:
        self.repositories = {SAMPLE_REPOSITORY: _create_sample_repository()}
        self.compilations: dict[str, Repository] = {}
        self.invocations: dict[str, Invocation] = {}
        self.on_write: Callable[[list[Json]], object] = lambda entries: None
        self._bigquery = bigquery
        self._clock = clock
        self._api_behaviour = api_behaviour
        self._lock = lock

    def get_routes(self) -> list[Route]:
        results, runs = "compilationResults", "workflowInvocations"
        calls = [
            ("compile", "POST", f"/{results}", self._compile_source, f"{results}.create"),
            ("graph", "GET", f"/{results}/([^/:]+):query", self._query_graph, f"{results}.query"),
            ("invoke", "POST", f"/{runs}", self._create_invocation, f"{runs}.create"),
            ("list", "GET", f"/{runs}", self._list_invocations, f"{runs}.list"),
            ("get", "GET", f"/{runs}/([^/:]+)", self._get_invocation, f"{runs}.get"),
            ("actions", "GET", f"/{runs}/([^/:]+):query", self._query_actions, f"{runs}.query"),
        ]
        return [
            Route(f"dataform.{name}", method, _REPOSITORY + path, handler, f"dataform.{permission}")
            for name, method, path, handler, permission in calls
        ]

    def cancel_invocation(self, invocation: Invocation) -> None:
        """Cancel `invocation` as the console does. It stops when the current action would end."""
        invocation.state = "CANCELING"

    def _compile_source(self, request: Request) -> Json:
        parent, body = to_project_id(request.path[0]), request.body
        repository = find_resource(self.repositories, parent)
        source_names = [
            to_project_id(body[key]) for key in ("workspace", "releaseConfig") if key in body
        ]
        if not all(source_name.startswith(parent + "/") for source_name in source_names):
            raise ApiError(400, "A workspace or release config needs its full name.")
        source = body.get("gitCommitish") or "".join(source_names).removeprefix(parent + "/")
        if source not in repository.sources:
            raise ApiError(400, f"Cannot find {source!r} in the repository.")
        name = f"{parent}/compilationResults/{uuid.uuid4()}"
        self.compilations[name] = Repository(list(repository.actions), list(repository.errors))
        errors = {"compilationErrors": repository.errors} if repository.errors else {}
        return {"name": self._format_name(name)} | errors

    def _query_graph(self, request: Request) -> Json:
        compilation_result = find_resource(
            self.compilations, "/compilationResults/".join(request.path)
        )
        return self._paginate(
            compilation_result.actions, "compilationResultActions", request, _render_action
        )

    def _create_invocation(self, request: Request) -> Json:
        compilation = to_project_id(request.body.get("compilationResult", ""))
        compilation_result = find_resource(self.compilations, compilation)
        config = request.body.get("invocationConfig", {})
        if compilation_result.errors:
            raise ApiError(400, "The compilation result has errors.")
        if not (actions := _select_actions(compilation_result.actions, config)):
            raise ApiError(400, "No action is selected.")
        name = f"{to_project_id(request.path[0])}/workflowInvocations/{uuid.uuid4()}"
        invocation = self.invocations[name] = Invocation(name, compilation, config, actions)
        self._clock.call_at(self._clock.now(), partial(self._run_invocation, invocation))
        return self._render_invocation(invocation)

    def _list_invocations(self, request: Request) -> Json:
        prefix = to_project_id(request.path[0]) + "/"
        invocations = [run for name, run in self.invocations.items() if name.startswith(prefix)]
        return self._paginate(invocations, "workflowInvocations", request, self._render_invocation)

    def _get_invocation(self, request: Request) -> Json:
        return self._render_invocation(
            find_resource(self.invocations, "/workflowInvocations/".join(request.path))
        )

    def _query_actions(self, request: Request) -> Json:
        invocation = find_resource(self.invocations, "/workflowInvocations/".join(request.path))

        def render_result(action: Action) -> Json:
            return {"target": _render_target(action.target)} | invocation.results.get(
                action.target, {}
            )

        return self._paginate(
            invocation.actions, "workflowInvocationActions", request, render_result
        )

    def _run_invocation(self, invocation: Invocation) -> None:
        failed_targets: set[TableName] = set()
        for action in invocation.actions:
            if action.disabled:
                result: Json = {"state": "DISABLED"}
            elif failed_targets.intersection(action.needs) or invocation.state == "CANCELING":
                result = {"state": "SKIPPED"}
            else:
                self._clock.sleep_until(self._clock.now() + action.seconds)
                with self._lock:
                    result = self._finish_action(action, invocation)
                result["invocationTiming"] = {"endTime": format_rfc3339(self._clock.now())}
            invocation.results[action.target] = result
            if result["state"] not in ("SUCCEEDED", "DISABLED"):
                failed_targets.add(action.target)
        is_cancelled = invocation.state == "CANCELING"
        invocation.state = (
            "CANCELLED" if is_cancelled else "FAILED" if failed_targets else "SUCCEEDED"
        )

    def _finish_action(self, action: Action, invocation: Invocation) -> Json:
        if invocation.state == "CANCELING":
            return {"state": "CANCELLED"}
        try:
            if action.failure:
                raise ApiError(400, action.failure)
            self._write_tables(action, invocation.config)
        except ApiError as error:
            return {"state": "FAILED", "failureReason": str(error)}
        return {"state": "SUCCEEDED"}

    def _write_tables(self, action: Action, config: Json) -> None:
        name, account = action.target, config.get("serviceAccount", DATAFORM_ACCOUNT)
        is_append = action.kind == "incremental" and name in self._bigquery.tables
        if action.error_table:
            self.on_write(self._bigquery.rebuild(action.error_table, action.query, account=account))
        if action.kind in ("view", "assertion"):
            self._bigquery.rebuild(name, action.query or "SELECT 1", properties={"type": "VIEW"})
        elif is_append and action.query and not config.get("fullyRefreshIncrementalTablesEnabled"):
            self.on_write(self._bigquery.append(name, action.query, account=account))
        elif action.kind in ("table", "incremental", "dataPreparation") or action.has_output:
            entries = self._bigquery.rebuild(
                name,
                action.query,
                labels=action.labels,
                properties=action.properties,
                account=account,
            )
            self.on_write(entries)

    def _render_invocation(self, invocation: Invocation) -> Json:
        compilation = self._format_name(invocation.compilation)
        return {
            "name": self._format_name(invocation.name),
            "state": invocation.state,
            "compilationResult": compilation,
            "resolvedCompilationResult": compilation,
        }

    def _format_name(self, name: str) -> str:
        return to_project_number(name) if self._api_behaviour.names_carry_project_number else name

    def _paginate[T](
        self, items: Sequence[T], key: str, request: Request, render: Callable[[T], Json]
    ) -> Json:
        return paginate(
            items, key, request, min(_PAGE_SIZE, self._api_behaviour.max_page_size), render
        )


def to_project_id(name: str) -> str:
    return name.replace(f"projects/{PROJECT_NUMBER}/", "projects/example-project/")


def to_project_number(name: str) -> str:
    return name.replace("projects/example-project/", f"projects/{PROJECT_NUMBER}/")


def find_resource[T](resources: Mapping[str, T], name: str) -> T:
    if to_project_id(name) not in resources:
        raise ApiError(404, f"Not found: {name}")
    return resources[to_project_id(name)]


def _select_actions(actions: list[Action], config: Json) -> list[Action]:
    """Return the actions that `config` selects, in dependency order."""
    actions_by_target = {
        action.target: action for action in actions if action.kind != "declaration"
    }
    sorter = TopologicalSorter({name: action.needs for name, action in actions_by_target.items()})
    ordered = [
        actions_by_target[name] for name in sorter.static_order() if name in actions_by_target
    ]
    tags = set(config.get("includedTags", ()))
    tagged = {action.target for action in ordered if not tags or tags.intersection(action.tags)}
    upstream, downstream = set(tagged), set(tagged)
    for action in reversed(ordered):
        if config.get("transitiveDependenciesIncluded") and action.target in upstream:
            upstream.update(action.needs)
    for action in ordered:
        if config.get("transitiveDependentsIncluded") and downstream.intersection(action.needs):
            downstream.add(action.target)
    selected = upstream | downstream
    return [action for action in ordered if action.target in selected]


def _render_action(action: Action) -> Json:
    target = {"target": _render_target(action.target)}
    if action.kind in _RELATION_TYPES:
        return target | {"relation": {"relationType": _RELATION_TYPES[action.kind]}}
    fields: Json = {"hasOutput": True} if action.has_output else {}
    if action.error_table:
        fields["contentsSql"] = {"errorTable": {"target": _render_target(action.error_table)}}
    return target | {action.kind: fields}


def _render_target(name: TableName) -> Json:
    return {"database": name.project, "schema": name.dataset, "name": name.table}


def _create_sample_repository() -> Repository:
    """Return a repository that rebuilds two sample tables with their current rows."""
    shop = partial(TableName, "example-project", "shop")
    return Repository(
        [
            Action(shop("customers"), "table"),
            Action(shop("orders"), "table", tags=["daily"], needs=[shop("customers")]),
        ]
    )
