"""The supervisor's descendants. It adopts every orphan among them, so that none outlives its epoch."""

import asyncio
import contextlib
import ctypes
import os
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tpusystem_agent.ipc.process_table import Process, descendants_of

_PR_SET_CHILD_SUBREAPER = 36


class Children:
    def __init__(self) -> None:
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self.lasting: set[int] = set()
        """The fork server and the primed interpreter, which outlive epochs."""
        self._exits: dict[int, asyncio.Future[int]] = {}
        self._reaped = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, self._reap)
        # The first fork server may have exited before there was a handler.
        asyncio.get_running_loop().call_soon(self._reap)

    @staticmethod
    def spawn(command: Sequence[str], **options: Any) -> int:
        process = subprocess.Popen(
            command, start_new_session=True, **{"stdin": subprocess.DEVNULL, **options}
        )
        # Otherwise Popen would try to collect the exit status too.
        process.returncode = 0
        return process.pid

    def keep_across_epochs(self, pid: int, exited: "asyncio.Future[int]") -> None:
        self.lasting.add(pid)
        exited.add_done_callback(lambda _: self.lasting.discard(pid))

    def exit_of(self, pid: int) -> "asyncio.Future[int]":
        """Gives its exit code, or minus its signal. Call it before any `await`, or it may miss the exit."""
        return self._exits.setdefault(pid, asyncio.get_running_loop().create_future())

    def living(self) -> list[Process]:
        """The epoch's processes, parents first. Those of `exec` and `shell` are not among them."""
        return descendants_of(os.getpid(), but_for=self.lasting)

    async def kill_all(self) -> None:
        while living := self.living():
            for process in living:
                process.send(signal.SIGKILL)
            await self.next_exit(0.1)

    def kill_lasting(self) -> None:
        for pid in self.lasting:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    async def next_exit(self, timeout: float) -> None:
        self._reaped.clear()
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._reaped.wait(), timeout)

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                waiting = self._exits.pop(ended[0], None)
                if waiting and not waiting.done():
                    waiting.set_result(os.waitstatus_to_exitcode(ended[1]))
        self._reaped.set()


def memory_kills() -> int:
    """How many processes the kernel has killed in this container for want of memory."""
    for path in ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"):
        with contextlib.suppress(OSError, KeyError):
            return int(dict(line.split() for line in Path(path).read_text().splitlines())["oom_kill"])
    return 0
