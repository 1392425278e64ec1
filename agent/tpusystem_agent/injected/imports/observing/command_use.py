"""Whether an import looks at the command line, or at the file of the main module."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from tpusystem_agent.injected.imports.observing import audit

# The first looks only to tell whether it is in one of its own tests. The other goes through all modules.
_HARMLESS_READERS = ("tensorflow.python.distribute.", "inspect")

_watcher: "CommandUse | None" = None


def _note_read() -> None:
    if _watcher:
        frame = audit.caller()
        is_harmless = audit.is_our_hook(frame) or audit.module_of(frame).startswith(_HARMLESS_READERS)
        _watcher.is_read |= not is_harmless


def _noting(method: Any) -> Any:
    def read(*arguments: Any) -> Any:
        _note_read()
        return method(*arguments)

    return read


class _Arguments(list[str]):
    __getitem__, __iter__ = _noting(list.__getitem__), _noting(list.__iter__)
    __contains__, __len__ = _noting(list.__contains__), _noting(list.__len__)


class _MainModule(ModuleType):
    def __getattribute__(self, name: str) -> Any:
        if name == "__file__":
            _note_read()
        return super().__getattribute__(name)


class CommandUse:
    def __init__(self) -> None:
        self.is_read = False

    @contextmanager
    def watching(self) -> Iterator[None]:
        global _watcher
        plain, main = sys.argv, sys.modules["__main__"]
        sys.argv = watched = plain if isinstance(plain, _Arguments) else _Arguments(plain)
        references, kind = sys.getrefcount(watched), type(main)
        main.__class__, _watcher = _MainModule, self
        try:
            yield
        finally:
            main.__class__, _watcher = kind, None
            # A package may keep the list, as in `def main(argv=sys.argv)`. Then it stays the real one.
            if sys.argv is watched is not plain and sys.getrefcount(watched) == references:
                plain[:] = watched
                sys.argv = plain
