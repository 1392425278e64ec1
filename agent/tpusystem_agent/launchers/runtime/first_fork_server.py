"""Forks the first fork server. A Warm program must not be able to tell it from a later, spawned one."""

import gc
import io
import os
import signal
import socket
import sys
from typing import TextIO

from tpusystem_agent.injected import hooks
from tpusystem_agent.launchers.runtime import fork_server


def fork_the_first_server(environment: dict[str, str]) -> tuple[int, socket.socket]:
    """JAX needs nearly all that the agent has imported, and this way a new pod imports it once.

    Call it before the agent has an event loop, a log handler or an open file.
    """
    ours, theirs = socket.socketpair()
    if pid := os.fork():
        theirs.close()
        return pid, ours
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    ours.close()
    os.setsid()
    with open(os.devnull, "rb") as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)
    os.environ.clear()
    os.environ.update(environment)
    # The rest is what PYTHONUNBUFFERED and our sitecustomize do in a new interpreter.
    sys.stdout = sys.__stdout__ = _unbuffered(sys.stdout)  # type: ignore[misc]
    sys.stderr = sys.__stderr__ = _unbuffered(sys.stderr)  # type: ignore[misc]
    hooks.install()
    # The hook that pauses the collector for JAX would take the bootstrap's freeze for a program's.
    gc.unfreeze()
    fork_server.main(theirs.detach())
    raise SystemExit


def _unbuffered(stream: TextIO) -> io.TextIOWrapper:
    file = io.FileIO(stream.fileno(), "w", closefd=False)
    file.name = stream.name
    unbuffered = io.TextIOWrapper(file, stream.encoding, stream.errors, write_through=True)
    unbuffered.mode = stream.mode  # type: ignore[misc]
    return unbuffered
