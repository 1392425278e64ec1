import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

from tpusystem_sandbox.sandbox import Sandbox

# No JAX or libtpu that a test starts may look for a cloud metadata server.
os.environ.update(JAX_PLATFORMS="cpu", TPU_SKIP_MDS_QUERY="1", NO_GCE_CHECK="true")
# Tests bring an index of their own, and their pods reach no other.
os.environ["TPUSYSTEM_SANDBOX_OFFLINE"] = "1"
# kubectl and the control plane are short of CPU here, not of memory.
os.environ.setdefault("GOGC", "400")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

TESTS = Path(__file__).parent


def pytest_addoption(parser):
    add = parser.getgroup("conformance").addoption
    add("--kubeconfig", help="run tests/conformance on this cluster, and not on a sandbox")
    add(
        "--shape", metavar="v5e:4x4", help="the slice to ask for, or cpu. By default, the smallest with nodes"
    )


def pytest_configure():
    """Lets the tests' children be interrupted, however pytest was started: `&` and nohup ignore signals."""
    ending = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
    for number in ending:
        if signal.getsignal(number) is signal.SIG_IGN:
            # pytest goes on ignoring it, but a child does not inherit a handler.
            signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, ending)


def pytest_collection_modifyitems(items):
    for item in items:
        if any(item.path.is_relative_to(TESTS / folder) for folder in ("cluster", "conformance")):
            item.add_marker(pytest.mark.cluster)


@pytest.fixture(scope="session")
def sandbox(tmp_path_factory):
    """One cluster for all of a worker's tests, with the operator installed by the chart and no TPU pools."""
    started = Sandbox.up(tmp_path_factory.mktemp("cluster") / "sandbox")
    yield started
    started.down()
