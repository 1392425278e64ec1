"""The runs that `tpusystem demo --dashboard` shows."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from tpusystem.api.run import RunStatus
from tpusystem.api.system import TPUSystem
from tpusystem.bundled import EXAMPLES
from tpusystem.client.client import Client
from tpusystem.client.errors import RunFailed
from tpusystem.client.runs.run import Run, situation

if TYPE_CHECKING:
    from tpusystem_sandbox.sandbox import Sandbox

_TIMEOUT_SECONDS = 600
_STUCK = """\
import time

import jax
from jax.experimental import multihost_utils

import tpusystem


def next_batch(step):
    if step == 20 and jax.process_index() == 2:
        time.sleep(3600)  # A read that never returns.


tpusystem.initialize()
for step in range(100):
    next_batch(step)
    multihost_utils.sync_global_devices("step")
    print("step", step, flush=True)
"""


def play(sandbox: "Sandbox", client: Client, system: TPUSystem, show: Callable[[str], None]) -> None:
    name, code = system.metadata.name, EXAMPLES / "train"
    show("Sweeping three learning rates.")
    command = "python train.py --steps 80 --log-every 2 --learning-rate {lr}"
    client.sweep(name, command, {"lr": [0.001, 0.01, 0.1]}, name="rates", directory=code, start="Warm").wait(
        _TIMEOUT_SECONDS
    )

    show("Running a program in which one host gets stuck.")
    stuck = client.run(
        name,
        "python stuck.py",
        name="stuck",
        files={"stuck.py": _STUCK},
        start="Warm",
        hang_timeout_seconds=10,
    )
    stuck.wait(_TIMEOUT_SECONDS, check=False)

    show("Training, and crashing a host.")
    command = (
        "python train.py --steps 50000 --step-seconds 0.1 --log-every 2 --checkpoints --checkpoint-every 100"
    )
    training = client.run(name, command, name="train", directory=code, max_restarts=3)
    _wait(
        training,
        lambda _: any(
            point.step and point.step >= 160 for point in training.curves().get(1, {}).get("loss", ())
        ),
    )
    sandbox.fault(
        "crash", [worker.node for one in system.status.slices or () for worker in one.workers or ()][1]
    )
    _wait(training, lambda status: status.attempt > 1 and "loss" in training.curves().get(status.attempt, {}))


def _wait(run: Run, holds: Callable[[RunStatus], bool]) -> None:
    """Curves change without a change of status, so this polls."""
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while not holds(status := run.status()):
        if status.finished or time.monotonic() > deadline:
            raise RunFailed(f"The demo's run {run.name} has not got as far as it should. {situation(status)}")
        time.sleep(0.5)
