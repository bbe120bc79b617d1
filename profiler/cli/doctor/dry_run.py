"""Sends Dataplex a `validateOnly` request to create a scan."""

import secrets
from collections.abc import Iterator

from msgspec.structs import replace

from profiler.cli.calls.admin import impersonate_account
from profiler.cli.calls.polling import poll_until
from profiler.cli.checks import Check
from profiler.cli.doctor.access import resolve_account
from profiler.cli.doctor.deployment import Deployment
from profiler.cli.doctor.fixes import format_grant
from profiler.cli.doctor.permissions import find_grants
from profiler.cli.doctor.scans import ScanInventory
from profiler.cli.doctor.table_sample import TableSample
from profiler.cli.selection import format_short_name
from profiler.cli.session import Session
from profiler.clients import CloudClients
from profiler.clients.api_errors import suppress_status
from profiler.errors import PermanentError, TransientError
from profiler.model.names import ScanName, TableName
from profiler.model.resources import MANAGED_LABELS, ScanUpdate, Table
from profiler.planning import protection
from profiler.planning.spec import build_spec
from profiler.state.document import ProtectionRecord

_TIMEOUT_SECONDS = 20


def check_scan_creation(
    deployment: Deployment, sample: TableSample, scans: ScanInventory, account: str | None
) -> Iterator[Check]:
    """Validate a scan of each named table, or else one scan in each scan project."""
    candidates: dict[TableName | str, tuple[Table, ScanName]] = {}
    # A table that has a scan is known to be within DATASETS, so it is preferred.
    for table in sorted(sample.tables, key=lambda table: table.name not in scans.managed):
        name = deployment.get_scan_name(table.name, table.location)
        if table.type == "TABLE" and name.project_region not in scans.full_regions:
            candidates.setdefault(table.name if sample.named else name.project, (table, name))
    if not candidates:
        yield Check("unchecked", "To validate a scan, name a table in a region that has capacity.")
    cloud, project = impersonate_account(deployment.cloud, account), deployment.project
    for table, name in candidates.values():
        region = name.project_region.format_title(project)
        scan = f"a scan of {format_short_name(table.name, project)} in {region}"
        try:
            _validate_scan(deployment.session, cloud, table, name)
            yield Check("ok", f"Dataplex would create {scan}.")
        except TransientError as error:
            yield Check("unchecked", str(error))
        except PermanentError as error:
            if error.status == "UNAUTHENTICATED":
                raise
            finding = f"Dataplex would reject {scan}. {error}"
            if not (sample.named or table.name in scans.managed):
                finding += " If the function is not meant to access that table, name another."
            yield Check("problem", finding, _list_fixes(deployment, error, table, name, account))


def _validate_scan(session: Session, cloud: CloudClients, table: Table, name: ScanName) -> None:
    rule = session.rules.get_rule(table.name)
    excluded = frozenset(protection.find_exclusions(ProtectionRecord(), table, rule))
    included = frozenset(column.name for column in table.columns) - excluded
    spec = build_spec(table, rule, included, excluded)
    # With the table's own scan id, ALREADY_EXISTS would hide every other error.
    unused_name = replace(name, id=f"dp-doctor-{secrets.token_hex(8)}")
    request = ScanUpdate(unused_name, spec, dict(MANAGED_LABELS), is_creation=True)
    if not (operation := cloud.dataplex.create_scan(request, table.name, validate_only=True)):
        return
    with suppress_status("NOT_FOUND"):  # a validateOnly operation may not be stored
        deadline, is_finished = session.clock.now() + _TIMEOUT_SECONDS, cloud.dataplex.is_finished
        if not poll_until(
            session, lambda: is_finished(operation, spec.row_filter) or None, deadline
        ):
            raise TransientError(f"Dataplex did not validate the scan in {_TIMEOUT_SECONDS} s.")


def _list_fixes(
    deployment: Deployment, error: Exception, table: Table, name: ScanName, account: str | None
) -> list[str]:
    """Return the commands that grant the permissions named in `error`."""
    account, fixes = resolve_account(deployment, account), set()
    export_table = deployment.session.rules.get_rule(table.name).export_table
    for grant in find_grants(str(error), "function"):
        is_export = export_table and grant.on == "export-datasets"
        target = TableName.parse(export_table) if is_export else table.name
        if account and account == deployment.account:
            fixes.add(deployment.format_redeploy_with(grant, f"{target.project}.{target.dataset}"))
        else:
            project = name.project if grant.on == "scan-projects" else target.project
            fixes.add(format_grant(project, grant.predefined_role, account))
    return sorted(fixes)
