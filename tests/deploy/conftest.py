import pytest
from deploy_shell import Shell
from resource_names import FULL_SETTINGS
from terraform_module import install_tools


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)


def create_deployment(tmp_path_factory, **settings):
    shell = Shell(tmp_path_factory.mktemp("deployed"))
    (shell.cwd / "a file that a stray * would match").touch()
    shell.run = shell.deploy(**settings)
    return shell


@pytest.fixture(scope="session")
def minimal(tmp_path_factory):
    """A deployment with only the required settings. Tests mutate copies of it."""
    return create_deployment(tmp_path_factory)


@pytest.fixture(scope="session")
def full(tmp_path_factory):
    return create_deployment(tmp_path_factory, **FULL_SETTINGS)


@pytest.fixture(scope="session")
def terraform_tools(tmp_path_factory):
    install_tools(tmp_path_factory.mktemp("terraform-tools"))
