"""Error classification and call timeouts."""

import json

import pytest
import requests
from google.api_core import exceptions
from google.auth.exceptions import RefreshError, TransportError

from profiler.clients.api_errors import translate_errors
from profiler.clients.timeouts import limit_request_time
from profiler.errors import PermanentError, TransientError


def create_http_error(code, **error):
    response = requests.Response()
    response.status_code, response.request = code, requests.Request("GET", "http://127.0.0.1/x")
    response._content = (
        json.dumps({"error": {"message": "No", **error}}).encode() if error else b"<"
    )
    return exceptions.from_http_response(response)


@pytest.mark.parametrize(
    ("error", "expected_type"),
    [
        *[
            (create_http_error(code), TransientError)
            for code in (408, 409, 412, 429, 500, 502, 503, 504)
        ],
        (create_http_error(409, status="ABORTED"), TransientError),
        (create_http_error(403, errors=[{"reason": "rateLimitExceeded"}]), TransientError),
        (requests.ReadTimeout(), TransientError),
        (requests.ConnectionError(), TransientError),
        (TransportError(), TransientError),
        (RefreshError("busy", retryable=True), TransientError),
        *[(create_http_error(code), PermanentError) for code in (400, 401, 403, 404)],
        (create_http_error(409, status="ALREADY_EXISTS"), PermanentError),
        (create_http_error(403, errors=[{"reason": "accessDenied"}]), PermanentError),
        (RefreshError("expired"), PermanentError),
    ],
)
def test_error_is_classified_as_transient_or_permanent(error, expected_type):
    with (
        pytest.raises(expected_type) as caught,
        translate_errors("read the table", "some.permission"),
    ):
        raise error
    assert caught.value.__cause__ is error


@pytest.mark.parametrize(
    ("message", "reason", "advises_grant"),
    [
        ("Permission denied", "accessDenied", True),
        ("VPC Service Controls: Request is prohibited", "", False),
        ("Request is prohibited by organization's policy", "", False),
        ("Cloud Dataplex API has not been used in project 1 before or it is disabled", "", False),
        ("Forbidden", "accessNotConfigured", False),
    ],
)
def test_403_advises_grant_only_if_cause_is_iam(message, reason, advises_grant):
    with pytest.raises(PermanentError) as caught, translate_errors("read", "some.permission"):
        raise create_http_error(403, message=message, errors=[{"reason": reason}])
    assert message in str(caught.value)
    assert ("This needs some.permission. Grant it" in str(caught.value)) == advises_grant


def test_call_timeout_is_capped_by_request_timeout():
    with limit_request_time(5), translate_errors("read the table", "") as options:
        assert 0 < options["timeout"] <= 5
    raises = pytest.raises(TransientError, match="timeout of 0 s exceeded")
    with raises, limit_request_time(0), translate_errors("read the table", ""):
        pass
