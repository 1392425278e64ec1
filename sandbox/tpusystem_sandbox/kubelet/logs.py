"""One container's output, kept in memory with the time of each line, as `kubectl logs` asks for it."""

import asyncio
import time
from collections.abc import AsyncIterator
from datetime import datetime, timezone
from typing import NamedTuple

KEPT_BYTES = 20 << 20
LONGEST_LINE = 1 << 20
LINE_OVERHEAD = 128


class Line(NamedTuple):
    nanoseconds: int
    text: bytes

    def with_timestamp(self) -> bytes:
        seconds, fraction = divmod(self.nanoseconds, 10**9)
        moment = datetime.fromtimestamp(seconds, timezone.utc)
        return f"{moment:%Y-%m-%dT%H:%M:%S}.{fraction:09d}Z ".encode() + self.text


class Log:
    def __init__(self) -> None:
        self._lines: list[Line] = []
        self._size = 0
        self._dropped = 0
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

    def tail(self, lines: int) -> bytes:
        return b"".join(line.text for line in self._lines[-lines:])

    async def read(
        self, follow: bool = False, tail: int | None = None, since: float = 0, timestamps: bool = False
    ) -> AsyncIterator[bytes]:
        position = self._dropped + (0 if tail is None else max(0, len(self._lines) - tail))
        while True:
            grew, closed = self._grew, self._closed
            lines = self._lines[max(0, position - self._dropped) :]
            position = self._dropped + len(self._lines)
            if wanted := [line for line in lines if line.nanoseconds >= since * 10**9]:
                yield b"".join(line.with_timestamp() if timestamps else line.text for line in wanted)
            if closed or not follow:
                return
            await grew.wait()

    def _flush(self) -> None:
        if self._unfinished:
            self._append(self._unfinished)
            self._unfinished = b""

    def _append(self, text: bytes) -> None:
        self._lines.append(Line(time.time_ns(), text))
        self._size += len(text) + LINE_OVERHEAD
        if self._size > KEPT_BYTES:
            half = len(self._lines) // 2
            self._size -= sum(len(line.text) + LINE_OVERHEAD for line in self._lines[:half])
            self._dropped += half
            del self._lines[:half]

    def _wake_followers(self) -> None:
        self._grew.set()
        self._grew = asyncio.Event()
