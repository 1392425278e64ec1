"""What the TPUSuspects say about the hardware that is in the cluster now."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import NamedTuple

from tpusystem.api.suspect import Hardware, HardwareKind, SuspectState, TPUSuspect
from tpusystem.model import cubes, labels
from tpusystem_operator.facts import Node


class Suspicion(NamedTuple):
    weight: float = 0
    """It is 0 for clean hardware, and infinite if the cluster's owner has confirmed that it is bad."""
    records: tuple[str, ...] = ()

    @property
    def is_confirmed(self) -> bool:
        return self.weight == math.inf


def of_node(node: Node) -> Hardware:
    return Hardware(kind=HardwareKind.NODE, id=node.machine, location=node.name)


def of_cube(node: Node) -> Hardware:
    cube = node.labels.get(cubes.id_label(cubes.CUBE), "")
    return Hardware(kind=HardwareKind.CUBE, id=cube, location=node.pool or node.name)


def of_pool(nodes: Collection[Node]) -> Hardware:
    """A pool that is made anew on other machines is another."""
    first = next(iter(nodes))
    return Hardware(kind=HardwareKind.POOL, id=_pool_id(nodes), location=first.pool or first.name)


def present_in(nodes: Collection[Node]) -> dict[tuple[HardwareKind, str], Hardware]:
    pools = defaultdict(list)
    for node in nodes:
        pools[node.pool].append(node)
    found = [*map(of_node, nodes), *map(of_pool, pools.values())]
    found += [of_cube(node) for node in nodes if node.is_in_a_cube]
    return {(one.kind, one.id): one for one in found}


class Suspicions:
    def __init__(self, records: Iterable[TPUSuspect]) -> None:
        self._records = list(records)

    def __bool__(self) -> bool:
        return bool(self._by_hardware)

    def of(self, nodes: Collection[Node]) -> Suspicion:
        """Of a node, a partition or a whole slice, with the cubes or the pool that it is in."""
        if not (self._by_hardware and nodes):
            return Suspicion()
        keys = {(HardwareKind.NODE, node.machine) for node in nodes} | {(HardwareKind.POOL, _pool_id(nodes))}
        keys |= {(HardwareKind.CUBE, node.labels.get(cubes.id_label(cubes.CUBE), "")) for node in nodes}
        found = [one for key in keys for one in self._by_hardware.get(key, ())]
        return Suspicion(sum(weight for weight, _ in found), tuple(sorted(name for _, name in found)))

    def has_filed(self, incident: str, hardware: Hardware) -> bool:
        return (incident, hardware.kind, hardware.id) in self._filed

    @cached_property
    def _by_hardware(self) -> dict[tuple[HardwareKind, str], list[tuple[float, str]]]:
        found = defaultdict(list)
        for record in self._records:
            if (state := record.state) is not SuspectState.CLEARED:
                weight = math.inf if state is SuspectState.CONFIRMED else record.weight
                found[record.spec.kind, record.spec.id].append((weight, record.metadata.name))
        return dict(found)

    @cached_property
    def _filed(self) -> set[tuple[str, HardwareKind, str]]:
        return {
            (one.id, each.spec.kind, each.spec.id) for each in self._records for one in each.status.evidence
        }


def _pool_id(nodes: Iterable[Node]) -> str:
    return labels.digest(" ".join(sorted(node.machine for node in nodes)), 32)
