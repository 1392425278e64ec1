"""Copies a child's output to the container's log and the stored one, marked, and remembers how it ended."""

import asyncio
import contextlib
import fcntl
import os
import sys
import time
from collections.abc import Callable

from tpusystem.model import marks
from tpusystem.model.orders import Program
from tpusystem.model.reports import OUTPUT_LIMIT
from tpusystem_agent.supervisor.disk.log_writer import LogWriter
from tpusystem_agent.supervisor.secrets.mask import Mask

_READ_BYTES = 1 << 16
# A longer line is logged in parts, each at most one read longer than this. Clients join them again.
_HELD_BYTES = 1 << 16
_UTF8_CONTINUATION = bytes(range(0x80, 0xC0))
# A program that prints each step would wake the agent each step, so a trickle is collected at intervals.
_TRICKLE_BYTES = 1 << 12
_PAUSE_SECONDS = 0.1
# A program can write this much during a pause without being held up.
_PIPE_BYTES = 1 << 20
# A starved node takes the container's log slowly, and meanwhile the agent cannot answer the operator.
_BACKLOG_SECONDS = 0.2
_BYTES_BETWEEN_COUNTS = 1 << 17
# A terminal has this in place of a pipe's descriptor.
_TERMINAL = -1
_LONGEST_SENTENCE = 1100

OUR_PREFIX = "tpusystem: "


def new_pipe() -> tuple[int, int]:
    """The agent's end, and the child's."""
    ours, theirs = os.pipe()
    os.set_blocking(ours, False)
    with contextlib.suppress(PermissionError):
        fcntl.fcntl(ours, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    return ours, theirs


class OutputCopier:
    """Both streams go to the container's stdout: only one stream keeps its order in a pod's log."""

    def __init__(self) -> None:
        self.last_written = time.monotonic()
        self.mask = Mask()
        self.tap: Callable[[marks.LineKind, bytes], None] | None = None
        """Is also given all that is read, as it comes."""
        self._program: Program | None = None
        self._stored: LogWriter | None = None
        self._tail = b""
        self._lines = self._uncounted_bytes = 0
        self._kinds: dict[int, marks.LineKind] = {}
        self._unfinished: dict[int, bytes] = {}
        self._paused: tuple[int, asyncio.TimerHandle] | None = None

    def pipe(self, kind: marks.LineKind) -> int:
        """The child's end of a new pipe. The caller closes it."""
        ours, theirs = new_pipe()
        self.copy_from(ours, kind)
        return theirs

    def copy_from(self, pipe: int, kind: marks.LineKind) -> None:
        """Takes over the reading end of a `new_pipe`."""
        self._kinds[pipe], self._unfinished[pipe] = kind, b""
        asyncio.get_running_loop().add_reader(pipe, self._collect, pipe)

    def begin(self, program: Program, stored: LogWriter | None = None) -> None:
        self.drain()
        self._stored = stored
        self._program, self._tail, self.last_written = program, b"", time.monotonic()
        self._lines = self._uncounted_bytes = 0
        self._write(marks.opening(program.name, program.attempt, program.uid).encode() + b"\n")

    def say(self, sentence: str) -> None:
        """Adds a line of the agent's own to the run's standard error."""
        line = f"{OUR_PREFIX}{' '.join(sentence[:_LONGEST_SENTENCE].splitlines())}\n"
        with os.fdopen(self.pipe(marks.LineKind.ERR), "wb") as pipe:
            pipe.write(line.encode(errors="replace"))
        self.drain()

    def tail(self) -> str:
        self.drain()
        tail = self.mask.of_bytes(self._tail)
        if len(self._tail) == OUTPUT_LIMIT + self.mask.longest:
            # It may begin in the middle of a secret.
            tail = tail[self.mask.longest :]
        return tail[-OUTPUT_LIMIT:].lstrip(_UTF8_CONTINUATION).decode(errors="replace")

    def from_terminal(self, data: bytes) -> None:
        self._unfinished.setdefault(_TERMINAL, b"")
        self._take(_TERMINAL, data)

    def close(self) -> None:
        self.drain()
        for pipe in list(self._kinds):
            self._close(pipe)
        self._copy(_TERMINAL, self._unfinished.pop(_TERMINAL, b"").splitlines())
        self._write_count()
        if self._program:
            self._write(marks.closing(self._program.name, self._program.attempt).encode() + b"\n")
        if self._stored:
            self._stored.close()

    def drain(self) -> None:
        # The reads are limited, because a process that is still alive may never stop writing.
        for pipe in list(self._kinds):
            for _ in range(32):
                if not self._read(pipe):
                    break

    def _collect(self, pipe: int) -> None:
        loop = asyncio.get_running_loop()
        if self._paused:
            paused, timer = self._paused
            self._paused = None
            timer.cancel()
            loop.add_reader(paused, self._collect, paused)
            # Only one stream is paused, and what it holds is older than the other's news.
            if paused != pipe:
                self._read_backlog(paused)
        if 0 < self._read_backlog(pipe) < _TRICKLE_BYTES and not self._unfinished[pipe]:
            loop.remove_reader(pipe)
            self._paused = pipe, loop.call_later(_PAUSE_SECONDS, self._collect, pipe)

    def _read_backlog(self, pipe: int) -> int:
        """Reads all that waits, or a traceback would land in the middle of the output before it."""
        deadline = time.monotonic() + _BACKLOG_SECONDS
        total = size = self._read(pipe)
        while size == _READ_BYTES and total < _PIPE_BYTES and time.monotonic() < deadline:
            total += (size := self._read(pipe))
        return total

    def _read(self, pipe: int) -> int:
        try:
            data = os.read(pipe, _READ_BYTES)
        except BlockingIOError:
            return 0
        if not data:
            self._close(pipe)
            return 0
        if self.tap:
            self.tap(self._kinds[pipe], self.mask.of_bytes(data))
        self._take(pipe, data)
        return len(data)

    def _take(self, pipe: int, data: bytes) -> None:
        self.last_written = time.monotonic()
        self._tail = (self._tail + data)[-OUTPUT_LIMIT - self.mask.longest :]
        # A progress bar ends its lines with a carriage return, which splitlines honours.
        lines = (self._unfinished[pipe] + data).splitlines(keepends=True)
        self._unfinished[pipe] = b"" if lines[-1].endswith(b"\n") else lines.pop()
        self._copy(pipe, lines)
        if len(self._unfinished[pipe]) > _HELD_BYTES:
            self._cut(pipe)

    def _cut(self, pipe: int) -> None:
        """Logs a long line but for its end, which may hold half a character or half a secret."""
        line = self.mask.of_bytes(self._unfinished[pipe])
        self._unfinished[pipe] = line
        if (end := len(line.rstrip(b"\r")) - 1 - self.mask.longest) < 4:
            return
        start = next((at for at in range(end, end - 4, -1) if line[at] not in _UTF8_CONTINUATION), end)
        self._unfinished[pipe] = line[start:]
        if self._program:
            self._write(marks.cut(self._program.name, self._program.attempt).encode() + b"\n")
        self._copy(pipe, [line[:start]])

    def _close(self, pipe: int) -> None:
        self._copy(pipe, self._unfinished.pop(pipe).splitlines())
        del self._kinds[pipe]
        if self._paused and self._paused[0] == pipe:
            self._paused[1].cancel()
            self._paused = None
        asyncio.get_running_loop().remove_reader(pipe)
        os.close(pipe)

    def _copy(self, pipe: int, lines: list[bytes]) -> None:
        run = self._program
        kind = self._kinds.get(pipe, marks.LineKind.OUT)
        prefix = (marks.prefix(run.name, run.attempt, kind) if run else "runtime: ").encode()
        shown = map(self.mask.of_bytes, lines) if self.mask.longest else lines
        data = b"".join(prefix + line.rstrip(b"\r\n") + b"\n" for line in shown)
        self._write(data)
        self._lines += len(lines)
        self._uncounted_bytes += len(data)
        if self._uncounted_bytes > _BYTES_BETWEEN_COUNTS:
            self._write_count()

    def _write_count(self) -> None:
        if self._program and self._uncounted_bytes:
            self._write(marks.count(self._program.name, self._program.attempt, self._lines).encode() + b"\n")
        self._uncounted_bytes = 0

    def _write(self, data: bytes) -> None:
        if self._stored and data:
            self._stored.write(data)
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
