"""Keeps track of the nodes whose chips other workloads hold.

This has to look at every pod in the cluster. Through kopf each would cost a task and a memory, so it
has a watch of its own, which keeps a node's name for a TPU pod and nothing for any other.
"""

import asyncio
import logging
from collections.abc import Callable, Sequence

from tpusystem.model import labels
from tpusystem_operator import intake
from tpusystem_operator.kube import PODS, ApiError, Json, Kube

log = logging.getLogger(__name__)

_OTHERS_RUNNING = {
    "labelSelector": f"!{labels.SYSTEM}",
    "fieldSelector": "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed",
}
_WATCH_SECONDS = 300


class Occupancy:
    def __init__(self, api: Kube, namespaces: Sequence[str], changed: Callable[[], None]) -> None:
        self._api = api
        self._changed = changed
        self._scopes = namespaces or [""]
        self._nodes: dict[str, dict[str, str]] = {}
        self.caught_up = asyncio.Event()

    def nodes(self) -> set[str]:
        return {node for by_pod in self._nodes.values() for node in by_pod.values()}

    async def watch(self) -> None:
        await asyncio.gather(*map(self._follow, self._scopes))

    async def _follow(self, namespace: str) -> None:
        while True:
            try:
                version = await self._list(namespace)
                while True:
                    async for event in self._api.watch(
                        PODS.path(namespace), version, _WATCH_SECONDS, **_OTHERS_RUNNING
                    ):
                        version = event["object"]["metadata"]["resourceVersion"]
                        if event["type"] != "BOOKMARK" and intake.takes_chips(event["object"]):
                            self._note(namespace, event["object"], event["type"] == "DELETED")
            except ApiError as error:
                log.warning("Watching other workloads' pods again: %s", error)
                await asyncio.sleep(1)

    async def _list(self, namespace: str) -> str:
        found = {}
        async for page in self._api.pages(PODS.path(namespace), False, **_OTHERS_RUNNING):
            pods = filter(intake.takes_chips, page.pop("items"))
            found.update({pod["metadata"]["uid"]: pod["spec"]["nodeName"] for pod in pods})
        self._nodes[namespace] = found
        if len(self._nodes) == len(self._scopes):
            self.caught_up.set()
        self._changed()
        return str(page["metadata"]["resourceVersion"])

    def _note(self, namespace: str, pod: Json, deleted: bool) -> None:
        if deleted:
            self._nodes[namespace].pop(pod["metadata"]["uid"], None)
        else:
            self._nodes[namespace][pod["metadata"]["uid"]] = pod["spec"]["nodeName"]
        self._changed()
