"""Placer pools across the whole cluster: the oldest system first, all of its slices or none.

A system that cannot have all that it needs reserves nothing, so a younger one that fits may go first.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from tpusystem_operator.decisions.snapshot import Offer
from tpusystem_operator.facts import Node
from tpusystem_operator.placement.demand import Demand, has_label_of


@dataclass(frozen=True)
class Cluster:
    nodes: Collection[Node]
    claims: Mapping[str, str]
    """The UID of the system that holds each pool."""
    occupied: Collection[str]
    """Nodes whose chips other workloads have."""


def offer_for(mine: Demand, in_line: Iterable[Demand], cluster: Cluster) -> Offer:
    """`in_line` holds the other systems that are waiting for pools."""
    if not mine.on_tpu or mine.shape.hosts == 1:
        return Offer(spare_node=any(_is_spare(node, mine, cluster) for node in cluster.nodes))

    pools = _Pools(mine, cluster)
    rivals = [rival for rival in in_line if rival.on_tpu and rival.shape == mine.shape]
    line = sorted([mine, *rivals], key=lambda demand: demand.seniority)
    promised: set[str] = set()
    give_way = False
    for place, elder in enumerate(line[: line.index(mine)]):
        free = pools.free_for(elder, promised)
        # Two systems that each hold a part of what they need would otherwise wait for each other.
        partial = [demand for demand in line[place + 1 :] if demand.missing > 0]
        within_reach = [pool for demand in partial for pool in demand.held if pools.fits(pool, elder)]
        taken = [*free, *(pool for pool in within_reach if pool not in promised)][: max(elder.missing, 0)]
        if len(taken) == elder.missing:
            promised.update(taken)
            give_way |= any(pool in mine.held for pool in taken)

    return Offer(
        free=tuple(pools.free_for(mine, promised)),
        excluded=frozenset(pool for pool in pools.names if pool in promised or pools.is_barred(pool, mine)),
        unfit=frozenset(pool for pool in mine.held if not pools.fits(pool, mine)),
        gone=frozenset(pool for pool in mine.held if not pools.suits(pool, mine)),
        give_way=give_way,
    )


class _Pools:
    """The pools that carry one shape's labels."""

    def __init__(self, demand: Demand, cluster: Cluster) -> None:
        self._cluster = cluster
        self._nodes: dict[str, list[Node]] = defaultdict(list)
        for node in cluster.nodes:
            if node.pool and has_label_of(demand.shape, node):
                self._nodes[node.pool].append(node)
        self.names = sorted(self._nodes)

    def free_for(self, demand: Demand, promised: Collection[str]) -> list[str]:
        usable = [
            pool
            for pool in self.names
            if pool not in self._cluster.claims and pool not in promised and not self.is_barred(pool, demand)
        ]
        whole = [pool for pool in usable if self.fits(pool, demand)]
        # A pool that is still scaling up is claimed by the pod that brought it about.
        arriving = [pool for pool in usable if pool not in whole and self._hosts_a_pod(pool, demand)]
        return sorted(whole, key=lambda pool: not self._hosts_a_pod(pool, demand)) + arriving

    def suits(self, pool: str, demand: Demand) -> bool:
        nodes = self._nodes.get(pool, [])
        return any(map(demand.constraints.selects, nodes)) and not self._has_other_hosts(nodes, demand)

    def fits(self, pool: str, demand: Demand) -> bool:
        nodes = self._nodes.get(pool, [])
        return (
            len(nodes) == demand.shape.hosts
            and pool not in demand.avoided
            and (not demand.allowed or pool in demand.allowed or pool in demand.held)
            and all(_can_carry(node, demand, self._cluster) for node in nodes)
        )

    def is_barred(self, pool: str, demand: Demand) -> bool:
        nodes = self._nodes[pool]
        return (
            pool in self._cluster.claims
            or pool in demand.avoided
            or self._has_other_hosts(nodes, demand)
            or any(node.in_maintenance or node.shutting_down for node in nodes)
            or any(node.name in self._cluster.occupied for node in nodes)
        )

    def _hosts_a_pod(self, pool: str, demand: Demand) -> bool:
        return len(demand.held) < demand.slices and any(
            n.name in demand.standing_on for n in self._nodes[pool]
        )

    @staticmethod
    def _has_other_hosts(nodes: Sequence[Node], demand: Demand) -> bool:
        # A new node has no chips until its device plugin has started.
        return any(node.chips not in (0, demand.shape.chips_per_host) for node in nodes)


def _can_carry(node: Node, demand: Demand, cluster: Cluster) -> bool:
    return (
        node.chips == demand.shape.chips_per_host
        and node.name not in cluster.occupied
        and not node.in_maintenance
        and demand.constraints.admits(node)
    )


def _is_spare(node: Node, demand: Demand, cluster: Cluster) -> bool:
    if node.name in demand.standing_on or node.name in demand.avoided:
        return False
    if demand.allowed and node.pool not in demand.allowed:
        return False
    if not demand.on_tpu:
        return not node.chips and demand.constraints.admits(node)
    return has_label_of(demand.shape, node) and _can_carry(node, demand, cluster)
