"""Packets between process 0 and the other hosts, through the keys of JAX's coordination service."""

import threading
from collections.abc import Callable

import jax

from tpusystem.remote.packets import Packet, Topic
from tpusystem_agent.injected.jax_internals import coordinator
from tpusystem_agent.launchers.runtime.secret_folder import agree_on_a_secret_folder

_CHUNK_BYTES = 1 << 20
_MORE, _LAST = b"+", b"."
# A wait that times out stays in the coordinator's memory, so there is no polling.
_FOR_EVER_MILLISECONDS = 2**31 - 1
_PACKETS_PER_SECOND = 200


class Peers:
    def __init__(self) -> None:
        self.process, self.hosts = jax.process_index(), jax.process_count()
        self.batch_seconds = max(0.1, self.hosts / _PACKETS_PER_SECOND)
        """How often every host can post without falling behind the hub."""
        self._client = coordinator.client()
        self._prefix = agree_on_a_secret_folder("session") if self.hosts > 1 else ""
        self._posting = threading.Lock()
        self._posted = self._broadcast = self._heard = self._forgotten = 0
        self._heard_by = dict.fromkeys(range(1, self.hosts), 0)
        self._is_closed = self.hosts == 1

    def post(self, packet: Packet) -> None:
        """To process 0."""
        with self._posting:
            self._posted += 1
            self._set(f"up/{self.process}-{self._posted}-{self._heard}", packet.encode())
            self._set("posted", _LAST)

    def listen(self, receive: Callable[[Packet], None]) -> None:
        """To process 0, until the session ends."""
        chunks = []
        while True:
            chunk = self._wait_for(f"down/{self._heard + 1}")
            self._heard += 1
            chunks.append(chunk[1:])
            if chunk.startswith(_LAST):
                packet, chunks = Packet.decode(b"".join(chunks)), []
                receive(packet)
                if packet.topic == Topic.END:
                    return

    def broadcast(self, packet: Packet) -> None:
        """From process 0."""
        data = packet.encode() if self.hosts > 1 else b""
        for start in range(0, len(data), _CHUNK_BYTES):
            self._broadcast += 1
            mark = _MORE if start + _CHUNK_BYTES < len(data) else _LAST
            self._set(f"down/{self._broadcast}", mark + data[start : start + _CHUNK_BYTES])

    def collect(self, receive: Callable[[int, Packet], None]) -> None:
        """On process 0, until `close`."""
        while not self._is_closed:
            self._wait_for("posted")
            self._client.key_value_delete(f"{self._prefix}/posted")
            entries = self._client.key_value_dir_get_bytes(f"{self._prefix}/up")
            for (process, _, heard), data in sorted((_numbers_in(key), data) for key, data in entries):
                self._heard_by[process] = heard
                receive(process, Packet.decode(data))
            for key, _ in entries:
                self._client.key_value_delete(key)
            for _ in range(self._forgotten, min(self._heard_by.values())):
                self._forgotten += 1
                self._client.key_value_delete(f"{self._prefix}/down/{self._forgotten}")

    def close(self) -> None:
        self._is_closed = True
        if self.hosts > 1:
            self._set("posted", _LAST)

    def _set(self, key: str, value: bytes) -> None:
        self._client.key_value_set_bytes(f"{self._prefix}/{key}", value, allow_overwrite=True)

    def _wait_for(self, key: str) -> bytes:
        while True:
            try:
                return coordinator.get_unrecorded(f"{self._prefix}/{key}", _FOR_EVER_MILLISECONDS)
            except jax.errors.JaxRuntimeError as error:
                if "DEADLINE_EXCEEDED" not in str(error):
                    raise


def _numbers_in(key: str) -> tuple[int, ...]:
    return tuple(map(int, key.rpartition("/")[2].split("-")))
