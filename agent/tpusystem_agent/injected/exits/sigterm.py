"""Tells the supervisor whether SIGTERM would have any effect. JAX swallows it once a process has joined."""

import contextlib
import os
import signal
from typing import Any

from tpusystem_agent.ipc.markers import IGNORES_SIGTERM, NO_HANDLER
from tpusystem_agent.ipc.notices import FOLDER

_markers = {IGNORES_SIGTERM, NO_HANDLER}
"""Those that hold for this process, once it joins."""


def install() -> None:
    set_handler = signal.signal

    def watched(signalnum: Any, handler: Any) -> Any:
        if signalnum == signal.SIGTERM:
            _unmark(IGNORES_SIGTERM)
            _unmark(NO_HANDLER)
        return set_handler(signalnum, handler)

    signal.signal = watched


def note_join() -> None:
    for marker in _markers:
        with contextlib.suppress(OSError):
            os.close(os.open(_path_of(marker), os.O_CREAT, 0o600))


def note_import(name: str) -> None:
    if name == "orbax.checkpoint":
        note_polling()


def note_polling() -> None:
    """The program asks JAX whether the signal has come."""
    _unmark(IGNORES_SIGTERM)


def _path_of(marker: str) -> str:
    return f"{os.environ.get(FOLDER)}/{os.getpid()}{marker}"


def _unmark(marker: str) -> None:
    if marker in _markers:
        _markers.discard(marker)
        with contextlib.suppress(OSError):
            os.unlink(_path_of(marker))  # noqa: PTH108
