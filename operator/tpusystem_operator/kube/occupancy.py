"""Keeps track of the nodes whose chips other workloads hold.

This has to look at every pod in the cluster, so it keeps a node's name for a TPU pod and nothing for
any other.
"""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

from tpusystem.model import labels
from tpusystem_operator.kube import parse as intake
from tpusystem_operator.kube.client import PODS, Json, Kube
from tpusystem_operator.kube.list_watch import Listing, follow

_OTHERS_RUNNING = {
    "labelSelector": f"!{labels.SYSTEM}",
    "fieldSelector": "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed",
}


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
        take_listing, note = partial(self._take_listing, namespace), partial(self._note, namespace)
        await follow(self._api, PODS.path(namespace), take_listing, note, **_OTHERS_RUNNING)

    async def _take_listing(self, namespace: str, pods: Listing) -> None:
        self._nodes[namespace] = {
            pod["metadata"]["uid"]: pod["spec"]["nodeName"] async for pod in pods if intake.takes_chips(pod)
        }
        if len(self._nodes) == len(self._scopes):
            self.caught_up.set()
        self._changed()

    def _note(self, namespace: str, pod: Json, deleted: bool) -> None:
        if not intake.takes_chips(pod):
            return
        if deleted:
            self._nodes[namespace].pop(pod["metadata"]["uid"], None)
        else:
            self._nodes[namespace][pod["metadata"]["uid"]] = pod["spec"]["nodeName"]
        self._changed()
