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


@pytest.fixture
def light_workers(sandbox):
    """They play the pods of pools that have `kubelet=False`, for a test that needs no JAX and no program."""
    sandbox.start_light_workers()
    yield
    sandbox.stop_light_workers()
