"""One container's output, kept in memory with the time of each line, as `kubectl logs` asks for it."""

import asyncio
import time
from collections.abc import AsyncIterator
from datetime import datetime, timezone
from typing import NamedTuple

FILE_BYTES = 10 << 20
ROTATION_SECONDS = 10
LONGEST_LINE = 1 << 20
# A container runtime writes the time, the stream and a flag before each line.
LINE_OVERHEAD = 40


class StampedLine(NamedTuple):
    nanoseconds: int
    text: bytes

    def with_timestamp(self) -> bytes:
        seconds, fraction = divmod(self.nanoseconds, 10**9)
        moment = datetime.fromtimestamp(seconds, timezone.utc)
        return f"{moment:%Y-%m-%dT%H:%M:%S}.{fraction:09d}Z ".encode() + self.text


class Log:
    """Rotates as a kubelet's does. Only the newest file can be opened, so a slow follower skips some."""

    def __init__(self) -> None:
        self._lines: list[StampedLine] = []
        self._size = 0
        self._unfinished = b""
        self._closed = False
        self._grew = asyncio.Event()

    def write(self, data: bytes) -> None:
        *finished, self._unfinished = (self._unfinished + data).split(b"\n")
        for text in finished:
            self._append(text + b"\n")
        if len(self._unfinished) > LONGEST_LINE:
            self._flush()
        self._wake_followers()

    def close(self) -> None:
        self._flush()
        self._closed = True
        self._wake_followers()

    def rotate_if_full(self) -> None:
        if self._size >= FILE_BYTES:
            self._lines, self._size = [], 0
            self._wake_followers()

    async def keep_rotating(self) -> None:
        while True:
            await asyncio.sleep(ROTATION_SECONDS)
            self.rotate_if_full()

    def tail(self, lines: int) -> bytes:
        return b"".join(line.text for line in self._lines[-lines:])

    async def read(
        self, follow: bool = False, tail: int | None = None, since: float = 0, timestamps: bool = False
    ) -> AsyncIterator[bytes]:
        file = self._lines
        position = 0 if tail is None else max(0, len(file) - tail)
        while True:
            grew, closed = self._grew, self._closed
            lines, position = file[position:], len(file)
            if wanted := [line for line in lines if line.nanoseconds >= since * 10**9]:
                yield b"".join(line.with_timestamp() if timestamps else line.text for line in wanted)
            if follow and position < len(file):
                continue
            if follow and file is not self._lines:
                file, position = self._lines, 0
            elif closed or not follow:
                return
            else:
                await grew.wait()

    def _flush(self) -> None:
        if self._unfinished:
            self._append(self._unfinished)
            self._unfinished = b""

    def _append(self, text: bytes) -> None:
        self._lines.append(StampedLine(time.time_ns(), text))
        self._size += len(text) + LINE_OVERHEAD

    def _wake_followers(self) -> None:
        self._grew.set()
        self._grew = asyncio.Event()
