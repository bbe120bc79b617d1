"""Transient and permanent errors. `clients/api_errors.py` maps Google's errors to them."""

import traceback
from pathlib import Path


class ProfilerError(Exception):
    """An expected error, with a user-facing message."""

    def __init__(self, message: str, status: str = "") -> None:
        super().__init__(message)
        self.status = status  # the gRPC status name, such as NOT_FOUND


class TransientError(ProfilerError):
    """A later retry may succeed."""


class ConflictError(TransientError):
    """Another writer has changed the same object. A retry after a second is likely to succeed."""


class PermanentError(ProfilerError):
    """A retry cannot succeed until the configuration, permissions or input change."""


def describe_error(error: Exception) -> str:
    """Return a message that is safe to log.

    The text of an unexpected exception could quote data, so only its type and frames are given.
    """
    if isinstance(error, ProfilerError):
        return str(error)
    frames = reversed(traceback.extract_tb(error.__traceback__))
    locations = (f"{Path(frame.filename).name}:{frame.lineno} in {frame.name}" for frame in frames)
    stack = ", called from ".join(locations)
    return f"Internal error in dataform-profiler: {type(error).__name__} at {stack}."
