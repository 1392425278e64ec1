"""Runs a command in a container's namespaces: `python enter.py PID FOLDER COMMAND...`.

`nsenter` would need root: bubblewrap's mounts belong to a user namespace outside the container's own.
"""

import ctypes
import fcntl
import os
import signal
import sys
import termios
import warnings  # noqa: F401 - `execvp` imports it, by when this machine's files may be out of reach

_NS_GET_USERNS = 0xB701
_PR_CAPBSET_DROP = 24
_CANNOT_EXECUTE = 126


def main(pid: str, folder: str, *command: str) -> int:
    libc = ctypes.CDLL(None, use_errno=True)
    spaces = [os.open(f"/proc/{pid}/ns/{name}", os.O_RDONLY) for name in ("mnt", "pid", "uts", "ipc", "user")]
    outer = fcntl.ioctl(spaces[0], _NS_GET_USERNS)
    if os.path.sameopenfile(outer, spaces[-1]):
        spaces.pop()
    for space in (outer, *spaces):
        if libc.setns(space, 0):
            raise OSError(ctypes.get_errno(), "cannot enter the container")
    os.chdir(folder)
    if child := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        return code if code >= 0 else 128 - code
    os.setsid()
    if os.isatty(0):
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    for capability in range(64):
        libc.prctl(_PR_CAPBSET_DROP, capability, 0, 0, 0)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"exec: {command[0]!r}: {error.strerror}", file=sys.stderr)
    return _CANNOT_EXECUTE


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
