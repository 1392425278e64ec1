"""The cubes as the cloud knows them: their health, and which nodes are held for a Slice."""

import asyncio
from collections.abc import Iterable, Sequence

from tpusystem.model import cubes
from tpusystem_sandbox.cubes import STATES, partition_id, state_labels
from tpusystem_sandbox.errors import SandboxError
from tpusystem_sandbox.kubelet.node import SimulatedNode
from tpusystem_sandbox.kubelet.node_pools import NodePools


class CubeHardware:
    def __init__(self, node_pools: NodePools) -> None:
        self._node_pools = node_pools
        self.held: dict[SimulatedNode, str] = {}
        """The name of the Slice that holds each node."""
        self._injected: dict[SimulatedNode, str] = {}
        self._published: dict[SimulatedNode, list[str]] = {}
        """By a cube's first node: the states of its hosts, as the labels have them."""
        self._publishing = asyncio.Lock()

    def partitions(self, topology: str) -> dict[str, Sequence[SimulatedNode]]:
        hosts = cubes.HOSTS_IN[topology]
        return {
            partition_id(pool, topology, first): nodes[first : first + hosts]
            for pool, nodes in self._node_pools.cubes().items()
            for first in range(0, len(nodes), hosts)
        }

    def state_of(self, nodes: Iterable[SimulatedNode]) -> str:
        return max(map(self._state, nodes), key=STATES.index)

    async def set_cube_state(self, name: str, state: str) -> None:
        if state not in STATES:
            raise SandboxError(f"There is no state called {state!r}. The states are {', '.join(STATES)}.")
        pools = self._node_pools.cubes()
        chosen = [node for pool, nodes in pools.items() for node in nodes if name in (pool, node.name)]
        if not chosen:
            raise SandboxError(
                f"There is no cube, or node of a cube, called {name!r}. "
                "`tpusystem sandbox pool list` lists the cubes."
            )
        self._injected |= dict.fromkeys(chosen, state)
        await self.publish_states()

    async def publish_states(self) -> None:
        async with self._publishing:
            before, self._published = self._published, {}
            for nodes in self._node_pools.cubes().values():
                self._published[nodes[0]] = states = [self._state(node) for node in nodes]
                if states != before.get(nodes[0], [cubes.HEALTHY] * len(nodes)):
                    await asyncio.gather(
                        *(node.relabel(state_labels(states, index)) for index, node in enumerate(nodes))
                    )

    def _state(self, node: SimulatedNode) -> str:
        return cubes.UNHEALTHY if node.is_down else self._injected.get(node, cubes.HEALTHY)
