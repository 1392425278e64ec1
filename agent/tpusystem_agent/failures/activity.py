"""Tells processes and threads that work from those that only wait, by what /proc counts."""

import contextlib
import time
from collections.abc import Iterable
from pathlib import Path

from tpusystem_agent.ipc.process_table import TICKS_PER_SECOND, read_stat

_WINDOW_SECONDS = 1
# A loop that polls or logs stays below these.
_BUSY_SHARE_OF_A_CORE = 0.05
_BUSY_BYTES_PER_SECOND = 16 * 1024


class Activity:
    def __init__(self) -> None:
        self._worked_at = self._read_at = time.monotonic()
        self._counts: dict[str, tuple[float, int, bool]] = {}

    @property
    def idle_seconds(self) -> float:
        """As of the last reading."""
        return max(self._read_at - self._worked_at, 0)

    def note_work(self) -> None:
        self._worked_at = time.monotonic()

    def read(self, folders: Iterable[str]) -> None:
        """Each folder is a process's or a thread's."""
        now = time.monotonic()
        if (window := now - self._read_at) < _WINDOW_SECONDS:
            return
        counts = {folder: count for folder in folders if (count := _count(folder))}
        seconds, size, is_starved = 0.0, 0, False
        for folder, (cpu, moved, is_ready) in counts.items():
            cpu_before, moved_before, was_ready = self._counts.get(folder, (0, 0, False))
            seconds, size = seconds + cpu - cpu_before, size + moved - moved_before
            is_starved |= is_ready and was_ready
        if is_starved or seconds > _BUSY_SHARE_OF_A_CORE * window or size > _BUSY_BYTES_PER_SECOND * window:
            self.note_work()
        self._counts, self._read_at = counts, now


def _count(folder: str) -> tuple[float, int, bool] | None:
    """Its CPU seconds, the bytes that it has read and written, and whether it wants a core or a disk."""
    if not (stat := read_stat(folder)):
        return None
    moved = 0
    with contextlib.suppress(OSError, ValueError):
        moved = sum(map(int, Path(folder, "io").read_bytes().split()[1:4:2]))
    return stat.cpu_ticks / TICKS_PER_SECOND, moved, stat.state in ("R", "D")
