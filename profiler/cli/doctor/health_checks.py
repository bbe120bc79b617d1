"""Runs the checks of `profiler doctor`, in the order in which a rebuild depends on them."""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from profiler.cli.checks import Check, Result
from profiler.cli.doctor import access, bucket, delivery, dry_run, fixes, function, service_agents
from profiler.cli.doctor.deployment import Deployment
from profiler.cli.doctor.fixes import format_grant
from profiler.cli.doctor.scans import ScanInventory
from profiler.cli.doctor.table_sample import TableSample
from profiler.cli.selection import parse_table_name
from profiler.cli.session import Session
from profiler.config.rules import Rules
from profiler.config.settings import Settings
from profiler.errors import PermanentError, ProfilerError
from profiler.model.names import TableName

_LOG_WINDOW_SECONDS = 3600
_PROJECT_READER = "roles/browser"  # reads a project's number and its IAM policy
_DOCTOR_HINT = " Grant it, or see `profiler doctor`."  # ends every 403 message


def run_all_checks(
    session: Session, tables: Sequence[str], account: str | None, regions: Sequence[str]
) -> Iterator[Check]:
    yield from _run_topic("settings", _check_variables(session))
    yield from _run_topic("rules", _check_rules(session))
    try:
        session.cloud.credentials  # noqa: B018
    except PermanentError as error:
        if error.status == "UNAUTHENTICATED":  # otherwise a variable is invalid, as reported above
            login = "gcloud auth application-default login"
            yield Check("problem", str(error), [login], topic="settings")
        yield Check("unchecked", "Nothing in Google Cloud was checked.", topic="settings")
        return
    named = [parse_table_name(table, session.settings.project) for table in tables]
    deployment, since = Deployment(session), session.clock.now() - _LOG_WINDOW_SECONDS
    grant = partial(format_grant, deployment.project)
    yield from run_delivery_checks(deployment, since, on_queue_error="problem")
    if deployment.service:
        viewer = grant("roles/cloudscheduler.viewer")
        yield from _run_topic("sweep", delivery.check_sweep(deployment), viewer)
        yield from _run_topic("version", function.check_version(deployment))
    viewer = grant("roles/storage.bucketViewer")
    yield from _run_topic("bucket", bucket.check_state_bucket(deployment), viewer)
    yield from _run_scan_checks(deployment, named, account, regions)


def run_delivery_checks(
    deployment: Deployment, since: float, on_queue_error: Result
) -> Iterator[Check]:
    """Check the path from an audit entry to the function, and its log from `since` on."""
    project, grant = deployment.project, partial(format_grant, deployment.project)
    yield from _run_topic("function", function.check_service(deployment), grant("roles/run.viewer"))
    if deployment.service:
        viewer, reviewer = grant("roles/eventarc.viewer"), grant("roles/iam.securityReviewer")
        yield from _run_topic("trigger", delivery.check_trigger(deployment), viewer)
        for sink, parent in zip(deployment.sinks, deployment.job_parents, strict=False):
            viewer = format_grant(parent, "roles/logging.viewer")
            yield from _run_topic("sink", delivery.check_sink(deployment, sink), viewer, reviewer)
        yield from _run_topic("invoker", delivery.check_invoker(deployment), reviewer)
        checks = service_agents.check_default_role(deployment, project, "eventarc", "pubsub")
        yield from _run_topic("agent", checks, grant(_PROJECT_READER))
    elif deployment.name:
        finding = "Without the function, its trigger, sweep, version and rules were not checked."
        yield Check("unchecked", finding, topic="function")
    if deployment.name:
        viewer = grant("roles/logging.viewer")
        yield from _run_topic("log", function.check_log(deployment, since), viewer)
    checks, viewer = delivery.check_queues(deployment), grant("roles/cloudtasks.viewer")
    yield from _run_topic("queues", checks, viewer, on_error=on_queue_error)


def _run_scan_checks(
    deployment: Deployment, named: list[TableName], account: str | None, regions: Sequence[str]
) -> Iterator[Check]:
    scans, sample = ScanInventory(deployment), TableSample(deployment.session, named)
    projects = deployment.scan_projects
    scan_viewers = [format_grant(project, "roles/dataplex.dataScanViewer") for project in projects]
    viewers = scan_viewers + [format_grant(p, "roles/dataplex.catalogViewer") for p in projects]
    yield from _run_topic("regions", scans.load_scans(regions), *viewers, on_error="problem")
    yield from _run_topic("tables", sample.load_tables(scans.managed))

    tables = [name for name in named if name not in sample.missing]
    fix = f"gcloud services enable cloudresourcemanager.googleapis.com --project={projects[0]}"
    fix = fixes.format_impersonation_grant(account) if account else fix
    checks = access.check_permissions(deployment, tables, account)
    yield from _run_topic("permissions", checks, fix, on_error="problem")
    checks = dry_run.check_scan_creation(deployment, sample, scans, account)
    yield from _run_topic("create", checks, fix)

    get_rule = deployment.session.rules.get_rule
    pairs = {(get_rule(table).scan_project or projects[0], table.project) for table in tables}
    pairs |= {(scan.name.project, table.project) for table, scan in scans.managed.items()}
    for project in projects:
        reader = format_grant(project, _PROJECT_READER)
        checks = service_agents.check_default_role(deployment, project, "dataplex")
        yield from _run_topic("agent", checks, reader)
        for other in sorted(
            {t for scan_project, t in pairs if scan_project == project} - {project}
        ):
            checks = service_agents.check_cross_project_access(deployment, project, other)
            yield from _run_topic("agent", checks, reader, format_grant(other, _PROJECT_READER))
    yield from _run_topic("jobs", scans.check_latest_jobs(tables), *scan_viewers)
    yield from _run_topic("slips", sample.check_patterns())


def _run_topic(
    topic: str, checks: Iterable[Check], *access_fixes: str, on_error: Result = "unchecked"
) -> Iterator[Check]:
    """Yield `checks` until one raises. `access_fixes` grant the access that they need."""
    try:
        for check in checks:
            yield replace(check, topic=topic, finding=check.finding.replace(_DOCTOR_HINT, ""))
    except ProfilerError as error:
        commands = access_fixes if isinstance(error, PermanentError) else ()
        yield Check(on_error, str(error).replace(_DOCTOR_HINT, ""), commands, topic=topic)


def _check_variables(session: Session) -> Iterator[Check]:
    try:
        settings = Settings.read(session.environ)
    except PermanentError as error:
        names = re.findall(r"\b([A-Z_]+) is ", str(error))
        yield Check("problem", str(error), [f"export {name}=..." for name in names])
        return
    yield Check("ok", f"Scans in {settings.project}, for writes by {', '.join(settings.accounts)}.")
    if all("@gcp-sa-dataform." in account for account in settings.accounts):
        finding = "SA_DATAFORM names only Dataform's service agent, but workflows run as a custom "
        finding += "account. The function logs each account that it ignores."
        yield Check("warning", finding, [fixes.format_ignored_accounts_query(settings.project)])


def _check_rules(session: Session) -> Iterator[Check]:
    """Check the rules file. If it is invalid, set `session.rules` to the defaults."""
    try:
        yield Check("ok", f"Rules: {session.rules.source or 'the defaults, as there is no file'}.")
    except PermanentError as error:
        session.rules = Rules()
        path = session.environ.get("PROFILER_CONFIG") or "profiler.toml"
        yield Check("problem", str(error), [f"$EDITOR {shlex.quote(path)}"])
        yield Check("unchecked", "The checks below use the default rules.")
