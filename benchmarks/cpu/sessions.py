"""A session's round trip, and its memory in this process and in all of the workers' containers."""

import asyncio
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import psutil

import tpusystem
from benchmarks.cluster import NAMESPACE
from benchmarks.cpu.bench import CpuBench
from benchmarks.rows import MIB, Row, Samples, within
from benchmarks.scale.meters import peak_mib
from benchmarks.system import new_name
from tpusystem.client.session.listener import Listener
from tpusystem.client.session.session import Session

_CELLS = 1000
_RESULT_BYTES = 100_000_000
_SETUP = f"""
import jax
sharding = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "x"), jax.sharding.PartitionSpec("x"))
make = jax.jit(lambda size: jax.numpy.arange(size, dtype="float32"), static_argnums=0, out_shardings=sharding)
small, large = jax.block_until_ready([make(1024), make({_RESULT_BYTES // 4})])
"""


class _Silent(Listener):
    def output(self, text: str, is_error: bool) -> None:
        pass


async def session(bench: CpuBench) -> list[Row]:
    system, sandbox = await bench.system(), bench.cluster.sandbox

    async def empty_run() -> float:
        epoch, name, started = system.status["epoch"], new_name("empty"), time.monotonic()
        await system.start_run(name, ["python", "main.py"], start="Warm", files={"main.py": "pass"})
        await system.succeeded(name)
        seconds = time.monotonic() - started
        await system.idle(after_epoch=epoch)
        return seconds

    def in_a_session(runs: Samples) -> list[Row]:
        client = tpusystem.connect(NAMESPACE, kubeconfig=sandbox.kubeconfig)
        with client, client.session(system.name) as opened:
            opened.listener = _Silent()
            opened.execute(_SETUP)
            pids = [pid for one in system.workers for pid in sandbox.container_pids(NAMESPACE, one["pod"])]
            processes = [psutil.Process(), *map(psutil.Process, pids)]
            cells = Samples([_timed(lambda: opened.execute("")) for _ in range(20 * len(runs.values))])
            sides = {"cell": cells, "run": runs}
            return [
                within("an empty cell, against an empty Warm run from creation to its result", sides, 0.2),
                _many_cells(opened, processes),
                _large_result(opened, processes),
            ]

    return await asyncio.to_thread(in_a_session, await bench.sample(empty_run))


def _timed(work: Callable[[], None]) -> float:
    started = time.monotonic()
    work()
    return time.monotonic() - started


def _many_cells(opened: Session, processes: Sequence[psutil.Process]) -> Row:
    def resident_after(cells: int) -> list[int]:
        for number in range(cells):
            opened.run_cell(f"small = small + 1\nprint('cell', {number})\nsmall.shape")
        return [process.memory_info().rss for process in processes]

    before, after = resident_after(_CELLS // 10), resident_after(_CELLS)
    growth = [(late - early) / MIB for early, late in zip(before, after, strict=True)]
    title = f"the most that a process grows over {_CELLS:,} cells that compute and print"
    return Row(title, max(growth), "MiB", ("<", 5), {"each process": Samples(growth, "MiB")})


def _large_result(opened: Session, processes: Sequence[psutil.Process]) -> Row:
    opened.evaluate("small")
    for process in processes:
        # This resets its peak.
        Path(f"/proc/{process.pid}/clear_refs").write_text("5")
    before, started = list(map(peak_mib, processes)), time.monotonic()
    if opened.evaluate("large")[0].nbytes != _RESULT_BYTES:
        raise RuntimeError("The result is not whole.")
    note = f"All processes' peaks, added. It took {time.monotonic() - started:.1f} s."
    growth = [peak_mib(process) - early for process, early in zip(processes, before, strict=True)]
    sides = {"the client": Samples(growth[:1], "MiB")}
    return Row(
        "memory for a sharded result of 100 MB",
        sum(growth) * MIB / _RESULT_BYTES,
        "times its size",
        ("<=", 3),
        sides,
        note,
    )
