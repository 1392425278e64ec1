"""Stops one cell on one host, at a point where the other hosts stop too.

A plain SIGINT would find a training loop one launch further on some hosts than on others, and those would
wait in a collective for ever. So the hosts first agree on a launch that none has passed.
"""

import signal
import sys
import threading
from collections.abc import Callable
from dataclasses import replace
from types import FrameType
from typing import Any, TypeVar

from tpusystem_agent.injected.recorder import current
from tpusystem_agent.injected.recorder.recording import Position

_NOT_THE_PROGRAMS = ("jax", "jaxlib", "tpusystem_agent")

T = TypeVar("T")


class Interruption:
    def __init__(self) -> None:
        self._launches_before = current.active.position().launches if current.active else 0
        self._last_launch = 0
        self._agreed = threading.Event()
        self._is_running = self._is_interrupt_due = self._is_signalled = self._is_tracing = False

    def position(self) -> Position:
        """With launches counted from the cell's start."""
        now = current.active.position() if current.active else Position(self._launches_before)
        return replace(now, launches=now.launches - self._launches_before)

    def run(self, work: Callable[[], T]) -> T:
        """On the main thread. Call `finish` afterwards."""
        signal.signal(signal.SIGINT, self._raise)
        try:
            self._is_running = True
            if self._is_signalled:
                self._raise()
            return work()
        finally:
            self._is_running = False

    def finish(self) -> None:
        self._is_running = False
        if current.active:
            current.active.after_each_launch(None)
        if self._is_tracing:
            sys.settrace(None)

    def hold(self) -> None:
        """The cell gets at most one launch past its present position."""
        self._is_interrupt_due = True
        if current.active:
            current.active.after_each_launch(self._on_launch)

    def stop_at(self, launch: int) -> None:
        self._last_launch = self._launches_before + launch
        self._agreed.set()

    def signal(self) -> None:
        """For a cell that launches nothing more."""
        self._is_signalled = True
        self._agreed.set()
        if self._is_running and self._is_interrupt_due and (main := threading.main_thread().ident):
            signal.pthread_kill(main, signal.SIGINT)

    def _raise(self, *_: object) -> None:
        """Only once: a cell may catch it, and save a checkpoint."""
        if self._is_running and self._is_interrupt_due:
            self._is_interrupt_due = False
            raise KeyboardInterrupt

    def _on_launch(self, number: int) -> None:
        if threading.current_thread() is not threading.main_thread() or not self._is_running:
            return
        self._agreed.wait()
        if number >= self._last_launch and not self._is_tracing:
            self._is_tracing = True
            self._stop_when_the_loop_turns()

    def _stop_when_the_loop_turns(self) -> None:
        """Raising at once would lose the step's results, after it has used up its donated inputs."""
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_code is not Interruption.run.__code__:
            if str(frame.f_globals.get("__name__")).partition(".")[0] not in _NOT_THE_PROGRAMS:
                frame.f_trace = self._watching_for_a_jump_before(frame.f_lasti)
            frame = frame.f_back
        sys.settrace(lambda *_: None)

    def _watching_for_a_jump_before(self, instruction: int) -> Callable[..., Any]:
        def trace(frame: FrameType, event: str, _: object) -> Any:
            if event == "line" and frame.f_lasti <= instruction:
                self._raise()
            return trace

        return trace
