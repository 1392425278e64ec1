"""Asks the kernel which of a port's TCP connections wait for an answer. See sock_diag(7)."""

import os
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address

_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_REQUEST_AND_DUMP = 0x301
_ERROR, _DONE = 2, 3
_INET_DIAG_INFO = 2
_ESTABLISHED, _CLOSE_WAIT, _LISTEN = 1, 8, 10

_HEADER = struct.Struct("=IHHII")
_REQUEST = struct.Struct("=BBBxI48x")
_SOCKET = struct.Struct("!4xH2x16s48x")
"""Of `inet_diag_msg`: the local port and address."""
_ATTRIBUTE = struct.Struct("=HH")
_TCP_INFO = struct.Struct("=44xI4xI96xII")
"""`tcpi_last_data_sent`, `tcpi_last_data_recv`, `tcpi_data_segs_in` and `tcpi_data_segs_out`."""


@dataclass(frozen=True)
class Connection:
    seconds_since_received: float | None
    seconds_since_sent: float | None
    """Each is None if no data has gone that way."""

    def unanswered_for(self, acknowledgement_seconds: float) -> float | None:
        """How long ago the client spoke last. What it says that soon after an answer does not count."""
        received, sent = self.seconds_since_received, self.seconds_since_sent
        is_open = received is not None and (sent is None or sent - received > acknowledgement_seconds)
        return received if is_open else None


def connections_to(address: str, port: int) -> list[Connection]:
    """Raises `OSError` on a kernel that cannot say."""
    sockets = _sockets_on(port, 1 << _ESTABLISHED | 1 << _CLOSE_WAIT)
    return [_read(attributes) for local, attributes in sockets if local == ip_address(address)]


def listens_on_localhost(port: int) -> bool:
    with suppress(OSError):
        listening = {str(local) for local, _ in _sockets_on(port, 1 << _LISTEN)}
        return not listening.isdisjoint(["127.0.0.1", "::1"])
    return False


def _sockets_on(port: int, states: int) -> Iterator[tuple[IPv4Address | IPv6Address, bytes]]:
    """The local address and the attributes of each."""
    for family in (socket.AF_INET, socket.AF_INET6):
        for message in _dump(family, states):
            own_port, packed = _SOCKET.unpack_from(message)
            if own_port == port:
                local = IPv4Address(packed[:4]) if family == socket.AF_INET else IPv6Address(packed)
                # A server that listens on both families has its IPv4 clients on IPv6 sockets.
                yield getattr(local, "ipv4_mapped", None) or local, message[_SOCKET.size :]


def _dump(family: int, states: int) -> Iterator[bytes]:
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, 1 << _INET_DIAG_INFO - 1, states)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(
            _HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _REQUEST_AND_DUMP, 0, 0) + request
        )
        while True:
            data = kernel.recv(1 << 16)
            while data:
                length, kind, *_ = _HEADER.unpack_from(data)
                body, data = data[_HEADER.size : length], data[_aligned(length) :]
                if kind in (_ERROR, _DONE):
                    if code := -int(struct.unpack_from("=i", body)[0]):
                        raise OSError(code, os.strerror(code))
                    return
                yield body


def _read(attributes: bytes) -> Connection:
    while attributes:
        length, kind = _ATTRIBUTE.unpack_from(attributes)
        if kind == _INET_DIAG_INFO and length >= _ATTRIBUTE.size + _TCP_INFO.size:
            sent, received, segments_in, segments_out = _TCP_INFO.unpack_from(attributes, _ATTRIBUTE.size)
            return Connection(received / 1000 if segments_in else None, sent / 1000 if segments_out else None)
        attributes = attributes[_aligned(length) :]
    raise OSError("it gives no times for a connection")


def _aligned(length: int) -> int:
    return length + -length % 4
