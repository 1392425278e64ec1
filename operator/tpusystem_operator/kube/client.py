"""The API server as plain JSON. Typed models would cost a millisecond an object."""

import json
import os
import ssl
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import lru_cache
from http import HTTPStatus
from pathlib import Path
from typing import Any

import aiohttp
from yarl import URL

from tpusystem.api import common, run, system

Json = dict[str, Any]

FIELD_MANAGER = "tpusystem-operator"
MERGE = "application/strategic-merge-patch+json"

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_PAGE = 500
_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"


@dataclass(frozen=True)
class Resource:
    api_version: str
    plural: str
    namespaced: bool = True

    def path(self, namespace: str | None = None, name: str | None = None) -> str:
        root = "apis" if "/" in self.api_version else "api"
        scope = f"namespaces/{namespace}" if namespace and self.namespaced else None
        return "/" + "/".join(filter(None, [root, self.api_version, scope, self.plural, name]))


SYSTEMS = Resource(common.API_VERSION, system.PLURAL)
RUNS = Resource(common.API_VERSION, run.PLURAL)
PODS = Resource("v1", "pods")
NODES = Resource("v1", "nodes", namespaced=False)
CONFIG_MAPS = Resource("v1", "configmaps")
SECRETS = Resource("v1", "secrets")
EVENTS = Resource("v1", "events")
LEASES = Resource("coordination.k8s.io/v1", "leases")
TOKEN_REVIEWS = Resource("authentication.k8s.io/v1", "tokenreviews", namespaced=False)


class ApiError(Exception):
    """`status` is 0 when no answer came, in which case a write may or may not have happened."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_conflict(self) -> bool:
        return self.status == HTTPStatus.CONFLICT

    @property
    def is_missing(self) -> bool:
        return self.status == HTTPStatus.NOT_FOUND


@lru_cache(maxsize=1)
def _token(_minute: int) -> str:
    """The kubelet renews the file long before the token in it expires."""
    return (_ACCOUNT / "token").read_text().strip()


async def _sign(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    request.headers["Authorization"] = f"Bearer {_token(int(time.monotonic() / 60))}"
    return await send(request)


def server() -> str:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"])
    return str(URL.build(scheme="https", host=host, port=port))


def new_session() -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(limit=0, ssl=ssl.create_default_context(cafile=_ACCOUNT / "ca.crt"))
    # Compressing large lists costs both ends more time than it saves inside a cluster.
    headers = {"User-Agent": FIELD_MANAGER, "Accept-Encoding": "identity"}
    return aiohttp.ClientSession(connector=connector, middlewares=[_sign], headers=headers)


class Kube:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session
        self._server = server()

    async def call(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        content_type: str = "application/json",
        accept: str = "application/json",
        seconds: float = 60,
        **query: str,
    ) -> Json:
        try:
            async with self._session.request(
                method,
                self._server + path,
                data=None if body is None else json.dumps(body),
                params=query,
                headers={"Content-Type": content_type, "Accept": accept},
                timeout=aiohttp.ClientTimeout(total=seconds),
            ) as response:
                await _raise_for_status(response)
                return dict(json.loads(await response.read()))
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ApiError(0, f"the API server did not answer: {error!r}") from error

    async def apply(self, path: str, body: Json) -> Json:
        kind = "application/apply-patch+yaml"
        return await self.call(
            "PATCH", path, body, content_type=kind, fieldManager=FIELD_MANAGER, force="true"
        )

    async def delete(self, path: str, uid: str | None = None) -> Json | None:
        """None if the object, or the one with this UID, was already gone."""
        try:
            return await self.call("DELETE", path, {"preconditions": {"uid": uid}})
        except ApiError as error:
            if error.is_missing or error.is_conflict:
                return None
            raise

    async def write_status(self, resource: Resource, metadata: common.Metadata, status: common.Model) -> Json:
        """Fails with a conflict unless the resource is still exactly as it was read."""
        patch = [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": metadata.resource_version},
            {"op": "add", "path": "/status", "value": status.to_resource()},
        ]
        path = f"{resource.path(metadata.namespace, metadata.name)}/status"
        return await self.call("PATCH", path, patch, content_type="application/json-patch+json")

    async def pages(self, path: str, metadata_only: bool = False, **query: str) -> AsyncIterator[Json]:
        accept = _METADATA_ONLY if metadata_only else "application/json"
        query["limit"] = str(_PAGE)
        while True:
            page = await self.call("GET", path, accept=accept, **query)  # type: ignore[arg-type]
            yield page
            if not page["metadata"].get("continue"):
                return
            query["continue"] = page["metadata"]["continue"]

    async def watch(self, path: str, version: str, seconds: int, **query: str) -> AsyncIterator[Json]:
        query.update(
            watch="true", resourceVersion=version, timeoutSeconds=str(seconds), allowWatchBookmarks="true"
        )
        timeout = aiohttp.ClientTimeout(total=seconds + 10)
        try:
            async with self._session.get(
                self._server + path, params=query, timeout=timeout, read_bufsize=2**21
            ) as response:
                await _raise_for_status(response)
                async for line in response.content:
                    event = json.loads(line)
                    if event["type"] == "ERROR":
                        raise ApiError(event["object"]["code"], event["object"]["message"])
                    yield event
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ApiError(0, f"the watch broke: {error!r}") from error


async def _raise_for_status(response: aiohttp.ClientResponse) -> None:
    if not response.ok:
        is_status = response.content_type == "application/json"
        raise ApiError(
            response.status, (await response.json())["message"] if is_status else await response.text()
        )
