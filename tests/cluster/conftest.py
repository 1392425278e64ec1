import pytest

from tests.cluster.tenant import Tenant


@pytest.fixture
def tenant(sandbox):
    with Tenant(sandbox) as own:
        yield own


@pytest.fixture(scope="module")
def module_tenant(sandbox):
    """For a module whose tests share a system. Pools belong to the cluster, so mind other tests' shapes."""
    with Tenant(sandbox) as own:
        yield own
