"""What travels over one exec's standard input and output, both ways.

A kubelet tells a command nothing when its client has gone, and may drop the last output of one that exits.
So a client sends pings, and it is the client that hangs up.
"""

import json
import os
import select
import socket
import struct
import threading
from abc import ABC, abstractmethod
from contextlib import suppress
from enum import IntEnum
from typing import Any

PING_SECONDS = 10
SILENCE_SECONDS = 120
CHUNK_BYTES = 1 << 18
LARGEST_FRAME = 4 << 20
NOT_OUR_PROTOCOL = "sent something that is not of our protocol"

HEADER = struct.Struct("!BI")
WINDOW = struct.Struct("HHxxxx")
"""Rows and columns, as the terminal driver takes them."""


class FrameKind(IntEnum):
    DATA = 0
    ERROR_OUTPUT = 1
    END = 2
    """Marks the end of a file, or of standard input."""
    MESSAGE = 3
    PING = 4
    WINDOW = 5


class Refusal(Exception):
    """The worker cannot do as asked. The message completes a sentence that begins with its name."""

    def __init__(self, message: str, is_missing: bool = False) -> None:
        super().__init__(message)
        self.is_missing = is_missing


def frame(kind: FrameKind, data: bytes = b"") -> bytes:
    return HEADER.pack(kind, len(data)) + data


class Stream(ABC):
    """Any thread may send, and one may receive. Both raise `EOFError` once the other side has gone."""

    def __init__(self) -> None:
        self._sending = threading.Lock()
        self._received = bytearray()

    @abstractmethod
    def _read(self) -> bytes: ...

    @abstractmethod
    def _write(self, data: bytes) -> None: ...

    def send(self, kind: FrameKind, data: bytes = b"") -> None:
        with self._sending:
            self._write(frame(kind, data))

    def send_message(self, **message: Any) -> None:
        self.send(FrameKind.MESSAGE, json.dumps(message).encode())

    def receive(self) -> tuple[FrameKind, bytes]:
        while True:
            kind, size = HEADER.unpack(self._take(HEADER.size))
            if kind > max(FrameKind) or size > LARGEST_FRAME:
                raise Refusal(NOT_OUR_PROTOCOL)
            data = self._take(size)
            if kind != FrameKind.PING:
                return FrameKind(kind), data

    def receive_message(self) -> dict[str, Any]:
        return read_message(self.receive()[1])

    def _take(self, size: int) -> bytes:
        while len(self._received) < size:
            self._received += self._read()
        with memoryview(self._received) as view:
            data = bytes(view[:size])
        del self._received[:size]
        return data


def read_message(data: bytes) -> dict[str, Any]:
    """Raises the other side's `Refusal`."""
    try:
        message = dict(json.loads(data))
    except (TypeError, ValueError):
        raise Refusal(NOT_OUR_PROTOCOL) from None
    if "refusal" in message:
        raise Refusal(str(message["refusal"]), bool(message.get("is_missing")))
    return message


def write_all(descriptor: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(descriptor, view) :]


class StandardStream(Stream):
    """The pod's end of an exec."""

    def _read(self) -> bytes:
        if select.select([0], [], [], SILENCE_SECONDS)[0] and (data := os.read(0, CHUNK_BYTES)):
            return data
        raise EOFError

    def _write(self, data: bytes) -> None:
        try:
            write_all(1, data)
        except OSError:
            raise EOFError from None


class SocketStream(Stream):
    """A stream between two processes of a pod."""

    def __init__(self, connected: socket.socket) -> None:
        super().__init__()
        self._socket = connected

    def hang_up(self) -> None:
        """Any thread may call it. Closing would not do: a forked child may hold the socket too."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _read(self) -> bytes:
        with suppress(OSError):
            if data := self._socket.recv(CHUNK_BYTES):
                return data
        raise EOFError

    def _write(self, data: bytes) -> None:
        try:
            self._socket.sendall(data)
        except OSError:
            raise EOFError from None
