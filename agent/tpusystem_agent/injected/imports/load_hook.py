"""Shows a listener each module that Python has found and is about to load."""

import importlib._bootstrap
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from importlib.machinery import ModuleSpec
from typing import Any

USES_DEVICES = "tpusystem.devices"
"""An audit event of our own: JAX is about to join its peers or to open a backend."""

Listener = Callable[[ModuleSpec], AbstractContextManager[Any]]
"""The load happens inside its context. If that gives a module, the module is taken instead."""

# A finder is not told when a load ends, and `__import__` not what was found.
_import_system: Any = importlib._bootstrap
_load = _import_system._load_unlocked
_listener: Listener | None = None


def listen(listener: Listener | None) -> None:
    global _listener
    _listener = listener
    _import_system._load_unlocked = _heard if listener else _load


def _heard(spec: ModuleSpec) -> Any:
    with _listener(spec) if _listener else nullcontext() as module:
        if module is None:
            module = _load(spec)
            if spec.name == "jax._src.xla_bridge":
                _announce_the_use_of_devices(module)
        return module


# Tracebacks and warnings skip the import system's frames, which they know by this name.
_heard.__code__ = _heard.__code__.replace(co_filename=_load.__code__.co_filename)


def _announce_the_use_of_devices(bridge: Any) -> None:
    def announced(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            sys.audit(USES_DEVICES)
            return function(*arguments, **options)

        return call

    for owner, name in ((bridge, "_init_backend"), (bridge.distributed.State, "initialize")):
        setattr(owner, name, announced(getattr(owner, name)))
