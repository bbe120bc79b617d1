"""Cloud Storage: conditional reads and writes of objects, and the state bucket itself."""

from collections.abc import Mapping

from google.api_core.exceptions import PreconditionFailed, TooManyRequests
from google.cloud import storage
from msgspec import Struct

from profiler.clients.api_errors import suppress_status, translate_errors
from profiler.errors import ConflictError, PermanentError, TransientError
from profiler.model.resources import EXPIRING_PREFIX, MANAGED_LABELS

EXPIRY_DAYS = 7


class StoredObject(Struct, frozen=True):
    content: bytes
    generation: int


class Bucket(Struct, frozen=True):
    name: str
    labels: dict[str, str]
    has_uniform_access: bool
    prevents_public_access: bool


class Storage:
    def __init__(self, client: storage.Client) -> None:
        self.client = client
        # With this cache, the client reads the bucket's metadata in background threads, for tracing
        # only and without our timeout. Its documented switch stops only some of those reads.
        client._bucket_metadata_cache = None  # type: ignore[assignment]

    def read_object(self, bucket: str, name: str) -> StoredObject | None:
        """Return None if the object does not exist. A missing bucket raises `PermanentError`."""
        blob = self.client.bucket(bucket).blob(name)
        try:
            with translate_errors(f"read gs://{bucket}/{name}", "storage.objects.get") as options:
                return StoredObject(blob.download_as_bytes(**options), blob.generation)
        except PermanentError as error:
            if error.status != "NOT_FOUND" or "bucket does not exist" in str(error):
                raise
            return None

    def write_object(
        self,
        bucket: str,
        name: str,
        content: bytes,
        *,
        generation: int,
        metadata: Mapping[str, str] | None = None,
    ) -> int:
        """Write the object if it has `generation` (0: if it is absent). Return the new one."""
        blob = self.client.bucket(bucket).blob(name)
        blob.metadata = metadata
        permission = "storage.objects.create and storage.objects.delete"
        try:
            with translate_errors(f"write gs://{bucket}/{name}", permission) as options:
                blob.upload_from_string(
                    content, "application/json", if_generation_match=generation, **options
                )
        except TransientError as error:
            # 412: another writer came first. 429: the object was written within the last second.
            if isinstance(error.__cause__, PreconditionFailed | TooManyRequests):
                raise ConflictError(str(error), error.status) from error
            raise
        return int(blob.generation)

    def delete_object(self, bucket: str, name: str, generation: int) -> None:
        blob = self.client.bucket(bucket).blob(name)
        with (
            suppress_status("NOT_FOUND"),
            translate_errors(f"delete gs://{bucket}/{name}", "storage.objects.delete") as options,
        ):
            blob.delete(if_generation_match=generation, **options)

    def list_objects(
        self, bucket: str, prefix: str, *, start_name: str = "", max_count: int | None = None
    ) -> dict[str, dict[str, str]]:
        """Return the custom metadata of the objects from `start_name` on, in order of name."""
        with translate_errors(f"list gs://{bucket}/{prefix}", "storage.objects.list") as options:
            blobs = self.client.list_blobs(
                bucket, max_count, prefix=prefix, start_offset=start_name or None, **options
            )
            return {blob.name: blob.metadata or {} for blob in blobs}

    def get_bucket(self, name: str) -> Bucket | None:
        with (
            suppress_status("NOT_FOUND"),
            translate_errors(f"read the bucket {name}", "storage.buckets.get") as options,
        ):
            return _parse_bucket(self.client.get_bucket(name, **options))
        return None

    def list_buckets(self, project: str) -> list[Bucket]:
        with translate_errors(f"list the buckets of {project}", "storage.buckets.list") as options:
            return list(map(_parse_bucket, self.client.list_buckets(project=project, **options)))

    def create_bucket(self, name: str, project: str, location: str) -> None:
        """Create a state bucket with the settings that deploy.sh and Terraform give it."""
        bucket = self.client.bucket(name)
        bucket.labels = MANAGED_LABELS
        bucket.iam_configuration.uniform_bucket_level_access_enabled = True
        bucket.iam_configuration.public_access_prevention = "enforced"
        bucket.add_lifecycle_delete_rule(age=EXPIRY_DAYS, matches_prefix=[EXPIRING_PREFIX])
        with translate_errors(f"create the bucket {name}", "storage.buckets.create") as options:
            self.client.create_bucket(bucket, project=project, location=location, **options)


def _parse_bucket(bucket: storage.Bucket) -> Bucket:
    access = bucket.iam_configuration
    return Bucket(
        name=bucket.name,
        labels=bucket.labels,
        has_uniform_access=access.uniform_bucket_level_access_enabled,
        prevents_public_access=access.public_access_prevention == "enforced",
    )
