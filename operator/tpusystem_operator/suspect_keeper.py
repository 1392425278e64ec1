"""Files the systems' incidents in TPUSuspects, applies the owner's verdicts, and deletes what has expired.

An incident stays in its system's status until it is filed, so the operator may die at any point.
"""

import asyncio
import contextlib
import hmac
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from tpusystem.api.common import API_VERSION
from tpusystem.api.suspect import (
    KIND,
    Evidence,
    Hardware,
    HardwareKind,
    Incident,
    SuspectSpec,
    TPUSuspect,
    UnfiledIncident,
    record_name,
)
from tpusystem.api.system import TPUSystem
from tpusystem_operator.hardware import records, suspicions
from tpusystem_operator.kube.cache import Cache
from tpusystem_operator.kube.client import ApiError
from tpusystem_operator.kube.resources import SUSPECTS
from tpusystem_operator.kube.writer import ApiWriter

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 0.2
_RETRY_SECONDS = 10
_EXPIRY_SECONDS = 600

_Key = tuple[HardwareKind, str]


@dataclass
class _News:
    added: dict[str, Evidence] = field(default_factory=dict)
    withdrawn: set[str] = field(default_factory=set)


class SuspectKeeper:
    def __init__(self, cache: Cache, writer: ApiWriter, secret: bytes, clock: Callable[[], float]) -> None:
        """`secret` keeps the teams' names from being guessed from the records."""
        self._cache = cache
        self._writer = writer
        self._secret = secret
        self._clock = clock
        self._news: dict[_Key, _News] = defaultdict(_News)
        self._woken = asyncio.Event()
        cache.on_system, cache.on_suspect = self._note, self._woken.set

    async def keep_for_ever(self) -> None:
        while True:
            self._woken.clear()
            is_done = await self.keep()
            await asyncio.sleep(_PAUSE_SECONDS if is_done else _RETRY_SECONDS)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._woken.wait(), _EXPIRY_SECONDS if is_done else 0)

    async def keep(self) -> bool:
        """Returns whether all was written."""
        if not (self._news or self._cache.suspects):
            return True
        present = suspicions.present_in([node for node in self._cache.nodes.values() if node.chips])
        known = {(one.spec.kind, one.spec.id) for one in self._cache.suspects.values()}
        is_done = True
        for key in self._news.keys() - known:
            is_done &= await self._try(self._create(key))
        for record in list(self._cache.suspects.values()):
            is_done &= await self._try(self._revise(record, present.get((record.spec.kind, record.spec.id))))
        return is_done

    def _note(self, system: TPUSystem) -> None:
        """The system may be deleted before its incidents are filed, so they are copied."""
        for incident in system.status.unfiled_incidents or ():
            for hardware in incident.hardware:
                if self._cache.suspicions.has_filed(incident.id, hardware) and not incident.withdrawn:
                    continue
                news = self._news[hardware.kind, hardware.id]
                if incident.withdrawn:
                    news.withdrawn.add(incident.id)
                else:
                    news.added[incident.id] = self._evidence(incident, hardware, system.metadata.namespace)
                self._woken.set()

    def _evidence(self, incident: UnfiledIncident, hardware: Hardware, namespace: str) -> Evidence:
        team = hmac.new(self._secret, f"{hardware.id}/{namespace}".encode(), "sha256").hexdigest()[:6]
        fields = incident.model_dump(include=set(Incident.model_fields))
        return Evidence(**fields, location=hardware.location, team=team)

    async def _create(self, key: _Key) -> None:
        news = self._news[key]
        fresh = (one for one in news.added.values() if self._clock() - one.time < records.KEPT_SECONDS)
        if all(one.id in news.withdrawn for one in fresh):
            del self._news[key]
            return
        spec = SuspectSpec(kind=key[0], id=key[1]).to_resource()
        metadata = {"name": record_name(*key)}
        await self._writer.create(
            SUSPECTS, {"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "spec": spec}
        )

    async def _revise(self, record: TPUSuspect, present: Hardware | None) -> None:
        key = record.spec.kind, record.spec.id
        news, location = self._news.pop(key, _News()), present.location if present else None
        status = records.revised(
            record, list(news.added.values()), news.withdrawn, location, round(self._clock(), 3)
        )
        try:
            if status is None:
                await self._writer.delete_unchanged(SUSPECTS, record.metadata)
            elif status != record.status:
                await self._writer.write_status(SUSPECTS, record.metadata, status)
        except ApiError:
            if news != _News():
                self._news[key].added |= news.added
                self._news[key].withdrawn |= news.withdrawn
            raise

    async def _try(self, write: Awaitable[None]) -> bool:
        try:
            await write
        except ApiError as error:
            log.warning("Cannot write a TPUSuspect: %s", error)
            return False
        return True
