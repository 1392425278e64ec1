"""Keeps a store up to date with the API server, by listing and then watching, as client-go's Reflector does.

Pods and nodes come in thousands. Through kopf each of their events would cost a task and a third of a
millisecond.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Collection
from typing import Protocol

from tpusystem.api.common import Json
from tpusystem_operator.kube.client import ApiError, Kube

log = logging.getLogger(__name__)

_WATCH_SECONDS = 300
_ABSENT_SECONDS = 10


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
    empty_on: Collection[int] = (),
) -> None:
    """Never returns. It lists again whenever events may have been missed.

    With `resume`, a watch that only lost its connection goes on from where it was, without a listing.
    An answer with a status in `empty_on` counts as an empty listing, for a kind that a cluster may lack.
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
            if error.status in empty_on:
                await store.replace(_no_pages())
                await asyncio.sleep(_ABSENT_SECONDS)
            await asyncio.sleep(retry_seconds)


async def _no_pages() -> AsyncIterator[list[Json]]:
    yield []
