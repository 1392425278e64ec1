"""Elects one of the operator's replicas through a Lease."""

import asyncio
import contextlib
import logging
import time
from datetime import datetime, timezone

from tpusystem.api.common import Json
from tpusystem.model.labels import LEADER_ENDPOINT, LEADER_VERSION
from tpusystem.version import VERSION
from tpusystem_operator.kube.client import ApiError, Kube
from tpusystem_operator.kube.resources import LEASES

log = logging.getLogger(__name__)

DURATION_SECONDS = 15

_RENEW_SECONDS = 3
_LOOK_SECONDS = 0.5
# The leader stops acting this long before anybody else may begin.
_MARGIN_SECONDS = 5


class LeaseLost(Exception):
    """Another replica leads now."""


class Lease:
    def __init__(self, api: Kube, namespace: str, name: str, identity: str, endpoint: str) -> None:
        self._api = api
        self._namespace = namespace
        self._name = name
        self._identity = identity
        self._endpoint = endpoint
        self._path = LEASES.path(namespace, name)
        self._seen: Json | None = None
        self._seen_at = 0.0
        self._held_until = 0.0
        self.leader: str | None = None
        """The other replica's endpoint, while it leads."""
        self.has_led = False
        self.held_since = 0.0

    @property
    def is_held(self) -> bool:
        return time.clock_gettime(time.CLOCK_BOOTTIME) < self._held_until

    def require(self) -> None:
        """Call it before every pass and write, so that a leader that was paused does nothing on waking."""
        if not self.is_held:
            raise ApiError(0, "the Lease has not been renewed")

    async def acquire(self) -> None:
        while not self.is_held:
            try:
                await self._try()
            except ApiError as error:
                log.warning("Cannot take the Lease: %s", error)
            await asyncio.sleep(0 if self.is_held else _LOOK_SECONDS)
        self.has_led = True
        log.info("Leading.")

    async def keep(self) -> None:
        """Raises `LeaseLost`. While the API server is down, the leader keeps its role and waits."""
        while True:
            await asyncio.sleep(_RENEW_SECONDS if self.is_held else _LOOK_SECONDS)
            try:
                await self._try()
            except ApiError as error:
                log.warning("Cannot renew the Lease: %s", error)

    async def release(self) -> None:
        held, self._held_until = self.is_held, 0
        if held and self._seen:
            with contextlib.suppress(ApiError):
                await self._api.call("PUT", self._path, self._seen | {"spec": {}}, seconds=2)

    async def _try(self) -> None:
        started = time.clock_gettime(time.CLOCK_BOOTTIME)
        current = await self._api.find(self._path, seconds=_RENEW_SECONDS)
        if current != self._seen:
            # Our own clock times the holder's silence, since its clock may differ from ours.
            self._seen, self._seen_at = current, time.monotonic()
        holder = current["spec"].get("holderIdentity") if current else None
        if self.has_led and current and holder != self._identity:
            self._held_until = 0
            raise LeaseLost
        if current and holder not in (None, "", self._identity):
            self.leader = current["metadata"].get("annotations", {}).get(LEADER_ENDPOINT)
            if time.monotonic() < self._seen_at + DURATION_SECONDS:
                return
        self.leader = None
        self._seen = await self._write(current)
        if not self.is_held:
            self.held_since = time.time()
        self._held_until = started + DURATION_SECONDS - _MARGIN_SECONDS

    async def _write(self, current: Json | None) -> Json:
        annotations = {LEADER_ENDPOINT: self._endpoint, LEADER_VERSION: VERSION}
        metadata = {"name": self._name, "annotations": annotations}
        spec = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": DURATION_SECONDS,
            "renewTime": datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        }
        if current is None:
            return await self._api.call(
                "POST", LEASES.path(self._namespace), {"metadata": metadata, "spec": spec}
            )
        body = current | {"metadata": current["metadata"] | metadata, "spec": spec}
        return await self._api.call("PUT", self._path, body, seconds=_RENEW_SECONDS)
