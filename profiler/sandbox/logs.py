"""Cloud Logging emulator: stores entries and serves entries.list."""

import re
from collections.abc import Callable, Iterable
from datetime import datetime

from profiler.sandbox.api import ApiError, Json, Request, Route, paginate
from profiler.sandbox.behaviour import ApiBehaviour
from profiler.sandbox.log_filter import matches

_FILTER = re.compile(r'timestamp>="([^"]+)" AND (.+)', re.DOTALL)
_PRIVATE_LOG = "cloudaudit.googleapis.com%2Fdata_access"


class Logs:
    def __init__(self, api_behaviour: ApiBehaviour, denied: set[str]) -> None:
        self.entries: list[Json] = []
        self.route_entry: Callable[[Json], None] = lambda _: None  # emulates a trigger or a sink
        self._api_behaviour = api_behaviour
        self._denied = denied

    def get_routes(self) -> list[Route]:
        permission = "logging.logEntries.list"
        return [Route("logging.list", "POST", "/v2/entries:list", self._list_entries, permission)]

    def write_entries(self, entries: Iterable[Json]) -> None:
        for entry in entries:
            self.entries.append(entry)
            self.route_entry(entry)

    def _list_entries(self, request: Request) -> Json:
        body = request.body
        if not (match := _FILTER.fullmatch(body["filter"])) or body["orderBy"] != "timestamp desc":
            raise ApiError(400, "The sandbox requires a timestamp>= filter and descending order.")
        logs = tuple(f"{name}/logs/" for name in body["resourceNames"])
        # Logging omits entries that the caller may not read, and returns no error.
        hides_private = "logging.privateLogEntries.list" in self._denied
        try:
            since = datetime.fromisoformat(match[1])
            entries = [
                entry
                for entry in self.entries
                if entry["logName"].startswith(logs)
                and not (hides_private and entry["logName"].endswith(_PRIVATE_LOG))
                and datetime.fromisoformat(entry["timestamp"]) >= since
                and matches(match[2], entry)
            ]
        except ValueError as error:
            raise ApiError(400, f"The filter is not valid: {error}.") from error
        entries.sort(key=lambda entry: entry["timestamp"], reverse=True)
        paging = Request((), {"pageToken": body.get("pageToken", "")}, b"", None)
        size = min(body.get("pageSize", 50), self._api_behaviour.max_page_size)
        return paginate(entries, "entries", paging, size, dict)
