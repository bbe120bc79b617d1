"""Reads and writes each table's state document and build history, with generation preconditions."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

import msgspec

from profiler.errors import PermanentError
from profiler.model.history import History, decode_history, encode_history
from profiler.model.names import TableName
from profiler.model.resources import EXPIRING_PREFIX
from profiler.state.bucket import StateBucket
from profiler.state.document import SCHEMA_VERSION, TableState, TableSummary

if TYPE_CHECKING:
    from profiler.clients import CloudClients

# Cloud Storage accepts one write a second to an object.
MIN_WRITE_INTERVAL_SECONDS = 1.1


@dataclass
class Stored[T]:
    """A value, with the generation and the content of the object that it was read from."""

    value: T
    generation: int = 0  # 0: the object does not exist
    content: bytes = b""


class StateStore:
    def __init__(self, cloud: CloudClients, bucket: StateBucket) -> None:
        self.bucket = bucket
        self._cloud = cloud

    def load_state(self, table: TableName) -> Stored[TableState]:
        """Raise `PermanentError` if the document is corrupt or newer, so it is never replaced."""
        stored = self._load(self._get_state_name(table), lambda data: decode_state(data, table))
        empty = TableState.create(table)
        return stored or Stored(empty, content=encode_state(empty))

    def save_state(self, stored: Stored[TableState]) -> bool:
        """Write the document if it has changed, and return whether it had."""
        state = stored.value
        metadata = {"summary": msgspec.json.encode(state.summarize()).decode()}
        return self._save(self._get_state_name(state.table), stored, encode_state(state), metadata)

    def load_history(self, table: TableName) -> Stored[History]:
        stored = self._load(self._get_history_name(table), decode_history)
        empty = History(table=str(table))
        return stored or Stored(empty, content=encode_history(empty))

    def save_history(self, table: TableName, stored: Stored[History]) -> None:
        self._save(self._get_history_name(table), stored, encode_history(stored.value))

    def list_summaries(
        self, *, after_scan_id: str = "", max_count: int | None = None
    ) -> list[TableSummary]:
        """Return a summary of each table that has a document, in order of scan id."""
        start_name = self._get_name("tables/", after_scan_id) + "~" if after_scan_id else ""
        objects = self._list("tables/", start_name, max_count).values()
        encoded = (metadata["summary"] for metadata in objects if "summary" in metadata)
        return [msgspec.json.decode(summary, type=TableSummary) for summary in encoded]

    def list_keys(self, prefix: str) -> list[str]:
        return [PurePosixPath(name).stem for name in self._list(prefix)]

    def load_object[T](self, prefix: str, key: str, value_type: type[T]) -> Stored[T | None]:
        def decode(content: bytes) -> T | None:
            return msgspec.json.decode(content, type=value_type)

        return self._load(self._get_name(prefix, key), decode) or Stored(None)

    def save_object[T](self, prefix: str, key: str, stored: Stored[T | None]) -> None:
        """A value of None deletes the object."""
        name = self._get_name(prefix, key)
        if stored.value is not None:
            self._save(name, stored, msgspec.json.encode(stored.value, order="deterministic"))
        elif stored.generation:
            self._cloud.storage.delete_object(self.bucket.name, name, stored.generation)

    def _list(
        self, prefix: str, start_name: str = "", max_count: int | None = None
    ) -> dict[str, dict[str, str]]:
        if not self.bucket.exists():
            return {}
        return self._cloud.storage.list_objects(
            self.bucket.name,
            f"{prefix}{self._cloud.project}/",
            start_name=start_name,
            max_count=max_count,
        )

    def _get_history_name(self, table: TableName) -> str:
        return self._get_name("history/", table.scan_id)

    def _get_state_name(self, table: TableName) -> str:
        return self._get_name(EXPIRING_PREFIX if table.is_temporary else "tables/", table.scan_id)

    def _get_name(self, prefix: str, key: str) -> str:
        # A table's name can be longer than an object's, so the key is the scan id.
        return f"{prefix}{self._cloud.project}/{key}.json"

    def _load[T](self, name: str, decode: Callable[[bytes], T]) -> Stored[T] | None:
        found = self.bucket.exists() and self._cloud.storage.read_object(self.bucket.name, name)
        if not found:
            return None
        try:
            return Stored(decode(found.content), found.generation, found.content)
        except (ValueError, RecursionError) as error:
            raise PermanentError(
                f"Cannot use gs://{self.bucket.name}/{name}: {error!s:.200}. It was left as it is. "
                "Upgrade dataform-profiler if a newer version wrote it; otherwise restore its "
                "previous version."
            ) from error

    def _save[T](
        self, name: str, stored: Stored[T], content: bytes, metadata: dict[str, str] | None = None
    ) -> bool:
        if content == stored.content:
            return False
        self.bucket.ensure_exists()
        stored.generation = self._cloud.storage.write_object(
            self.bucket.name, name, content, generation=stored.generation, metadata=metadata
        )
        stored.content = content
        return True


class _Versioned(msgspec.Struct):
    schema_version: int


def encode_state(state: TableState) -> bytes:
    return msgspec.json.format(msgspec.json.encode(state, order="deterministic"), indent=1)


def decode_state(content: bytes, table: TableName) -> TableState:
    version = msgspec.json.decode(content, type=_Versioned).schema_version
    if version != SCHEMA_VERSION:
        raise ValueError(f"its schema_version is {version}, expected {SCHEMA_VERSION}")
    state = msgspec.json.decode(content, type=TableState)
    if state.table != table:
        raise ValueError(f"it describes {state.table}, expected {table}")
    return state
