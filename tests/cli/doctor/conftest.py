import pytest
from cli.doctor.deployed_harness import DeployedHarness


@pytest.fixture
def deployed(request):
    """Return a deployment that has profiled one table. The optional parameter is its trigger."""
    with DeployedHarness(trigger=getattr(request, "param", "audit")) as harness:
        harness.rebuild()
        yield harness
