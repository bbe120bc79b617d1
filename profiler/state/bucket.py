"""Finds the state bucket, and creates the default one on first use."""

from typing import TYPE_CHECKING

from profiler.config.settings import Settings
from profiler.errors import PermanentError, ProfilerError
from profiler.model.outcomes import Notice, Reporter
from profiler.model.resources import MANAGED_LABELS

if TYPE_CHECKING:
    from profiler.clients import CloudClients


class StateBucket:
    """Bucket names are global, so the default name is trusted only if the project lists it."""

    def __init__(self, settings: Settings, cloud: CloudClients, report: Reporter) -> None:
        self.name = settings.state_bucket
        self._settings = settings
        self._cloud = cloud
        self._report = report
        self._is_verified = bool(settings.configured_bucket)

    def exists(self) -> bool:
        """Raise `PermanentError` if the default bucket must not be used."""
        self._is_verified = self._is_verified or self._find_default()
        return self._is_verified

    def ensure_exists(self) -> None:
        if self.exists():
            return
        project, location = self._settings.project, self._settings.bucket_location
        try:
            self._cloud.storage.create_bucket(self.name, project, location)
        except ProfilerError:
            if not self.exists():  # otherwise a concurrent pass has created it
                raise
        else:
            self._is_verified = True
            reason = f"Created the state bucket gs://{self.name} in {location}."
            self._report(Notice("INFO", "bucket created", reason))

    def _find_default(self) -> bool:
        project, storage = self._settings.project, self._cloud.storage
        try:
            buckets = storage.list_buckets(project)
        except PermanentError as error:
            advice = "The listing is not needed if PROFILER_STATE_BUCKET names the state bucket."
            raise PermanentError(f"{error} {advice}", error.status) from error
        if any(bucket.name == self.name for bucket in buckets):
            return True
        for bucket in buckets:
            if MANAGED_LABELS.items() <= bucket.labels.items():
                raise PermanentError(
                    f"{project} keeps its state in gs://{bucket.name}, not in the default bucket. "
                    f"Set PROFILER_STATE_BUCKET={bucket.name}."
                )
        if not self._is_name_taken():
            return False
        # A concurrent pass may have created it since the listing.
        if any(bucket.name == self.name for bucket in storage.list_buckets(project)):
            return True
        raise PermanentError(
            f"The default state bucket gs://{self.name} belongs to another project than {project}. "
            "Create a bucket of your own, and name it in PROFILER_STATE_BUCKET."
        )

    def _is_name_taken(self) -> bool:
        try:
            return self._cloud.storage.get_bucket(self.name) is not None
        except PermanentError as error:
            if error.status != "PERMISSION_DENIED":
                raise
            return True
