"""The process that imports JAX once, and then forks a runtime whenever the supervisor asks."""

import gc
import os
import traceback

from tpusystem_agent.ipc.channel import BlockingChannel, expect
from tpusystem_agent.ipc.messages import Fork, Forked, GaveUp, Imported
from tpusystem_agent.launchers.runtime import early_imports
from tpusystem_agent.local_cache import package_folders

_OLDEST_JAX = (0, 6, 1)


def main(descriptor: int) -> None:
    supervisor = BlockingChannel(descriptor)
    before_import = package_folders.folders()
    try:
        early_imports.import_jax()
        if version := _too_old():
            oldest = ".".join(map(str, _OLDEST_JAX))
            supervisor.send(GaveUp(f"it is {version}, and {oldest} or later is needed"))
            return
        from tpusystem_agent.launchers.runtime import runtime
    except Exception as error:
        traceback.print_exc()
        supervisor.send(GaveUp(f"{type(error).__name__}: {error}"[:4096]))
        return
    # The collector would otherwise touch, and so copy, every page in each runtime.
    gc.freeze()
    supervisor.send(Imported(before_import))

    while True:
        channel, stdout, stderr = expect(Fork, supervisor.receive()).descriptors
        if is_the_runtime := _fork_for(supervisor):
            os.dup2(stdout, 1)
            os.dup2(stderr, 2)
        os.close(stdout)
        os.close(stderr)
        if is_the_runtime:
            runtime.main(BlockingChannel(channel))
            return
        os.close(channel)


def _too_old() -> str | None:
    """Asks JAX itself, because an image may have it without its package's metadata."""
    import jax

    return jax.__version__ if getattr(jax, "__version_info__", _OLDEST_JAX) < _OLDEST_JAX else None


def _fork_for(supervisor: BlockingChannel) -> bool:
    """Returns True in the runtime. Forking twice orphans it, and so makes the supervisor its parent."""
    server = os.getpid()
    try:
        if middle := os.fork():
            os.waitpid(middle, 0)
            return False
        pid = os.fork()
    except OSError as error:
        supervisor.send(GaveUp(f"fork failed: {error}"))
        if os.getpid() != server:
            os._exit(1)
        return False
    if pid:
        supervisor.send(Forked(pid))
        os._exit(0)
    supervisor.close()
    os.setsid()
    return True
