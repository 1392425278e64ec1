"""Runs inside every Python process of an epoch, so that it can show its stack and fail promptly.

JAX makes an exiting process wait up to five minutes for its peers. When the process has failed,
they are waiting for it in turn, and nobody would hear of the failure until then.
"""

import atexit
import contextlib
import faulthandler
import gc
import io
import os
import signal
import sys
import threading
from types import TracebackType
from typing import Any, NoReturn

from tpusystem_agent import jax_hooks
from tpusystem_agent.jax_hooks import STACKS

# Its default action is to be ignored, so a process that was not prepared takes no harm.
STACK_SIGNAL = signal.SIGURG

_CLEAN_UP_SECONDS = 5

_failed_with: list[int] = []


class _Exit(SystemExit):
    """Notices when the interpreter, and not an `except` clause, asks for its code."""

    def __getattribute__(self, name: str) -> Any:
        value = super().__getattribute__(name)
        if name == "code" and sys._getframe().f_back is None:
            note_exit(value)
        return value


def install() -> None:
    allow_stack_requests()
    jax_hooks.install()
    shown = sys.excepthook

    def excepthook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        shown(kind, error, trace)
        note_exit(1)

    def leave(status: object = None, /) -> NoReturn:
        raise _Exit(*([] if status is None else [status]))

    sys.excepthook, sys.exit = excepthook, leave
    # Registered first, so it runs after the program's own exit handlers.
    atexit.register(_leave_if_failed)


def allow_stack_requests() -> None:
    with contextlib.suppress(KeyError, OSError):
        path = f"{os.environ[STACKS]}/{os.getpid()}"
        faulthandler.register(STACK_SIGNAL, os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600))


def note_exit(code: object) -> None:
    """The process is on its way out. If that is a failure, it skips JAX's barrier."""
    distributed: Any = sys.modules.get("jax._src.distributed")
    if code in (None, 0) or _failed_with or not distributed or distributed.global_state.client is None:
        return
    _failed_with.append(code if isinstance(code, int) else 1)
    atexit.unregister(getattr(sys.modules.get("jax._src.api"), "clean_up", print))
    # A thread that never ends, such as a data loader's, must not hold the news back either.
    deadline = threading.Timer(_CLEAN_UP_SECONDS, _leave_if_failed)
    deadline.daemon = True
    deadline.start()


def _leave_if_failed() -> None:
    if not _failed_with:
        return
    # The interpreter's own teardown would flush these, but it would also wait for the peers.
    for file in [sys.stdout, sys.stderr, *(o for o in gc.get_objects() if issubclass(type(o), io.IOBase))]:
        with contextlib.suppress(Exception):
            file.flush()
    os._exit(_failed_with[0] & 0xFF)
