"""Shared by the emulated services: routes, errors in Google's format, pagination and quotas."""

import json
import re
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

type Json = dict[str, Any]

# HTTP status code -> status name, gRPC code, BigQuery reason
_STATUSES = {
    400: ("INVALID_ARGUMENT", 3, "invalid"),
    403: ("PERMISSION_DENIED", 7, "accessDenied"),
    404: ("NOT_FOUND", 5, "notFound"),
    409: ("ALREADY_EXISTS", 6, "duplicate"),
    412: ("FAILED_PRECONDITION", 9, "conditionNotMet"),
    429: ("RESOURCE_EXHAUSTED", 8, "quotaExceeded"),
    500: ("INTERNAL", 13, "internalError"),
    503: ("UNAVAILABLE", 14, "backendError"),
}
_LABEL_KEY = re.compile(r"[^\W\d_][\w-]{0,62}")
_LABEL_VALUE = re.compile(r"[\w-]{0,63}")


class ApiError(Exception):
    def __init__(self, code: int, message: str = "", status: str = "", reason: str = "") -> None:
        default_status, self.grpc_code, default_reason = _STATUSES[code]
        super().__init__(message or default_status)
        self.code = code
        self.status = status or default_status
        self.reason = reason or default_reason

    def to_json(self, *, has_reason: bool) -> Json:
        error: Json = {"code": self.code, "message": str(self), "status": self.status}
        if has_reason:
            error["errors"] = [{"message": str(self), "domain": "global", "reason": self.reason}]
        return {"error": error}


@dataclass(frozen=True)
class Request:
    path: tuple[str, ...]  # the groups of the route's pattern, unquoted
    query: dict[str, str]
    content: bytes
    if_match: str | None

    @cached_property
    def body(self) -> Json:
        try:
            return dict(json.loads(self.content or "{}"))
        except (TypeError, ValueError) as error:
            raise ApiError(400, "The body is not a JSON object.") from error


@dataclass(frozen=True)
class Response:
    status: int
    content: bytes
    headers: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_json(cls, status: int, body: Json) -> Response:
        return cls(status, json.dumps(body).encode())


@dataclass(frozen=True)
class Route:
    name: str  # such as "dataplex.run"
    method: str
    pattern: str
    handler: Callable[[Request], Json | Response]
    permission: str = ""


class Quota:
    """A sliding-window rate limit for each key."""

    def __init__(self, seconds: float) -> None:
        self._window_seconds = seconds
        self._call_times: defaultdict[Hashable, deque[float]] = defaultdict(deque)

    def try_acquire(self, key: Hashable, limit: float, now: float) -> bool:
        call_times = self._call_times[key]
        while call_times and call_times[0] <= now - self._window_seconds:
            call_times.popleft()
        if len(call_times) >= limit:
            return False
        call_times.append(now)
        return True


def paginate[T](
    items: Sequence[T], key: str, request: Request, page_size: int, render: Callable[[T], Json]
) -> Json:
    start = int(request.query.get("pageToken") or 0)
    page: Json = {key: [render(item) for item in items[start : start + page_size]]}
    if start + page_size < len(items):
        page["nextPageToken"] = str(start + page_size)
    return page


def check_labels(labels: dict[str, str]) -> None:
    if len(labels) > 64:
        raise ApiError(400, f"At most 64 labels are allowed, got {len(labels)}.")
    for key, value in labels.items():
        is_well_formed = _LABEL_KEY.fullmatch(key) and _LABEL_VALUE.fullmatch(value)
        if not is_well_formed or (key + value).lower() != key + value:
            raise ApiError(400, f"The label {key}={value} is not valid.")


def format_rfc3339(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
