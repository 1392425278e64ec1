"""Runs inside every Python process of an epoch, so that it can show its stack and fail promptly.

JAX makes an exiting process wait for its peers. When the process has failed, they are waiting for it in
turn, and nobody would hear of the failure.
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
import time
from collections.abc import Callable
from types import TracebackType
from typing import Any, NoReturn

from tpusystem_agent.injected.exits import own_note
from tpusystem_agent.injected.jax_internals import jax_hooks
from tpusystem_agent.ipc import exit_notes, notices
from tpusystem_agent.ipc.environment import POST_MORTEM
from tpusystem_agent.ipc.markers import STACK_SIGNAL

_CLEAN_UP_SECONDS = 5
_LINGER_SECONDS = 0.5
_OUTERMOST = ("__main__", "runpy")

_failed_with: list[int] = []
"""The exit code, or minus the signal, once the process is known to be failing."""
_has_left_threads = False


def install() -> None:
    allow_stack_requests()
    jax_hooks.install()
    _watch_system_exit()
    _watch_uncaught_exceptions()
    _watch_threads()
    _watch_the_wait_for_threads()
    own_note.install()
    sys.breakpointhook = _breakpoint
    # Registered first, so it runs after the program's own exit handlers.
    atexit.register(_after_exit_handlers)


def _watch_system_exit() -> None:
    """Python has no hook for it, and tells exit handlers nothing. But it does read the exception's `code`.

    A subclass would miss `raise SystemExit(3)`, so the attribute is replaced in the built-in class itself.
    """
    code = vars(SystemExit)["code"]

    def read(leaving: SystemExit) -> Any:
        value = code.__get__(leaving)
        # The interpreter asks with no frame left, unlike an `except` clause.
        if sys._getframe().f_back is None:
            _note_exit(value & 0xFF if isinstance(value, int) else int(value is not None), leaving)
        return value

    def leave(status: object = None, /) -> NoReturn:
        # Before Python 3.12 the real one may make no exception object, and so none is asked for its code.
        raise SystemExit(*(status if isinstance(status, tuple) else [] if status is None else [status]))

    for attributes in gc.get_referents(vars(SystemExit)):
        attributes["code"] = property(read, code.__set__, code.__delete__)
    # The interpreter caches what it has looked up in classes.
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    sys.exit = leave


def _watch_uncaught_exceptions() -> None:
    shown = sys.excepthook

    def excepthook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if trace and _wants_post_mortem(error):
            from tpusystem_agent.injected import debugger

            shown(kind, error, trace)
            debugger.post_mortem(error, trace)
        else:
            # Printing a traceback takes long enough for a peer's exit to abort this process meanwhile.
            _note_uncaught(_record_exit)
            shown(kind, error, trace)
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
            own_note.has_joined()
            and not _failed_with
            and ((children := _awaited_children()) or _has_threads())
        ):
            from tpusystem_agent.injected.exits.lingering import Lingering

            own_note.note_stage(exit_notes.HELD)
            _has_left_threads = not Lingering(children).wait(join_threads)
        else:
            join_threads()
        own_note.note_stage(exit_notes.RETURNED)

    threading._shutdown = shut_down  # type: ignore[attr-defined]


def _has_threads() -> bool:
    return any(not one.daemon and one is not threading.main_thread() for one in threading.enumerate())


def _awaited_children() -> dict[int, str]:
    process = sys.modules.get("multiprocessing.process")
    return {one.pid: one.name for one in (process.active_children() if process else ()) if not one.daemon}


def _wants_post_mortem(error: BaseException) -> bool:
    has_quit = type(error).__name__ == "BdbQuit" or not isinstance(error, Exception)
    return POST_MORTEM in os.environ and not has_quit and not hasattr(sys, "ps1")


def _breakpoint(*arguments: Any, **options: Any) -> Any:
    if os.environ.get("PYTHONBREAKPOINT") or notices.FOLDER not in os.environ:
        return sys.__breakpointhook__(*arguments, **options)
    from tpusystem_agent.injected import debugger

    return debugger.pause_in(sys._getframe(1), options.get("header"))


def _note_uncaught(note: Callable[[int, BaseException | None], None]) -> None:
    # pytest and consoles set these too, but for exceptions that did not pass through the outermost frame.
    trace = getattr(sys, "last_traceback", None)
    if trace and trace.tb_frame.f_back is None and trace.tb_frame.f_globals.get("__name__") in _OUTERMOST:
        note(-signal.SIGINT if sys.last_type is KeyboardInterrupt else 1, sys.last_value)


def _watch_threads() -> None:
    shown = threading.excepthook

    def excepthook(died: Any) -> None:
        if died.exc_type is not SystemExit:
            # An exception's own `__str__` can fail.
            with contextlib.suppress(Exception):
                name = getattr(died.thread, "name", "?")
                error = f"{died.exc_type.__name__}: {died.exc_value}"
                notices.send(notices.THREAD_DIED, f"had an uncaught exception in the thread {name}: {error}")
        shown(died)

    threading.excepthook = excepthook


def allow_stack_requests() -> None:
    with contextlib.suppress(KeyError, OSError):
        path = f"{os.environ[notices.FOLDER]}/{os.getpid()}"
        faulthandler.register(STACK_SIGNAL, os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600))


def _record_exit(status: int, error: BaseException | None) -> None:
    with contextlib.suppress(Exception):
        own_note.note_exit(status, error)
    if exits := sys.modules.get("tpusystem_agent.injected.recorder.exits"):
        with contextlib.suppress(Exception):
            exits.note_exit(status, error)


def _note_exit(status: int, error: BaseException | None) -> None:
    """The process is on its way out. If that is a failure, it skips JAX's barrier."""
    _record_exit(status, error)
    distributed: Any = sys.modules.get("jax._src.distributed")
    if not status or _failed_with or not distributed or distributed.global_state.client is None:
        return
    _failed_with.append(status)
    atexit.unregister(getattr(sys.modules.get("jax._src.api"), "clean_up", print))
    # A thread that never ends, such as a data loader's, must not hold the news back either.
    deadline = threading.Timer(_CLEAN_UP_SECONDS, _leave_in_time)
    deadline.daemon = True
    # Python 3.12 starts no thread once it has begun to exit.
    with contextlib.suppress(RuntimeError):
        deadline.start()


def _after_exit_handlers() -> None:
    with contextlib.suppress(Exception):
        own_note.note_end()
    if _failed_with:
        _leave()
    elif _has_left_threads:
        # The interpreter's teardown closes no file that such a thread can still reach.
        _flush_files()
        if sys.version_info >= (3, 15):
            # It would now wait for them again.
            os._exit(own_note.exit_code())


def _leave_in_time() -> None:
    try:
        from tpusystem_agent.injected.exits import lingering

        if working := [thread for thread in lingering.threads() if not thread.is_parked]:
            notices.send(
                notices.NOT_EXITING,
                f"ended {lingering.named(working)} {_CLEAN_UP_SECONDS} s after its program had failed. "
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
    state = sys.modules["jax._src.distributed"].global_state
    if state.service and state.num_processes > 1:
        # The coordinator's exit aborts every peer, also one that is about to fail for the same reason.
        time.sleep(_LINGER_SECONDS)
    if (status := _failed_with[0]) < 0:
        signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(status if status > 0 else 128 - status)
