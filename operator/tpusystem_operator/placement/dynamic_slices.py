"""Grants partitions on a cluster of cubes, where systems of all shapes compete. The rules are those of pools.

The oldest system comes first, and gets enough slices to work or none. One that cannot have them reserves
nothing. Spares come last, and get no cube that a waiting system could use.
"""

from collections.abc import Collection, Iterable, Sequence
from itertools import chain, islice

from tpusystem.model import cubes
from tpusystem_operator.placement.cubes import Cubes, Partition
from tpusystem_operator.placement.demand import Demand
from tpusystem_operator.placement.free_partitions import Formation, FreePartitions
from tpusystem_operator.placement.offer import Offer, OfferedSlice


def make_offers(
    demands: Sequence[Demand], inventory: Cubes, in_slices: Iterable[str], occupied: Collection[str]
) -> dict[str, Offer]:
    """`demands` are oldest first. `in_slices` are the partitions of Slices that exist or soon may."""
    grants = _Grants(demands, inventory, inventory.nodes_of(in_slices) | inventory.in_a_slice, occupied)
    waiting = [demand for demand in demands if demand.assumptions.wants_pools]
    unserved = [demand for demand in waiting if demand.has_too_few and not grants.grant_minimum(demand)]
    if rest := [demand for demand in waiting if not demand.has_too_few]:
        set_aside = _cubes_wanted_by(unserved, inventory)
        for demand in sorted(rest, key=lambda one: one.is_spare):
            grants.grant_extra(demand, set_aside)
    return {demand.uid: grants.offer(demand) for demand in demands}


class _Grants:
    def __init__(
        self, demands: Sequence[Demand], inventory: Cubes, in_slices: set[str], occupied: Collection[str]
    ) -> None:
        self._cubes = inventory
        taken = {*in_slices, *occupied, *inventory.nodes_of(chain(*(one.partitions for one in demands)))}
        self._free = FreePartitions(inventory, taken)
        self._partial = {
            one: self._held_by(one)
            for one in demands
            if one.assumptions.wants_pools and one.partitions and one.has_too_few
        }
        """The systems that have too few slices to work, and have not had their turn."""
        theirs = {node for held in self._partial.values() for one in held for node in one.nodes}
        self._within_reach = FreePartitions(inventory, taken - theirs)
        self._granted: dict[Demand, list[Formation]] = {}
        self._giving_way: set[Demand] = set()
        self._kept_from: set[Demand] = set()

    def grant_minimum(self, demand: Demand) -> bool:
        self._within_reach.take(self._partial.pop(demand, ()))
        if demand in self._giving_way:
            return False
        needed = demand.assumptions.min_slices - len(demand.assumptions.held)
        if len(found := self._free.find(demand, demand.missing)) >= needed:
            self._grant(demand, found)
            return True
        # Two systems that each hold a part of what they need would otherwise wait for each other.
        if self._partial and len(found := self._within_reach.find(demand, needed)) == needed:
            nodes = {node for one in chain(*found) for node in one.nodes}
            for younger, held in self._partial.items():
                if any(not nodes.isdisjoint(one.nodes) for one in held):
                    self._giving_way.add(younger)
            self._take(found)
        return False

    def grant_extra(self, demand: Demand, set_aside: Collection[str]) -> None:
        self._grant(demand, self._free.find(demand, demand.missing, without=set_aside))
        if set_aside:
            self._kept_from.add(demand)

    def offer(self, demand: Demand) -> Offer:
        granted = self._granted.get(demand, [])
        waits = demand.assumptions.wants_pools and not granted
        return Offer(
            assumptions=demand.assumptions,
            slices=tuple(
                OfferedSlice(tuple(one.id for one in found), tuple(dict.fromkeys(one.pool for one in found)))
                for found in granted
            ),
            alternatives=self._alternatives(demand) if demand.partitions else 0,
            give_way=demand in self._giving_way,
            obstacles=(self._obstacle(demand),) if waits else (),
        )

    def _held_by(self, demand: Demand) -> list[Partition]:
        return [self._cubes.by_id[name] for name in demand.partitions if name in self._cubes.by_id]

    def _grant(self, demand: Demand, found: list[Formation]) -> None:
        self._granted[demand] = found
        self._take(found)

    def _take(self, found: list[Formation]) -> None:
        for free in (self._free, self._within_reach):
            free.take(chain(*found))

    def _alternatives(self, demand: Demand) -> int:
        """A slice of several cubes needs only one more in its block, to do without one of its own."""
        others = (one for one in self._free.open_to(demand) if one.id not in demand.avoided)
        slices = len(demand.assumptions.held)
        if cubes.partitions_in(demand.shape) == 1:
            return len(list(islice(others, slices)))
        blocks = {one.block for one in self._held_by(demand)}
        nearby = list(islice((one for one in others if one.block in blocks), slices))
        return len(nearby) or len(self._free.find(demand, slices))

    def _most_slices(self, demand: Demand) -> int:
        nodes = self._cubes.open_to(demand.constraints, demand.allowed)
        blocks = self._cubes.partitions_by_block(cubes.partition_topology(demand.shape), nodes)
        return sum(count // cubes.partitions_in(demand.shape) for count in blocks.values())

    def _obstacle(self, demand: Demand) -> str:
        """It has no count of what is free, because each change would cost every waiting system a write."""
        needed, most = cubes.partitions_in(demand.shape), self._cubes.in_the_largest_block
        if needed > most:
            return f"It takes {needed} cubes in one block, and the largest block has {most}."
        if (possible := self._most_slices(demand)) < demand.assumptions.min_slices and not demand.is_spare:
            hold = f"only {possible}" if possible else "none"
            return f"Even when all are free, the cubes that its nodePools and template allow hold {hold}."
        if demand in self._kept_from:
            return "What is free is kept for a system that has too few slices to work."
        what = f"{needed} cubes in one block" if needed > 1 else f"a partition of {demand.shape.topology}"
        barred = " Some are confirmed as bad." * self._cubes.has_confirmed_hardware
        short = f"Each slice takes {what}, and too few are free and working."
        return f"{short}{barred} `kubectl tpu pools` shows them."


def _cubes_wanted_by(demands: Iterable[Demand], inventory: Cubes) -> set[str]:
    """A system that could never be formed here keeps nothing from the spares."""
    possible = (one for one in demands if cubes.partitions_in(one.shape) <= inventory.in_the_largest_block)
    wanted = {inventory.open_to(one.constraints, one.allowed) for one in possible}
    return {one.cube for one in inventory.by_id.values() if any(one.nodes <= nodes for nodes in wanted)}
