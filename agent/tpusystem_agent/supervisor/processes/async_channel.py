"""The supervisor's end of the channel to a child. `ipc/channel.py` has the framing and the other end."""

import asyncio
import os
import socket
from collections import deque

from tpusystem_agent.ipc.channel import HEADER, Message, decode, encode

_READ_BYTES = 1 << 16


class AsyncChannel:
    """asyncio's own transports cannot pass descriptors."""

    def __init__(self, connected: socket.socket) -> None:
        self._socket = connected
        self._socket.setblocking(False)
        self._received = asyncio.StreamReader()
        self._unsent: deque[tuple[bytes, list[int]]] = deque()
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(connected, self._read)

    def send(self, message: Message) -> None:
        """Never waits. A message to a child that has died is dropped."""
        self._unsent.append((encode(message), list(map(os.dup, message.descriptors))))
        self._write()

    async def receive(self) -> Message | None:
        """None once either end is closed. Cancelling may lose a part of a frame, so close it afterwards."""
        try:
            [size] = HEADER.unpack(await self._received.readexactly(HEADER.size))
            return decode(await self._received.readexactly(size))
        except asyncio.IncompleteReadError:
            return None

    def close(self) -> None:
        if self._socket.fileno() >= 0:
            self._stop_reading()
            self._loop.remove_writer(self._socket)
            self._socket.close()
        while self._unsent:
            self._take_unsent()

    def _read(self) -> None:
        try:
            data = self._socket.recv(_READ_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if data:
            self._received.feed_data(data)
        else:
            self._stop_reading()

    def _stop_reading(self) -> None:
        self._loop.remove_reader(self._socket)
        self._received.feed_eof()

    def _write(self) -> None:
        while self._unsent:
            data, descriptors = self._unsent[0]
            try:
                sent = socket.send_fds(self._socket, [data], descriptors)
            except BlockingIOError:
                self._loop.add_writer(self._socket, self._write_the_rest)
                return
            except ConnectionError:
                sent = len(data)
            if rest := self._take_unsent()[sent:]:
                self._unsent.appendleft((rest, []))

    def _write_the_rest(self) -> None:
        self._loop.remove_writer(self._socket)
        self._write()

    def _take_unsent(self) -> bytes:
        data, descriptors = self._unsent.popleft()
        for descriptor in descriptors:
            os.close(descriptor)
        return data
