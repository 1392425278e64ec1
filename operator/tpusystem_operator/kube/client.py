"""The API server as plain JSON. Typed models would cost a millisecond an object."""

import contextlib
import json
from collections.abc import AsyncIterator, Mapping
from http import HTTPStatus
from typing import Any

import aiohttp

from tpusystem.api import common
from tpusystem.api.common import Json
from tpusystem_operator.kube.connection import USER_AGENT, Connection
from tpusystem_operator.kube.resources import ApiResource

FIELD_MANAGER = USER_AGENT
JSON = "application/json"
MERGE = "application/strategic-merge-patch+json"

_PAGE = 500
_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"


class ApiError(Exception):
    """`status` is 0 when no answer came."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_conflict(self) -> bool:
        return self.status == HTTPStatus.CONFLICT

    @property
    def is_missing(self) -> bool:
        return self.status == HTTPStatus.NOT_FOUND

    @property
    def is_forbidden(self) -> bool:
        return self.status == HTTPStatus.FORBIDDEN

    @property
    def is_invalid(self) -> bool:
        return self.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)

    @property
    def is_refusal(self) -> bool:
        """Only this request is at fault. A failing webhook and etcd's size limit both give a 500."""
        return self.is_invalid or self.status in (
            HTTPStatus.FORBIDDEN,
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
            HTTPStatus.INTERNAL_SERVER_ERROR,
        )

    @property
    def changed_nothing(self) -> bool:
        """After any other error, the write may have happened."""
        return HTTPStatus.BAD_REQUEST <= self.status < HTTPStatus.INTERNAL_SERVER_ERROR


class Kube:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    async def call(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        content_type: str = JSON,
        accept: str = JSON,
        seconds: float = 60,
        query: Mapping[str, str] | None = None,
    ) -> Json:
        headers = {"Content-Type": content_type, "Accept": accept}
        async with self.request(method, path, body, headers, seconds, query) as response:
            return dict(json.loads(await response.read()))

    async def find(self, path: str, seconds: float = 60) -> Json | None:
        """Returns None if there is no such object."""
        try:
            return await self.call("GET", path, seconds=seconds)
        except ApiError as error:
            if error.is_missing:
                return None
            raise

    async def apply(self, path: str, body: Json) -> Json:
        query = {"fieldManager": FIELD_MANAGER, "force": "true"}
        return await self.call("PATCH", path, body, content_type="application/apply-patch+yaml", query=query)

    async def delete(
        self, path: str, uid: str | None = None, grace_seconds: int | None = None
    ) -> Json | None:
        """Returns None if the object, or the one with this UID, was already gone."""
        try:
            options = {"preconditions": {"uid": uid}, "gracePeriodSeconds": grace_seconds}
            return await self.call("DELETE", path, options)
        except ApiError as error:
            if error.is_missing or error.is_conflict:
                return None
            raise

    async def write_status(
        self, resource: ApiResource, metadata: common.Metadata, status: common.Model
    ) -> Json:
        """Fails with a conflict unless the resource is still exactly as it was read."""
        patch = [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": metadata.resource_version},
            {"op": "add", "path": "/status", "value": status.to_resource()},
        ]
        path = f"{resource.path(metadata.namespace, metadata.name)}/status"
        return await self.call("PATCH", path, patch, content_type="application/json-patch+json")

    async def pages(
        self, path: str, metadata_only: bool = False, selector: str = "", fields: str = ""
    ) -> AsyncIterator[Json]:
        query = {"limit": str(_PAGE), "labelSelector": selector, "fieldSelector": fields}
        while True:
            page = await self.call("GET", path, accept=_METADATA_ONLY if metadata_only else JSON, query=query)
            yield page
            if not page["metadata"].get("continue"):
                return
            query["continue"] = page["metadata"]["continue"]

    async def watch_events(
        self, path: str, version: str, seconds: int, selector: str = "", fields: str = ""
    ) -> AsyncIterator[Json]:
        query = {"labelSelector": selector, "fieldSelector": fields, "resourceVersion": version}
        query |= {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(seconds)}
        async with self.request("GET", path, None, {}, seconds + 10, query) as response:
            async for line in _lines(response.content):
                event = json.loads(line)
                if event["type"] == "ERROR":
                    raise ApiError(event["object"]["code"], event["object"]["message"])
                yield event

    @contextlib.asynccontextmanager
    async def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        headers: Json | None = None,
        seconds: float = 60,
        query: Mapping[str, str] | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Yields a successful response with its body still unread. Every failure is an `ApiError`."""
        client = self.connection.client
        # The body is plain JSON already, and `param_serialize` would copy it value by value.
        _, url, headers, _, _ = await client.param_serialize(
            method,
            path,
            query_params=list((query or {}).items()),
            header_params=headers,
            auth_settings=["BearerToken"],
        )
        timeout = aiohttp.ClientTimeout(total=seconds)
        try:
            answer = await client.call_api(method, url, headers, body, _request_timeout=timeout)
            async with answer.response as response:
                if response.status == HTTPStatus.UNAUTHORIZED:
                    await self.connection.renew()
                if not response.ok:
                    raise ApiError(response.status, await _error_message(response))
                yield response
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ApiError(0, f"the API server did not answer: {error!r}") from error


async def _lines(stream: aiohttp.StreamReader) -> AsyncIterator[bytes]:
    """aiohttp limits the length of a line, so one large pod would break the watch of all pods."""
    parts: list[bytes] = []
    async for data in stream.iter_any():
        *ends, rest = data.split(b"\n")
        for end in ends:
            yield b"".join([*parts, end])
            parts.clear()
        parts.append(rest)


async def _error_message(response: aiohttp.ClientResponse) -> str:
    is_status = response.content_type == JSON
    return str((await response.json()).get("message", "")) if is_status else await response.text()
