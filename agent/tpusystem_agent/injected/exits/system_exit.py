"""Finds out the status of a `SystemExit` that ends the process. Python has no hook for that.

Any process has the C library report its real exit code, after Python has finished. That is too late for one
that has joined its peers: it must know before JAX's exit handler waits for them. Only there is the
`SystemExit` class itself changed.
"""

import contextlib
import gc
import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from tpusystem_agent.injected.error_text import first_line
from tpusystem_agent.ipc import events

last_requested = 0, ""
"""The status and the cause of the latest `sys.exit`, which may have been caught."""
_is_watched = False


def install() -> None:
    def exit(status: object = None, /) -> NoReturn:
        global last_requested
        # Before Python 3.12 the real one may make no exception object, and `watch` needs one.
        leaving = SystemExit(*(status if isinstance(status, tuple) else [] if status is None else [status]))
        if not _is_watched:
            cause = leaving if isinstance(status, str) else sys.exc_info()[1]
            last_requested = _status_of(leaving.code), describe(cause)
        try:
            raise leaving
        finally:
            # Its traceback holds this frame, and a cycle would keep all frames alive.
            del leaving

    sys.exit = exit


def describe(error: BaseException | None) -> str:
    if isinstance(error, SystemExit):
        if isinstance(error.code, str):
            return f"{error.code}".partition("\n")[0]
        # Hydra and many launchers print the exception that they have caught, and exit.
        error = error.__context__
    return first_line(error)


def send_the_exit_code_later() -> bool:
    """False without `ctypes` or glibc, both of which JAX needs too.

    No Python can run by then. But `on_exit` calls a function with the status and a pointer, which is just
    what `fputc` takes. So the event waits in a C stream's buffer for its last byte.
    """
    with contextlib.suppress(Exception):
        import ctypes

        libc = ctypes.CDLL(None)
        on_exit, at_exit = libc["on_exit"], libc["__cxa_atexit"]
        libc.fopen.restype = ctypes.c_void_p
        # The file must exist by now, because `fopen` would create it for all to read.
        if os.access(events.path(), os.W_OK) and (opened := libc.fopen(os.fsencode(events.path()), b"ae")):
            stream = ctypes.c_void_p(opened)
            libc.fputs(events.head_of(events.Exited(0)), stream)
            # They run in reverse order, and before the destructors of libraries, which can crash.
            return not (at_exit(libc.fclose, stream, None) or on_exit(libc.fputc, stream))
    return False


def watch(on_exit: Callable[[int, SystemExit], None]) -> None:
    """`on_exit` is called when the interpreter reads the `code` of the exception that ends the process.

    A subclass would miss `raise SystemExit(3)`, so the attribute is replaced in the built-in class itself.
    """
    global _is_watched, last_requested
    if _is_watched:
        return
    code = vars(SystemExit)["code"]

    def read(leaving: SystemExit) -> Any:
        value = code.__get__(leaving)
        # The interpreter asks with no frame left, unlike an `except` clause.
        if sys._getframe().f_back is None:
            on_exit(_status_of(value), leaving)
        return value

    for attributes in gc.get_referents(vars(SystemExit)):
        attributes["code"] = property(read, code.__set__, code.__delete__)
    # The interpreter caches what it has looked up in classes.
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    _is_watched, last_requested = True, (0, "")


def _status_of(code: object) -> int:
    return int(code) & 0xFF if isinstance(code, int) else int(code is not None)
