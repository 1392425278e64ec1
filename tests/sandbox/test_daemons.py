import signal
from pathlib import Path

import psutil
import pytest

from tests.cluster.tenant import until
from tests.sandbox.signal_state import NO_SIGNALS, SHOW_SIGNALS, signals_in
from tpusystem_sandbox.daemons import Daemons
from tpusystem_sandbox.folder import SandboxFolder
from tpusystem_sandbox.network import Network


@pytest.fixture
def daemons(tmp_path):
    folder = SandboxFolder(tmp_path)
    folder.create(Network(16), Path("unused"))
    own = Daemons(folder)
    yield own
    own.stop("etcd")


def test_a_daemon_inherits_no_ignored_or_blocked_signal(daemons, tmp_path):
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    try:
        daemons.start("etcd", SHOW_SIGNALS)
    finally:
        signal.signal(signal.SIGINT, handler)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    until(lambda: daemons.pid("etcd") is None)
    assert signals_in((tmp_path / "logs" / "etcd.log").read_text()) == NO_SIGNALS


@pytest.mark.parametrize("restart", [False, True])
def test_a_daemon_that_died_is_reaped(daemons, restart):
    daemons.start("etcd", ["sleep", "1000"])
    dead = psutil.Process(daemons.pid("etcd"))
    dead.kill()
    until(lambda: daemons.pid("etcd") is None)

    if restart:
        daemons.start("etcd", ["true"])
    else:
        daemons.stop("etcd")

    assert dead not in psutil.Process().children()
