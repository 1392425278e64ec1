"""Times `cp` of one large file in each direction, against `kubectl exec` with tar.

Both are timed from the command's start to its exit, and pass through the API server and the sandbox's
kubelet.
"""

import asyncio
import filecmp
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.cpu.bench import CpuBench
from benchmarks.rows import MIB, Row, Samples, within
from tpusystem.model import wire

_CLI = str(Path(sys.executable).with_name("tpusystem"))


async def cp(bench: CpuBench) -> list[Row]:
    system, size, there = await bench.system(), bench.settings.copy_mebibytes, wire.WORK
    pod, sandbox = system.workers[0]["pod"], bench.cluster.sandbox
    (here := bench.cluster.scratch / "copies").mkdir()
    subprocess.run(f"head -c {size}M /dev/urandom > sent", shell=True, cwd=here, check=True)
    peaks: list[float] = []

    def timed(*command: str) -> float:
        started, peak = time.monotonic(), 0.0
        with subprocess.Popen(
            command, cwd=here, env=sandbox.environment(), stdout=subprocess.DEVNULL
        ) as process:
            while process.poll() is None:
                with suppress(psutil.Error):
                    peak = max(peak, psutil.Process(process.pid).memory_info().rss / MIB)
                time.sleep(0.02)
        if process.returncode:
            raise RuntimeError(f"{command} failed.")
        peaks.extend([peak] if command[0] == _CLI else [])
        return time.monotonic() - started

    async def compare(direction: str, ours: list[str], bare: str) -> Row:
        samples = await bench.in_turns(
            lambda: asyncio.to_thread(timed, _CLI, "cp", "--workers=0", *ours),
            lambda: asyncio.to_thread(timed, "sh", "-c", bare),
        )
        sides = dict(zip(["tpusystem", "kubectl exec with tar"], samples, strict=True))
        return within(
            f"`cp` of {size:,} MiB {direction} a worker", sides, 1.5, "From the command's start to its exit."
        )

    remote = f"{system.name}:{there}/ours"
    rows = [
        await compare(
            "to",
            ["sent", remote],
            f"tar cf - sent | kubectl exec -i {pod} -- tar xf - --no-same-owner -C {there}",
        ),
        await compare(
            "from", [remote, "fetched"], f"kubectl exec {pod} -- tar cf - -C {there} ours | tar xf -"
        ),
    ]
    if not filecmp.cmp(here / "sent", here / "fetched", shallow=False):
        raise RuntimeError("The copy differs.")
    sandbox.kubectl("exec", pod, "--", "rm", f"{there}/ours", f"{there}/sent")
    return [
        *rows,
        Row("its peak memory", max(peaks), "MiB", ("<", 100), {"tpusystem": Samples(peaks, "MiB")}),
    ]
