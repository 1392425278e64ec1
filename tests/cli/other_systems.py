"""Runs the CLI without what Windows or macOS lacks: `python other_systems.py win32|darwin ARGUMENTS`.

This is still Linux. It shows that nothing uses those modules and names, and runs our code for those systems.
"""

import os
import select
import signal
import socket
import sys
from functools import partial

_MISSING_MODULES = {
    "darwin": "",
    "win32": "fcntl grp pty pwd readline resource syslog termios tty uvloop",
}
_LINUX_ONLY = {
    os: "O_PATH O_TMPFILE getxattr memfd_create pidfd_open pipe2 posix_fadvise sched_getaffinity",
    signal: "SIGPWR SIGRTMIN pidfd_send_signal sigtimedwait",
    socket: "SO_PEERCRED TCP_KEEPIDLE TCP_USER_TIMEOUT",
    select: "epoll",
}
_UNIX_ONLY = {
    os: "O_CLOEXEC O_DIRECTORY O_NOFOLLOW chown fchmod fchown fork forkpty getegid geteuid getgid getloadavg "
    "getpgid getuid killpg mkfifo openpty pread register_at_fork setsid statvfs sysconf ttyname",
    signal: "SIGALRM SIGCHLD SIGCONT SIGHUP SIGKILL SIGPIPE SIGQUIT SIGSTOP SIGTSTP SIGUSR1 SIGUSR2 SIGWINCH "
    "alarm pause pthread_kill pthread_sigmask setitimer",
    socket: "AF_UNIX MSG_DONTWAIT SO_REUSEPORT",
}


def command(system, *arguments):
    return [sys.executable, "-P", __file__, system, *map(str, arguments)]


def _select_only_sockets(real, readers, *rest):
    if not all(isinstance(reader, socket.socket) for reader in readers):
        raise OSError("An operation was attempted on something that is not a socket")
    return real(readers, *rest)


def _become(system):
    # The standard library chooses by what it finds when it is imported, and `selectors` may have found epoll.
    sys.modules.pop("selectors", None)
    sys.modules.update(dict.fromkeys(_MISSING_MODULES[system].split()))
    if system == "win32":
        socket.socketpair = partial(socket.socketpair, socket.AF_UNIX)
        select.select = partial(_select_only_sockets, select.select)
        sys.stdout.reconfigure(encoding="cp1252")
    for missing in (_LINUX_ONLY, _UNIX_ONLY) if system == "win32" else (_LINUX_ONLY,):
        for module, names in missing.items():
            for name in names.split():
                vars(module).pop(name, None)

    from tpusystem import platforms

    platforms.WINDOWS, platforms.MACOS = system == "win32", system == "darwin"


if __name__ == "__main__":
    _become(sys.argv.pop(1))
    if sys.argv[1] == "-c":
        exec(sys.argv[2])
    else:
        from tpusystem_cli.main import main

        sys.argv[0] = "tpusystem"
        main()
