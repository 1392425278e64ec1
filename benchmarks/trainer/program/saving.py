"""How each side of a comparison saves, and the stand-in for slow storage."""

import contextlib
import math
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import orbax.checkpoint as ocp
from jax.experimental import multihost_utils

from benchmarks.workload import WorkloadHost

_SHARE = 0.03


def throttle_storage(seconds: float) -> None:
    """Simulated: every save of Orbax's is committed that long after it began. Reading stays quick."""
    save, finalize, began = ocp.AsyncCheckpointer.save, ocp.CompositeCheckpointHandler.finalize, [0.0]

    def timed_save(*arguments: Any, **options: Any) -> Any:
        began[0] = time.monotonic()
        return save(*arguments, **options)

    def late_finalize(*arguments: Any, **options: Any) -> Any:
        finalize(*arguments, **options)
        time.sleep(max(began[0] + seconds - time.monotonic(), 0))

    ocp.AsyncCheckpointer.save, ocp.CompositeCheckpointHandler.finalize = timed_save, late_finalize


@contextlib.contextmanager
def whole_turn(checkpoints: Any) -> Iterator[None]:
    """A turn pays for all of its saves, and leaves no writing to the next."""
    yield
    checkpoints._memory.wait()
    checkpoints._storage.wait()


@contextlib.contextmanager
def stopped_clock(checkpoints: Any) -> Iterator[None]:
    """It would take a turn without saves for time in which it had cost nothing, and save twice as often."""
    began = time.monotonic()
    yield
    seconds = time.monotonic() - began
    checkpoints._saver._met_at += seconds
    checkpoints._storage.began_at += seconds


class PlainOrbax:
    """Asynchronous, and as often as storage can take it while it blocks for at most 3% of the time."""

    def __init__(self, manager: Any, host: WorkloadHost, storage_seconds: float) -> None:
        self._manager, self._host, self._storage_seconds = manager, host, storage_seconds
        self._next = self._last = 0
        self._last_at, self._blocked = 0.0, math.inf

    def restore(self, state: Any) -> tuple[int, Any]:
        step = self._manager.latest_step() or 0
        # The first step compiles, so the pace is taken from those after it.
        self._last, self._next = step + 1, step + 4
        return step, self._manager.restore(step, args=ocp.args.StandardRestore(state)) if step else state

    def save(self, step: int, state: Any) -> None:
        if step == self._last:
            self._last_at = time.monotonic()
        if step < self._next:
            return
        step_seconds = (time.monotonic() - self._last_at) / (step - self._last)
        self._manager.wait_until_finished()
        began = time.monotonic()
        self._manager.save(step, args=ocp.args.StandardSave(state))
        self._last, self._last_at = step, time.monotonic()
        self._blocked = min(self._blocked, self._last_at - began)
        seconds = max(self._storage_seconds, self._blocked / _SHARE)
        self._next = step + int(multihost_utils.broadcast_one_to_all(np.int32(seconds / step_seconds + 1)))
        self._host.stamp("began to save", seconds)


@contextlib.contextmanager
def plain_orbax(folder: str, host: WorkloadHost, storage_seconds: float) -> Iterator[PlainOrbax]:
    options = ocp.CheckpointManagerOptions(
        max_to_keep=2,
        cleanup_tmp_directories=True,
        async_options=ocp.AsyncOptions(post_finalization_callback=lambda: host.stamp("saved")),
    )
    # It is not closed, because after a fault that would wait for a dead peer.
    yield PlainOrbax(ocp.CheckpointManager(folder, options=options), host, storage_seconds)
