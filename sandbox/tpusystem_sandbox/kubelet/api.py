"""The operator's API client as a kubelet needs it: it waits for as long as the server is away."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import datetime, timezone
from http import HTTPStatus
from typing import Any

from tpusystem.api.common import Json
from tpusystem_operator.kube.client import MERGE, ApiError, Kube
from tpusystem_operator.kube.connection import Connection
from tpusystem_operator.kube.list_watch import list_and_watch
from tpusystem_sandbox.folder import SandboxFolder
from tpusystem_sandbox.pki import ADMIN

RETRY_SECONDS = 0.2
REQUESTS_IN_FLIGHT = 32

log = logging.getLogger(__name__)


def now() -> str:
    return datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def path_of(plural: str, metadata: Json) -> str:
    return f"namespaces/{metadata['namespace']}/{plural}/{metadata['name']}"


class Api(Kube):
    """A path that does not begin with a slash is relative to /api/v1."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._in_flight = asyncio.Semaphore(REQUESTS_IN_FLIGHT)

    async def call(self, method: str, path: str, body: Any = None, **options: Any) -> Json:
        while True:
            try:
                async with self._in_flight:
                    return await super().call(method, _absolute(path), body, **options)
            except ApiError as error:
                if error.changed_nothing and error.status != HTTPStatus.TOO_MANY_REQUESTS:
                    raise
                log.debug("%s %s will be tried again: %s", method, path, error)
            await asyncio.sleep(RETRY_SECONDS)

    async def get(self, path: str, **query: str) -> Json:
        return await self.call("GET", path, query=query)

    async def create(self, path: str, body: Json) -> Json:
        return await self.call("POST", path, body)

    async def patch(self, path: str, body: Json) -> None:
        """A strategic merge, which does nothing if the object has gone."""
        try:
            await self.call("PATCH", path, body, content_type=MERGE)
        except ApiError as error:
            if not (error.is_missing or error.is_conflict):
                raise

    async def delete(self, path: str, uid: str | None = None, grace_seconds: int | None = 0) -> Json | None:
        return await super().delete(path, uid, grace_seconds)

    async def warn(self, kind: str, metadata: Json, reason: str, message: str) -> None:
        event = {
            "metadata": {"generateName": f"{metadata['name'][:50].rstrip('.-')}-"},
            "involvedObject": {"kind": kind, **{key: metadata[key] for key in ("namespace", "name", "uid")}},
            "source": {"component": "kubelet"},
            "type": "Warning",
            "reason": reason,
            "message": message,
            "count": 1,
            "firstTimestamp": now(),
            "lastTimestamp": now(),
        }
        try:
            await self.create(f"namespaces/{metadata['namespace']}/events", event)
        except ApiError as error:
            log.warning("Dropped the event %r: %s", message, error)

    async def watch(
        self, path: str, changed: Callable[[Json], None], gone: Callable[[Json], None], **query: str
    ) -> None:
        """Reports every object and then every change, for ever. `query` may hold the two selectors."""
        await list_and_watch(
            self,
            _absolute(path),
            _Callbacks(changed, gone),
            selector=query.get("labelSelector", ""),
            fields=query.get("fieldSelector", ""),
            retry_seconds=RETRY_SECONDS,
            # Only a listing shows whether the server came back with an older etcd.
            resume=False,
        )


async def request_token(api: Api, metadata: Json, account: str, projection: Json) -> str:
    """Returns a token that is bound to the pod, for a volume's `serviceAccountToken`."""
    spec = {
        "audiences": [projection["audience"]] if projection.get("audience") else [],
        "expirationSeconds": projection["expirationSeconds"],
        "boundObjectRef": {"kind": "Pod", "name": metadata["name"], "uid": metadata["uid"]},
    }
    path = path_of("serviceaccounts", metadata | {"name": account})
    return str((await api.create(f"{path}/token", {"spec": spec}))["status"]["token"])


@asynccontextmanager
async def connect_as_admin(folder: SandboxFolder) -> AsyncIterator[Api]:
    authority, certificate, key = (folder.pki / name for name in ("ca.crt", f"{ADMIN}.crt", f"{ADMIN}.key"))
    connection = Connection.with_certificate(
        folder.network.api_url, authority, certificate, key, user_agent="tpusystem-sandbox"
    )
    async with connection.client:
        yield Api(connection)


def _absolute(path: str) -> str:
    return path if path.startswith("/") else f"/api/v1/{path}"


@dataclass
class _Callbacks:
    changed: Callable[[Json], None]
    gone: Callable[[Json], None]
    _known: dict[str, Json] = field(default_factory=dict)

    async def replace(self, pages: AsyncIterator[list[Json]]) -> None:
        listed = {item["metadata"]["uid"]: item async for page in pages for item in page}
        previous, self._known = self._known, listed
        # Deletions come first, because a new object may have taken a deleted one's name.
        for uid in previous.keys() - listed.keys():
            self.gone(previous[uid])
        for item in listed.values():
            self.changed(item)

    def note(self, raw: Json, deleted: bool) -> None:
        if deleted:
            self._known.pop(raw["metadata"]["uid"], None)
            self.gone(raw)
        else:
            self._known[raw["metadata"]["uid"]] = raw
            self.changed(raw)
