"""Measures what an epoch's processes and the host's chips are using, for `kubectl tpu top`."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from tpusystem.model.records import Usage
from tpusystem_agent.ipc.devices import is_simulated
from tpusystem_agent.ipc.process_table import TICKS_PER_SECOND, Process, ProcStat, descendants_of, read_stat
from tpusystem_agent.supervisor.usage.chip_metrics import ChipMetricsReader

log = logging.getLogger(__name__)

_WINDOW_SECONDS = 0.5
_DEADLINE_SECONDS = 2.5
# To apportion shared pages the kernel visits each one, and holds up the process's own mmap calls meanwhile.
_MOST_BYTES_TO_WALK = 16 << 30
_CGROUPS = Path("/sys/fs/cgroup")

_T = TypeVar("_T")

_reader_sessions: set[int] = set()
"""The readers of all measurements under way. None of them is counted as the run's."""


_Sample = dict[int, ProcStat]


async def measure(processes: Callable[[], list[Process]]) -> Usage:
    """`processes` is called in other threads."""
    chips, cores, memory = await asyncio.gather(
        _or_none("the chips' metrics", _chips()),
        _or_none("CPU use", asyncio.wait_for(_cpu_cores(processes), _DEADLINE_SECONDS)),
        _or_none("memory use", asyncio.wait_for(asyncio.to_thread(_memory, processes), _DEADLINE_SECONDS)),
    )
    return replace(chips or Usage(), cpu_cores=cores, memory_bytes=memory)


def memory_against_the_limit() -> int | None:
    """All of the container's that the kernel cannot drop. A simulated host may have no cgroup of its own."""
    if not is_simulated():
        return _container_bytes()
    return _memory(lambda: [Process(os.getpid(), 0, False), *descendants_of(os.getpid())])


async def _or_none(what: str, reading: Awaitable[_T]) -> _T | None:
    try:
        return await reading
    except Exception as error:
        log.warning("Could not read %s: %r", what, error)
        return None


async def _chips() -> Usage:
    if is_simulated():
        return Usage()
    reader = ChipMetricsReader()
    _reader_sessions.add(reader.session)
    try:
        return await reader.read(_DEADLINE_SECONDS)
    finally:
        # It may take a moment to die and be reaped.
        asyncio.get_running_loop().call_later(_DEADLINE_SECONDS, _reader_sessions.discard, reader.session)


async def _cpu_cores(processes: Callable[[], list[Process]]) -> float | None:
    began, before = await asyncio.to_thread(_sample, processes)
    await asyncio.sleep(_WINDOW_SECONDS)
    ended, after = await asyncio.to_thread(_sample, processes)
    if not after:
        return None
    unborn = ProcStat(b"", "", 0, 0, 0, 0, 0, 0)
    own = sum(max(0, now.cpu_ticks - before.get(pid, unborn).cpu_ticks) for pid, now in after.items())
    # Short-lived children are in neither sample. Those in the first bring their earlier time along.
    reaped = sum(
        now.reaped_cpu_ticks - before.get(pid, unborn).reaped_cpu_ticks for pid, now in after.items()
    )
    earlier = sum(then.cpu_ticks + then.reaped_cpu_ticks for pid, then in before.items() if pid not in after)
    return (own + max(0, reaped - earlier)) / TICKS_PER_SECOND / (ended - began)


def _sample(processes: Callable[[], list[Process]]) -> tuple[float, _Sample]:
    stats = {process.pid: read_stat(f"/proc/{process.pid}") for process in processes()}
    sample = {pid: stat for pid, stat in stats.items() if stat and stat.session not in _reader_sessions}
    return time.monotonic(), sample


def _memory(processes: Callable[[], list[Process]]) -> int | None:
    """Counts a page once, however many forked loaders share it."""
    _, sample = _sample(processes)
    resident = sum(stat.resident_pages for stat in sample.values()) * os.sysconf("SC_PAGE_SIZE")
    if not resident:
        return None
    if resident <= _MOST_BYTES_TO_WALK:
        with contextlib.suppress(OSError):
            return sum(map(_proportional_bytes, sample)) or None
    return resident if len(sample) == 1 else _container_bytes()


def _proportional_bytes(pid: int) -> int:
    process = Path(f"/proc/{pid}")
    try:
        lines = (process / "smaps_rollup").read_bytes().splitlines()
    except OSError as error:
        if isinstance(error, ProcessLookupError) or not process.exists():
            return 0
        raise
    return sum(int(line.split()[1]) << 10 for line in lines if line.startswith(b"Pss:"))


def _container_bytes() -> int | None:
    """The kernel keeps this sum ready. It includes the agent and its fork server, and no cached files."""
    # A privileged container sees the node's whole tree, and not its own group as the root.
    own = Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip()
    for folder, names in ((own, ("anon", "shmem")), ("memory", ("total_rss", "total_shmem"))):
        with contextlib.suppress(OSError, KeyError):
            stat = dict(line.split() for line in (_CGROUPS / folder / "memory.stat").read_text().splitlines())
            return sum(int(stat[name]) for name in names)
    return None
