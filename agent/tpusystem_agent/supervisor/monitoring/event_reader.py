"""Reads what is new in the epoch's file of events, and gives what it has read back to the disk."""

import ast
import ctypes
import os
import re
import weakref
from contextlib import suppress
from pathlib import Path
from typing import get_origin, get_type_hints

from tpusystem_agent.ipc import events
from tpusystem_agent.ipc.events import Event

_RECORD = re.compile(rb"\n([^\n\t]+)\t(?=(.))", re.DOTALL)
_KINDS = {kind.__name__: (kind, get_type_hints(kind)) for kind in Event.__subclasses__()}
_LONGEST_RECORD = 1 << 18
_RESERVED_BYTES = 1 << 18
_BLOCK_BYTES = 1 << 16
_KEEP_SIZE, _PUNCH_HOLE = 1, 2
# `os.posix_fallocate` takes no mode.
_fallocate = ctypes.CDLL(None).fallocate


class EventReader:
    def __init__(self, epoch_dir: Path) -> None:
        self._file = os.open(epoch_dir / events.FILE, os.O_RDWR | os.O_CREAT, 0o600)
        weakref.finalize(self, os.close, self._file)
        self._mark = os.open(epoch_dir / events.READ_MARK, os.O_WRONLY | os.O_CREAT, 0o600)
        weakref.finalize(self, os.close, self._mark)
        self._offset = self._freed = 0
        self._make_room()

    def read(self) -> list[Event]:
        size = os.fstat(self._file).st_size
        if size < self._offset:  # A program has truncated it.
            self._offset = self._freed = 0
        # Only a program's own writes can have made it longer than this.
        self._offset = max(self._offset, size - 2 * events.MOST_UNREAD_BYTES)
        if not (data := os.pread(self._file, size - self._offset, self._offset)):
            return []
        records = list(_RECORD.finditer(data))
        # The last record may be only half there yet.
        done = max(records[-1].end() + 1 if records else 0, data.rfind(b"\n"))
        self._offset += done if len(data) - done < _LONGEST_RECORD else len(data)
        self._make_room()
        return [event for record in records if (event := _decoded(record[1], record[2][0]))]

    def _make_room(self) -> None:
        with suppress(OSError):
            os.pwrite(self._mark, self._offset.to_bytes(8, "little"), 0)
        self._free()
        self._reserve()

    def _free(self) -> None:
        """On a disk that cannot free a part of a file, the file grows until the epoch ends."""
        if (end := self._offset - self._offset % _BLOCK_BYTES) > self._freed:
            self._allocate(_KEEP_SIZE | _PUNCH_HOLE, 0, end)
            self._freed = end

    def _reserve(self) -> None:
        """Takes blocks beyond the file's end, so that a process's end can be noted on a full disk."""
        self._allocate(_KEEP_SIZE, self._offset, _RESERVED_BYTES)

    def _allocate(self, mode: int, offset: int, length: int) -> None:
        _fallocate(self._file, mode, ctypes.c_int64(offset), ctypes.c_int64(length))


def _decoded(literal: bytes, last_byte: int) -> Event | None:
    """None if it is garbled. Any process of the run can write to the file."""
    try:
        name, fields = ast.literal_eval(literal.decode("ascii"))
        kind, hints = _KINDS[name]
        if fields.keys() != hints.keys():
            return None
    except (AttributeError, KeyError, MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
        return None
    if not all(isinstance(fields[name], get_origin(hint) or hint) for name, hint in hints.items()):
        return None
    return kind(**fields | ({"status": last_byte} if kind is events.Exited else {}))
