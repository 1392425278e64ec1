"""Copies a child's output to the container's log, marked, and remembers how it ended."""

import asyncio
import os
import sys
import time

from tpusystem.model import marks
from tpusystem.model.orders import Program
from tpusystem.model.reports import OUTPUT_LIMIT

_READ_BYTES = 1 << 16
_LONGEST_LINE = 1 << 16


class Output:
    """Both streams go to the container's stdout: only one stream keeps its order in a pod's log."""

    def __init__(self) -> None:
        self.last_written = time.monotonic()
        self._program: Program | None = None
        self._tail = b""
        self._kinds: dict[int, marks.Kind] = {}
        self._unfinished: dict[int, bytes] = {}

    def pipe(self, kind: marks.Kind) -> int:
        """The child's end of a new pipe. The caller closes it."""
        ours, theirs = os.pipe()
        os.set_blocking(ours, False)
        self._kinds[ours], self._unfinished[ours] = kind, b""
        asyncio.get_running_loop().add_reader(ours, self._read, ours)
        return theirs

    def begin(self, program: Program) -> None:
        self._drain()
        self._program, self._tail, self.last_written = program, b"", time.monotonic()
        _write(marks.opening(program.name, program.attempt, program.uid).encode() + b"\n")

    def tail(self) -> str:
        self._drain()
        return self._tail.decode(errors="replace")

    def close(self) -> None:
        self._drain()
        for pipe in list(self._kinds):
            self._close(pipe)
        if self._program:
            _write(marks.closing(self._program.name, self._program.attempt).encode() + b"\n")

    def _drain(self) -> None:
        # Bounded, because a process that is still alive may never stop writing.
        for pipe in list(self._kinds):
            for _ in range(32):
                if not self._read(pipe):
                    break

    def _read(self, pipe: int) -> bool:
        try:
            data = os.read(pipe, _READ_BYTES)
        except BlockingIOError:
            return False
        if not data:
            self._close(pipe)
            return False
        self.last_written = time.monotonic()
        self._tail = (self._tail + data)[-OUTPUT_LIMIT:]
        # A progress bar ends its lines with a carriage return, which splitlines honours.
        lines = (self._unfinished[pipe] + data).splitlines(keepends=True)
        unfinished = not lines[-1].endswith(b"\n") and len(lines[-1]) < _LONGEST_LINE
        self._unfinished[pipe] = lines.pop() if unfinished else b""
        self._copy(pipe, lines)
        return True

    def _close(self, pipe: int) -> None:
        self._copy(pipe, self._unfinished.pop(pipe).splitlines())
        del self._kinds[pipe]
        asyncio.get_running_loop().remove_reader(pipe)
        os.close(pipe)

    def _copy(self, pipe: int, lines: list[bytes]) -> None:
        run = self._program
        prefix = (marks.prefix(run.name, run.attempt, self._kinds[pipe]) if run else "runtime: ").encode()
        _write(b"".join(prefix + line.rstrip(b"\r\n") + b"\n" for line in lines))


def _write(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
