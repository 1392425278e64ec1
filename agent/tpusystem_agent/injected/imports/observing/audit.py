"""Passes Python's audit events on while somebody listens, and says whose code is running."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

Listener = Callable[[str, tuple[Any, ...]], None]

USES_DEVICES = "tpusystem.devices"
"""An audit event of our own: JAX is about to join its peers or to open a backend."""

_GO_BETWEENS = ("os", "posixpath", "genericpath", "pathlib", "collections", "_collections_abc")
_OURS = ("tpusystem_agent.injected.imports.", "tpusystem_agent.launchers.primed.", "tpusystem_agent.ipc.")
# What it does as it hears of a search is one of our hooks' doing, and not the import's.
_FINDER = "tpusystem_agent.injected.imports.finder"

_listeners: list[Listener] = []
_is_installed = False


def listen(listener: Listener) -> None:
    global _is_installed
    if not _is_installed:
        # Python cannot remove an audit hook.
        _is_installed = True
        sys.addaudithook(_pass_on)
    _listeners.append(listener)


def stop(listener: Listener) -> None:
    _listeners.remove(listener)


def _pass_on(event: str, arguments: tuple[Any, ...]) -> None:
    if _listeners:
        for listener in _listeners:
            listener(event, arguments)


def caller(innermost: FrameType | None = None) -> FrameType:
    """The first frame that is neither ours, nor in `os` or a module like it."""
    frame = innermost or sys._getframe(1)
    while frame.f_back and _is_skipped(module_of(frame)):
        frame = frame.f_back
    return frame


def _is_skipped(module: str) -> bool:
    return (module.startswith(_OURS) and module != _FINDER) or module.partition(".")[0] in _GO_BETWEENS


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def has_the_constant(frame: FrameType, text: str) -> bool:
    """If so, the text is part of the code, and comes from no argument, variable or secret."""
    constants = frame.f_code.co_consts
    return text in constants or any(isinstance(one, tuple) and text in one for one in constants)


def is_import_system(frame: FrameType) -> bool:
    """The import system reads modules and metadata, and writes bytecode."""
    return module_of(frame).startswith(("importlib", "_frozen_importlib", "zipimport"))


def is_our_hook(frame: FrameType) -> bool:
    """Reads by our own hooks are skipped, because those never cache the value."""
    return module_of(frame).startswith("tpusystem_agent.")
