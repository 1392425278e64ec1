"""The rows that need no cluster."""

import subprocess
import sys
import time
from pathlib import Path

from benchmarks import planning
from benchmarks.rows import Row, Samples
from benchmarks.settings import BenchSettings
from tpusystem.bundled import EXAMPLES

_HEAVY = {"jax", "kubernetes"}


async def plan(settings: BenchSettings) -> list[Row]:
    figures = planning.measure(settings.repeats)
    note = f"Medians of {settings.repeats}, in seconds: {figures['cases']}"
    title = f"planning the replicas of {figures['devices']:,} devices, at its slowest"
    return [Row(title, figures["seconds"], "s", None, note=note)]


async def imports(settings: BenchSettings) -> list[Row]:
    program = str(Path(sys.executable).with_name("tpusystem"))
    rows = []
    for arguments in (["--help"], ["plan", "-f", str(EXAMPLES / "system.yaml")]):
        command = [sys.executable, "-v", program, *arguments]
        trace = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
        heavy = _HEAVY & {line.split("'")[1] for line in trace if line.startswith("import '")}
        seconds = Samples([_time([program, *arguments]) for _ in range(settings.repeats)])
        title = f"JAX and the Kubernetes client in `tpusystem {arguments[0]}`"
        rows.append(Row(title, len(heavy), "imported", ("<=", 0), {"it takes": seconds}))
    return rows


def _time(command: list[str]) -> float:
    started = time.perf_counter()
    subprocess.run(command, capture_output=True, check=True)
    return time.perf_counter() - started
