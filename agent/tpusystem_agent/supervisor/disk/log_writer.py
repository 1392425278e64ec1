"""Stores an attempt's marked log on the pod's disk, where no kubelet rotates it."""

import os
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tpusystem.remote.frames import write_all
from tpusystem.remote.logs import segment_path

SEGMENT_BYTES = 4 << 20


class LogWriter:
    def __init__(self, folder: Path, most_bytes: int, on_full_segment: Callable[[], object]) -> None:
        """Past `most_bytes`, the oldest segments go, but never the first."""
        self.size = 0
        self._folder = folder
        self._most_segments = max(most_bytes // SEGMENT_BYTES, 3)
        self._on_full_segment = on_full_segment
        self._starts: deque[int] = deque()
        self._file: int | None = None

    def write(self, lines: bytes) -> None:
        """On a full disk the lines are dropped, and the run goes on. The log's readers will see the gap."""
        try:
            write_all(self._begin_segment() if self._file is None else self._file, lines)
        except OSError:
            self.close()
        self.size += len(lines)
        if self._file is not None and self.size - self._starts[-1] >= SEGMENT_BYTES:
            self.close()
            self._on_full_segment()

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None

    def _begin_segment(self) -> int:
        self._folder.mkdir(parents=True, exist_ok=True)
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
        self._file = os.open(segment_path(self._folder, self.size), flags, 0o644)
        self._starts.append(self.size)
        if len(self._starts) > self._most_segments:
            with suppress(OSError):
                segment_path(self._folder, self._starts[1]).unlink()
            del self._starts[1]
        return self._file
