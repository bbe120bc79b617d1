import pytest
from cli.doctor.deployed_harness import DeployedHarness


@pytest.fixture
def deployed():
    with DeployedHarness() as harness:
        yield harness
