import pytest

from tests.agent.supervisor.starting.dependencies.runs import pod_in


@pytest.fixture(scope="module")
def pod(tmp_path_factory):
    with pod_in(tmp_path_factory.mktemp("pod")) as shared:
        yield shared.start()
