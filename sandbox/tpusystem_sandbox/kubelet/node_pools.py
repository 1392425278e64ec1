"""All pools and their nodes: the cloud's part, which makes machines and takes them away."""

import asyncio
import itertools
import random
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tpusystem.api.common import Json
from tpusystem_operator.kube.client import ApiError
from tpusystem_sandbox.errors import SandboxError
from tpusystem_sandbox.faults import FaultKind
from tpusystem_sandbox.folder import remove_tree
from tpusystem_sandbox.kubelet.api import path_of
from tpusystem_sandbox.kubelet.chips import NodeChips
from tpusystem_sandbox.kubelet.container import ContainerRunner
from tpusystem_sandbox.kubelet.node import SimulatedNode
from tpusystem_sandbox.kubelet.surroundings import ClusterContext, Site
from tpusystem_sandbox.kubelet.tasks import Tasks
from tpusystem_sandbox.network import Addresses
from tpusystem_sandbox.pools import PoolSpec, PoolSummary, parse_pool


class NodePools:
    def __init__(self, cluster: ClusterContext) -> None:
        self._cluster = cluster
        self._addresses = Addresses(cluster.folder.network.nodes)
        self._pools: dict[str, list[SimulatedNode]] = {}
        self._preemptions: dict[str, Tasks] = {}

    async def add_pool(self, name: str | None, **request: Any) -> list[str]:
        pool = parse_pool(name=name, **request)
        if name is None:
            names = itertools.chain([pool.name], (f"{pool.name}-{count}" for count in itertools.count(2)))
            pool = parse_pool(name=next(each for each in names if each not in self._pools), **request)
        if pool.name in self._pools:
            raise SandboxError(
                f"There is already a pool called {pool.name}. Remove it, or choose another name."
            )
        if pool.nodes > len(self._addresses):
            raise SandboxError(f"The sandbox has addresses for only {len(self._addresses)} more nodes.")
        positions = random.sample(range(pool.nodes), pool.nodes)
        nodes = [self._make_node(pool, index, position) for index, position in enumerate(positions)]
        self._pools[pool.name] = nodes
        try:
            # One goes first, so that a label which the API server refuses is refused once.
            await nodes[0].boot()
        except ApiError:
            await self.remove_pool(pool.name)
            raise
        await asyncio.gather(*(node.boot() for node in nodes[1:]))
        return [node.name for node in nodes]

    async def remove_pool(self, name: str) -> None:
        if name not in self._pools:
            raise SandboxError(f"There is no pool called {name!r}. The pools are: {', '.join(self._pools)}.")
        await self._finish_preemption(name)
        nodes, api = self._pools.pop(name), self._cluster.api
        await asyncio.gather(*(node.remove() for node in nodes))
        # The pod garbage collector would do this too, but only after a minute.
        names = {node.name for node in nodes}
        pods = [
            pod["metadata"]
            for pod in (await api.get("pods"))["items"]
            if pod["spec"].get("nodeName") in names
        ]
        await asyncio.gather(*(api.delete(path_of("pods", pod), pod["uid"]) for pod in pods))
        for node in nodes:
            self._addresses.give_back(node.address)
            remove_tree(self._cluster.folder.nodes / node.name)

    async def pools(self) -> list[Json]:
        summaries = []
        for name, nodes in self._pools.items():
            faults = {node.name: sorted(each.value for each in node.faults) for node in nodes if node.faults}
            summaries.append(PoolSummary(name, nodes[0].pool.spec, [node.name for node in nodes], faults))
        return [asdict(summary) for summary in summaries]

    def cubes(self) -> dict[str, list[SimulatedNode]]:
        return {name: nodes for name, nodes in self._pools.items() if nodes[0].pool.is_cube}

    async def add_image(self, reference: str, packages: str) -> None:
        if not Path(packages).is_dir():
            raise SandboxError(f"{packages} is not a folder. `pip install --target` makes one for an image.")
        self._cluster.images.add(reference, Path(packages))

    async def fault(self, kind: str, node: str) -> None:
        target, fault = self._node(node), FaultKind(kind)
        pool = target.pool.name
        if pool in self._preemptions:
            raise SandboxError(f"Pool {pool} is preempted. Bring it back with `fault clear {node}` first.")
        if fault is FaultKind.PREEMPT:
            self._preemptions[pool] = Tasks()
            await asyncio.gather(*(each.announce_shutdown() for each in self._pools[pool]))
            self._preemptions[pool].start(_preempt(self._pools[pool]))
        else:
            await target.inject(fault)

    async def clear_fault(self, node: str) -> None:
        target = self._node(node)
        preempted = await self._finish_preemption(target.pool.name)
        await asyncio.gather(
            *(each.repair() for each in (self._pools[target.pool.name] if preempted else [target]))
        )

    async def container_pids(self, namespace: str, pod: str, container: str | None) -> list[int]:
        found = self.container(namespace, pod, container)
        return [process.pid for process in found.process.processes()] if found and found.process else []

    def container(self, namespace: str, pod: str, name: str | None) -> ContainerRunner | None:
        """Without a name, the pod's first container."""
        for node in itertools.chain(*self._pools.values()):
            for running in node.pods.values():
                if (running.metadata["namespace"], running.metadata["name"]) == (namespace, pod):
                    return running.containers.get(name or next(iter(running.containers)))
        return None

    def _make_node(self, pool: PoolSpec, index: int, position: int) -> SimulatedNode:
        name = f"{pool.name}-{index}"
        chips = None
        if pool.shape and pool.kubelet:
            chips = NodeChips(self._cluster.folder.nodes / name, pool.shape, position % pool.shape.hosts)
            if pool.is_cube:
                chips.await_slice()
        return SimulatedNode(Site(self._cluster, name, self._addresses.take(), chips), pool)

    def _node(self, name: str) -> SimulatedNode:
        for node in itertools.chain(*self._pools.values()):
            if node.name == name:
                return node
        raise SandboxError(f"There is no node called {name!r}. `kubectl get nodes` lists them.")

    async def _finish_preemption(self, pool: str) -> bool:
        if preemption := self._preemptions.pop(pool, None):
            await preemption.join()
        return preemption is not None


async def _preempt(nodes: list[SimulatedNode]) -> None:
    await asyncio.gather(*(node.shut_down_pods() for node in nodes))
    await asyncio.gather(*(node.remove() for node in nodes))
