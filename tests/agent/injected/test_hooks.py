"""A process that fails does not wait for its peers in JAX's exit barrier, and one that succeeds does."""

import signal
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

JOINED = """
from tpusystem_agent.injected import hooks
hooks.install()
import atexit, socket, sys, threading, jax
from jax._src import distributed
with socket.create_server(("127.0.0.1", 0)) as listener:
    address = f"127.0.0.1:{listener.getsockname()[1]}"
jax.distributed.initialize(
    address, 1, 0, cluster_detection_method="deactivate", coordinator_bind_address=address
)
shutdown = distributed.shutdown
distributed.shutdown = lambda: (print("barrier"), shutdown())
atexit.register(print, "handler")
"""


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("raise SystemExit(3)", 3),
        pytest.param("exit('in words')", 1, marks=pytest.mark.long),
        pytest.param("class Leave(SystemExit): pass\nraise Leave(4)", 4, marks=pytest.mark.long),
        ("sys.exit(5)", 5),
        ("1 / 0", 1),
        pytest.param("sys.excepthook = lambda *_: None\n1 / 0", 1, marks=pytest.mark.long),
        pytest.param("raise KeyboardInterrupt", -signal.SIGINT, marks=pytest.mark.long),
        ("raise SystemExit", 0),
        ("try: sys.exit(3)\nexcept SystemExit as e: e.code += 1; assert e.code == 4", 0),
        pytest.param(
            "import code; code.InteractiveInterpreter().runsource('1 / 0')", 0, marks=pytest.mark.long
        ),
    ],
)
def test_only_a_failure_skips_the_barrier(ending, status):
    done = subprocess.run([sys.executable, "-c", JOINED + ending], capture_output=True, text=True)

    assert done.returncode == status, done.stderr
    assert done.stdout.split() == (["handler"] if status else ["handler", "barrier"])
