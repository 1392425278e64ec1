import contextlib

import pytest

from tests.agent.supervisor.monitoring.exits.hosts import Host


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    """Two agents. A test may use only the first."""
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(Host(tmp_path_factory.mktemp("host"))).start() for _ in range(2)]
