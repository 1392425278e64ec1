"""The file that a program records into. It is mapped, so it can be read when the process is frozen or dead.

It begins with cells of one double each, and ends with two JSON documents. Times are `time.monotonic()`,
which all processes of a host share.
"""

import json
import mmap
import os
from typing import Any

NAME = "record"

# Any process that uses JAX writes these.
ACTIVE_AT = 0
FIRST_ACTIVE_AT = 1
UNRECORDED = 2
# These outlast a process, for a command that runs several in turn.
PROCESS = 3
FIRST_LAUNCH_AT = 4
COMPILING_SECONDS = 5
COMPILING_BEFORE_LAUNCH = 6
# The rest belongs to the one process that holds the file's lock.
PID = 7
THREAD = 8
PORT = 9
HEARTBEAT_AT = 10
COMPILING_SINCE = 11
LAUNCHES = 12
LAUNCHED_AT = 13
PENDING_LAUNCH = 14
FINISHED_LAUNCH = 15
BARRIERS = 16
STACK_AT = 17
SAMPLES = 18
# Which of its two copies holds each document. A process that dies while writing one leaves the other whole.
COMPUTATIONS = 19
SITUATION = 20
FINISHED_AT = 21
"""When a launch that took a while last finished, be it on all hosts or on fewer."""
UNSEEN_LAUNCHES = 22
"""How many come before the oldest pending one without an output to ask, as all are donated or let go."""

LAUNCH_RING = 23
"""Pairs of a time, less all compiling before it, and the computation's number.

The time is the launch's, until it is known when it finished.
"""
LAUNCHES_KEPT = 256
SAMPLE_RING = LAUNCH_RING + 2 * LAUNCHES_KEPT
"""Each is the latest launch's number, negative while the devices or the process were waiting for others."""
SAMPLES_KEPT = 2048
SAMPLE_SECONDS = 0.1

_CELL_BYTES = 8 * (SAMPLE_RING + SAMPLES_KEPT)
_DOCUMENT_BYTES = 1 << 15
SIZE = _CELL_BYTES + 4 * _DOCUMENT_BYTES


def place_of(launch: int) -> int:
    return LAUNCH_RING + 2 * (launch % LAUNCHES_KEPT)


def _offset(document: int, copy: float) -> int:
    return _CELL_BYTES + (2 * (document - COMPUTATIONS) + bool(copy)) * _DOCUMENT_BYTES


class Writer:
    def __init__(self, path: str) -> None:
        """The agent has filled the file with zeros: on a full disk, writing into a hole would be fatal."""
        self.descriptor = os.open(path, os.O_RDWR)
        self._map = mmap.mmap(self.descriptor, SIZE)
        self.cells = memoryview(self._map)[:_CELL_BYTES].cast("d")

    def begin_process(self) -> None:
        self._map[8 * PID :] = bytes(SIZE - 8 * PID)
        self.cells[PID] = os.getpid()
        self.cells[PROCESS] += 1

    def write(self, document: int, content: dict[Any, Any]) -> None:
        data = json.dumps(content, ensure_ascii=False).encode(errors="replace") + b"\0"
        if len(data) <= _DOCUMENT_BYTES:
            copy = not self.cells[document]
            start = _offset(document, copy)
            self._map[start : start + len(data)] = data
            self.cells[document] = copy


class Contents:
    """One reading. The agent does not map the file, because a program could truncate it."""

    def __init__(self, data: bytes) -> None:
        self._data = data[:SIZE].ljust(SIZE, b"\0")
        self.cells = memoryview(self._data)[:_CELL_BYTES].cast("d")

    def document(self, document: int) -> dict[str, Any]:
        start = _offset(document, self.cells[document])
        return dict(json.loads(self._data[start : start + _DOCUMENT_BYTES].partition(b"\0")[0] or b"{}"))

    def launches(self) -> list[tuple[float, int]]:
        """The latest, oldest first, each as its time and its computation's number."""
        count = int(self.cells[LAUNCHES])
        # The oldest place may be half overwritten.
        numbers = range(max(count - LAUNCHES_KEPT + 2, 1), count + 1)
        return [(self.cells[at], int(self.cells[at + 1])) for at in map(place_of, numbers)]

    def samples(self, most: int) -> list[int]:
        count = int(self.cells[SAMPLES])
        numbers = range(max(count - min(most, SAMPLES_KEPT), 0), count)
        return [int(self.cells[SAMPLE_RING + number % SAMPLES_KEPT]) for number in numbers]
