"""Saves the usage record soon after anything changes, and before the operator itself deletes anything.

Each save reads the record, counts, and writes it back with a precondition, so it can be lost or repeated.
"""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tpusystem.api import usage_record
from tpusystem.api.common import Json, Metadata
from tpusystem.api.run import TPURun
from tpusystem.api.system import TPUSystem
from tpusystem.api.usage_counting import count
from tpusystem.api.usage_record import CONFIG_MAP, REFRESH_SECONDS, UsageRecord
from tpusystem_operator.kube.cache import Cache
from tpusystem_operator.kube.client import MERGE, ApiError, Kube
from tpusystem_operator.kube.lease import Lease
from tpusystem_operator.kube.resources import CONFIG_MAPS
from tpusystem_operator.usage.compaction import compacted

log = logging.getLogger(__name__)

_TICK_SECONDS = 1
_PAUSE_SECONDS = 2
# Counting for one namespace gets at most a hundredth of the time, however large its record is.
_REST = 99
_RETRY_SECONDS = 60
_MOST_REMEMBERED = 10_000


@dataclass
class _Namespace:
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    deleted: list[tuple[TPUSystem | TPURun, float]] = field(default_factory=list)
    """The deleted systems and runs whose time is not saved yet, each with the time of its deletion."""
    saved: UsageRecord | None = None
    """The record as it was last saved, without its entries."""
    saved_state: object = None
    rest_until: float = 0
    retry_at: float = 0

    def has_saved(self, resource: TPUSystem | TPURun) -> bool:
        if isinstance(resource, TPUSystem):
            return resource.status.chip_time is None
        saved = self.saved or UsageRecord()
        is_open = any(one.run_uid == resource.metadata.uid for one in saved.open_attempts)
        ends = [one.end for one in resource.status.history or () if one.chips]
        return not is_open and all(end is not None and end <= saved.until for end in ends)


class UsageKeeper:
    def __init__(self, api: Kube, cache: Cache, lease: Lease, clock: Callable[[], float]) -> None:
        self._api = api
        self._cache = cache
        self._lease = lease
        self._clock = clock
        self._namespaces: dict[str, _Namespace] = defaultdict(_Namespace)

    async def keep_for_ever(self) -> None:
        while True:
            await self.save_what_is_due()
            await asyncio.sleep(_TICK_SECONDS)

    async def save_what_is_due(self) -> None:
        states = self._states()
        for name in states.keys() | self._namespaces.keys():
            namespace = self._namespaces[name]
            if self._is_due(namespace, states.get(name)):
                try:
                    async with namespace.turn:
                        await self._save_unless_refused(name, namespace)
                except ApiError as error:
                    log.warning(
                        "Saving the usage record will be repeated: %s", error, extra={"namespace": name}
                    )
            elif name not in states and not (namespace.deleted or namespace.turn.locked()):
                del self._namespaces[name]

    async def save_before_deleting(self, resources: Sequence[Metadata]) -> None:
        """All must be in one namespace. Raises `ApiError` if trying again may help."""
        if not resources:
            return
        name, uids = resources[0].namespace, {one.uid for one in resources}
        namespace = self._namespaces[name]
        async with namespace.turn:
            found = [one for some in self._resources_in(name) for one in some if one.metadata.uid in uids]
            if self._clock() >= namespace.retry_at and not all(map(namespace.has_saved, found)):
                await self._save_unless_refused(name, namespace)

    def note_deleted(self, resource: TPUSystem | TPURun) -> None:
        namespace = self._namespaces[resource.metadata.namespace]
        if len(namespace.deleted) < _MOST_REMEMBERED and not namespace.has_saved(resource):
            namespace.deleted.append((resource, self._clock()))

    def _states(self) -> dict[str, list[object]]:
        """Returns a value for each namespace in use. It changes whenever an attempt begins or ends."""
        states: dict[str, list[object]] = {key.namespace: [] for key in self._cache.runs}
        for key, system in self._cache.systems.items():
            metadata, chip_time = system.metadata, system.status.chip_time
            state = metadata.uid, metadata.deletion_timestamp, chip_time and chip_time.since
            states.setdefault(key.namespace, []).append((state, system.status.active_run))
        return states

    def _is_due(self, namespace: _Namespace, state: object) -> bool:
        now, saved = self._clock(), namespace.saved
        if now < namespace.retry_at:
            return False
        if namespace.deleted:
            return True
        is_held = saved and (saved.open_attempts or any(one.chips for one in saved.readings.values()))
        is_old = saved and is_held and now >= saved.until + REFRESH_SECONDS
        return (
            state is not None
            and now >= namespace.rest_until
            and (state != namespace.saved_state or bool(is_old))
        )

    def _resources_in(self, name: str) -> tuple[list[TPURun], list[TPUSystem]]:
        runs = [
            run for key, some in self._cache.runs.items() if key.namespace == name for run in some.values()
        ]
        return runs, [system for key, system in self._cache.systems.items() if key.namespace == name]

    async def _save_unless_refused(self, name: str, namespace: _Namespace) -> None:
        """A record that cannot be written must not keep systems and runs from being deleted."""
        try:
            await self._save(name, namespace)
            return
        except ApiError as error:
            if error.is_missing or "being terminated" in str(error):
                # The namespace is being deleted, and its record with it.
                namespace.deleted.clear()
            elif error.is_refusal:
                log.warning("Cannot save the usage record: %s", error, extra={"namespace": name})
            else:
                raise
        except Exception:
            # The namespace's users can write anything into the ConfigMap.
            log.exception("Cannot bring the usage record up to date.", extra={"namespace": name})
        namespace.retry_at = self._clock() + _RETRY_SECONDS

    async def _save(self, name: str, namespace: _Namespace) -> None:
        stored = await self._api.find(CONFIG_MAPS.path(name, CONFIG_MAP))
        started, now = time.thread_time(), self._clock()
        (runs, systems), state = self._resources_in(name), self._states().get(name)
        deleted = list(namespace.deleted)
        record = count(
            usage_record.read_record(stored),
            [*(one for one, _ in deleted if isinstance(one, TPURun)), *runs],
            [*(one for one, _ in deleted if isinstance(one, TPUSystem)), *systems],
            now,
            {one.metadata.uid: at for one, at in deleted},
        )
        data = usage_record.binary_data(compacted(record))
        rest = max(_PAUSE_SECONDS, (time.thread_time() - started) * _REST)
        if stored or record.entries or record.open_attempts or record.readings:
            await self._write(name, stored, data)
        del namespace.deleted[: len(deleted)]
        namespace.saved, namespace.saved_state = record.model_copy(update={"entries": ()}), state
        namespace.rest_until = now + min(rest, _RETRY_SECONDS)

    async def _write(self, name: str, stored: Json | None, data: dict[str, str]) -> None:
        self._lease.require()
        if stored:
            patch = {
                "metadata": {"resourceVersion": stored["metadata"]["resourceVersion"]},
                "binaryData": data,
            }
            await self._api.call("PATCH", CONFIG_MAPS.path(name, CONFIG_MAP), patch, content_type=MERGE)
        else:
            metadata = {"name": CONFIG_MAP, "namespace": name}
            config_map = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "binaryData": data}
            await self._api.call("POST", CONFIG_MAPS.path(name), config_map)
