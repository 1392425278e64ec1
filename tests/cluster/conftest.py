import pytest

from tests.cluster.tenant import Tenant
from tpusystem_sandbox.sandbox import Sandbox


@pytest.fixture(scope="session")
def sandbox(tmp_path_factory):
    """One cluster for all tests, with the operator installed by the chart and no TPU pools."""
    started = Sandbox.up(tmp_path_factory.mktemp("cluster") / "sandbox")
    yield started
    started.down()


@pytest.fixture
def tenant(sandbox):
    with Tenant(sandbox) as own:
        yield own


@pytest.fixture(scope="module")
def module_tenant(sandbox):
    """For a module whose tests share a system. Pools belong to the cluster, so mind other tests' shapes."""
    with Tenant(sandbox) as own:
        yield own
