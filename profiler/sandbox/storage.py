"""Cloud Storage's JSON API: buckets, and objects with generation preconditions."""

import itertools
import json
import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field

from profiler.clock import Clock
from profiler.sandbox.api import ApiError, Json, Request, Response, Route, format_rfc3339, paginate
from profiler.sandbox.behaviour import ApiBehaviour

MIN_WRITE_INTERVAL_SECONDS = 1  # between two writes to one object

_BUCKETS = "/storage/v1/b"
_BUCKET = _BUCKETS + "/([^/]+)"


@dataclass
class StoredObject:
    content: bytes
    generation: int = 1
    metadata: dict[str, str] = field(default_factory=dict)
    written_at: float = -math.inf


@dataclass
class StoredBucket:
    project: str
    fields: Json
    objects: dict[str, StoredObject] = field(default_factory=dict)


class Storage:
    def __init__(self, clock: Clock, api_behaviour: ApiBehaviour) -> None:
        self.buckets: dict[str, StoredBucket] = {}
        self.denied: set[str] = set()  # the permissions that testPermissions omits
        self._clock = clock
        self._api_behaviour = api_behaviour
        self._generations = itertools.count(2)

    def get_routes(self) -> list[Route]:
        calls: list[tuple[str, str, str, Callable[[Request], Json | Response], str]] = [
            ("read", "GET", f"/download{_BUCKET}/o/(.+)", self._read_object, "objects.get"),
            ("write", "POST", f"/upload{_BUCKET}/o", self._write_object, "objects.create"),
            ("get_object", "GET", _BUCKET + "/o/(.+)", self._get_object, "objects.get"),
            ("delete", "DELETE", _BUCKET + "/o/(.+)", self._delete_object, "objects.delete"),
            ("list", "GET", _BUCKET + "/o", self._list_objects, "objects.list"),
            ("get_bucket", "GET", _BUCKET, self._get_bucket, "buckets.get"),
            ("list_buckets", "GET", _BUCKETS, self._list_buckets, "buckets.list"),
            ("create_bucket", "POST", _BUCKETS, self._create_bucket, "buckets.create"),
        ]
        test_pattern = _BUCKET + "/iam/testPermissions"
        return [Route("storage.test", "GET", test_pattern, self._test_permissions)] + [
            Route(f"storage.{name}", method, pattern, handler, f"storage.{permission}")
            for name, method, pattern, handler, permission in calls
        ]

    def add_bucket(self, project: str, name: str, fields: Json | None = None) -> StoredBucket:
        """Add a bucket. Without `fields`, it has the settings that deploy.sh gives it."""
        access = {
            "uniformBucketLevelAccess": {"enabled": True},
            "publicAccessPrevention": "enforced",
        }
        default_fields = {"labels": {"managed-by": "dataform-profiler"}, "iamConfiguration": access}
        identity = {"name": name, "projectNumber": str(zlib.crc32(project.encode()))}
        self.buckets[name] = StoredBucket(
            project, (default_fields if fields is None else fields) | identity
        )
        return self.buckets[name]

    def _find_bucket(self, request: Request) -> StoredBucket:
        if bucket := self.buckets.get(request.path[0]):
            return bucket
        raise ApiError(404, "The specified bucket does not exist.")

    def _get_bucket(self, request: Request) -> Json:
        return self._find_bucket(request).fields

    def _test_permissions(self, request: Request) -> Json:
        """Return every granted object permission: `request.query` drops repeated parameters."""
        self._find_bucket(request)
        permissions = {f"storage.objects.{verb}" for verb in ("create", "delete", "get", "list")}
        return {"permissions": sorted(permissions - self.denied)}

    def _list_buckets(self, request: Request) -> Json:
        project = request.query["project"]
        buckets = [bucket for bucket in self.buckets.values() if bucket.project == project]
        return paginate(
            buckets, "items", request, self._api_behaviour.max_page_size, lambda b: b.fields
        )

    def _create_bucket(self, request: Request) -> Json:
        if request.body["name"] in self.buckets:
            raise ApiError(409, "The requested bucket name is not available.", reason="conflict")
        return self.add_bucket(request.query["project"], request.body["name"], request.body).fields

    def _find_object(self, request: Request) -> StoredObject:
        if stored := self._find_bucket(request).objects.get(request.path[1]):
            return stored
        raise ApiError(404, f"No such object: {'/'.join(request.path)}")

    def _get_object(self, request: Request) -> Json:
        stored = self._find_object(request)
        updated = format_rfc3339(max(0, stored.written_at))
        return _render_object(request.path[1], stored) | {"updated": updated}

    def _delete_object(self, request: Request) -> Json:
        self._find_object(request)
        del self._find_bucket(request).objects[request.path[1]]
        return {}

    def _read_object(self, request: Request) -> Response:
        stored = self._find_object(request)
        return Response(200, stored.content, {"X-Goog-Generation": str(stored.generation)})

    def _write_object(self, request: Request) -> Json:
        objects, now = self._find_bucket(request).objects, self._clock.now()
        if request.query.get("uploadType") != "multipart":
            raise ApiError(400, "The sandbox accepts only multipart uploads, of up to 8 MiB.")
        fields, content = _parse_multipart(request.content)
        name = fields["name"]
        previous = objects.get(name, StoredObject(b"", generation=0))
        if int(request.query.get("ifGenerationMatch", previous.generation)) != previous.generation:
            raise ApiError(412, "At least one of the pre-conditions you specified did not hold.")
        if now < previous.written_at + MIN_WRITE_INTERVAL_SECONDS:
            message = f"The object {name} exceeded the rate limit for object mutation operations."
            raise ApiError(429, message, reason="rateLimitExceeded")
        metadata = fields.get("metadata") or {}
        objects[name] = StoredObject(content, next(self._generations), metadata, now)
        return _render_object(name, objects[name])

    def _list_objects(self, request: Request) -> Json:
        objects, query = self._find_bucket(request).objects, request.query
        prefix, start_name = query.get("prefix", ""), query.get("startOffset", "")
        names = sorted(name for name in objects if name.startswith(prefix) and name >= start_name)
        page_size = min(int(query.get("maxResults", 1000)), self._api_behaviour.max_page_size)
        return paginate(names, "items", request, page_size, lambda n: _render_object(n, objects[n]))


def _parse_multipart(body: bytes) -> tuple[Json, bytes]:
    """Return the object's fields and its content, the two parts of a multipart upload."""
    boundary = body.partition(b"\r\n")[0]
    parts = body.split(boundary)[1:3]
    fields, content = (part.partition(b"\r\n\r\n")[2].removesuffix(b"\r\n") for part in parts)
    return json.loads(fields), content


def _render_object(name: str, stored: StoredObject) -> Json:
    size, generation = str(len(stored.content)), str(stored.generation)
    return {"name": name, "generation": generation, "size": size, "metadata": stored.metadata}
