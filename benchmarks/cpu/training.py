"""A training step under the agent and in bare processes.

The machine's speed drifts by far more than the 2% that is looked for. So both programs are alive at once,
and take turns of a few steps, while the other side is suspended.
"""

import asyncio
import contextlib
import socket
import statistics
import struct
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path

import psutil

from benchmarks.cluster import TIMEOUT_SECONDS
from benchmarks.cpu.bare import run_bare
from benchmarks.cpu.bench import SHAPE, CpuBench
from benchmarks.rows import Row, Samples
from benchmarks.shared_folder import command
from benchmarks.system import new_name

_Host = tuple[asyncio.StreamReader, asyncio.StreamWriter]
_PEER = struct.Struct("3i")


async def step(bench: CpuBench) -> list[Row]:
    pairs = [await _one_pair(bench) for _ in range(bench.settings.repeats)]
    ratios = Samples([ours / floor for ours, floor in pairs], "times")
    sides = {
        "under the agent": Samples([1000 * ours for ours, _ in pairs], "ms"),
        "bare processes": Samples([1000 * floor for _, floor in pairs], "ms"),
        "the one over the other, in each pair": ratios,
    }
    note = "Each sample is one program's mean step. Only the agent's side pays for the simulated driver."
    return [Row("a training step's time", ratios.median, "times as much", ("<=", 1.02), sides, note)]


async def _one_pair(bench: CpuBench) -> tuple[float, float]:
    system, run, bare = await bench.system(), new_name("run"), new_name("bare")
    epoch, agents = system.status["epoch"], await bench.agents()
    ours, floor = [], []
    async with (
        asyncio.timeout(TIMEOUT_SECONDS),
        asyncio.TaskGroup() as programs,
        _Trainer.listening(bench.folder.path / f"{run}.turns") as under_the_agent,
        _Trainer.listening(bench.folder.path / f"{bare}.turns") as in_bare_processes,
    ):
        await system.start_run(run, command("train", run), start="Warm")
        programs.create_task(run_bare(bench.folder, SHAPE, "train", bare))
        await asyncio.gather(under_the_agent.take_turn(), in_bare_processes.take_turn())
        for _ in range(bench.settings.turns):
            with _suspended(in_bare_processes.processes()):
                ours.append(await under_the_agent.take_turn())
            with _suspended([*agents, *under_the_agent.processes()]):
                floor.append(await in_bare_processes.take_turn())
    await system.idle(after_epoch=epoch)
    return statistics.mean(ours), statistics.mean(floor)


class _Trainer:
    """The hosts of one program. They exit when their connections close."""

    def __init__(self) -> None:
        self._arrivals: asyncio.Queue[_Host] = asyncio.Queue()
        self._hosts: list[_Host] = []

    @classmethod
    @contextlib.asynccontextmanager
    async def listening(cls, path: Path) -> AsyncIterator["_Trainer"]:
        trainer = cls()
        server = await asyncio.start_unix_server(lambda *host: trainer._arrivals.put_nowait(host), path)
        try:
            yield trainer
        finally:
            server.close()
            for _, writer in trainer._hosts:
                writer.close()

    def processes(self) -> list[psutil.Process]:
        ends = (writer.get_extra_info("socket") for _, writer in self._hosts)
        peers = (end.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER.size) for end in ends)
        return [psutil.Process(_PEER.unpack(peer)[0]) for peer in peers]

    async def take_turn(self) -> float:
        """Lets the program take a few steps, and returns the mean seconds per step."""
        while len(self._hosts) < SHAPE.hosts:
            self._hosts.append(await self._arrivals.get())
        for _, writer in self._hosts:
            writer.write(b"\n")
        return statistics.mean([float(await reader.readline()) for reader, _ in self._hosts])


@contextlib.contextmanager
def _suspended(processes: Sequence[psutil.Process]) -> Iterator[None]:
    """The first process is resumed last, so an agent never finds its program frozen."""
    for process in processes:
        process.suspend()
    try:
        yield
    finally:
        for process in reversed(processes):
            process.resume()
