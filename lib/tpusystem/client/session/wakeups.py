"""Wakes the thread that waits for a session. Ctrl-C becomes a wake-up too, so it never loses a packet."""

import queue
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_TICK_SECONDS = 0.25


class Wakeups:
    def __init__(self) -> None:
        # SimpleQueue is the only blocking primitive that is safe in a signal handler.
        self._queue: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._is_interrupted = False

    def wake(self) -> None:
        if self._queue.empty():
            self._queue.put(None)

    def interrupt(self, *_: object) -> None:
        self._is_interrupted = True
        self.wake()

    def wait(self) -> None:
        with suppress(queue.Empty):
            self._queue.get(timeout=_TICK_SECONDS)

    def take_interrupt(self) -> bool:
        if was_interrupted := self._is_interrupted:
            self._is_interrupted = False
        return was_interrupted

    @contextmanager
    def taking_ctrl_c(self) -> Iterator[None]:
        """Turns Ctrl-C into a wake-up during the block, unless the program has its own handler."""
        is_main = threading.current_thread() is threading.main_thread()
        if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            yield
            return
        signal.signal(signal.SIGINT, self.interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)
