"""Messages and bytes between the hosts. They travel in JAX's collectives, so no host opens a port.

Every host must make the same calls in the same order.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.typing import NDArray

from tpusystem.model import checkpoint_events

Bytes = NDArray[np.uint8]

_HOSTS, _DEVICES = "hosts", "devices"
_FIRST_MESSAGE_BYTES = 512
_LENGTH_BYTES = 4
# Each device holds three such chunks during a transfer: zeros, what it sends and what it gets.
_CHUNK_BYTES = 32 << 20


class Peers:
    def __init__(self) -> None:
        self.count, self.index = jax.process_count(), jax.process_index()
        by_host = defaultdict(list)
        for device in jax.devices():
            by_host[device.process_index].append(device)
        self._mesh = Mesh(np.array([by_host[host] for host in range(self.count)]), (_HOSTS, _DEVICES))
        self._spread = NamedSharding(self._mesh, PartitionSpec(_HOSTS, _DEVICES))
        self._devices = by_host[self.index]
        self._gather = jax.jit(_unchanged, out_shardings=NamedSharding(self._mesh, PartitionSpec()))
        self._message_bytes = _FIRST_MESSAGE_BYTES

    def exchange(self, message: Any) -> list[Any]:
        """Every host's message, by process index, as JSON gives it back."""
        text = json.dumps(message, separators=(",", ":")).encode()
        if self.count == 1:
            return [json.loads(text)]
        while True:
            size = self._message_bytes
            own = (len(text).to_bytes(_LENGTH_BYTES, "little") + text)[:size].ljust(size, b"\0")
            with _using(self._mesh):
                gathered = self._gather(self._across_devices(np.frombuffer(own, np.uint8), size))
            rows = [row.tobytes() for row in np.asarray(gathered.addressable_data(0))]
            ends = [_LENGTH_BYTES + int.from_bytes(row[:_LENGTH_BYTES], "little") for row in rows]
            if max(ends) <= size:
                return [json.loads(row[_LENGTH_BYTES:end]) for row, end in zip(rows, ends, strict=True)]
            # Each size is compiled once, so it only grows, and by doubling.
            self._message_bytes = 1 << max(ends).bit_length()

    def hand_on(self, own: Bytes | None, offers: Sequence[Collection[Any]], needs: Sequence[Any]) -> Bytes:
        """Gives each host the bytes that it needs, from any host whose `own` bytes meet that need.

        Both lists are by process index. A host that has been served goes on to serve others.
        """
        sizes = self.exchange(0 if own is None else len(own))
        received = own if needs[self.index] in offers[self.index] else None
        for senders in _rounds(offers, needs):
            pairs = [(sender, receiver) for receiver, (sender, _) in senders.items()]
            origins = {origin for sender, origin in senders.values() if sender == self.index}
            sent = None if not origins else own if origins == {self.index} else received
            largest = max(sizes[origin] for _, origin in senders.values())
            wanted = sizes[senders[self.index][1]] if self.index in senders else 0
            arrived = self._permute(sent, pairs, largest, wanted)
            received = arrived if self.index in senders else received
        assert received is not None
        return received

    def _permute(self, sent: Bytes | None, pairs: list[tuple[int, int]], largest: int, wanted: int) -> Bytes:
        @_named
        def permute(chunk: jax.Array) -> Any:
            return jax.lax.ppermute(chunk, _HOSTS, pairs)

        spec = self._spread.spec
        launch = jax.jit(jax.shard_map(permute, mesh=self._mesh, in_specs=spec, out_specs=spec))
        size = min(_CHUNK_BYTES * len(self._devices), 1 << largest.bit_length())
        arrived = np.empty(wanted, np.uint8)
        for start in range(0, largest, size):
            chunk = np.empty(0, np.uint8) if sent is None else sent[start : start + size]
            with _using(self._mesh):
                result = jax.block_until_ready(launch(self._across_devices(chunk, size)))
            if start < wanted:
                shards = sorted(result.addressable_shards, key=lambda shard: shard.index[1].start or 0)
                joined = np.concatenate([np.asarray(shard.data)[0] for shard in shards]).view(np.uint8)
                arrived[start : start + size] = joined[: min(size, wanted - start)]
        return arrived

    def _across_devices(self, data: Bytes, size: int) -> jax.Array:
        """An array with a row for each host. This host's is `data`, filled up to at least `size` bytes."""
        words = -(-size // (4 * len(self._devices)))
        row = np.zeros((len(self._devices), 1, words), np.uint32)
        row.reshape(-1).view(np.uint8)[: len(data)] = data
        shards = [jax.device_put(part, device) for part, device in zip(row, self._devices, strict=True)]
        shape = self.count, words * len(self._devices)
        return jax.make_array_from_single_device_arrays(shape, self._spread, shards)


def can_serve_all(offers: Sequence[Collection[Any]], needs: Sequence[Any]) -> bool:
    return set(needs) <= {need for offer in offers for need in offer}


def _rounds(
    offers: Sequence[Collection[Any]], needs: Sequence[Any]
) -> Iterator[Mapping[int, tuple[int, int]]]:
    """For each receiver of a round: its sender, and the host that first had those bytes."""
    holders: dict[Any, list[tuple[int, int]]] = defaultdict(list)
    for host, offer in enumerate(offers):
        for need in offer:
            holders[need].append((host, host))
    waiting = [host for host, need in enumerate(needs) if need not in offers[host]]
    while waiting:
        senders, busy = {}, set()
        for host in waiting:
            if free := next((one for one in holders[needs[host]] if one[0] not in busy), None):
                senders[host] = free
                busy.add(free[0])
        assert senders
        for host, (_, origin) in senders.items():
            holders[needs[host]].append((host, origin))
        waiting = [host for host in waiting if host not in senders]
        yield senders


def _named(function: Callable[[jax.Array], Any]) -> Callable[[jax.Array], Any]:
    function.__name__ = checkpoint_events.COMPUTATION
    return function


@_named
def _unchanged(array: jax.Array) -> jax.Array:
    return array


def _using(mesh: Mesh) -> AbstractContextManager[Any]:
    """The program may have set a mesh of its own, under which no other can be used."""
    use: Any = getattr(jax, "set_mesh", None) or vars(jax.sharding)["use_mesh"]
    context: AbstractContextManager[Any] = use(mesh)
    return context
