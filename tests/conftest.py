import google.auth
import pytest
import requests
from google.auth.exceptions import DefaultCredentialsError

from profiler.sandbox.behaviour import CONTRARY, ApiBehaviour

from harness import Harness, send_request

API_BEHAVIOURS = {"usual": ApiBehaviour(), "contrary": CONTRARY}


@pytest.fixture(autouse=True)
def no_real_credentials(monkeypatch):
    def refuse(*_, **__):
        raise DefaultCredentialsError("tests have no credentials")

    monkeypatch.setattr(google.auth, "default", refuse)


@pytest.fixture(autouse=True)
def direct_transport(monkeypatch):
    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", send_request)
    # Searching the environment for proxies would take a third of each call.
    monkeypatch.setattr(requests.sessions, "get_environ_proxies", lambda *_, **__: {})


@pytest.fixture(params=["usual", pytest.param("contrary", marks=pytest.mark.slow)])
def api_behaviour(request):
    return API_BEHAVIOURS[request.param]


@pytest.fixture(params=["queued", pytest.param("inline", marks=pytest.mark.slow)])
def harness(request, api_behaviour):
    """One test body, under both schedulers and both API behaviours."""
    with Harness(request.param, api_behaviour) as harness:
        yield harness


@pytest.fixture
def queued_per_behaviour(api_behaviour):
    """The deployed scheduler, under both API behaviours."""
    with Harness("queued", api_behaviour) as harness:
        yield harness


@pytest.fixture
def queued():
    with Harness("queued") as harness:
        yield harness


@pytest.fixture
def inline():
    with Harness("inline") as harness:
        yield harness
