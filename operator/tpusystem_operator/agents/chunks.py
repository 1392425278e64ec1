"""Reads the chunks of uploaded code for the agents, once for all of a system's hosts."""

import asyncio
import base64
from collections import OrderedDict

from tpusystem.model import archive, labels
from tpusystem_operator.facts import Key
from tpusystem_operator.kube.client import Kube
from tpusystem_operator.kube.resources import CONFIG_MAPS

_CACHED_CHUNKS = 48


class ChunkReader:
    def __init__(self, api: Kube) -> None:
        self._api = api
        self._cache: OrderedDict[tuple[Key, str], asyncio.Task[bytes | None]] = OrderedDict()

    async def read(self, key: Key, digest: str) -> bytes | None:
        """Raises `ApiError`."""
        if (key, digest) not in self._cache:
            self._cache[key, digest] = asyncio.create_task(self._fetch(key, digest))
        self._cache.move_to_end((key, digest))
        task = self._cache[key, digest]
        if len(self._cache) > _CACHED_CHUNKS:
            self._cache.popitem(last=False)
        try:
            return await asyncio.shield(task)
        finally:
            if task.done() and (task.exception() or task.result() is None):
                self._cache.pop((key, digest), None)

    async def _fetch(self, key: Key, digest: str) -> bytes | None:
        found = await self._api.find(CONFIG_MAPS.path(key.namespace, labels.chunk_name(key.name, digest)))
        if found is None:
            return None
        # The caller must know the content's hash, so a run cannot use us to read other ConfigMaps.
        chunk = base64.b64decode(found.get("binaryData", {}).get(archive.CHUNK_KEY, ""))
        return chunk if archive.digest_of(chunk) == digest else None
