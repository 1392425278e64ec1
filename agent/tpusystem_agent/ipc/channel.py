"""How messages travel between the supervisor and a child, over a Unix socket, and the child's end of that.

A frame is a length, and then the message's name and fields as JSON. Descriptors travel with its first byte.
"""

import json
import os
import socket
import struct
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

from tpusystem.model import wire

HEADER = struct.Struct("!I")

_DESCRIPTOR = struct.Struct("i")
_MOST_DESCRIPTORS = 3

_kinds: dict[str, type["Message"]] = {}


@dataclass(frozen=True)
class Message:
    descriptors: tuple[int, ...] = field(default=(), kw_only=True)
    """Only the supervisor sends any. The child gets copies, and each side closes its own."""

    def __init_subclass__(cls) -> None:
        _kinds[cls.__name__] = cls


M = TypeVar("M", bound=Message)


def encode(message: Message) -> bytes:
    body = wire.encode([type(message).__name__, message])
    return HEADER.pack(len(body)) + body


def decode(body: bytes, descriptors: tuple[int, ...] = ()) -> Message:
    name, fields = json.loads(body)
    return wire.decode(_kinds[name], fields | {"descriptors": descriptors})


def expect(kind: type[M], message: Message) -> M:
    if not isinstance(message, kind):
        raise TypeError(f"expected the message {kind.__name__}, and got {type(message).__name__}")
    return message


class BlockingChannel:
    """A child's end. It imports nothing once it is loaded, so a program on trial may use it."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)

    def send(self, message: Message) -> None:
        # `sendmsg` would raise an audit event, which counts as a side effect of a Primed program.
        self._socket.sendall(encode(message))

    def receive(self) -> Message:
        """Ends this process if the supervisor has closed its end."""
        descriptors: list[int] = []
        [size] = HEADER.unpack(self._read(HEADER.size, descriptors))
        body = self._read(size, descriptors)
        return decode(body, tuple(descriptors))

    def close(self) -> None:
        self._socket.close()

    def _read(self, size: int, descriptors: list[int]) -> bytes:
        # `socket.recv_fds` ignores its flags, and newer Pythons import a module in it.
        data, room = b"", socket.CMSG_SPACE(_MOST_DESCRIPTORS * _DESCRIPTOR.size)
        with suppress(ConnectionError):
            while len(data) < size:
                part, attached, _, _ = self._socket.recvmsg(size - len(data), room, socket.MSG_CMSG_CLOEXEC)
                if not part:
                    break
                data += part
                for _, _, numbers in attached:
                    descriptors += (number for [number] in _DESCRIPTOR.iter_unpack(numbers))
        return data if len(data) == size else os._exit(1)
