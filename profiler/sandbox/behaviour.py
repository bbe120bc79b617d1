"""Configurable API behaviour that Google does not document, and timing."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class ApiBehaviour:
    run_while_active: int | None = 400  # the HTTP status of the error; None queues the job
    run_while_creating: int = 400
    create_fails_in_operation: bool = False
    create_without_table: int = 404
    create_in_full_region: int = 429
    jobs_newest_first: bool = True
    names_carry_project_number: bool = False
    scan_includes_result: bool = True
    job_includes_result: bool = True
    too_few_rows_fail: bool = True
    samples_blocks: bool = False
    table_replacement_fails_job: bool = False
    supports_list_filter: bool = True
    list_filter_is_refused: bool = False  # if False, an unsupported filter is ignored
    lists_every_region_at_once: bool = True
    equal_lists_are_refused: bool = False
    unknown_columns_are_refused: bool = False
    update_requires_spec: bool = False
    responses_have_new_fields: bool = False
    run_advances_update_time: bool = False
    rebuild_resets_creation_time: bool = True
    patch_advances_modified_time: bool = True
    task_names_kept_seconds: float = 3600
    queue_burst: int = 10
    max_page_size: int = 1000


# The alternative value of each field, except job_includes_result: no profile could be read.
CONTRARY = ApiBehaviour(
    run_while_active=None,
    run_while_creating=409,
    create_fails_in_operation=True,
    create_without_table=403,
    create_in_full_region=400,
    jobs_newest_first=False,
    names_carry_project_number=True,
    scan_includes_result=False,
    too_few_rows_fail=False,
    samples_blocks=True,
    table_replacement_fails_job=True,
    supports_list_filter=False,
    list_filter_is_refused=True,
    lists_every_region_at_once=False,
    equal_lists_are_refused=True,
    unknown_columns_are_refused=True,
    update_requires_spec=True,
    responses_have_new_fields=True,
    run_advances_update_time=True,
    rebuild_resets_creation_time=False,
    patch_advances_modified_time=False,
    task_names_kept_seconds=0,
    queue_burst=1,
    max_page_size=2,
)


@dataclass
class Timing:
    call_seconds: float = 0
    operation_seconds: float = 0.05
    pending_fraction: float = 0.1  # the fraction of job_seconds spent in PENDING
    job_seconds: Callable[[], float] = lambda: 0.5
    # Each service's clock offset from the product's clock, in seconds.
    bigquery_clock_offset: float = 0
    dataplex_clock_offset: float = 0

    def get_latency(self, call_name: str) -> float:
        """Return `call_seconds`, or three times that for a write to Cloud Storage."""
        return self.call_seconds * (3 if call_name == "storage.write" else 1)
