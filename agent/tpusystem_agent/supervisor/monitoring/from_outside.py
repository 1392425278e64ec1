"""What /proc shows of a program that the recorder says nothing about."""

from collections import deque
from collections.abc import Sequence, Set
from pathlib import Path

from tpusystem.model.environment import RUN_NAME
from tpusystem_agent.ipc.process_table import Process, read_stat

_LOOKS = 30
_BUSY_SHARE = 1 / 3


class HostWork:
    """Tells a program that computes on the host from one that is blocked.

    Only main threads count: a runtime's own may spin. Unlike CPU time, their state ignores the node's load.
    """

    def __init__(self) -> None:
        self._looks: deque[bool] = deque(maxlen=_LOOKS)

    def look(self, living: Sequence[Process]) -> bool:
        """Whether it has been computing lately. Call it every second."""
        stats = (read_stat(f"/proc/{process.pid}") for process in living)
        self._looks.append(any(stat and stat.state == "R" for stat in stats))
        return sum(self._looks) >= _BUSY_SHARE * len(self._looks)


def uses_jax_without_hooks(living: Sequence[Process], hooked: Set[int]) -> bool:
    """A fork of a `hooked` process has our hooks too, and is known by its command line."""
    commands = {process.pid: _read(process, "cmdline") for process in living}
    forked_from = {commands[pid] for pid in commands.keys() & hooked}
    others = (process for process in living if commands[process.pid] not in forked_from)
    # The commands that set a run up have no hooks either, and are no part of its program.
    of_the_program = (process for process in others if f"{RUN_NAME}=".encode() in _read(process, "environ"))
    return any(process.is_python and b"/jaxlib/" in _read(process, "maps") for process in of_the_program)


def _read(process: Process, name: str) -> bytes:
    try:
        return Path(f"/proc/{process.pid}/{name}").read_bytes()
    except OSError:
        return b""
