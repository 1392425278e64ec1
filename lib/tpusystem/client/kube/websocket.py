"""A WebSocket for threads, on the asyncio client of `websockets`.

The library's threaded client stops reading while a write is blocked. That deadlocks with a command such as
`cat`, which takes no more input until its output has been read.
"""

import asyncio
import logging
import os
import threading
from collections.abc import Coroutine, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.typing import Subprotocol

from tpusystem.client.errors import ClusterError
from tpusystem.client.kube import interruptible

_OPEN_SECONDS = 60
_BUFFERED_MESSAGES = 64

T = TypeVar("T")

_log = logging.getLogger(__name__)
# At DEBUG, the library would log the user's token.
_log.setLevel(logging.INFO)


class HandshakeRefused(Exception):
    def __init__(self, status: int, body: bytes) -> None:
        self.status = status
        self.body = body


class WebSocket:
    """Any thread may send or close, and one may receive. Both raise `EOFError` once it is closed."""

    def __init__(self, url: str, protocol: str, headers: Mapping[str, str], **route: Any) -> None:
        """`route` has the library's options for TLS and the proxy."""

        async def open_connection() -> ClientConnection:
            return await connect(
                url,
                subprotocols=[Subprotocol(protocol)],
                additional_headers=headers,
                user_agent_header="tpusystem",
                compression=None,
                open_timeout=_OPEN_SECONDS,
                ping_interval=None,
                max_size=None,
                max_queue=_BUFFERED_MESSAGES,
                logger=_log,
                **route,
            )

        self._loop = _event_loop(os.getpid())
        try:
            self._connection = self._run(open_connection())
        except InvalidStatus as error:
            raise HandshakeRefused(error.response.status_code, bytes(error.response.body)) from None
        except WebSocketException as error:
            raise ConnectionError(str(error)) from None
        except ImportError as error:  # A SOCKS proxy needs one more package, which the error names.
            raise ClusterError(f"Cannot reach a pod: {error}.") from None

    def send(self, *messages: bytes) -> None:
        async def send_each() -> None:
            for message in messages:
                await self._connection.send(message)

        self._run(send_each())

    def receive(self) -> list[bytes]:
        """Waits for a message, and returns all that have arrived. That saves a switch of threads for each."""

        async def arrived() -> list[bytes]:
            messages = [await self._connection.recv(decode=False)]
            with suppress(TimeoutError, ConnectionClosed):
                async with asyncio.timeout(0):
                    while True:
                        messages.append(await self._connection.recv(decode=False))
            return messages

        return self._run(arrived())

    def close(self) -> None:
        """Drops the connection. A closing handshake would wait behind data that the peer is not reading."""
        self._loop.call_soon_threadsafe(self._connection.transport.abort)

    def _run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        try:
            return interruptible.result_of(future)
        except ConnectionClosed:
            raise EOFError from None
        finally:
            future.cancel()


@cache
def _event_loop(_process: int) -> asyncio.AbstractEventLoop:
    """A forked child needs a loop of its own, because it does not inherit the thread."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="tpusystem-websockets", daemon=True).start()
    return loop
