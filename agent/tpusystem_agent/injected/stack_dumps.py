"""Writes this process's stacks when the supervisor asks.

`faulthandler`'s signal handler reads frames without the GIL, and can crash a process in which Python is
running. So the supervisor first asks for a dump under the GIL, and signals only if that goes unanswered.
"""

import _thread
import faulthandler
import os
import signal
from contextlib import suppress

from tpusystem_agent.ipc import process_files
from tpusystem_agent.ipc.environment import EPOCH_DIR

_file: int | None = None
_path = ""
_has_thread = False


def answer_in_the_main_thread() -> None:
    """It cannot answer from native code. Other threads may then be running, so the signal dumps only it."""
    global _file, _path, _has_thread
    with suppress(KeyError, OSError, ValueError):
        _path = process_files.stack_dump(os.environ[EPOCH_DIR], os.getpid())
        _file, _has_thread = os.open(_path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), False
        faulthandler.register(process_files.STUCK_STACK_SIGNAL, _file, all_threads=False)
        signal.signal(process_files.STACK_SIGNAL, _on_signal)


def answer_in_a_thread() -> None:
    """For a JAX process, whose main thread is often in native code.

    The thread answers unless native code holds the GIL. No frame can then change, so the signal dumps all.
    """
    global _has_thread
    if _file is None or _has_thread:
        return
    with suppress(KeyError, OSError, RuntimeError):
        path = process_files.stack_requests(os.environ[EPOCH_DIR], os.getpid())
        with suppress(FileExistsError):
            os.mkfifo(path, 0o600)
        # Unlike a `Thread`, the program cannot come across this one and join it.
        _thread.start_new_thread(_answer_requests, (os.open(path, os.O_RDWR), _file))
        _has_thread = True
        faulthandler.register(process_files.STUCK_STACK_SIGNAL, _file, all_threads=True)


def _on_signal(*_: object) -> None:
    """The supervisor empties the file to ask, and may signal twice. The program may reuse the descriptor."""
    if _file is None or _has_thread:
        return
    with suppress(OSError):
        opened = os.fstat(_file)
        if not opened.st_size and os.path.samestat(opened, os.lstat(_path)):
            faulthandler.dump_traceback(_file)


def _answer_requests(requests: int, file: int) -> None:
    """It takes the GIL once for each answer, because among busy threads each time can be a long wait."""
    with suppress(OSError):
        while os.read(requests, 4096):
            faulthandler.dump_traceback(file)


def _forget_the_parents() -> None:
    global _file, _has_thread
    _file, _has_thread = None, False


os.register_at_fork(after_in_child=_forget_the_parents)
