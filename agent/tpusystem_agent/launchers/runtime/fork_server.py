"""The process that imports JAX once, and then forks a runtime whenever the agent asks."""

import gc
import json
import os
import socket
import traceback

from tpusystem_agent.launchers.runtime import early_imports
from tpusystem_agent.local_cache import package_folders

_OLDEST_JAX = (0, 6, 1)


def main(agent: socket.socket) -> None:
    before_import = package_folders.folders()
    try:
        early_imports.import_jax()
        if version := _too_old():
            oldest = ".".join(map(str, _OLDEST_JAX))
            agent.send(json.dumps({"error": f"it is {version}, and {oldest} or later is needed"}).encode())
            return
        from tpusystem_agent.launchers.runtime import runtime
    except Exception as error:
        traceback.print_exc()
        agent.send(json.dumps({"error": f"{type(error).__name__}: {error}"[:4096]}).encode())
        return
    # The collector would otherwise touch, and so copy, every page in each runtime.
    gc.freeze()
    agent.send(json.dumps({"folders": before_import}).encode())

    while descriptors := socket.recv_fds(agent, 16, 3)[1]:
        if _fork_for(agent):
            channel, stdout, stderr = descriptors
            os.dup2(stdout, 1)
            os.dup2(stderr, 2)
            os.close(stdout)
            os.close(stderr)
            os.set_inheritable(channel, False)
            runtime.main(socket.socket(fileno=channel))
            return
        for descriptor in descriptors:
            os.close(descriptor)


def _too_old() -> str | None:
    """Asked of JAX itself, because an image may have it without its package's metadata."""
    import jax

    return jax.__version__ if getattr(jax, "__version_info__", _OLDEST_JAX) < _OLDEST_JAX else None


def _fork_for(agent: socket.socket) -> bool:
    """True in the runtime. Forking twice orphans it, and so makes the agent its parent."""
    helper = os.getpid()
    try:
        if middle := os.fork():
            os.waitpid(middle, 0)
            return False
        pid = os.fork()
    except OSError as error:
        agent.send(json.dumps({"error": f"fork failed: {error}"}).encode())
        if os.getpid() != helper:
            os._exit(1)
        return False
    if pid:
        agent.send(json.dumps({"pid": pid}).encode())
        os._exit(0)
    agent.close()
    os.setsid()
    return True
