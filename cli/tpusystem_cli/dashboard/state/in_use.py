"""Keeps things for as long as some page asks for them."""

import threading
import time
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

_Thing = TypeVar("_Thing")


class InUse(Generic[_Thing]):
    def __init__(self, seconds: float, most: int, close: Callable[[_Thing], None] = lambda _: None) -> None:
        self._seconds = seconds
        self._most = most
        self._close = close
        self._lock = threading.Lock()
        self._things: dict[Hashable, tuple[_Thing, float]] = {}
        """The one that was used last comes last."""

    def get(self, key: Hashable, create: Callable[[], _Thing]) -> _Thing:
        with self._lock:
            thing = self._things.pop(key)[0] if key in self._things else create()
            self._things[key] = thing, time.monotonic()
            if len(self._things) > self._most:
                self._close(self._things.pop(next(iter(self._things)))[0])
            return thing

    def drop(self, key: Hashable) -> None:
        with self._lock:
            if key in self._things:
                self._close(self._things.pop(key)[0])

    def drop_unused(self, everything: bool = False) -> list[_Thing]:
        with self._lock:
            since = time.monotonic() - self._seconds
            unused = [key for key, (_, used_at) in self._things.items() if everything or used_at < since]
            dropped = [self._things.pop(key)[0] for key in unused]
        for thing in dropped:
            self._close(thing)
        return dropped
