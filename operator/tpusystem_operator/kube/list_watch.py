"""Keeps a store up to date with the API server, by listing and then watching, as client-go's Reflector does.

Pods and nodes come in thousands. Through kopf each of their events would cost a task and a third of a
millisecond.
"""

import asyncio
import logging
from collections.abc import AsyncIterator
from typing import Protocol

from tpusystem.api.common import Json
from tpusystem_operator.kube.client import ApiError, Kube

log = logging.getLogger(__name__)

_WATCH_SECONDS = 300


class Store(Protocol):
    async def replace(self, pages: AsyncIterator[list[Json]]) -> None:
        """Takes a whole listing. An object that it lacks has been deleted."""

    def note(self, raw: Json, deleted: bool) -> None:
        """Takes one event of the watch."""


async def list_and_watch(
    api: Kube,
    path: str,
    store: Store,
    *,
    selector: str = "",
    fields: str = "",
    retry_seconds: float = 1,
    resume: bool = True,
) -> None:
    """Never returns. It lists again whenever events may have been missed.

    With `resume`, a watch that only lost its connection goes on from where it was, without a listing.
    """
    version = listed_version = ""

    async def pages() -> AsyncIterator[list[Json]]:
        nonlocal listed_version
        async for page in api.pages(path, selector=selector, fields=fields):
            listed_version = page["metadata"]["resourceVersion"]
            yield page.pop("items")

    while True:
        try:
            if not version:
                await store.replace(pages())
                version = listed_version
            async for event in api.watch_events(path, version, _WATCH_SECONDS, selector, fields):
                version = event["object"]["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    store.note(event["object"], deleted=event["type"] == "DELETED")
        except ApiError as error:
            log.warning("Watching %s again: %s", path, error)
            if error.status or not resume:
                version = ""
            await asyncio.sleep(retry_seconds)
