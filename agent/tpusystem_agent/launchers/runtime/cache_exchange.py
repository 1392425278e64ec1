"""Brings a pod that has missed the latest run up to date with the compiled code of one that has not.

Agents listen on no port, so it goes through JAX's coordination service, while the runtimes are joined.
"""

import json
import time
from contextlib import suppress

import jax

from tpusystem.model.orders import Launch
from tpusystem_agent.injected.jax_internals import coordinator
from tpusystem_agent.launchers.runtime.secret_folder import agree_on_a_secret_folder
from tpusystem_agent.local_cache.pod_cache import PodCache

# Process 0 holds all of it in memory for a moment.
_MOST_BYTES = 512 << 20
_MOST_SECONDS = 30
_SHARE_OF_THE_DEADLINE = 8
_CHUNK_BYTES = 1 << 20
_RUNS = "tpusystem-latest-runs"


class CacheExchange:
    def __init__(self, cache: PodCache, launch: Launch) -> None:
        self._cache = cache
        self._rank = launch.rank
        self._has_shared_cache = bool(launch.compilation_cache)
        self._seconds = min(_MOST_SECONDS, launch.initialize_seconds / _SHARE_OF_THE_DEADLINE)
        self._client = coordinator.client_for("the exchange of compiled code")
        self._run, self._run_began = cache.latest_run()

    def announce(self) -> None:
        """Hosts with the same latest run share a key, so a large slice makes no more keys to read."""
        if self._client is None:
            return
        claim = json.dumps([self._run_began, self._rank, self._run, self._has_shared_cache])
        self._client.key_value_set(f"{_RUNS}/{self._run}", claim, allow_overwrite=True)

    def complete(self) -> None:
        """Call it after a collective that every host began after `announce`."""
        if self._client is None:
            return
        claims = [json.loads(claim) for _, claim in self._client.key_value_dir_get(_RUNS)]
        # All hosts follow the donor's setting, because the spec may have been edited between their orders.
        began, donor, run, has_shared_cache = max(claims)
        if len(claims) < 2 or has_shared_cache:
            return
        folder = agree_on_a_secret_folder("compiled")
        # A host that gets too little only compiles. A peer that is lost is reported by its own agent.
        with suppress(jax.errors.JaxRuntimeError):
            if donor == self._rank:
                self._give(folder)
            elif run != self._run:
                self._take(folder)
                self._cache.note_run(run, began)
        with suppress(jax.errors.JaxRuntimeError):
            self._client.wait_at_barrier(f"{_RUNS}-exchanged", self._milliseconds(4))
            if donor == self._rank:
                self._client.key_value_delete(folder)

    def _give(self, folder: str) -> None:
        index: list[tuple[str, float, int]] = []
        room, deadline = _MOST_BYTES, time.monotonic() + self._seconds
        for used_at, key, size in self._cache.entries():
            if size <= room and time.monotonic() < deadline and (data := self._cache.get(key)):
                self._cache.touch(key, used_at)
                starts = range(0, len(data), _CHUNK_BYTES)
                for number, start in enumerate(starts):
                    chunk = data[start : start + _CHUNK_BYTES]
                    self._client.key_value_set_bytes(f"{folder}/{len(index)}-{number}", chunk)
                index.append((key, used_at, len(starts)))
                room -= size
        self._client.key_value_set_bytes(f"{folder}/index", json.dumps(index).encode())

    def _take(self, folder: str) -> None:
        index = json.loads(self._get(f"{folder}/index"))
        deadline = time.monotonic() + self._seconds
        for place, (key, used_at, chunks) in enumerate(index):
            if self._cache.touch(key, used_at):
                continue
            data = bytearray()
            for number in range(chunks):
                if time.monotonic() > deadline:
                    return
                data += self._get(f"{folder}/{place}-{number}")
            self._cache.put(key, bytes(data))
            self._cache.touch(key, used_at)

    def _get(self, key: str) -> bytes:
        return bytes(self._client.blocking_key_value_get_bytes(key, self._milliseconds(2)))

    def _milliseconds(self, turns: int) -> int:
        return int(1000 * turns * self._seconds)
