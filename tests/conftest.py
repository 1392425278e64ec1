import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

# No JAX or libtpu that a test starts may look for a cloud metadata server.
os.environ.update(JAX_PLATFORMS="cpu", TPU_SKIP_MDS_QUERY="1", NO_GCE_CHECK="true")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

TESTS = Path(__file__).parent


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
        if item.path.is_relative_to(TESTS / "cluster"):
            item.add_marker(pytest.mark.cluster)
