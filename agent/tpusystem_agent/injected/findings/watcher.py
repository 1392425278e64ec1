"""This process's measuring for the findings: its functions, and the thread that reads their samples."""

import _thread
import atexit
import os
import sys
import threading
import time
from collections.abc import Callable, Collection
from typing import Any

import jax

from tpusystem.model import simulation
from tpusystem.model.findings import FindingReason
from tpusystem_agent.injected.exits import own_exit
from tpusystem_agent.injected.findings.checksums import Checksums, Shards
from tpusystem_agent.injected.findings.compiles import Compiles
from tpusystem_agent.injected.findings.functions import WatchedFunction
from tpusystem_agent.injected.findings.input_waits import InputWaits
from tpusystem_agent.injected.findings.plans import Signature
from tpusystem_agent.injected.recorder.recording import Recorder
from tpusystem_agent.ipc import events

_POLL_SECONDS = 0.5
_POLLS_BETWEEN_READINGS = 4
_MOST_FUNCTIONS = 256
_LAST_SECONDS = 5
# The launches of a program that has failed may never finish.
_LAST_SECONDS_AFTER_A_FAILURE = 0.2
_FROM_SAMPLES = (FindingReason.REPLICAS_DIFFER, FindingReason.SAME_DATA, FindingReason.NOT_FINITE)


class Watcher:
    def __init__(
        self,
        recorder: Recorder,
        ignored: Collection[str],
        shards_of: Callable[[Any], Shards],
        on_error: Callable[[Exception], None],
    ) -> None:
        self.is_on = True
        self.compiles = None if FindingReason.RECOMPILING.value in ignored else Compiles()
        self._ignored = ignored
        self._shards_of = shards_of
        self._on_error = on_error
        self._pid = os.getpid()
        self._checksums = Checksums()
        self._functions: dict[str, WatchedFunction] = {}
        self._waits = InputWaits()
        self._reading = threading.Lock()
        if FindingReason.INPUT_BOUND.value not in ignored:
            recorder.on_sample = self._note_sample
        events.send(events.DevicesNamed(_device_names()))
        # Registered after JAX's own handler, so it runs before that closes the backend.
        atexit.register(self._finish)
        _thread.start_new_thread(self._poll_periodically, ())

    def function(self, signature: Signature) -> WatchedFunction | None:
        is_wanted = any(reason.value not in self._ignored for reason in _FROM_SAMPLES)
        if is_wanted and signature.source not in self._functions and len(self._functions) < _MOST_FUNCTIONS:
            function = WatchedFunction(signature, self._ignored, self._checksums, self._shards_of)
            self._functions[signature.source] = function
        return self._functions.get(signature.source)

    def give_up(self, error: Exception) -> None:
        self.is_on = False
        self._on_error(error)

    def _note_sample(self, launch: int, seconds: float, thread: int, is_idle: bool | None) -> None:
        if frame := sys._current_frames().get(thread):
            self._waits.note(launch, seconds, frame, is_idle)

    def _poll_periodically(self) -> None:
        polls, is_compiling = 0, False
        while self.is_on:
            time.sleep(0.01 if is_compiling else _POLL_SECONDS)
            polls += not is_compiling
            with self._reading:
                if not self.is_on:
                    return
                try:
                    self._collect(is_last=False)
                    if polls % _POLLS_BETWEEN_READINGS == 0 and not is_compiling:
                        self._send_readings(is_last=False)
                    is_compiling = self._checksums.compile_next()
                except Exception as error:
                    self.give_up(error)

    def _collect(self, is_last: bool) -> bool:
        with jax.transfer_guard("allow"):
            return all([function.collect(is_last) for function in list(self._functions.values())])  # noqa: C419

    def _send_readings(self, is_last: bool) -> None:
        if places := self._waits.places():
            events.send(events.SpentTime(places))
        if wait := self._waits.judge(is_last):
            events.send(events.WaitedForInput(float(wait.share), wait.seconds, wait.place, wait.place_share))
        if is_last or FindingReason.MEMORY_GROWING.value in self._ignored:
            return
        stats = [one for device in jax.local_devices() if (one := device.memory_stats())]
        if fullest := max(stats, key=lambda one: one.get("bytes_in_use", 0), default=None):
            events.send(events.HbmRead(fullest.get("bytes_in_use", 0), fullest.get("bytes_limit", 0)))

    def _finish(self) -> None:
        """It also keeps our thread out of JAX, where the interpreter's teardown would abort the process."""
        was_on, self.is_on = self.is_on, False
        if os.getpid() != self._pid:
            return
        with self._reading:
            try:
                if was_on:
                    self._take_the_last_samples()
            except Exception as error:
                self.give_up(error)

    def _take_the_last_samples(self) -> None:
        self._send_readings(is_last=True)
        deadline = time.monotonic() + (
            _LAST_SECONDS_AFTER_A_FAILURE if own_exit.exit_code() else _LAST_SECONDS
        )
        for step in (lambda _: None, WatchedFunction.sample_the_last_call):
            for function in list(self._functions.values()):
                step(function)
            # A copy of what is still being computed could hold up the exit.
            while not self._collect(is_last=True):
                if time.monotonic() > deadline:
                    return
                time.sleep(0.001)


def _device_names() -> tuple[str, ...]:
    devices = jax.local_devices()
    chips = {getattr(chip, "device", chip): chip for chip in simulation.local_chips(devices)}
    return tuple(
        f"the chip at {tuple(chips[device].coords)}" if device in chips else f"device {number}"
        for number, device in enumerate(devices)
    )
