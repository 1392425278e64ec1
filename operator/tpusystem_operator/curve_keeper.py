"""Keeps each run's curves in a ConfigMap that it owns, so they outlast its pods and stay out of status."""

import asyncio
import logging

from tpusystem.api import common
from tpusystem.api import run as run_api
from tpusystem.api.common import Json
from tpusystem.api.run import TPURun
from tpusystem.model import curves
from tpusystem.model.curves import PackedCurves
from tpusystem_operator.facts import Owner, key_of
from tpusystem_operator.kube.cache import Cache
from tpusystem_operator.kube.client import MERGE, ApiError, Kube
from tpusystem_operator.kube.lease import Lease
from tpusystem_operator.kube.resources import CONFIG_MAPS

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 1
_MOST_ATTEMPTS = 50
_ATTEMPTS_IN_FULL = 8


class CurveKeeper:
    def __init__(self, api: Kube, cache: Cache, lease: Lease) -> None:
        self._api = api
        self._cache = cache
        self._lease = lease
        self._unwritten: dict[tuple[str, int], tuple[TPURun, str]] = {}
        self._has_work = asyncio.Event()

    def note(self, owner: Owner, packed: PackedCurves) -> None:
        """A system's agents speak only for its own runs."""
        system = self._cache.live_system(owner)
        run = self._cache.runs.get(key_of(system), {}).get(packed.uid) if system else None
        if run and 0 < packed.attempt <= run.status.attempt:
            self._unwritten[packed.uid, packed.attempt] = run, packed.data
            self._has_work.set()

    async def keep_for_ever(self) -> None:
        while True:
            await self._has_work.wait()
            await self.write_all()
            await asyncio.sleep(_PAUSE_SECONDS)

    async def write_all(self) -> None:
        self._has_work.clear()
        for key in list(self._unwritten):
            run, data = entry = self._unwritten.pop(key)
            try:
                await self._write(run, key[1], data)
            except ApiError as error:
                log.warning("Could not keep the curves of %s: %s", run.metadata.name, error)
                if not error.is_refusal and not error.is_missing:
                    self._unwritten.setdefault(key, entry)
                    self._has_work.set()

    async def _write(self, run: TPURun, attempt: int, data: str) -> None:
        namespace, name = run.metadata.namespace, curves.config_map_of(run.metadata.name, run.metadata.uid)
        entries: dict[str, str | None] = {curves.key_of(attempt): data}
        stored = await self._api.find(CONFIG_MAPS.path(namespace, name))
        if stored is None:
            self._lease.require()
            await self._api.call("POST", CONFIG_MAPS.path(namespace), _config_map(run, name, entries))
            return
        if attempt not in (earlier := curves.attempts_in(stored.get("data", {}))):
            entries |= await asyncio.to_thread(_making_room, earlier)
        self._lease.require()
        await self._api.call(
            "PATCH", CONFIG_MAPS.path(namespace, name), {"data": entries}, content_type=MERGE
        )


def _making_room(earlier: dict[int, str]) -> dict[str, str | None]:
    """However many attempts there are, they take the room of a few."""
    if len(earlier) < _ATTEMPTS_IN_FULL:
        return {}
    kept = list(earlier)[1 - _MOST_ATTEMPTS :]
    most = curves.MOST_POINTS * _ATTEMPTS_IN_FULL // (len(kept) + 1)
    return {
        curves.key_of(attempt): curves.pack(curves.unpack(packed), most) if attempt in kept else None
        for attempt, packed in earlier.items()
    }


def _config_map(run: TPURun, name: str, entries: dict[str, str | None]) -> Json:
    owner = {"apiVersion": common.API_VERSION, "kind": run_api.KIND, **run.reference.to_resource()}
    metadata = {"name": name, "namespace": run.metadata.namespace, "ownerReferences": [owner]}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": entries}
