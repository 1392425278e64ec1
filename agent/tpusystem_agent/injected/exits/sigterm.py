"""Tells the supervisor whether SIGTERM would have any effect. JAX swallows it once a process has joined."""

import os
import signal
from typing import Any

from tpusystem_agent.ipc import events

_use = events.SwallowsSigterm(has_handler=False, polls=False)
_joined_pid = 0


def install() -> None:
    set_handler = signal.signal

    def watched(signalnum: Any, handler: Any) -> Any:
        if signalnum == signal.SIGTERM and not _use.has_handler:
            _use.has_handler = True
            _send()
        return set_handler(signalnum, handler)

    signal.signal = watched


def note_join() -> None:
    global _joined_pid
    _joined_pid = os.getpid()
    _send()


def note_import(name: str) -> None:
    if name == "orbax.checkpoint":
        note_polling()


def note_polling() -> None:
    """The program asks JAX whether the signal has come."""
    if not _use.polls:
        _use.polls = True
        _send()


def _send() -> None:
    if _joined_pid == os.getpid():
        events.send(_use, is_vital=True)
