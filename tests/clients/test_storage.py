"""The Cloud Storage client against the sandbox's bucket."""

import pytest

from profiler.clients import CloudClients
from profiler.errors import PermanentError, TransientError
from profiler.sandbox import PROJECT, Sandbox
from profiler.sandbox.behaviour import ApiBehaviour, Timing
from profiler.sandbox.clock import VirtualClock


@pytest.fixture
def sandbox():
    options = {"api_behaviour": ApiBehaviour(max_page_size=2), "timing": Timing(call_seconds=0.05)}
    with Sandbox(clock=VirtualClock(), **options) as sandbox:
        yield sandbox


@pytest.fixture
def storage(sandbox):
    storage = CloudClients(PROJECT, sandbox.url).storage
    storage.create_bucket("state", PROJECT, "US")
    return storage


def test_write_requires_current_generation(sandbox, storage):
    generation = storage.write_object("state", "a/b.json", b"first\r\n", generation=0)
    sandbox.clock.sleep_until(sandbox.clock.now() + 1)
    with pytest.raises(TransientError, match=r"write gs://state/a/b\.json: 412"):
        storage.write_object("state", "a/b.json", b"second", generation=0)
    stored = storage.read_object("state", "a/b.json")
    assert (stored.content, stored.generation) == (b"first\r\n", generation)
    assert storage.write_object("state", "a/b.json", b"third", generation=generation) > generation


def test_write_takes_150_ms_and_second_write_within_one_second_is_refused(sandbox, storage):
    started_at = sandbox.clock.now()
    generation = storage.write_object("state", "a", b"first", generation=0)
    assert sandbox.clock.now() - started_at == pytest.approx(0.15, abs=0.001)
    with pytest.raises(TransientError, match="429"):
        storage.write_object("state", "a", b"second", generation=generation)


def test_missing_object_is_none_but_missing_bucket_is_an_error(storage):
    assert storage.read_object("state", "absent") is None
    with pytest.raises(PermanentError, match="bucket does not exist"):
        storage.read_object("absent", "absent")


def test_list_objects_returns_metadata_from_start_name(storage):
    for name in ("t/a", "t/b", "t/c", "t/d", "t/e", "u/a"):
        storage.write_object("state", name, b"", generation=0, metadata={"name": name})
    listed = storage.list_objects("state", "t/", start_name="t/b", max_count=3)
    assert listed == {name: {"name": name} for name in ("t/b", "t/c", "t/d")}


def test_created_bucket_is_private_and_client_makes_no_background_call(sandbox, storage):
    storage.read_object("state", "absent")
    [bucket] = storage.list_buckets(PROJECT)
    assert (bucket.has_uniform_access, bucket.prevents_public_access) == (True, True)
    assert (storage.list_buckets("other-project"), storage.get_bucket("absent")) == ([], None)
    assert [call.name for call in sandbox.calls].count("storage.get_bucket") == 1
