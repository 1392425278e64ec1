"""What the flight recorder adds to a launch. Two processes, one of them recorded, take short turns."""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.rows import Row, Samples
from benchmarks.settings import BenchSettings
from tpusystem_agent.ipc.environment import EPOCH_DIR
from tpusystem_agent.supervisor.monitoring import record_reader

_LAUNCHES_A_TURN = 200
_TURNS = 100
_PROGRAM = """
import sys, time
if sys.argv[1] == "recorded":
    from tpusystem_agent.injected import hooks
    hooks.install()
import jax

jax.config.update("jax_cpu_enable_async_dispatch", False)
step = jax.jit(lambda state: [one + 1 for one in state])
state = step([jax.device_put(1.0)] * int(sys.argv[2]))
for line in sys.stdin:
    started = time.perf_counter()
    for _ in range(int(line)):
        state = step(state)
    print((time.perf_counter() - started) / int(line), flush=True)
"""


async def launch(settings: BenchSettings) -> list[Row]:
    return [_row(outputs, settings.repeats) for outputs in (1, 100)]


def _row(outputs: int, repeats: int) -> Row:
    ours, bare, added = zip(*(_one_pair(outputs) for _ in range(repeats)), strict=True)
    sides = {"recorded": Samples(ours, "µs"), "bare": Samples(bare, "µs"), "added": Samples(added, "µs")}
    title = f"the recorder's cost for a launch with {outputs} output{'s' * (outputs > 1)}"
    return Row(title, sides["added"].median, "µs", ("<", 5), sides)


def _one_pair(outputs: int) -> tuple[float, float, float]:
    with tempfile.TemporaryDirectory() as folder:
        record_reader.prepare(Path(folder))
        with _started("recorded", outputs, folder) as recorded, _started("bare", outputs, folder) as bare:
            turns = [(_take_turn(recorded), _take_turn(bare)) for _ in range(_TURNS)]
        if record_reader.RecordReader(Path(folder), None).read(()).launches < _TURNS * _LAUNCHES_A_TURN:
            raise RuntimeError("The recorder was off.")
    ours, floor = map(statistics.median, zip(*turns, strict=True))
    return ours, floor, statistics.median(first - second for first, second in turns)


@contextlib.contextmanager
def _started(side: str, outputs: int, folder: str) -> Iterator["subprocess.Popen[str]"]:
    variables = {"JAX_PLATFORMS": "cpu", "TPU_SKIP_MDS_QUERY": "1", "TPUSYSTEM_RUN_NAME": "launches"}
    with subprocess.Popen(
        [sys.executable, "-c", _PROGRAM, side, str(outputs)],
        env=os.environ | variables | {EPOCH_DIR: folder},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        yield process


def _take_turn(process: "subprocess.Popen[str]") -> float:
    assert process.stdin and process.stdout
    print(_LAUNCHES_A_TURN, file=process.stdin, flush=True)
    return 1e6 * float(process.stdout.readline())
