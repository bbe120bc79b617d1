"""Classifies API errors as transient or permanent, and provides a generic REST client."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import google.auth
import requests
from google.api_core.exceptions import GoogleAPICallError, from_http_response
from google.auth import exceptions as auth_errors
from google.auth.credentials import AnonymousCredentials, Credentials
from google.auth.transport.requests import AuthorizedSession
from google.protobuf.json_format import ParseError

from profiler.clients.timeouts import get_call_timeout
from profiler.errors import PermanentError, ProfilerError, TransientError

SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]

_LOGIN_ADVICE = (
    "Run `gcloud auth application-default login`, or set PROFILER_ENDPOINT for the sandbox."
)
_TRANSPORT_ERRORS = (
    requests.RequestException,
    auth_errors.TransportError,
    json.JSONDecodeError,
    ParseError,
)
_TRANSIENT_CODES = (408, 412, 429, 499)
_TRANSIENT_REASONS = ("rateLimitExceeded", "backendError", "internalError")
# Dataplex may require these permissions of the caller that creates or runs a scan.
_ROW_READ_PERMISSIONS = ("bigquery.tables.getData", "bigquery.jobs.create")
# Causes of a 403 that no grant removes: VPC Service Controls, another organization policy, a
# disabled API, billing and quotas.
_NON_IAM_CAUSE = re.compile(
    r"vpc ?service ?controls|organi[sz]ation.{0,3} policy|policyViolation|constraints/"
    r"|has not been used in|is disabled|accessNotConfigured|billing|quota",
    re.IGNORECASE,
)
# For responses without a status name, which are common in BigQuery.
_STATUS_BY_CODE = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    409: "ABORTED",
    429: "RESOURCE_EXHAUSTED",
}


class RestClient:
    def __init__(self, url: str, credentials: Credentials) -> None:
        self._url = url
        self._session = AuthorizedSession(credentials)

    def call(
        self, method: str, path: str, options: dict[str, Any], body: object = None, **query: object
    ) -> dict[str, Any]:
        """Send a request. `options` come from `translate_errors`, which must enclose the call."""
        url = f"{self._url}/{quote(path, safe='/:@')}"
        response = self._session.request(
            method, url, params=query, json=body, timeout=options["timeout"]
        )
        if not response.ok:
            raise from_http_response(response)
        return dict(response.json()) if response.content else {}


def find_credentials(*, anonymous: bool) -> Credentials:
    if anonymous:
        return AnonymousCredentials()
    try:
        credentials: Credentials = google.auth.default(SCOPES)[0]
    except auth_errors.DefaultCredentialsError as error:
        message = f"No Google credentials were found. {_LOGIN_ADVICE}"
        raise PermanentError(message, "UNAUTHENTICATED") from error
    return credentials


@contextmanager
def translate_errors(purpose: str, permission: str, private: str = "") -> Iterator[dict[str, Any]]:
    """Yield the options for one API call, and convert its errors to `ProfilerError`.

    The client's retries are disabled: they sleep, and they would repeat RunDataScan. `private` is
    redacted from the error message.
    """
    try:
        yield {"retry": None, "timeout": get_call_timeout()}
    except GoogleAPICallError as error:
        raise _translate_error(error, purpose, permission, private) from error
    except _TRANSPORT_ERRORS as error:
        message = f"Could not {purpose}: no valid response ({type(error).__name__})."
        raise TransientError(message) from error
    except auth_errors.GoogleAuthError as error:
        if error.retryable:
            raise TransientError(f"Could not {purpose}: {error}") from error
        message = f"The Google credentials were refused: {error}. {_LOGIN_ADVICE}"
        raise PermanentError(message, "UNAUTHENTICATED") from error


@contextmanager
def suppress_status(*statuses: str) -> Iterator[None]:
    """Suppress a `ProfilerError` whose status is in `statuses`."""
    try:
        yield
    except ProfilerError as error:
        if error.status not in statuses:
            raise


def _translate_error(
    error: GoogleAPICallError, purpose: str, permission: str, private: str
) -> ProfilerError:
    code = int(error.code or 500)
    # Over REST, one exception class covers several statuses. Only the body distinguishes them.
    try:
        body = error.response.json()["error"]
        text, status = str(body["message"]), body.get("status")
    except AttributeError, LookupError, TypeError, ValueError:
        text, status = error.message, error.grpc_status_code and error.grpc_status_code.name
    status = status or _STATUS_BY_CODE.get(code, "")
    if private:
        text = text.replace(private, "[row filter]")
    message = f"Could not {purpose}: {code} {text[:600].rstrip('. ')}."
    reasons = {detail.get("reason") for detail in error.errors if isinstance(detail, dict)}
    if (
        code >= 500
        or code in _TRANSIENT_CODES
        or status == "ABORTED"
        or reasons.intersection(_TRANSIENT_REASONS)
    ):
        return TransientError(message, status)
    if code == 403 and not _NON_IAM_CAUSE.search(f"{text} {reasons}"):
        named_permissions = (name for name in _ROW_READ_PERMISSIONS if name in text)
        required = next(named_permissions, permission)
        message += f" This needs {required}. Grant it, or see `profiler doctor`."
    return PermanentError(message, status)
