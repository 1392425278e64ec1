import pytest

from tests.agent.pod import Pod


@pytest.fixture(scope="module")
def pod(tmp_path_factory):
    """One agent for a module's tests, because each imports JAX."""
    with Pod(tmp_path_factory.mktemp("pod")) as shared:
        yield shared.start()


@pytest.fixture
def new_pod(tmp_path):
    """It has not been started."""
    with Pod(tmp_path) as own:
        yield own
