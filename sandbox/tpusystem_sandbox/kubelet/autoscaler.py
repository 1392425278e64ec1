"""Grows whole pools from zero for pending pods, as GKE's cluster autoscaler does, and empties idle ones.

It packs pending pods into as few pools as their rules allow, and counts on a pool that is on its way.
"""

import asyncio
import logging
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from tpusystem.api.common import Json
from tpusystem.model.labels import TPU_RESOURCE
from tpusystem_operator.kube.client import ApiError
from tpusystem_sandbox.errors import SandboxError
from tpusystem_sandbox.kubelet.api import Api
from tpusystem_sandbox.kubelet.node_pools import NodePools
from tpusystem_sandbox.kubelet.tasks import Tasks
from tpusystem_sandbox.pools import PoolSpec, parse_pool

log = logging.getLogger(__name__)

SCAN_SECONDS = 1


@dataclass
class _Group:
    pool: PoolSpec
    request: dict[str, Any]
    boot_seconds: float | None
    """It is None for a pool whose machines are out of stock."""
    idle_seconds: float
    is_growing: bool = False
    nodes: list[str] = field(default_factory=list)
    needed_at: float = 0


class Autoscaler:
    def __init__(self, api: Api, node_pools: NodePools) -> None:
        self._api, self._node_pools = api, node_pools
        self._groups: dict[str, _Group] = {}
        self._tasks = Tasks()

    async def add_autoscaled_pool(
        self, name: str | None, boot_seconds: float | None, idle_seconds: float, **request: Any
    ) -> None:
        pool = parse_pool(name=name, **request)
        if pool.name in self._groups or pool.name in (one["name"] for one in await self._node_pools.pools()):
            raise SandboxError(f"There is already a pool called {pool.name}. Choose another name.")
        if not self._groups:
            self._tasks.start(self._scan_for_ever())
        self._groups[pool.name] = _Group(pool, request, boot_seconds, idle_seconds)

    async def remove_pool(self, name: str) -> None:
        """Removes an autoscaled or an ordinary pool."""
        group = self._groups.pop(name, None)
        if group is None or group.nodes:
            await self._node_pools.remove_pool(name)

    async def _scan_for_ever(self) -> None:
        while True:
            await asyncio.sleep(SCAN_SECONDS)
            if not self._groups:
                return
            try:
                await self._scan((await self._api.get("pods"))["items"])
            except (ApiError, SandboxError) as error:
                log.warning("The autoscaler's scan failed: %s", error)

    async def _scan(self, pods: list[Json]) -> None:
        pods = [pod for pod in pods if pod["status"].get("phase") not in ("Succeeded", "Failed")]
        pending, busy = list(filter(_is_unschedulable, pods)), {pod["spec"].get("nodeName") for pod in pods}
        for group in sorted(self._groups.values(), key=lambda group: not group.is_growing):
            if group.nodes and not busy.isdisjoint(group.nodes):
                group.needed_at = time.monotonic()
            elif group.nodes and time.monotonic() > group.needed_at + group.idle_seconds:
                group.nodes = []
                await self._node_pools.remove_pool(group.pool.name)
            elif taken := _pack(pending, group.pool):
                pending = [pod for pod in pending if pod not in taken]
                if not (group.nodes or group.is_growing):
                    group.is_growing = True
                    self._tasks.start(self._grow(group, taken))

    async def _grow(self, group: _Group, pods: list[Json]) -> None:
        pool = group.pool
        for pod in pods:
            message = f"pod triggered scale-up: [{{{pool.name} 0->{pool.nodes} (max: {pool.nodes})}}]"
            await self._api.warn("Pod", pod["metadata"], "TriggeredScaleUp", message)
        if group.boot_seconds is None:
            return
        await asyncio.sleep(group.boot_seconds)
        if self._groups.get(pool.name) is group:
            group.nodes = await self._node_pools.add_pool(pool.name, **group.request)
            group.is_growing, group.needed_at = False, time.monotonic()


def _is_unschedulable(pod: Json) -> bool:
    conditions = pod["status"].get("conditions", [])
    return "deletionTimestamp" not in pod["metadata"] and any(
        condition.get("reason") == "Unschedulable" for condition in conditions
    )


def _pack(pending: list[Json], pool: PoolSpec) -> list[Json]:
    """Places one pod on each of the pool's nodes, because a TPU pod takes all of a node's chips."""
    node_labels, taken = pool.node_labels(""), list[Json]()
    for pod in pending:
        repels = any(_repels(pod, other, node_labels) or _repels(other, pod, node_labels) for other in taken)
        if len(taken) < pool.nodes and _fits(pod["spec"], pool, node_labels) and not repels:
            taken.append(pod)
    return taken


def _fits(spec: Json, pool: PoolSpec, node_labels: Mapping[str, str]) -> bool:
    limits = (container.get("resources", {}).get("limits", {}) for container in spec["containers"])
    chips = sum(int(limit.get(TPU_RESOURCE, 0)) for limit in limits)
    terms = _required(spec, "nodeAffinity", {}).get("nodeSelectorTerms", [{}])
    return (
        chips == int(pool.capacity().get(TPU_RESOURCE, 0))
        and _matches({"matchLabels": spec.get("nodeSelector", {})}, node_labels)
        and any(_matches(term, node_labels) for term in terms)
        and all(any(_tolerations_of(spec, taint)) for taint in pool.node_taints())
    )


def _repels(pod: Json, other: Json, node_labels: Mapping[str, str]) -> bool:
    return pod["metadata"]["namespace"] == other["metadata"]["namespace"] and any(
        node_labels.get(term["topologyKey"])
        and _matches(term["labelSelector"], other["metadata"].get("labels", {}))
        for term in _required(pod["spec"], "podAntiAffinity", [])
    )


def _required(spec: Json, kind: str, default: Any) -> Any:
    return (
        spec.get("affinity", {}).get(kind, {}).get("requiredDuringSchedulingIgnoredDuringExecution", default)
    )


def _matches(selector: Json, labels: Mapping[str, str]) -> bool:
    def holds(rule: Json) -> bool:
        if rule["operator"] in ("In", "NotIn"):
            return bool((labels.get(rule["key"]) in rule["values"]) == (rule["operator"] == "In"))
        return bool((rule["key"] in labels) == (rule["operator"] != "DoesNotExist"))

    wanted = selector.get("matchLabels", {})
    return labels.items() >= wanted.items() and all(map(holds, selector.get("matchExpressions", [])))


def _tolerations_of(spec: Json, taint: Mapping[str, str]) -> Iterator[bool]:
    for one in spec.get("tolerations", []):
        is_for_it = one.get("key", taint["key"]) == taint["key"] and one.get("effect") in (
            None,
            taint["effect"],
        )
        yield is_for_it and (one.get("operator") == "Exists" or one.get("value", "") == taint["value"])
