"""The objects that several tables share. Only a table that opens an incident writes them."""

from collections.abc import Callable
from functools import cache
from typing import Any

from msgspec import Struct

from profiler.context import Context
from profiler.model.incidents import Fault, IncidentRecord
from profiler.model.names import TableName
from profiler.model.resources import EXPIRING_PREFIX
from profiler.state.store import Stored

_RECORD_PREFIX = "incidents/"
_CLAIM_PREFIX = f"{EXPIRING_PREFIX}claims/"
_LEASE_PREFIX = f"{EXPIRING_PREFIX}leases/"


class Claim(Struct, frozen=True):
    """Says that an incident may stem from a source table or a run, so that others can find it."""

    table: TableName
    fault: Fault
    has_one_source: bool = False


class IncidentStore:
    """One pass's view. Everything is read once, so a write fails if its decision is outdated."""

    def __init__(self, context: Context) -> None:
        self._store = context.store
        resources = context.create_resource_cache()
        self.get_table, self.get_state = resources.get_table, resources.get_state
        self.list_summaries = cache(context.store.list_summaries)
        self._load: Callable[..., Stored[Any]] = cache(context.store.load_object)

    def list_record_ids(self) -> list[str]:
        return self._store.list_keys(_RECORD_PREFIX)

    def load_record(self, incident_id: str) -> Stored[IncidentRecord | None]:
        return self._load(_RECORD_PREFIX, incident_id, IncidentRecord)

    def save_record(self, incident_id: str, stored: Stored[IncidentRecord | None]) -> None:
        """A value of None deletes the record."""
        self._save(_RECORD_PREFIX, incident_id, stored)

    def load_claims(self, key: str) -> Stored[list[Claim] | None]:
        return self._load(_CLAIM_PREFIX, key, list[Claim])

    def save_claims(self, key: str, stored: Stored[list[Claim] | None]) -> None:
        self._save(_CLAIM_PREFIX, key, stored)

    def acquire_lease(self, key: str, now: float, seconds: float) -> bool:
        stored = self._load(_LEASE_PREFIX, key, float)
        if stored.value and now < stored.value:
            return False
        stored.value = now + seconds
        self._save(_LEASE_PREFIX, key, stored)
        return True

    def _save[T](self, prefix: str, key: str, stored: Stored[T | None]) -> None:
        self._store.save_object(prefix, key, stored)
