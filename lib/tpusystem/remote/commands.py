"""Runs a command beside a run, so that neither it nor what it leaves behind is taken for the run's."""

import ctypes
import fcntl
import os
import select
import shutil
import signal
import subprocess
import termios
import threading
from collections.abc import Callable
from contextlib import suppress

from tpusystem.remote.frames import CHUNK_BYTES, WINDOW, FrameKind, Stream, write_all
from tpusystem.remote.places import Place
from tpusystem.remote.requests import Request

PROCESS_NAME = b"tpusystem-exec"
"""The agent adopts every orphan in the pod. It leaves a process of this name alone, with its descendants."""

_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36
_LAST_READS = 64


def fork_apart_from_run() -> Callable[[], None]:
    """Forks a child that can outlive the exec. In that child, returns the function that ends the exec."""
    libc = ctypes.CDLL(None)
    libc.prctl(_PR_SET_NAME, PROCESS_NAME, 0, 0, 0)
    waiting, ending = os.pipe()
    if os.fork():
        os.close(ending)
        os.read(waiting, 1)
        os._exit(0)
    os.close(waiting)
    os.setsid()
    libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def end_the_exec() -> None:
        nothing = os.open(os.devnull, os.O_RDWR)
        for descriptor in (0, 1, 2):
            os.dup2(nothing, descriptor)
        os.close(ending)

    return end_the_exec


def take_the_terminal() -> None:
    """Call it in the leader of a new session, whose standard input is the terminal."""
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


class Command:
    def __init__(self, stream: Stream, request: Request, place: Place) -> None:
        """Raises `OSError` if it cannot be started."""
        self._stream = stream
        self._has_terminal = request.terminal is not None
        variables = place.environment
        if request.terminal is not None:
            self._input, slave = os.openpty()
            fcntl.ioctl(self._input, termios.TIOCSWINSZ, WINDOW.pack(*request.window))
            theirs, self._outputs = (slave, slave, slave), {self._input: FrameKind.DATA}
            variables = variables | {"TERM": request.terminal}
        else:
            (stdin, self._input), (out, stdout), (err, stderr) = os.pipe(), os.pipe(), os.pipe()
            theirs, self._outputs = (
                (stdin, stdout, stderr),
                {out: FrameKind.DATA, err: FrameKind.ERROR_OUTPUT},
            )
        self._process = subprocess.Popen(
            request.command or [shutil.which("bash", path=variables.get("PATH")) or "sh"],
            cwd=place.directory(),
            env=variables,
            stdin=theirs[0],
            stdout=theirs[1],
            stderr=theirs[2],
            start_new_session=True,
            preexec_fn=take_the_terminal if self._has_terminal else None,
        )
        for descriptor in set(theirs):
            os.close(descriptor)
        self._exited, self._announce_exit = os.pipe()

    def serve(self, on_hangup: Callable[[], None]) -> None:
        """Returns when the client has gone and all processes that the command started have ended."""
        threads = [
            threading.Thread(target=self._reap),
            threading.Thread(target=self._feed, args=(on_hangup,)),
        ]
        for thread in threads:
            thread.start()
        with suppress(EOFError):
            while self._exited not in (ready := select.select([*self._outputs, self._exited], [], [])[0]):
                self._copy(ready, self._stream.send)
            # The reads are limited, because a process in the background may never stop writing.
            for _ in range(_LAST_READS):
                self._copy(select.select(list(self._outputs), [], [], 0)[0], self._stream.send)
            code = self._process.returncode
            self._stream.send_message(exit_code=code if code >= 0 else 128 - code)
        # A process in the background would die of writing to a pipe that nobody reads.
        while self._outputs:
            self._copy(select.select(list(self._outputs), [], [])[0], lambda *_: None)
        for thread in threads:
            thread.join()

    def _copy(self, ready: list[int], send: Callable[[FrameKind, bytes], None]) -> None:
        for descriptor in ready:
            data = b""
            with suppress(OSError):  # A terminal has no end of file, only an error.
                data = os.read(descriptor, CHUNK_BYTES)
            if data:
                send(self._outputs[descriptor], data)
            else:
                del self._outputs[descriptor]

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while True:
                pid, status = os.wait()
                if pid == self._process.pid:
                    self._process.returncode = os.waitstatus_to_exitcode(status)
                    os.close(self._announce_exit)

    def _feed(self, on_hangup: Callable[[], None]) -> None:
        is_open = True
        with suppress(EOFError):
            while True:
                kind, data = self._stream.receive()
                with suppress(OSError):  # The command may have closed its input.
                    if kind is FrameKind.WINDOW:
                        fcntl.ioctl(self._input, termios.TIOCSWINSZ, data)
                    elif kind is FrameKind.DATA and is_open:
                        write_all(self._input, data)
                    elif self._has_terminal:
                        write_all(self._input, b"\x04")
                    elif is_open:
                        is_open = False
                        os.close(self._input)
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGHUP)
        on_hangup()
