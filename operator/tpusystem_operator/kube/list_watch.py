"""Lists and then watches the kinds that come in thousands: pods and nodes.

Through kopf each of their events would cost a task, a memory and a third of a millisecond.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable

from tpusystem_operator.kube.client import ApiError, Json, Kube

log = logging.getLogger(__name__)

_WATCH_SECONDS = 300

Listing = AsyncIterator[Json]


async def follow(
    api: Kube,
    path: str,
    take_listing: Callable[[Listing], Awaitable[None]],
    take_event: Callable[[Json, bool], None],
    **selectors: str,
) -> None:
    """Never returns. `take_event` is told the object, and whether it is gone.

    There is a new listing whenever events may have been missed.
    """
    version: str | None = None

    async def listing() -> Listing:
        nonlocal version
        async for page in api.pages(path, False, **selectors):
            for item in page.pop("items"):
                yield item
        version = page["metadata"]["resourceVersion"]

    while True:
        try:
            if version is None:
                await take_listing(listing())
                continue
            async for event in api.watch(path, version, _WATCH_SECONDS, **selectors):
                version = event["object"]["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    take_event(event["object"], event["type"] == "DELETED")
        except ApiError as error:
            log.warning("Watching %s again: %s", path, error)
            # After a mere break in the connection, the watch can go on from where it was.
            version = None if error.status else version
            await asyncio.sleep(1)
