"""This process's one Unix socket, for the profiler, the debugger and a session's hub.

It is opened when the first of those services is. A client's first line names the one that it wants, and
`tpusystem.remote` learns from the supervisor which processes have it.
"""

import _thread
import errno
import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from tpusystem_agent.ipc import events, process_files
from tpusystem_agent.ipc.environment import EPOCH_DIR

PROFILE, DEBUG, SESSION = "profile", "debug", "session"
"""The values of `tpusystem.remote`'s actions. The program's own `tpusystem` may be too old to have those."""

_GREETING_SECONDS = 5
_LONGEST_GREETING = 100

_services: dict[str, Callable[[socket.socket], object]] = {}
_listener: socket.socket | None = None
_opening = _thread.allocate_lock()
has_thread = False
"""False if none could be started, as while Python 3.12 exits. A service must then call `accept` itself."""


def open_service(name: str, take: Callable[[socket.socket], object]) -> None:
    """`take` is given each client's connection, and must not block."""
    with _opening:
        if _listener is None:
            _listen()
    _services[name] = take
    events.send(events.Serves(name, is_open=True))


def close_service(name: str) -> None:
    if _services.pop(name, None):
        events.send(events.Serves(name, is_open=False))


def accept() -> None:
    """Waits for one client, and hands it to its service."""
    assert _listener
    connection = _listener.accept()[0]
    with suppress(KeyError, OSError, RuntimeError):
        connection.settimeout(_GREETING_SECONDS)
        # Unbuffered, because what follows the line is the service's.
        with connection.makefile("rb", buffering=0) as file:
            take = _services[file.readline(_LONGEST_GREETING).decode(errors="replace").strip()]
        connection.settimeout(None)
        take(connection)
        return
    connection.close()


def _listen() -> None:
    global _listener, has_thread
    path = process_files.control_socket(os.environ[EPOCH_DIR], os.getpid())
    # An earlier process may have had this id.
    with suppress(FileNotFoundError):
        os.unlink(path)  # noqa: PTH108
    listener = socket.socket(socket.AF_UNIX)
    # The program may have set a default timeout for sockets.
    listener.settimeout(None)
    listener.bind(path)
    listener.listen()
    _listener = listener
    with suppress(RuntimeError):
        # Unlike a `Thread`, the program cannot come across this one and join it.
        _thread.start_new_thread(_accept_for_ever, ())
        has_thread = True


def _accept_for_ever() -> None:
    while True:
        try:
            accept()
        except OSError as error:
            if error.errno not in (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ECONNABORTED):
                return  # The program has closed our descriptor.
            time.sleep(1)


def _forget_the_parents() -> None:
    global _listener, _opening, has_thread
    if _listener:
        with suppress(OSError):
            _listener.close()
    _listener, _opening, has_thread = None, _thread.allocate_lock(), False
    _services.clear()


os.register_at_fork(after_in_child=_forget_the_parents)
