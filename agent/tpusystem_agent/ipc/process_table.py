"""Processes as /proc shows them."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tpusystem.remote.commands import PROCESS_NAME as BESIDE_A_RUN

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


class ProcStat(NamedTuple):
    name: bytes
    state: str
    parent: int
    session: int
    cpu_ticks: int
    reaped_cpu_ticks: int
    """Of the children that it has waited for, over their whole lives."""
    start_ticks: int
    resident_pages: int


def read_stat(folder: str) -> ProcStat | None:
    """`folder` is a process's or a thread's, in /proc. Returns None if that has ended."""
    try:
        title, _, rest = Path(folder, "stat").read_bytes().rpartition(b")")
        # These indexes are proc(5)'s, which counts from 1. The name, the second field, may hold spaces.
        fields = [b""] * 3 + rest.split()
        return ProcStat(
            name=title.partition(b"(")[2],
            state=fields[3].decode(),
            parent=int(fields[4]),
            session=int(fields[6]),
            cpu_ticks=int(fields[14]) + int(fields[15]),
            reaped_cpu_ticks=int(fields[16]) + int(fields[17]),
            start_ticks=int(fields[22]),
            resident_pages=int(fields[24]),
        )
    except (OSError, IndexError, ValueError):
        return None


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
        if (stat := read_stat(f"/proc/{name}")) and stat.name != BESIDE_A_RUN:
            started_at = stat.start_ticks / TICKS_PER_SECOND
            by_parent[stat.parent].append(Process(int(name), stat.parent, stat.state == "T", started_at))
    found = [process for process in by_parent[pid] if process.pid not in but_for]
    for process in found:
        found.extend(by_parent[process.pid])
    return found
