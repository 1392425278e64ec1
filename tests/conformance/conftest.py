"""What every cluster must do. The tests share one system, and each leaves it fit for the next."""

import pytest

from tests.cluster.tenant import PATIENCE, Tenant
from tests.conformance.clusters import SYSTEM, ExistingCluster, slice_to_ask_for

# Enough for a pool to be created, or for an emulated node to import JAX.
_PATIENCE_ELSEWHERE = 1200


def pytest_collection_modifyitems(config, items):
    for item in items if config.getoption("kubeconfig") else ():
        item.add_marker(pytest.mark.timeout(4 * _PATIENCE_ELSEWHERE))


@pytest.fixture(scope="session")
def cluster(request):
    kubeconfig = request.config.getoption("kubeconfig")
    return ExistingCluster(kubeconfig) if kubeconfig else request.getfixturevalue("sandbox")


@pytest.fixture(scope="module")
def owner(cluster, pytestconfig):
    """Of the system."""
    is_sandbox = not isinstance(cluster, ExistingCluster)
    with Tenant(cluster, PATIENCE if is_sandbox else _PATIENCE_ELSEWHERE) as tenant:
        if is_sandbox:
            tenant.add_pool("v5e:2x4:4")
        spec = slice_to_ask_for(cluster, pytestconfig.getoption("shape"))
        has_libtpu = not is_sandbox and "platform" not in spec
        limits = {"memory": "32Gi" if has_libtpu else "800Mi", "ephemeral-storage": "300Mi"}
        template = {"spec": {"containers": [{"name": "worker", "resources": {"limits": limits}}]}}
        tenant.system(SYSTEM, **spec, template=template, timeouts={"initializeSeconds": _PATIENCE_ELSEWHERE})
        yield tenant


@pytest.fixture
def tenant(owner):
    owner.ready(SYSTEM)
    yield owner
    owner.kubectl("delete", "tpuruns", "--all")
