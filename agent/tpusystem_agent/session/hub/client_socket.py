"""Admits the client that has the session's key. Its newest connection replaces any other."""

import hashlib
import hmac
import socket
import time
from contextlib import suppress
from functools import partial
from typing import Any

from tpusystem.model.orders import SessionTerms
from tpusystem.remote.exchange import Exchange
from tpusystem.remote.frames import Refusal, SocketStream
from tpusystem_agent.injected import control_socket
from tpusystem_agent.session import threads

_FIRST_CONNECTION_SECONDS = 20


class ClientSocket:
    def __init__(self, terms: SessionTerms, exchange: Exchange, greeting: dict[str, Any]) -> None:
        self._terms = terms
        self._exchange = exchange
        self._greeting = greeting
        self._client: SocketStream | None = None
        # A short timeout must not end the session while its client is still on its way.
        self.first_client_at = self._left_at = time.monotonic() + _FIRST_CONNECTION_SECONDS

    @property
    def seconds_away(self) -> float:
        return 0 if self._client else time.monotonic() - self._left_at

    def open(self) -> None:
        control_socket.open_service(
            control_socket.SESSION, lambda one: threads.start(partial(self._serve, one))
        )

    def _serve(self, connection: socket.socket) -> None:
        stream = SocketStream(connection)
        with connection, suppress(EOFError, Refusal):
            digest = hashlib.sha256(
                str(stream.receive_message().get("key")).encode(errors="replace")
            ).hexdigest()
            if not hmac.compare_digest(digest, self._terms.key_digest):
                stream.send_message(refusal="takes cells only from the client that opened the session")
                return
            self.first_client_at = min(self.first_client_at, time.monotonic())
            earlier, self._client = self._client, stream
            if earlier:
                earlier.hang_up()
            try:
                stream.send_message(**self._greeting)
                self._exchange.serve(stream)
            finally:
                stream.hang_up()
                if self._client is stream:
                    self._left_at, self._client = time.monotonic(), None
