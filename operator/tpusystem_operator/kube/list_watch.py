"""Lists and then watches Kubernetes's own kinds, of which pods and nodes come in thousands.

Through kopf each of their events would cost a task, a memory and a third of a millisecond.
"""

import asyncio
import logging

from tpusystem_operator.kube.cache import Cache
from tpusystem_operator.kube.client import ApiError, Kube
from tpusystem_operator.kube.resources import Resource

log = logging.getLogger(__name__)

_WATCH_SECONDS = 300


async def list_and_watch(
    api: Kube, cache: Cache, resource: Resource, namespace: str, listed: asyncio.Event
) -> None:
    """Never returns. There is a new listing whenever events may have been missed."""
    path, version = resource.path(namespace), None
    while True:
        try:
            version = version or await _list(api, cache, resource, namespace)
            listed.set()
            async for event in api.watch(path, version, _WATCH_SECONDS, resource.field_selector):
                version = event["object"]["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    cache.note(resource, event["object"], deleted=event["type"] == "DELETED")
        except ApiError as error:
            log.warning("Watching %s again: %s", path, error)
            # After a mere break in the connection, the watch can go on from where it was.
            version = None if error.status else version
            await asyncio.sleep(1)


async def _list(api: Kube, cache: Cache, resource: Resource, namespace: str) -> str:
    """Returns the version to watch from."""
    unseen = cache.ledgers[resource].uids_in(namespace)
    async for page in api.pages(resource.path(namespace), fields=resource.field_selector):
        for raw in page.pop("items"):
            unseen.discard(raw["metadata"]["uid"])
            cache.put(resource, raw)
    for uid in unseen:
        cache.remove(resource, uid)
    return str(page["metadata"]["resourceVersion"])
