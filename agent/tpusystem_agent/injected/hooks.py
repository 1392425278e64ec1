"""Installs our hooks. Every Python process of an epoch does so as it starts, so this must be quick."""

import contextlib
import faulthandler
import os
import sys
import threading
from typing import Any

from tpusystem_agent.injected.exits import own_note, shutdown, sigterm
from tpusystem_agent.injected.imports import finder, import_time
from tpusystem_agent.injected.jax_internals import features
from tpusystem_agent.ipc import notices
from tpusystem_agent.ipc.markers import STACK_SIGNAL


def install() -> None:
    allow_stack_requests()
    finder.install(import_time.note_import, sigterm.note_import)
    features.install()
    sigterm.install()
    shutdown.install()
    own_note.install()
    _watch_threads()
    sys.breakpointhook = _breakpoint


def allow_stack_requests() -> None:
    with contextlib.suppress(KeyError, OSError):
        path = f"{os.environ[notices.FOLDER]}/{os.getpid()}"
        faulthandler.register(STACK_SIGNAL, os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600))


def _watch_threads() -> None:
    show = threading.excepthook

    def excepthook(died: Any) -> None:
        if died.exc_type is not SystemExit:
            # An exception's own `__str__` can fail.
            with contextlib.suppress(Exception):
                name = getattr(died.thread, "name", "?")
                error = f"{died.exc_type.__name__}: {died.exc_value}"
                notices.send(notices.THREAD_DIED, f"had an uncaught exception in the thread {name}: {error}")
        show(died)

    threading.excepthook = excepthook


def _breakpoint(*arguments: Any, **options: Any) -> Any:
    if os.environ.get("PYTHONBREAKPOINT") or notices.FOLDER not in os.environ:
        return sys.__breakpointhook__(*arguments, **options)
    from tpusystem_agent.injected import debugger

    return debugger.pause_in(sys._getframe(1), options.get("header"))
