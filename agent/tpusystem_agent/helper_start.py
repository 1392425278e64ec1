"""The two ways to start the helper. A Warm program must not be able to tell which it was."""

import gc
import io
import os
import signal
import socket
import sys
from typing import NamedTuple, TextIO

from tpusystem_agent import hooks
from tpusystem_agent.child import helper
from tpusystem_agent.processes import Children

# An empty entry is the image's working directory, where a folder called jax would be imported instead.
_SPAWNED = f"""\
import socket, sys
sys.path[:] = filter(None, sys.path)
from {helper.__name__} import main
main(socket.socket(fileno=int(sys.argv[1])))
"""


class Started(NamedTuple):
    pid: int
    channel: socket.socket


def fork_helper(environment: dict[str, str]) -> Started:
    """JAX needs nearly all that the agent has imported, and this way a new pod imports it once.

    Call it before the agent has an event loop, a log handler or an open file.
    """
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    if pid := os.fork():
        theirs.close()
        return Started(pid, ours)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    ours.close()
    os.setsid()
    with open(os.devnull, "rb") as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)
    os.environ.clear()
    os.environ.update(environment)
    # A new interpreter would do the rest itself, for PYTHONUNBUFFERED and for our sitecustomize.
    sys.stdout = sys.__stdout__ = _unbuffered(sys.stdout)  # type: ignore[misc]
    sys.stderr = sys.__stderr__ = _unbuffered(sys.stderr)  # type: ignore[misc]
    hooks.install()
    # The hook that pauses the collector for JAX would take the bootstrap's freeze for a program's.
    gc.unfreeze()
    helper.main(theirs)
    raise SystemExit


def spawn_helper(children: Children, environment: dict[str, str]) -> Started:
    """A new interpreter, which sees the packages as they are now."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        command = [sys.executable, "-c", _SPAWNED, str(theirs.fileno())]
        return Started(children.spawn(command, env=environment, pass_fds=[theirs.fileno()]), ours)


def _unbuffered(stream: TextIO) -> io.TextIOWrapper:
    file = io.FileIO(stream.fileno(), "w", closefd=False)
    file.name = stream.name
    unbuffered = io.TextIOWrapper(file, stream.encoding, stream.errors, write_through=True)
    unbuffered.mode = stream.mode  # type: ignore[misc]
    return unbuffered
