"""Processes as /proc shows them."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from tpusystem.remote.commands import PROCESS_NAME as BESIDE_A_RUN

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    frozen: bool
    started_at: float = 0
    """In seconds since the host booted."""

    @property
    def name(self) -> str:
        try:
            return Path(f"/proc/{self.pid}/comm").read_text(errors="replace").strip()
        except OSError:
            return "a process"

    @property
    def is_python(self) -> bool:
        try:
            return Path(f"/proc/{self.pid}/exe").readlink().name.startswith("python")
        except OSError:
            return False

    def send(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(self.pid, number)


def descendants_of(pid: int, but_for: Collection[int] = ()) -> list[Process]:
    by_parent = defaultdict(list)
    # This runs every second beside a training loop, and a glob would take several times as long.
    for name in filter(str.isdecimal, os.listdir("/proc")):  # noqa: PTH208
        with contextlib.suppress(OSError, ValueError, IndexError):
            title, _, rest = Path(f"/proc/{name}/stat").read_bytes().rpartition(b")")
            state, parent, *fields = rest.split()
            if not title.endswith(b"(" + BESIDE_A_RUN):
                started_at = int(fields[17]) / _TICKS_PER_SECOND
                by_parent[int(parent)].append(Process(int(name), int(parent), state == b"T", started_at))
    found = [process for process in by_parent[pid] if process.pid not in but_for]
    for process in found:
        found.extend(by_parent[process.pid])
    return found
