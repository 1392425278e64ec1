"""A value that cannot be watched. It is read again in the background while pages show it."""

import math
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from tpusystem.client.errors import ClusterError
from tpusystem.model.errors import InvalidSpec

_Value = TypeVar("_Value")

_FIRST_WAIT_SECONDS = 0.25
_LONGEST_RETRY_SECONDS = 30


def explained(error: Exception) -> str:
    return str(error) if isinstance(error, ClusterError | InvalidSpec | OSError) else f"Unexpected: {error!r}"


class Refreshed(Generic[_Value]):
    def __init__(self) -> None:
        self.value: _Value | None = None
        self.problem: str | None = None
        """With a problem there is no value, so nothing old passes for current."""
        self._answered = threading.Event()
        self._reading = threading.Lock()
        self._created_at = time.monotonic()
        self._read_at = -math.inf

    @property
    def is_loading(self) -> bool:
        return not self._answered.is_set()

    def refresh(self, read: Callable[[], _Value], seconds: float) -> None:
        seconds = min(seconds, _LONGEST_RETRY_SECONDS) if self.problem else seconds
        if time.monotonic() - self._read_at >= seconds and self._reading.acquire(blocking=False):
            threading.Thread(target=self._read, args=(read,), daemon=True).start()

    def wait_briefly(self) -> None:
        """Spares the reader a page that says "loading" for a moment."""
        self._answered.wait(max(self._created_at + _FIRST_WAIT_SECONDS - time.monotonic(), 0))

    def _read(self, read: Callable[[], _Value]) -> None:
        try:
            self.value, self.problem = read(), None
        except Exception as error:
            self.value, self.problem = None, explained(error)
        self._read_at = time.monotonic()
        self._answered.set()
        self._reading.release()
