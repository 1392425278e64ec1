"""The kubelet's line to the API server: raw dictionaries, and patience while the server is away."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Callable
from datetime import datetime, timezone
from http import HTTPStatus
from typing import Any

import aiohttp

from tpusystem_sandbox.errors import SandboxError

Object = dict[str, Any]

RETRY_SECONDS = 0.2
REQUESTS_IN_FLIGHT = 32

log = logging.getLogger(__name__)


class ApiError(SandboxError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def now() -> str:
    return datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def path_of(plural: str, metadata: Object) -> str:
    return f"namespaces/{metadata['namespace']}/{plural}/{metadata['name']}"


class Api:
    """Paths are relative to /api/v1: a kubelet needs no other group."""

    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session
        self._in_flight = asyncio.Semaphore(REQUESTS_IN_FLIGHT)

    async def get(self, path: str, **query: str) -> Object:
        return await self._request("GET", path, params=query)

    async def create(self, path: str, body: Object) -> Object:
        return await self._request("POST", path, json=body)

    async def patch(self, path: str, body: Object) -> None:
        """A strategic merge, which does nothing if the object has gone."""
        headers = {"Content-Type": "application/strategic-merge-patch+json"}
        await self._request_unless_gone("PATCH", path, json=body, headers=headers)

    async def delete(self, path: str, uid: str | None = None) -> None:
        body = {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}}
        await self._request_unless_gone("DELETE", path, json=body)

    async def warn(self, kind: str, metadata: Object, reason: str, message: str) -> None:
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
        self, path: str, changed: Callable[[Object], None], gone: Callable[[Object], None], **query: str
    ) -> None:
        """Reports every object and then every change, for ever. After a break it lists again."""
        known: dict[str, Object] = {}
        while True:
            listing = await self.get(path, **query)
            previous, known = known, {item["metadata"]["uid"]: item for item in listing["items"]}
            for uid in previous.keys() - known.keys():
                gone(previous[uid])
            for item in known.values():
                changed(item)
            version = listing["metadata"]["resourceVersion"]
            async for kind, item in self._events(path, {**query, "watch": "1", "resourceVersion": version}):
                if kind == "DELETED":
                    known.pop(item["metadata"]["uid"], None)
                    gone(item)
                else:
                    known[item["metadata"]["uid"]] = item
                    changed(item)
            await asyncio.sleep(RETRY_SECONDS)

    async def _events(self, path: str, query: dict[str, str]) -> AsyncIterator[tuple[str, Object]]:
        try:
            # The buffer bounds a line, which must hold the largest object that etcd takes.
            async with self._session.get(path, params=query, read_bufsize=4 << 20) as response:
                response.raise_for_status()
                async for line in response.content:
                    event = json.loads(line)
                    if event["type"] == "ERROR":
                        return
                    yield event["type"], event["object"]
        except (aiohttp.ClientError, ValueError) as error:
            log.info("The watch of %s broke: %r", path, error)

    async def _request_unless_gone(self, method: str, path: str, **options: Any) -> None:
        try:
            await self._request(method, path, **options)
        except ApiError as error:
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                raise

    async def _request(self, method: str, path: str, **options: Any) -> Object:
        while True:
            try:
                async with self._in_flight, self._session.request(method, path, **options) as response:
                    if response.status < 500 and response.status != HTTPStatus.TOO_MANY_REQUESTS:
                        answer: Object = await response.json()
                        if not response.ok:
                            raise ApiError(response.status, answer["message"])
                        return answer
            except aiohttp.ClientError as error:
                log.debug("%s %s will be tried again: %r", method, path, error)
            await asyncio.sleep(RETRY_SECONDS)
