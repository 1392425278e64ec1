"""Keeps a helper that has imported JAX and opened no backend, and forks runtimes from it.

Importing JAX is most of a runtime's start-up, and this pays for it once a pod.
"""

import asyncio
import json
import logging
import os
import signal
import socket
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tpusystem.model.reports import MESSAGE_LIMIT, Evidence, Fault, Reason
from tpusystem_agent.local_cache.package_folders import have_changed
from tpusystem_agent.supervisor.processes import tasks
from tpusystem_agent.supervisor.processes.children import Children

log = logging.getLogger(__name__)

_MESSAGE_BYTES = 1 << 16


# An empty entry is the image's working directory, where a folder called jax would be imported instead.
_SPAWNED = """\
import socket, sys
sys.path[:] = filter(None, sys.path)
from tpusystem_agent.launchers.runtime.fork_server import main
main(socket.socket(fileno=int(sys.argv[1])))
"""


class Started(NamedTuple):
    pid: int
    channel: socket.socket


def spawn_helper(children: Children, environment: dict[str, str]) -> Started:
    """A new interpreter, which sees the packages as they are now."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        command = [sys.executable, "-c", _SPAWNED, str(theirs.fileno())]
        return Started(children.spawn(command, env=environment, pass_fds=[theirs.fileno()]), ours)


class _Helper:
    def __init__(self, children: Children, started: Started) -> None:
        self.pid, self.channel = started
        self.channel.setblocking(False)
        self.exit = children.exit_of(self.pid)
        self.imported = tasks.start(self.receive())

    async def receive(self) -> dict[str, Any]:
        """Empty when the helper has died."""
        try:
            message = await asyncio.get_running_loop().sock_recv(self.channel, _MESSAGE_BYTES)
        except OSError:
            return {}
        return dict(json.loads(message or b"{}"))

    def is_stale(self) -> bool:
        if self.exit.done():
            return True
        folders = self.imported.result().get("folders", {}) if self.imported.done() else {}
        return have_changed(folders)

    def discard(self) -> None:
        if not self.exit.done():
            os.kill(self.pid, signal.SIGKILL)
        self.imported.add_done_callback(lambda _: self.channel.close())


class ForkServer:
    def __init__(
        self, children: Children, first: Started, environment: dict[str, str], unfit: Callable[[Fault], None]
    ) -> None:
        self._children = children
        self._environment = environment
        self._unfit = unfit
        self._helper = self._adopt(first)

    def refresh(self) -> None:
        """Replaces a helper that has died, or whose imports a run may have outdated."""
        if self._helper.is_stale():
            log.info("Importing JAX again: the packages have changed, or the helper has died.")
            self._replace()

    async def fork(self, descriptors: Sequence[int]) -> int:
        """The runtime's pid. It is the agent's own child, and waits for its first command."""
        self.refresh()
        helper = self._helper
        if "folders" not in await asyncio.shield(helper.imported):
            raise ChildProcessError("its interpreter could not import JAX")
        try:
            socket.send_fds(helper.channel, [b"fork"], descriptors)
            answer = await helper.receive()
            if "error" in answer:
                raise ChildProcessError(answer["error"])
            return int(answer["pid"])
        except (asyncio.CancelledError, ConnectionError, KeyError) as error:
            # An answer that came late would be taken for the next fork's.
            self._replace()
            if isinstance(error, asyncio.CancelledError):
                raise
            raise ChildProcessError("the process that forks runtimes died") from error

    def _replace(self) -> None:
        self._helper.discard()
        self._helper = self._adopt(spawn_helper(self._children, self._environment))

    def _adopt(self, started: Started) -> _Helper:
        helper = _Helper(self._children, started)
        self._children.keep_across_epochs(helper.pid, helper.exit)
        helper.imported.add_done_callback(self._report_import_error)
        return helper

    def _report_import_error(self, imported: "asyncio.Future[dict[str, Any]]") -> None:
        if not imported.cancelled() and (error := imported.result().get("error")):
            message = f"cannot import JAX with {sys.executable}: {error}"[:MESSAGE_LIMIT]
            self._unfit(Fault(Reason.JAX_MISSING, Evidence.OWN, message))
