"""Follows Python's way out of the program, so that a process that has failed exits promptly.

JAX makes an exiting process wait for its peers at a barrier. If the process has failed, they are waiting for
it in a collective, and nobody would hear of the failure.
"""

import atexit
import contextlib
import gc
import io
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from types import TracebackType
from typing import TYPE_CHECKING, Protocol

from tpusystem_agent.injected.exits import own_exit, system_exit
from tpusystem_agent.ipc import events
from tpusystem_agent.ipc.environment import POST_MORTEM

if TYPE_CHECKING:

    class ExitBarrier(Protocol):
        def is_ahead(self) -> bool: ...
        def is_coordinator(self) -> bool: ...
        def skip(self) -> None: ...


_CLEAN_UP_SECONDS = 5
_LINGER_SECONDS = 0.5
_OUTERMOST = ("__main__", "runpy")

barrier: "ExitBarrier | None" = None
"""Set when JAX is imported."""
_failed_with = 0
"""The exit code, or minus the signal, once the process has failed and will skip the barrier."""
_has_left_threads = False


def install() -> None:
    _watch_uncaught_exceptions()
    _watch_the_wait_for_threads()
    # Registered first, so it runs after the program's own exit handlers.
    atexit.register(_after_exit_handlers)


def watch_system_exit() -> None:
    """Only for a process that has joined."""
    system_exit.watch(_note_exit)


def _watch_uncaught_exceptions() -> None:
    show = sys.excepthook

    def excepthook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if trace and _wants_post_mortem(error):
            from tpusystem_agent.injected import debugger

            show(kind, error, trace)
            debugger.post_mortem(error, trace)
        else:
            # Printing a traceback takes long enough for a peer's exit to abort this process meanwhile.
            _note_uncaught(_record_exit)
            show(kind, error, trace)
        _note_uncaught(_note_exit)

    sys.excepthook = excepthook


def _watch_the_wait_for_threads() -> None:
    """The interpreter calls this private function by its name, once the main thread has returned."""
    join_threads = threading._shutdown  # type: ignore[attr-defined]

    def shut_down() -> None:
        global _has_left_threads
        # For a program that has set an excepthook of its own.
        _note_uncaught(_note_exit)
        if (
            own_exit.has_joined()
            and not _failed_with
            and ((children := _awaited_children()) or _has_threads())
        ):
            from tpusystem_agent.injected.exits.lingering import Lingering

            own_exit.note_stage(events.HELD)
            _has_left_threads = not Lingering(children).wait(join_threads)
        else:
            join_threads()
        own_exit.note_stage(events.RETURNED)

    threading._shutdown = shut_down  # type: ignore[attr-defined]


def _has_threads() -> bool:
    return any(not one.daemon and one is not threading.main_thread() for one in threading.enumerate())


def _awaited_children() -> dict[int, str]:
    process = sys.modules.get("multiprocessing.process")
    return {one.pid: one.name for one in (process.active_children() if process else ()) if not one.daemon}


def _wants_post_mortem(error: BaseException) -> bool:
    has_quit = type(error).__name__ == "BdbQuit" or not isinstance(error, Exception)
    return POST_MORTEM in os.environ and not has_quit and not hasattr(sys, "ps1")


def _note_uncaught(note: Callable[[int, BaseException | None], None]) -> None:
    # pytest and consoles set these too, but for exceptions that did not pass through the outermost frame.
    trace = getattr(sys, "last_traceback", None)
    if trace and trace.tb_frame.f_back is None and trace.tb_frame.f_globals.get("__name__") in _OUTERMOST:
        note(-signal.SIGINT if sys.last_type is KeyboardInterrupt else 1, sys.last_value)


def _record_exit(status: int, error: BaseException | None) -> None:
    with contextlib.suppress(Exception):
        own_exit.note_exit(status, error)
    # A process that has not imported JAX has no recorder.
    if recorder := sys.modules.get("tpusystem_agent.injected.recorder.current"):
        with contextlib.suppress(Exception):
            recorder.note_exit(status, error)


def _note_exit(status: int, error: BaseException | None) -> None:
    """The process is on its way out. If that is a failure, it skips JAX's barrier."""
    global _failed_with
    _record_exit(status, error)
    if not status or _failed_with or not (barrier and barrier.is_ahead()):
        return
    _failed_with = status
    barrier.skip()
    # A thread that never ends, such as a data loader's, must not hold the news back either.
    deadline = threading.Timer(_CLEAN_UP_SECONDS, _leave_in_time)
    deadline.daemon = True
    # Python 3.12 starts no thread once it has begun to exit.
    with contextlib.suppress(RuntimeError):
        deadline.start()


def _after_exit_handlers() -> None:
    with contextlib.suppress(Exception):
        own_exit.note_end()
    if _failed_with:
        _leave()
    elif _has_left_threads:
        # The interpreter's teardown closes no file that such a thread can still reach.
        _flush_files()
        if sys.version_info >= (3, 15):
            # It would now wait for them again.
            os._exit(own_exit.exit_code())


def _leave_in_time() -> None:
    try:
        from tpusystem_agent.injected.exits import lingering

        if working := [thread for thread in lingering.threads() if not thread.is_parked]:
            events.warn(
                events.NOT_EXITING,
                f"ended {lingering.describe(working)} {_CLEAN_UP_SECONDS} s after its program had failed. "
                "Whatever that was still saving is incomplete",
            )
    finally:
        _leave()


def _flush_files() -> None:
    for file in [sys.stdout, sys.stderr, *(o for o in gc.get_objects() if issubclass(type(o), io.IOBase))]:
        with contextlib.suppress(Exception):
            # A thread that waits for input holds its file's lock.
            if not isinstance(file, io.IOBase) or file.writable():
                file.flush()


def _leave() -> None:
    # The interpreter's own teardown would flush these, but it would also wait for the peers.
    _flush_files()
    if barrier and barrier.is_coordinator():
        # The coordinator's exit aborts every peer, also one that is about to fail for the same reason.
        time.sleep(_LINGER_SECONDS)
    if (status := _failed_with) < 0:
        signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(status if status > 0 else 128 - status)
