"""Fills the cache, and audits it against the API server.

kopf does not say when its first listing is over or what was deleted while its watch was down, and any watch
can stop delivering events without an error. One listing of names and versions settles all three.
"""

import asyncio
import contextlib
import itertools
import logging
import time
from collections.abc import AsyncIterator, Sequence
from http import HTTPStatus
from typing import Any

import kopf

from tpusystem.api.common import Json
from tpusystem.model import labels
from tpusystem_operator.kube.cache import Cache, VersionIndex
from tpusystem_operator.kube.client import FIELD_MANAGER, ApiError, Kube
from tpusystem_operator.kube.list_watch import list_and_watch
from tpusystem_operator.kube.resources import (
    NETWORK_POLICIES,
    NODES,
    PODS,
    RUNS,
    RUNS_CLAIMS,
    SLICES,
    SUSPECTS,
    SYSTEMS,
    ApiResource,
)

log = logging.getLogger(__name__)

_AUDIT_SECONDS = 60
_AUDITED_EVERY_TIME = 500
_AUDIT_SECONDS_PER_OBJECT = 0.1
_STALL_SECONDS = 2
_AUDITS_UNTIL_STALLED = 3
_THROUGH_KOPF = (SYSTEMS, RUNS)
# The operator works without these kinds. Slices that it may not read could still exist, so it waits.
_ABSENT_ON = {SLICES: (HTTPStatus.NOT_FOUND,), SUSPECTS: (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN)}


class HistoryRewound(Exception):
    """The API server holds an older version of an object than it once gave us, as after an etcd restore."""


class _CacheStore:
    """The part of the cache that one watch fills: one kind, in one namespace or in all."""

    def __init__(self, cache: Cache, resource: ApiResource, namespace: str) -> None:
        self._cache = cache
        self.resource = resource
        self.namespace = namespace
        self.listed = asyncio.Event()

    async def replace(self, pages: AsyncIterator[list[Json]]) -> None:
        unseen = self._cache.version_indexes[self.resource].uids_in(self.namespace)
        async for page in pages:
            for raw in page:
                unseen.discard(raw["metadata"]["uid"])
                self._cache.put(self.resource, raw)
            # Otherwise these objects would stay in memory while the next page is read.
            page.clear()
        for uid in unseen:
            self._cache.remove(self.resource, uid)
        self.listed.set()

    def note(self, raw: Json, deleted: bool) -> None:
        self._cache.note(self.resource, raw, deleted)


class Watches:
    def __init__(
        self, api: Kube, cache: Cache, namespaces: Sequence[str], with_policies: bool = True
    ) -> None:
        self._api = api
        self._cache = cache
        self._namespaces = namespaces
        self._watched_directly = [PODS, NODES, RUNS_CLAIMS, SUSPECTS]
        self._watched_directly += [NETWORK_POLICIES] * with_policies + [SLICES] * cache.forms_slices
        self._relisted = asyncio.Event()
        self._stores = [
            _CacheStore(cache, kind, scope) for kind in self._watched_directly for scope in self._scopes(kind)
        ]
        self._failed_audits = 0
        self._audited_at = dict.fromkeys(self._watched_directly, time.monotonic())
        self.caught_up = asyncio.Event()

    @property
    def are_stalled(self) -> bool:
        return self._failed_audits >= _AUDITS_UNTIL_STALLED

    async def watch_pods_and_nodes(self) -> None:
        """Also watches the smaller kinds. Any pod counts: ours can lose labels, and others hold chips."""
        watches = (
            list_and_watch(
                self._api,
                one.resource.path(one.namespace),
                one,
                fields=one.resource.field_selector,
                empty_on=_ABSENT_ON.get(one.resource, ()),
            )
            for one in self._stores
        )
        await asyncio.gather(*watches)

    async def watch_our_resources(self) -> None:
        await self._await_crds()
        registry = kopf.OperatorRegistry()
        for resource in _THROUGH_KOPF:
            group, _, version = resource.api_version.rpartition("/")
            kopf.on.event(
                group, version, resource.plural, id=resource.plural, registry=registry, param=resource
            )(self._on_event)

        @kopf.on.login(registry=registry)
        async def login(**_: Any) -> kopf.AiohttpSession:
            connection = self._api.connection
            await connection.renew()
            return kopf.AiohttpSession(server=connection.server, aiohttp_session=connection.new_session())

        # kopf's own choice would look the user up, and a container's user often has no name.
        identity: Any = FIELD_MANAGER
        await kopf.operator(
            registry=registry,
            settings=_settings(),
            standalone=True,
            identity=identity,
            clusterwide=not self._namespaces,
            namespaces=self._namespaces,
        )

    async def audit_for_ever(self) -> None:
        for store in self._stores:
            await store.listed.wait()
        while True:
            self._relisted.clear()
            try:
                agrees = await self.audit()
            except ApiError as error:
                log.warning("Cannot audit the watches: %s", error)
                await asyncio.sleep(1)
                continue
            if agrees:
                self.caught_up.set()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._relisted.wait(), _AUDIT_SECONDS)
            elif self.caught_up.is_set():
                log.warning("The watches are behind the API server.")
                await asyncio.sleep(_AUDIT_SECONDS / 4)

    async def audit(self) -> bool:
        """Whether the cache holds all that the API server held a moment ago. Raises `HistoryRewound`."""
        # At the start, pods and nodes have only just been listed.
        kinds = [
            *_THROUGH_KOPF,
            *filter(self._is_due, self._watched_directly if self.caught_up.is_set() else ()),
        ]
        agrees = all(await asyncio.gather(*map(self._audit_if_served, kinds)))
        if agrees:
            self._audited_at |= dict.fromkeys(kinds, time.monotonic())
        self._failed_audits = 0 if agrees else self._failed_audits + self.caught_up.is_set()
        return agrees

    def _is_due(self, resource: ApiResource) -> bool:
        """Large kinds are audited less often, because listing thousands each minute costs too much."""
        extra = len(self._cache.version_indexes[resource].seen) - _AUDITED_EVERY_TIME
        return time.monotonic() - self._audited_at[resource] >= extra * _AUDIT_SECONDS_PER_OBJECT

    def _scopes(self, resource: ApiResource) -> Sequence[str]:
        return self._namespaces if resource.namespaced and self._namespaces else [""]

    async def _on_event(self, event: kopf.RawEvent, param: Any = None, **_: Any) -> None:
        raw: Any = event["object"]
        self._cache.note(param, raw, deleted=event["type"] == "DELETED")
        if event["type"] is None and self.caught_up.is_set():
            self._relisted.set()

    async def _audit_if_served(self, resource: ApiResource) -> bool:
        try:
            return await self._audit(resource)
        except ApiError as error:
            if error.status in _ABSENT_ON.get(resource, ()):
                return True
            raise

    async def _audit(self, resource: ApiResource) -> bool:
        versions = self._cache.version_indexes[resource]
        known, deleted_before = dict(versions.seen), set(versions.deleted)
        listed = {}
        selector = labels.SYSTEM if resource is PODS else ""
        for namespace in self._scopes(resource):
            async for page in self._api.pages(
                resource.path(namespace),
                metadata_only=True,
                selector=selector,
                fields=resource.field_selector,
            ):
                items = (item["metadata"] for item in page["items"] or ())
                listed.update({item["uid"]: int(item["resourceVersion"]) for item in items})
        if any(listed.get(uid, seen.version) < seen.version for uid, seen in known.items()):
            raise HistoryRewound
        versions.deleted -= deleted_before
        for uid in known.keys() - listed.keys() if resource in _THROUGH_KOPF else ():
            self._cache.remove(resource, uid)
        return await _catches_up(versions, listed)

    async def _await_crds(self) -> None:
        """kopf looks for the CRDs only once, and Helm may have created them a moment ago."""
        namespace = next(iter(self._namespaces), None)
        while True:
            try:
                served = await self._api.call("GET", f"/apis/{SYSTEMS.api_version}")
                if {SYSTEMS.plural, RUNS.plural} <= {entry["name"] for entry in served["resources"]}:
                    await self._api.call("GET", SYSTEMS.path(namespace), query={"limit": "1"})
                    return
            except ApiError as error:
                log.warning("Waiting for the CRDs and the right to read them: %s", error)
            await asyncio.sleep(1)


async def _catches_up(versions: VersionIndex, wanted: dict[str, int]) -> bool:
    clock = asyncio.get_running_loop().time
    deadline = clock() + _STALL_SECONDS
    while clock() < deadline:
        behind = {
            uid: version
            for uid, version in wanted.items()
            if uid not in versions.deleted and versions.version_of(uid) < version
        }
        if not behind:
            return True
        if len(behind) < len(wanted):
            deadline = clock() + _STALL_SECONDS
        wanted = behind
        await asyncio.sleep(0.05)
    return False


class _NoDiffs(kopf.DiffBaseStorage):
    """kopf would copy every object twice, to compare versions for handlers that we do not have."""

    def build(self, **_: Any) -> Any:
        return None

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        return None


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True
    settings.persistence.diffbase_storage = _NoDiffs()
    settings.posting.enabled = False
    settings.watching.chunk_size = 250
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 330
    settings.watching.connect_timeout = 10
    settings.queueing.idle_timeout = 0.5
    settings.networking.error_backoffs = itertools.repeat(1)
    return settings
