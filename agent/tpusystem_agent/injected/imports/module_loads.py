"""Shows a listener each module that Python has found and is about to load."""

import importlib._bootstrap
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from importlib.machinery import ModuleSpec
from typing import Any

Listener = Callable[[ModuleSpec], AbstractContextManager[Any]]
"""The load happens inside its context. If that gives a module, the module is taken instead."""

# A finder is not told when a load ends, and `__import__` not what was found.
_import_system: Any = importlib._bootstrap
_load = _import_system._load_unlocked
_listener: Listener | None = None


def listen(listener: Listener | None) -> None:
    global _listener
    _listener = listener
    _import_system._load_unlocked = _load_with_listener if listener else _load


def _load_with_listener(spec: ModuleSpec) -> Any:
    with _listener(spec) if _listener else nullcontext() as module:
        return _load(spec) if module is None else module


# Tracebacks and warnings skip the import system's frames, which they know by this name.
_load_with_listener.__code__ = _load_with_listener.__code__.replace(co_filename=_load.__code__.co_filename)
