"""The chunks of code that this pod has fetched."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable, Sequence
from pathlib import Path

from tpusystem.model import archive
from tpusystem.model.commands import relative_path
from tpusystem_agent.local_cache.removal import remove

_PARALLEL_FETCHES = 4


Fetch = Callable[[str], Awaitable[bytes]]
"""Downloads the chunk that has this digest."""


class ChunkCache:
    def __init__(self, folder: Path, fetch: Fetch, most_bytes: int) -> None:
        self._folder = folder
        self._fetch = fetch
        self._most_bytes = most_bytes

    async def obtain(self, digests: Sequence[str]) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        # All hosts ask in the same order, so that the operator reads each chunk once.
        remaining = iter(dict.fromkeys(digests))
        fetchers = [asyncio.ensure_future(self._obtain(remaining)) for _ in digests[:_PARALLEL_FETCHES]]
        try:
            await asyncio.gather(*fetchers)
        finally:
            for fetcher in fetchers:
                fetcher.cancel()

    def read(self, digest: str) -> bytes:
        return (self._folder / digest).read_bytes()

    def prune(self, in_use: Iterable[str]) -> None:
        """Keeps those in use, and as many of the most recently needed others as fit."""
        room, spared = self._most_bytes, set(in_use)
        others = [(path.stat(), path) for path in self._folder.iterdir() if path.name not in spared]
        for status, path in sorted(others, key=lambda other: -other[0].st_mtime):
            if (room := room - max(status.st_size, status.st_blksize)) < 0:
                remove(path)

    async def _obtain(self, digests: Iterable[str]) -> None:
        for digest in digests:
            path = self._folder / relative_path(digest)
            if path.exists() and archive.digest_of(path.read_bytes()) == digest:
                os.utime(path)
            else:
                path.write_bytes(await self._fetch(digest))
