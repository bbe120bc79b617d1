"""Tests behaviour that Google does not document. "ok" means that the product supports it."""

import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial

from profiler.cli.calls.polling import poll_until
from profiler.cli.calls.workers import call_with_retry
from profiler.cli.checks import Check
from profiler.cli.doctor.deployment import Deployment
from profiler.cli.managed_scans import wait_for_operation
from profiler.cli.verify.audit_log import wait_for_entries
from profiler.cli.verify.scratch import ScratchDataset, Script
from profiler.cli.verify.stages import StageTracker
from profiler.clients.api_errors import suppress_status, translate_errors
from profiler.errors import PermanentError, ProfilerError, TransientError
from profiler.model.names import TableName, to_label_value
from profiler.model.partitions import Period
from profiler.model.resources import DEPLOYMENT_LABEL, MANAGED_LABELS, Job, ScanUpdate, Spec, Table
from profiler.model.writes import WriteKind
from profiler.reconcile_pass import RUN_REFUSALS

_REJECTIONS = ("INVALID_ARGUMENT", "FAILED_PRECONDITION", "NOT_FOUND", "UNIMPLEMENTED")
_FILLED_PERIOD = Period(datetime(2026, 1, 1, tzinfo=UTC), "DAY")  # that of the scratch rows


def check_assumptions(
    scratch: ScratchDataset, plain: StageTracker, japanese: StageTracker, partitioned: StageTracker
) -> Iterator[tuple[str, Check]]:
    """Yield each assumption's name and result. The trackers are those of the first build."""
    probe = _Probe(plain.deployment, scratch)
    experiments: dict[str, Callable[[], Check]] = {
        "japanese_name": partial(_check_table, "Japanese and a space in its name", japanese, plain),
        "partition_filter": partial(_check_table, "require_partition_filter", partitioned, plain),
        "partition_list": partial(probe.check_partition_list, partitioned.table),
        "partition_metadata": partial(probe.check_partition_metadata, partitioned.table),
        "script_entry": partial(probe.check_audit_entry, plain.script, "rebuild", plain.table),
        "write_moves_time": probe.check_merge,
        "merge_entry": probe.check_merge_entry,
        "patch_moves_time": probe.check_label_patch,
        "absent_exclusion": probe.check_absent_exclusion,
        "spec_read_back": probe.check_spec_round_trip,
        "list_filter": probe.check_list_filter,
        "job_is_listed": probe.check_job_listing,
        "run_during_job": probe.check_concurrent_run,
    }
    for name, run_experiment in experiments.items():
        try:
            yield name, run_experiment()
        except ProfilerError as error:
            yield name, Check("unchecked", f"Could not test {name}.", details=[str(error)])


def _check_table(feature: str, tracker: StageTracker, plain: StageTracker) -> Check:
    subject = f"A table with {feature}"
    if tracker.has_succeeded:
        return Check("ok", f"{subject} was profiled.")
    if not (plain.has_succeeded and (stage := tracker.failed_stage)):
        return Check("unchecked", f"{subject} is inconclusive while a plain table fails.")
    details = [tracker.checks[stage].finding, *tracker.checks[stage].details]
    return Check("problem", f"{subject} failed at the stage `{stage}`.", details=details)


class _Probe:
    """Experiments on `scratch.probe`, whose label makes the function skip it."""

    def __init__(self, deployment: Deployment, scratch: ScratchDataset) -> None:
        self._session = deployment.session
        self._scratch = scratch
        self._dataplex = deployment.cloud.dataplex
        self._scan_name = deployment.get_scan_name(scratch.probe, scratch.location)
        self._spec: Spec | None = None  # set once the scan exists
        self._job: Job | None = None
        self._merge_script: Script | None = None

    def check_audit_entry(self, script: Script, kind: WriteKind, table: TableName) -> Check:
        audit = wait_for_entries(self._session, script, kind, [table])
        subject = "The audit entry of a " + ("script's statement" if kind == "rebuild" else "MERGE")
        if audit.read_error:
            return Check("unchecked", f"{subject} could not be read.", details=[audit.read_error])
        if not (write := audit.writes.get(table)):
            return Check("problem", f"{subject} fails the filter.", details=audit.ignore_reasons)
        if kind == "rebuild" and not (write.script and write.script.id == script.name.id):
            return Check("problem", f"{subject} does not name its script.")
        return Check("ok", f"{subject} has the fields that the filter reads.")

    def check_partition_list(self, table: TableName) -> Check:
        list_partitions = partial(self._session.cloud.bigquery.list_partitions, table)
        with suppress_status(*_REJECTIONS):
            if _FILLED_PERIOD.id in call_with_retry(self._session, list_partitions):
                return Check("ok", "BigQuery lists a table's partitions without a query.")
        return Check("warning", "BigQuery does not list partitions, so recent ones are probed.")

    def check_partition_metadata(self, table: TableName) -> Check:
        get_partition = partial(self._session.cloud.bigquery.get_partition, table)
        earlier_period = _FILLED_PERIOD.list_backwards(2)[-1]
        with suppress_status(*_REJECTIONS):
            filled, absent = (
                call_with_retry(self._session, partial(get_partition, period))
                for period in (_FILLED_PERIOD, earlier_period)
            )
            if filled and filled.row_count and not (absent and absent.row_count):
                return Check("ok", "BigQuery reports the size of a single partition.")
        return Check("warning", "BigQuery reports no partition's size, so the average is used.")

    def check_merge(self) -> Check:
        modified_at = self._get_table().modified_at
        self._merge_script = self._scratch.merge_rows()
        if self._get_table().modified_at > modified_at:
            return Check("ok", "A MERGE changes the table's modification time.")
        return Check("problem", "A MERGE keeps the modification time, so `sync` misses it.")

    def check_merge_entry(self) -> Check:
        script = _require_value(self._merge_script, "MERGE")
        return self.check_audit_entry(script, "incremental", self._scratch.probe)

    def check_label_patch(self) -> Check:
        modified_at, patch = (
            self._get_table().modified_at,
            self._session.cloud.bigquery.patch_labels,
        )
        call_with_retry(self._session, lambda: patch(self._get_table(), {"verified": "true"}))
        effect = "keeps" if self._get_table().modified_at == modified_at else "changes"
        return Check("ok", f"Setting a label {effect} the table's modification time.")

    def check_absent_exclusion(self) -> Check:
        with suppress_status(*_REJECTIONS):
            self._create_scan(frozenset({"day", "absent"}))
            return Check("ok", "Dataplex lets a scan exclude a name that the table lacks.")
        self._create_scan(frozenset({"day"}))
        return Check("ok", "Dataplex refuses to exclude a name that the table lacks.")

    def check_spec_round_trip(self) -> Check:
        spec = _require_value(self._spec, "scan")
        scan = call_with_retry(self._session, partial(self._dataplex.get_scan, self._scan_name))
        if _require_value(scan, "scan").spec == spec:
            return Check("ok", "A scan's spec is read back as it was written.")
        return Check("problem", "A scan's spec is read back changed, so each pass updates it.")

    def check_list_filter(self) -> Check:
        _require_value(self._spec, "scan")
        table, name, behaviour = self._scratch.probe, self._scan_name, "is rejected"
        request = {"parent": name.parent, "filter": f'data.resource = "{table.resource}"'}
        with (
            suppress_status(*_REJECTIONS),
            translate_errors("list scans", "dataplex.datascans.list") as options,
        ):
            page = self._dataplex.client.list_data_scans(request, **options).data_scans
            behaviour = "has only that table's scan" if page else "is empty"
            if any(not scan.name.endswith(name.id) for scan in page):
                behaviour = "has other tables' scans too"
        list_scans = partial(self._dataplex.list_scans, name.project_region, table)
        finding = f"A listing of scans that is filtered by table {behaviour}."
        return Check("ok" if call_with_retry(self._session, list_scans) else "problem", finding)

    def check_job_listing(self) -> Check:
        _require_value(self._spec, "scan")
        self._job = job = self._dataplex.run_scan(self._scan_name)

        def find_job() -> bool | None:
            return any(j.id == job.id for j in self._dataplex.list_jobs(self._scan_name)) or None

        deadline = self._session.clock.now() + self._session.rules.poll_seconds
        if poll_until(self._session, find_job, deadline):
            return Check("ok", "A new job is listed within poll_seconds.")
        return Check("problem", "A new job is not listed within poll_seconds, so it may run twice.")

    def check_concurrent_run(self) -> Check:
        job_id, is_supported = _require_value(self._job, "job").id, True
        try:
            is_same_job = self._dataplex.run_scan(self._scan_name).id == job_id
            behaviour = "returns the same job" if is_same_job else "starts a second job"
        except ProfilerError as error:
            if not error.status:
                raise
            status = error.status if re.fullmatch(r"[A-Z_]+", error.status) else "another status"
            behaviour = f"is rejected with {status}"
            is_supported = isinstance(error, TransientError) or error.status in RUN_REFUSALS
        job = call_with_retry(
            self._session, partial(self._dataplex.get_job, self._scan_name, job_id)
        )
        if not (job and job.is_active):
            return Check("unchecked", "The job ended too soon to call Run during it.")
        return Check("ok" if is_supported else "problem", f"Run during a job {behaviour}.")

    def _get_table(self) -> Table:
        get_table = partial(self._session.cloud.bigquery.get_table, self._scratch.probe)
        return _require_value(call_with_retry(self._session, get_table), "table")

    def _create_scan(self, excluded_columns: frozenset[str]) -> None:
        spec = Spec(frozenset({"id", "note"}), excluded_columns, row_filter="id > 0")
        labels = MANAGED_LABELS | {DEPLOYMENT_LABEL: to_label_value(self._session.settings.project)}
        request = ScanUpdate(self._scan_name, spec, labels, is_creation=True)
        create_scan = partial(self._dataplex.create_scan, request, self._scratch.probe)
        wait_for_operation(self._session, call_with_retry(self._session, create_scan))
        self._spec = spec


def _require_value[T](value: T | None, name: str) -> T:
    if value is None:
        raise PermanentError(f"The experiment needs the probe's {name}, which is missing.")
    return value
