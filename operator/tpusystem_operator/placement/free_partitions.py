"""Chooses partitions for one slice among those that are free.

Clean hardware comes first. After that a small slice goes into the smallest gap that holds it, which is in a
broken or partly used cube, so that whole cubes stay whole.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from itertools import chain

from tpusystem.model import cubes
from tpusystem_operator.placement.cubes import Cubes, Partition
from tpusystem_operator.placement.demand import Demand

Formation = tuple[Partition, ...]
"""The partitions of one Slice."""

_Rank = tuple[float, int, int, bool, str]


class FreePartitions:
    def __init__(self, inventory: Cubes, taken: Iterable[str]) -> None:
        """`taken` are the names of nodes."""
        self._cubes = inventory
        self._taken = set(taken)
        self._free: dict[str, dict[str, list[tuple[_Rank, Partition]]]] = {}
        """By topology and then by cube, the best first. A cube that has none is left out."""
        self._changed: dict[str, set[str]] = defaultdict(lambda: set(inventory.in_cube))
        self._used_up: set[tuple[str, frozenset[str]]] = set()
        """The topologies for which these nodes have no room. Nothing becomes free within a round."""

    def take(self, partitions: Iterable[Partition]) -> None:
        for partition in partitions:
            self._taken |= partition.nodes
            self._note_change(partition)

    def find(self, demand: Demand, slices: int, without: Collection[str] = ()) -> list[Formation]:
        """For up to so many slices, outside the cubes in `without`. It takes nothing."""
        wanted = demand.shape.topology, self._cubes.open_to(demand.constraints, demand.allowed)
        if slices < 1 or wanted in self._used_up:
            return []
        found: list[Formation] = []
        while len(found) < slices and (formation := self._best(demand, without)):
            found.append(formation)
            self.take(formation)
        if not (found or without):
            self._used_up.add(wanted)
        for partition in chain(*found):
            self._taken -= partition.nodes
            self._note_change(partition)
        return found

    def open_to(self, demand: Demand) -> Iterator[Partition]:
        """Those of its size that it could have."""
        for ranked in self._by_cube(cubes.partition_topology(demand.shape)).values():
            yield from (partition for _, partition in ranked if self._is_open(demand, partition))

    def _is_open(self, demand: Demand, partition: Partition) -> bool:
        return partition.nodes <= self._cubes.open_to(demand.constraints, demand.allowed)

    def _best(self, demand: Demand, without: Collection[str]) -> Formation | None:
        by_cube, needed = (
            self._by_cube(cubes.partition_topology(demand.shape)),
            cubes.partitions_in(demand.shape),
        )
        if len(by_cube) < needed or not (nodes := self._cubes.open_to(demand.constraints, demand.allowed)):
            return None
        best = partial(_best_in_a_cube, nodes, demand.avoided)
        candidates = [
            one for cube, ranked in by_cube.items() if cube not in without and (one := best(ranked))
        ]
        if needed == 1:
            return (min(candidates)[-1],) if candidates else None
        blocks = defaultdict(list)
        for candidate in sorted(candidates):
            blocks[candidate[-1].block].append(candidate)

        def cost(block: list[tuple[bool, _Rank, Partition]]) -> tuple[int, float, int, int]:
            chosen = [one[-1] for one in block[:needed]]
            return (
                sum(one.id in demand.avoided for one in chosen),
                sum(one.suspicion.weight for one in chosen),
                sum(one.is_degraded for one in chosen),
                len(block),
            )

        block = min((one for one in blocks.values() if len(one) >= needed), key=cost, default=None)
        return tuple(one[-1] for one in block[:needed]) if block else None

    def _note_change(self, partition: Partition) -> None:
        for changed in self._changed.values():
            changed.add(partition.cube)

    def _by_cube(self, topology: str) -> dict[str, list[tuple[_Rank, Partition]]]:
        free, changed = self._free.setdefault(topology, {}), self._changed[topology]
        while changed:
            if ranked := self._ranked(cube := changed.pop(), topology):
                free[cube] = ranked
            else:
                free.pop(cube, None)
        return free

    def _ranked(self, cube: str, topology: str) -> list[tuple[_Rank, Partition]]:
        partitions = self._cubes.in_cube[cube]
        free = {
            size: [one for one in partitions[size] if one.works and self._taken.isdisjoint(one.nodes)]
            for size in cubes.HOSTS_IN
        }
        # Larger partitions come later, so each node ends up with the largest free one that it is in. A gap
        # ends at a suspected node too, because a large slice would rather go elsewhere.
        gaps = {
            (node, one.suspicion.weight): len(one.nodes)
            for one in chain(*free.values())
            for node in one.nodes
        }
        hosts = len({node for node, _ in gaps})

        def rank(one: Partition) -> _Rank:
            weight = one.suspicion.weight
            return weight, gaps[min(one.nodes), weight], hosts, one.is_degraded, one.id

        return sorted((rank(one), one) for one in free[topology])


def _best_in_a_cube(
    nodes: frozenset[str], avoided: frozenset[str], ranked: list[tuple[_Rank, Partition]]
) -> tuple[bool, _Rank, Partition] | None:
    last_resort = None
    for rank, partition in ranked:
        if partition.nodes <= nodes:
            if partition.id not in avoided:
                return False, rank, partition
            last_resort = last_resort or (True, rank, partition)
    return last_resort
