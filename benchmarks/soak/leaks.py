"""Counts processes that outlive their epoch or their pod."""

from collections.abc import Iterable
from contextlib import suppress

import psutil

from benchmarks.cluster import NAMESPACE, poll
from tpusystem_sandbox.sandbox import Sandbox

# An idle worker has its agent, its fork server and its runtime, which is the youngest of the three.
# After a Primed run it also has one primed interpreter.
_LASTING = 2
_SECONDS_TO_LEAVE = 5


class LeakCounter:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._seen: set[psutil.Process] = set()
        self.leaked: set[psutil.Process] = set()

    def note(self, pods: Iterable[str]) -> list[list[psutil.Process]]:
        """Remembers each pod's processes, and returns them, the oldest first."""
        families = []
        for pod in pods:
            family = []
            for pid in self._sandbox.container_pids(NAMESPACE, pod):
                with suppress(psutil.NoSuchProcess):
                    family.append(psutil.Process(pid))
            families.append(sorted(family, key=psutil.Process.create_time))
            self._seen.update(family)
        return families

    async def count(self, idle_pods: list[str]) -> None:
        with suppress(TimeoutError):
            await poll("old processes to end", lambda: not self._strays(idle_pods), _SECONDS_TO_LEAVE)
            return
        self.leaked |= self._strays(idle_pods)

    def _strays(self, idle_pods: list[str]) -> set[psutil.Process]:
        """Returns idle workers' extra processes, and processes that belong to no present worker."""
        expected = set()
        for family in self.note(idle_pods):
            primed = [process for process in family if _is_primed(process)]
            rest = [process for process in family if process not in (*self.leaked, *primed)]
            expected |= {*rest[:_LASTING], *rest[-1:], *primed[-1:]}
        self._seen = {process for process in self._seen if process.is_running()}
        return self._seen - expected - self.leaked


def _is_primed(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return "primed.interpreter" in " ".join(process.cmdline())
    return False
