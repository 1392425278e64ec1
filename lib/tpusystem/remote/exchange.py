"""Delivers packets in both directions, each once and in order, across lost connections."""

import struct
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from tpusystem.remote.frames import CHUNK_BYTES, FrameKind, Stream, read_message
from tpusystem.remote.packets import Packet

_NUMBER = struct.Struct("!Q")


class Exchange:
    def __init__(self, deliver: Callable[[Packet], None]) -> None:
        self.backlog_bytes = 0
        """The bytes that were sent and that the other side has not confirmed yet."""
        self._deliver = deliver
        self._changed = threading.Condition()
        self._stream: Stream | None = None
        self._backlog: deque[bytes] = deque()
        self._taken_there = self._taken_here = self._received = 0

    def send(self, packet: Packet) -> None:
        """Never blocks."""
        data = packet.encode()
        with self._changed:
            self._backlog.append(data)
            self.backlog_bytes += len(data)
            self._changed.notify_all()

    def confirm(self) -> None:
        """Call it once for each packet that has been handled, so that a slow reader builds up a backlog."""
        with self._changed:
            self._taken_here += 1
            self._changed.notify_all()

    def wait_until_taken(self, seconds: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._backlog, seconds)

    def serve(self, stream: Stream) -> None:
        """Replaces any earlier stream, and runs until this one raises."""
        with self._changed:
            self._stream = stream
            self._changed.notify_all()
        threading.Thread(target=self._write, args=(stream,), daemon=True).start()
        try:
            self._read(stream)
        finally:
            with self._changed:
                if self._stream is stream:
                    self._stream = None
                self._changed.notify_all()

    def _read(self, stream: Stream) -> None:
        chunks: list[bytes] = []
        while True:
            kind, data = stream.receive()
            with self._changed:
                if kind is FrameKind.DATA:
                    chunks.append(data)
                elif kind is FrameKind.MESSAGE:
                    self._forget_through(read_message(data)["taken"])
                else:
                    if _NUMBER.unpack_from(data)[0] == self._received + 1:
                        self._received += 1
                        self._deliver(Packet.decode(b"".join([*chunks, data[_NUMBER.size :]])))
                    chunks = []

    def _forget_through(self, number: int) -> None:
        while self._taken_there < number:
            self.backlog_bytes -= len(self._backlog.popleft())
            self._taken_there += 1
        self._changed.notify_all()

    def _write(self, stream: Stream) -> None:
        sent = confirmed = 0
        with suppress(EOFError):
            while True:
                with self._changed:
                    while self._stream is stream and (sent, confirmed) == self._all_there_is():
                        self._changed.wait()
                    if self._stream is not stream:
                        return
                    sent, taken = max(sent, self._taken_there), self._taken_here
                    waiting = sent - self._taken_there
                    data = self._backlog[waiting] if waiting < len(self._backlog) else None
                if data is not None:
                    sent += 1
                    _send_numbered(stream, sent, data)
                if confirmed < taken:
                    stream.send_message(taken=(confirmed := taken))

    def _all_there_is(self) -> tuple[int, int]:
        return self._taken_there + len(self._backlog), self._taken_here


def _send_numbered(stream: Stream, number: int, data: bytes) -> None:
    last = len(data) // CHUNK_BYTES * CHUNK_BYTES
    for start in range(0, last, CHUNK_BYTES):
        stream.send(FrameKind.DATA, data[start : start + CHUNK_BYTES])
    stream.send(FrameKind.END, _NUMBER.pack(number) + data[last:])
