"""The connection to one attempt's hub. It is one exec, which is opened again whenever it is lost."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tpusystem.client.errors import ClusterError, NotFound, Unreachable
from tpusystem.client.pod_exec.channel import Channel
from tpusystem.client.pod_exec.target import Target
from tpusystem.remote.exchange import Exchange
from tpusystem.remote.frames import PING_SECONDS
from tpusystem.remote.packets import Packet
from tpusystem.remote.requests import Action

_PAUSE_SECONDS = 0.5
_SILENCE_SECONDS = 3.5 * PING_SECONDS


class HubConnection:
    def __init__(self, target: Target, key: str, wake: Callable[[], None]) -> None:
        assert target.run
        self.attempt = target.run.status.attempt
        self.greeting: dict[str, Any] = {}
        """It is empty until the hub has answered."""
        self.error: ClusterError | None = None
        """An error that reconnecting will not fix."""
        self.lost_at: float | None = None
        self.exchange = Exchange(self._deliver)
        self._wake = wake
        self._packets: deque[Packet] = deque()
        self._channel: Channel | None = None
        self._closed = threading.Event()
        threading.Thread(target=self._stay_connected, args=(target, key), daemon=True).start()

    def take(self) -> Packet | None:
        if not self._packets:
            return None
        self.exchange.confirm()
        return self._packets.popleft()

    def close(self) -> None:
        self._closed.set()
        if channel := self._channel:
            channel.close()

    def _deliver(self, packet: Packet) -> None:
        self._packets.append(packet)
        self._wake()

    def _stay_connected(self, target: Target, key: str) -> None:
        while not self._closed.is_set():
            try:
                with suppress(NotFound, Unreachable):
                    self._serve(target, key)
            except ClusterError as error:
                self.error = error
                self._closed.set()
            self.lost_at = self.lost_at or time.monotonic()
            self._wake()
            self._closed.wait(_PAUSE_SECONDS)

    def _serve(self, target: Target, key: str) -> None:
        with target.open(target.workers_of_the_run(None)[0], Action.SESSION, attempt=self.attempt) as channel:
            self._channel = channel
            if self._closed.is_set():
                return
            channel.close_when_silent(_SILENCE_SECONDS)
            channel.send_message(key=key)
            self.greeting, self.lost_at = channel.receive_message(), None
            self._wake()
            self.exchange.serve(channel)
