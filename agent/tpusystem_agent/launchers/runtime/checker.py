"""Runs the checks on open devices."""

import time
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather

from tpusystem.model.checks import MATMUL
from tpusystem_agent.launchers.runtime import checks
from tpusystem_agent.launchers.runtime.checks import Check
from tpusystem_agent.launchers.runtime.saved_code import SavedCode

_MOST_TIMINGS = 100
_TIMING_SECONDS = 0.4


class WrongAnswer(Exception):
    def __init__(self, check: str, message: str) -> None:
        super().__init__(message)
        self.check = check


class Checker:
    def __init__(
        self,
        local_devices: Sequence[Any],
        all_devices: Sequence[Any],
        saved: SavedCode | None,
        slices: int = 1,
    ) -> None:
        self._local = list(local_devices)
        self._all = list(all_devices)
        self._on_tpu = self._local[0].platform == "tpu"
        self._saved = saved
        self._compiled: dict[str, jax.stages.Compiled] = {}
        self._reloadable: set[str] = set()
        self._has_other_slices = slices > 1
        self._compiles_alone = True
        self._has_run_before = False

    def check_alone(self) -> dict[str, float]:
        """Each timed check's work a second and a device. Raises `WrongAnswer`."""
        try:
            return self._run(checks.local_checks(self._on_tpu), self._local) if self._compiles_alone else {}
        except jax.errors.JaxRuntimeError as error:
            # The TPU compiler can refuse a program that has no device in slice 0.
            if not (self._has_other_slices and "Slice is empty" in str(error)):
                raise
            self._compiles_alone = False
            return {}

    def check_together(self) -> dict[str, float]:
        rates = self._run(checks.collective_checks(self._on_tpu, len(self._all)), self._all)
        if self._has_other_slices and not process_allgather(np.array(self._compiles_alone)).all():
            # Over all devices they still exchange nothing, so a wrong answer is still this host's own.
            rates |= self._run(checks.local_checks(self._on_tpu), self._all, variant=" on all")
        self._has_run_before = True
        return rates

    def save_code(self) -> None:
        """Call it once all checks have passed."""
        if self._saved:
            self._saved.keep({name: self._compiled[name] for name in self._reloadable})

    def _run(self, selection: list[Check], devices: list[Any], variant: str = "") -> dict[str, float]:
        rates = {}
        places = {device: place for place, device in enumerate(devices)}
        for check in selection:
            key = check.name + variant
            self._compiled[key] = compiled = self._compiled.get(key) or self._load(key, check, devices)
            blocks = [jax.device_put(check.given(places[device])[None], device) for device in self._local]
            shape = (len(devices), *blocks[0].shape[1:])
            given = jax.make_array_from_single_device_arrays(shape, checks.sharding_over(devices), blocks)
            for shard in compiled(given).addressable_shards:
                self._compare(check, shard.device, np.asarray(shard.data)[0], places[shard.device])
            if check.timings:
                # The best time is the one least disturbed by whatever else the host is doing.
                rates[check.name] = check.work / min(
                    self._times(check, compiled, given, is_alone=len(devices) == len(self._local))
                )
        return rates

    def _times(
        self, check: Check, compiled: jax.stages.Compiled, given: jax.Array, is_alone: bool
    ) -> list[float]:
        times = [_time(compiled, given) for _ in range(check.timings)]
        # A later round may confirm a straggler, so it measures for longer than a host is briefly busy.
        is_later_round = is_alone and check.name == MATMUL and self._has_run_before
        while is_later_round and len(times) < _MOST_TIMINGS and sum(times) < _TIMING_SECONDS:
            times.append(_time(compiled, given))
        return times

    def _compare(self, check: Check, device: Any, answer: checks.Block, place: int) -> None:
        expected = check.expected(place)
        if np.array_equal(answer, expected):
            return
        first = tuple(np.argwhere(answer != expected)[0])
        raise WrongAnswer(
            check.name,
            f"failed the {check.name} check on its device {self._local.index(device)} ({device}): "
            f"it gave {answer[first]:g} instead of {expected[first]:g}",
        )

    def _load(self, key: str, check: Check, devices: list[Any]) -> jax.stages.Compiled:
        # Reloading code for only some of a slice's devices has been reported to crash libtpu.
        if self._saved and not (self._on_tpu and len(devices) < len(self._all)):
            self._reloadable.add(key)
            if loaded := self._saved.load(key, devices):
                return loaded
        return checks.compile_check(check, devices)


def _time(compiled: jax.stages.Compiled, given: jax.Array) -> float:
    start = time.perf_counter()
    compiled(given).block_until_ready()
    return time.perf_counter() - start
