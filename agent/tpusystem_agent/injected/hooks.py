"""Installs our hooks. Every Python process of an epoch does so as it starts, so this must be quick."""

import contextlib
import os
import sys
import threading
from typing import Any

from tpusystem_agent.injected import stack_dumps
from tpusystem_agent.injected.exits import own_exit, shutdown, sigterm, system_exit
from tpusystem_agent.injected.imports import finder, import_time
from tpusystem_agent.injected.jax_internals import features
from tpusystem_agent.ipc import events
from tpusystem_agent.ipc.environment import EPOCH_DIR


def install() -> None:
    attach_to_the_epoch()
    finder.install(import_time.note_import, sigterm.note_import)
    features.install()
    sigterm.install()
    system_exit.install()
    shutdown.install()
    own_exit.install()
    _watch_threads()
    sys.breakpointhook = _breakpoint


def attach_to_the_epoch() -> None:
    """A launcher calls this again, as it was started before its program's epoch or is a fork."""
    stack_dumps.answer_in_the_main_thread()
    events.announce_process()


def _watch_threads() -> None:
    show = threading.excepthook

    def excepthook(died: Any) -> None:
        if died.exc_type is not SystemExit:
            # An exception's own `__str__` can fail.
            with contextlib.suppress(Exception):
                name = getattr(died.thread, "name", "?")
                error = f"{died.exc_type.__name__}: {died.exc_value}"
                events.warn(events.THREAD_DIED, f"had an uncaught exception in the thread {name}: {error}")
        show(died)

    threading.excepthook = excepthook


def _breakpoint(*arguments: Any, **options: Any) -> Any:
    if os.environ.get("PYTHONBREAKPOINT") or EPOCH_DIR not in os.environ:
        return sys.__breakpointhook__(*arguments, **options)
    from tpusystem_agent.injected import debugger

    return debugger.pause_in(sys._getframe(1), options.get("header"))
