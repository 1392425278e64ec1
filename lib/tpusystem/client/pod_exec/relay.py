"""Connects a channel to this side's input and output."""

import os
import select
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache

from tpusystem import platforms
from tpusystem.client.pod_exec.own_terminal import window
from tpusystem.remote.frames import CHUNK_BYTES, WINDOW, FrameKind, Stream, read_message, write_all

Input = bytes | int | socket.socket
"""What to send, or the descriptor or socket to read it from."""
Write = Callable[[bytes, bool], None]
"""Is called with output, and with whether that went to standard error."""

_POLL_SECONDS = 0.1


def to_own_output(data: bytes, is_error: bool) -> None:
    write_all(2 if is_error else 1, data)


class Relay:
    def __init__(self, stream: Stream, source: Input, write: Write, sends_window: bool = False) -> None:
        self.input_has_ended = False
        self._stream = stream
        self._source = source
        self._write = write
        self._sends_window = sends_window
        self._over = threading.Event()

    def run(self) -> int | None:
        """Relays until the other side ends. Returns its exit code, if it is a command."""
        threading.Thread(target=self._feed, daemon=True).start()
        try:
            while True:
                kind, data = self._stream.receive()
                if kind is FrameKind.END:
                    return None
                if kind is FrameKind.MESSAGE:
                    return int(read_message(data)["exit_code"])
                self._write(data, kind is FrameKind.ERROR_OUTPUT)
        finally:
            self._over.set()

    def _feed(self) -> None:
        with suppress(EOFError):
            for chunk in self._chunks():
                self._stream.send(FrameKind.DATA, chunk)
            if not self._over.is_set():
                self.input_has_ended = True
                self._stream.send(FrameKind.END)

    def _chunks(self) -> Iterator[bytes]:
        source, size = self._source, None
        if isinstance(source, bytes):
            yield from (source[start : start + CHUNK_BYTES] for start in range(0, len(source), CHUNK_BYTES))
            return
        # A read that blocked would take a line that is meant for whatever comes after this.
        while not self._over.is_set():
            if self._sends_window and size != (size := window()):
                self._stream.send(FrameKind.WINDOW, WINDOW.pack(*window()))
            try:
                if not _has_input(source) or self._over.is_set():
                    continue
                chunk = _read(source)
            except (OSError, ValueError):  # `select` raises the second for a socket that has been closed.
                return
            if not chunk:
                return
            yield chunk


def _has_input(source: int | socket.socket) -> bool:
    if isinstance(source, int) and platforms.WINDOWS:
        return _reader_of(source).has_chunk.wait(_POLL_SECONDS)
    return bool(select.select([source], [], [], _POLL_SECONDS)[0])


def _read(source: int | socket.socket) -> bytes:
    if isinstance(source, socket.socket):
        return source.recv(CHUNK_BYTES)
    return _reader_of(source).take() if platforms.WINDOWS else os.read(source, CHUNK_BYTES)


class _ReadAhead:
    """On Windows `select` takes only sockets, so a thread reads one chunk ahead for the next relay."""

    def __init__(self, descriptor: int) -> None:
        self.has_chunk = threading.Event()
        self._descriptor = descriptor
        self._chunk = b""
        self._start()

    def take(self) -> bytes:
        chunk = self._chunk
        if chunk:
            self.has_chunk.clear()
            self._start()
        return chunk

    def _start(self) -> None:
        def read() -> None:
            self._chunk = b""
            with suppress(OSError):
                self._chunk = os.read(self._descriptor, CHUNK_BYTES)
            self.has_chunk.set()

        threading.Thread(target=read, daemon=True).start()


_reader_of = cache(_ReadAhead)
