"""What the findings add to a step. Two recorded processes, one with findings off, take short turns.

The one that waits is suspended, so that no work in the background falls into the other's turn.

With many arrays, samples are so rare that a short measurement may contain none, and then leaves out their
cost.
"""

import contextlib
import math
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.rows import Row, Samples
from benchmarks.settings import BenchSettings
from tpusystem.model.findings import FindingReason
from tpusystem_agent.ipc import events
from tpusystem_agent.ipc.environment import EPOCH_DIR, IGNORED_FINDINGS
from tpusystem_agent.supervisor.monitoring import record_reader
from tpusystem_agent.supervisor.monitoring.event_reader import EventReader

_STEPS_A_TURN = 8
_STATES = {"8 arrays of 256 KiB": (8, 256), "1,000 arrays of 36 KiB": (1000, 96)}
_PROGRAM = """
import sys, time
from tpusystem_agent.injected import hooks
hooks.install()
import jax, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

count, width = map(int, sys.argv[1:])
everywhere = NamedSharding(Mesh(np.array(jax.devices()), ("d",)), PartitionSpec())
weights = np.random.default_rng(0).normal(size=(width, width)).astype(np.float32) / width

def train_step(state):
    mixed = [jax.numpy.tanh(one @ one) + weights for one in state[:8]]
    return mixed + [-one for one in state[8:]], mixed[0].sum()

step = jax.jit(train_step, donate_argnums=0)
state = [jax.device_put(weights + number, everywhere) for number in range(count)]
step.lower(state).compile()
print(0, flush=True)
for line in sys.stdin:
    started = time.perf_counter()
    for _ in range(int(line)):
        state, loss = step(state)
        float(loss)
    print(time.perf_counter() - started, flush=True)
"""

_Process = subprocess.Popen[str]


async def findings(settings: BenchSettings) -> list[Row]:
    return [_row(title, *state, settings.findings_seconds) for title, state in _STATES.items()]


def _row(title: str, count: int, width: int, seconds: float) -> Row:
    with _started(count, width, is_on=True) as (on, folder), _started(count, width, is_on=False) as (off, _):
        first = _take_turn(on) - _take_turn(off)
        deadline, turns = time.monotonic() + seconds, list[tuple[float, float]]()
        while len(turns) < 2 or time.monotonic() < deadline:
            if len(turns) % 2:
                turns.append((_take_turn(on), _take_turn(off)))
            else:
                without = _take_turn(off)
                turns.append((_take_turn(on), without))
        _take_turn(on)
        samples = sum(isinstance(one, events.Sampled) for one in EventReader(folder).read())
    if not samples:
        raise RuntimeError("The findings were off.")
    ours, floor = ([1000 * turn / _STEPS_A_TURN for turn in side] for side in zip(*turns, strict=True))
    extra = [one - other for one, other in zip(ours, floor, strict=True)]
    error = statistics.stdev(extra) / math.sqrt(len(extra)) / statistics.fmean(floor)
    note = (
        f"The ratio of the sums, with a standard error of {error:.3f}. There were {samples} samples. "
        f"Those of the first {_STEPS_A_TURN} steps are left out, and took {first:.2f} s."
    )
    sides = {"with findings": Samples(ours, "ms"), "without": Samples(floor, "ms")}
    return Row(f"a step with {title}", sum(ours) / sum(floor), "times as long", ("<=", 1.01), sides, note)


@contextlib.contextmanager
def _started(count: int, width: int, is_on: bool) -> Iterator[tuple[_Process, Path]]:
    with tempfile.TemporaryDirectory() as folder:
        record_reader.prepare(Path(folder))
        variables = {
            "JAX_PLATFORMS": "cpu",
            "JAX_NUM_CPU_DEVICES": "2",
            "TPU_SKIP_MDS_QUERY": "1",
            "TPUSYSTEM_RUN_NAME": "findings",
            EPOCH_DIR: folder,
            IGNORED_FINDINGS: "" if is_on else ",".join(reason.value for reason in FindingReason),
        }
        command = [sys.executable, "-c", _PROGRAM, str(count), str(width)]
        with subprocess.Popen(
            command, env=os.environ | variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as process:
            try:
                _answer(process)
                yield process, Path(folder)
            finally:
                process.kill()


def _take_turn(process: _Process) -> float:
    process.send_signal(signal.SIGCONT)
    print(_STEPS_A_TURN, file=process.stdin, flush=True)
    return _answer(process)


def _answer(process: _Process) -> float:
    assert process.stdout
    seconds = float(process.stdout.readline())
    process.send_signal(signal.SIGSTOP)
    return seconds
