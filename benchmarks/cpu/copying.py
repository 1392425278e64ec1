"""`cp` of one large file, against the least that could fetch it."""

import asyncio
import filecmp
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.cpu.bench import CpuBench
from benchmarks.rows import MIB, Row, Samples, within
from tpusystem.model import wire

_FILE = f"{wire.WORK}/large"


async def cp(bench: CpuBench) -> list[Row]:
    system, size = await bench.system(), bench.settings.copy_mebibytes
    pod = next(worker["pod"] for worker in system.workers if worker["processIndex"] == 0)
    sandbox, folder = bench.cluster.sandbox, bench.cluster.scratch / "copies"
    sandbox.kubectl("exec", pod, "--", "sh", "-c", f"head -c {size}M /dev/urandom > {_FILE}")
    folder.mkdir()
    peaks: list[float] = []

    def timed(command: list[str], target: str) -> tuple[float, float]:
        (folder / target).unlink(missing_ok=True)
        started = time.monotonic()
        process = subprocess.Popen(command, cwd=folder, env=sandbox.environment(), stdout=subprocess.DEVNULL)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode:
            raise RuntimeError(f"{shlex.join(command)} failed.")
        return time.monotonic() - started, usage.ru_maxrss * 1024 / MIB

    async def ours() -> float:
        command = [str(Path(sys.executable).with_name("tpusystem")), "cp", f"{system.name}:{_FILE}", "ours"]
        seconds, peak = await asyncio.to_thread(timed, command, "ours")
        peaks.append(peak)
        return seconds

    async def bare() -> float:
        script = f"kubectl exec {pod} -- tar cf - -C {wire.WORK} large | tar xf -"
        return (await asyncio.to_thread(timed, ["sh", "-c", script], "large"))[0]

    sides = dict(zip(["tpusystem", "kubectl exec with tar"], await bench.in_turns(ours, bare), strict=True))
    if not filecmp.cmp(folder / "ours", folder / "large", shallow=False):
        raise RuntimeError("The copies differ.")
    sandbox.kubectl("exec", pod, "--", "rm", _FILE)
    return [
        within(f"`cp` of {size:,} MiB from a worker", sides, 1.5, "From the command's start to its exit."),
        Row("its peak memory", max(peaks), "MiB", ("<", 100), {"tpusystem": Samples(peaks, "MiB")}),
    ]
