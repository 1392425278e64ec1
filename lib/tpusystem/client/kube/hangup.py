"""Lets one thread end a streamed response on which another is blocked."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress


class Hangup:
    def __init__(self) -> None:
        self.happened = threading.Event()
        self._lock = threading.Lock()
        self._shut: Callable[[], None] | None = None

    def hang_up(self) -> None:
        """Ends the current stream, and any later one as soon as it opens."""
        with self._lock, suppress(OSError, RuntimeError, ValueError):  # The stream may have just ended.
            self.happened.set()
            if self._shut:
                self._shut()

    @contextmanager
    def covering(self, shut: Callable[[], None]) -> Iterator[None]:
        with self._lock:
            self._shut = shut
        if self.happened.is_set():
            self.hang_up()
        try:
            yield
        finally:
            with self._lock:
                self._shut = None
