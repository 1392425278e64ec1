"""Keeps a fork server, which has imported JAX and opened no backend, and has it fork runtimes.

Importing JAX is most of a runtime's start-up, and this way a pod pays for it once.
"""

import asyncio
import logging
import os
import signal
import socket
import sys
from collections.abc import Callable

from tpusystem.model.reports import MESSAGE_LIMIT, Evidence, Fault, Reason
from tpusystem_agent.ipc.channel import Message
from tpusystem_agent.ipc.messages import Fork, Forked, GaveUp, Imported
from tpusystem_agent.local_cache.package_folders import have_changed
from tpusystem_agent.supervisor.processes import tasks
from tpusystem_agent.supervisor.processes.async_channel import AsyncChannel
from tpusystem_agent.supervisor.processes.children import Children

log = logging.getLogger(__name__)

# An empty entry is the image's working directory, where a folder called jax would be imported instead.
_MAIN = """\
import sys
sys.path[:] = filter(None, sys.path)
from tpusystem_agent.launchers.runtime.fork_server import main
main(int(sys.argv[1]))
"""

StartedServer = tuple[int, socket.socket]
"""A fork server's process id, and the supervisor's end of its channel."""


class ForkServer:
    def __init__(
        self,
        children: Children,
        first: StartedServer,
        environment: dict[str, str],
        declare_unfit: Callable[[Fault], None],
    ) -> None:
        self.runtimes_forked = 0
        self._children = children
        self._environment = environment
        self._declare_unfit = declare_unfit
        self._adopt(*first)

    def refresh(self) -> None:
        """Replaces a server that has died, or whose imports a run may have outdated."""
        answer = self._imported.result() if self._imported.done() else None
        if self._exit.done() or (isinstance(answer, Imported) and have_changed(answer.package_folders)):
            log.info("Importing JAX again: the packages have changed, or the fork server has died.")
            self._replace()

    async def fork(self, descriptors: tuple[int, int, int]) -> int:
        """Returns the runtime's pid. It is the supervisor's own child, and waits for its first message."""
        self.refresh()
        if not isinstance(await asyncio.shield(self._imported), Imported):
            raise ChildProcessError("its interpreter could not import JAX")
        self._channel.send(Fork(descriptors=descriptors))
        try:
            answer = await self._channel.receive()
        except asyncio.CancelledError:
            # An answer that came late would be taken for the next fork's.
            self._replace()
            raise
        if isinstance(answer, Forked):
            self.runtimes_forked += 1
            return answer.pid
        if isinstance(answer, GaveUp):
            raise ChildProcessError(answer.problem)
        self._replace()
        raise ChildProcessError("the process that forks runtimes died")

    def _replace(self) -> None:
        """Starts a new interpreter, which sees the packages as they are now."""
        if not self._exit.done():
            os.kill(self._pid, signal.SIGKILL)
        ours, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-c", _MAIN, str(theirs.fileno())]
            pid = self._children.spawn(command, env=self._environment, pass_fds=[theirs.fileno()])
        self._channel.close()
        self._adopt(pid, ours)

    def _adopt(self, pid: int, connected: socket.socket) -> None:
        self._pid, self._channel = pid, AsyncChannel(connected)
        self._exit = self._children.exit_of(pid)
        self._children.keep_across_epochs(pid, self._exit)
        self._imported = tasks.start(self._await_the_import(self._channel))

    async def _await_the_import(self, channel: AsyncChannel) -> Message | None:
        if isinstance(answer := await channel.receive(), GaveUp):
            message = f"cannot import JAX with {sys.executable}: {answer.problem}"[:MESSAGE_LIMIT]
            self._declare_unfit(Fault(Reason.JAX_MISSING, Evidence.OWN, message))
        return answer
