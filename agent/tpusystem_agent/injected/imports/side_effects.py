"""Tells from an audit event that a program is about to do something that must not be done twice."""

import os
from typing import Any

from tpusystem_agent.injected.imports.observing import audit

_CHANGES_A_FILE = "changes a file"
_EVENTS = {
    _CHANGES_A_FILE: (
        "open os.chmod os.chown os.link os.mkdir os.remove os.rename os.rmdir os.symlink os.truncate "
        "os.utime os.setxattr os.removexattr os.lockf fcntl.flock fcntl.lockf sqlite3.connect"
    ),
    "starts a process": "os.exec os.fork os.forkpty os.posix_spawn os.spawn os.system subprocess.Popen",
    "starts a thread": "_thread.start_new_thread _thread.start_joinable_thread",
    "sends a signal": "os.kill os.killpg signal.pthread_kill",
    "uses the network": "socket.bind socket.connect socket.sendmsg socket.sendto syslog.syslog",
    "loads a library": "ctypes.dlopen",
    "changes a limit": "resource.setrlimit resource.prlimit",
    "uses JAX's devices": audit.USES_DEVICES,
}
_DESCRIPTIONS = {event: description for description, events in _EVENTS.items() for event in events.split()}
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


def described(event: str, arguments: tuple[Any, ...]) -> str | None:
    """Completes a sentence that begins with "the program". None for a harmless event."""
    description = _DESCRIPTIONS.get(event)
    if description is None or (event == "open" and _is_harmless(arguments[0], arguments[2])):
        return None
    frame = audit.caller()
    is_bookkeeping = audit.is_import_system(frame) or audit.is_our_hook(frame)
    return None if is_bookkeeping and description == _CHANGES_A_FILE else description


def _is_harmless(path: object, flags: int) -> bool:
    return not flags & _WRITING or isinstance(path, int) or path == os.devnull
