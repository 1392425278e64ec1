"""Grants the pools of one multi-host shape: the oldest system first, all of its slices or none.

A system that cannot have all that it needs reserves nothing, so a younger one that fits may go first.
One whose run has `minSlices` needs only that many. Spares come last, and get no pool that a waiting system
could use.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

from tpusystem_operator.placement.demand import Demand
from tpusystem_operator.placement.offer import MOST_OBSTACLES, Offer, held_by
from tpusystem_operator.placement.pools import Pools


def make_offers(demands: Sequence[Demand], pools: Pools, reserved: Mapping[str, str]) -> dict[str, Offer]:
    """`demands` are oldest first. `reserved` has the UID of the system that may have just claimed a pool."""
    grants = _Grants(demands, pools, reserved)
    waiting = [demand for demand in demands if demand.assumptions.wants_pools]
    for demand in waiting:
        if demand.has_too_few:
            grants.grant_minimum(demand)
    if rest := [demand for demand in waiting if not demand.has_too_few]:
        grants.set_aside_for(demand for demand in demands if not demand.is_spare)
    for demand in sorted(rest, key=lambda one: one.is_spare):
        grants.grant_extra(demand)
    excluded = frozenset([*grants.taken, *pools.unusable])
    return {demand.uid: grants.offer(demand, excluded) for demand in demands}


class _Grants:
    def __init__(self, demands: Sequence[Demand], pools: Pools, reserved: Mapping[str, str]) -> None:
        self._pools = pools
        self._holders: dict[str, Demand] = {}
        # A status restored from a backup can claim a pool again that another system has taken since.
        for demand in sorted(demands, key=lambda one: (not one.in_epoch, not one.nodes)):
            for pool in demand.assumptions.held:
                self._holders.setdefault(pool, demand)
        self.taken = dict(self._holders)
        """The system that each pool is held by, or kept for."""
        self._kept: dict[Demand, list[str]] = {}
        by_uid = {demand.uid: demand for demand in demands}
        kept = [(pool, by_uid[uid]) for pool, uid in reserved.items() if uid in by_uid]
        kept += [
            (pool, one)
            for one in demands
            if one.assumptions.wants_pools and one.is_partly_placed
            for pool in pools.used_by(one)
        ]
        for pool, demand in kept:
            if pool not in self.taken:
                self.taken[pool] = demand
                self._kept.setdefault(demand, []).append(pool)
        self._partial = [
            one for one in demands if one.assumptions.wants_pools and one.assumptions.held and one.has_too_few
        ]
        self._set_aside: set[str] = set()
        self._granted: dict[Demand, tuple[str, ...]] = {}
        self._giving_way: set[Demand] = set()

    def grant_minimum(self, demand: Demand) -> None:
        self._partial = [other for other in self._partial if other is not demand]
        if demand in self._giving_way:
            return
        free = list(islice(self._free_for(demand), demand.missing))
        # Two systems that each hold a part of what they need would otherwise wait for each other.
        within_reach = (
            pool
            for younger in self._partial
            for pool in younger.assumptions.held
            if self.taken[pool] is younger and self._pools.fits(pool, demand)
        )
        needed = demand.assumptions.min_slices - len(demand.assumptions.held)
        yielded = list(islice(within_reach, max(needed - len(free), 0)))
        if len(free) + len(yielded) >= needed:
            self._giving_way.update(self.taken[pool] for pool in yielded)
            self.taken.update(dict.fromkeys([*free, *yielded], demand))
            self._granted[demand] = () if yielded else tuple(free)

    def set_aside_for(self, demands: Iterable[Demand]) -> None:
        """Sets aside the pools that systems still need, or would move to because their own are broken."""
        pools = self._pools
        for demand in demands:
            assumptions = demand.assumptions
            if assumptions.wants_pools and demand.has_too_few and demand not in self._granted:
                wanted: Iterable[str] = (
                    pool for pool in pools.selected(demand) if pool not in demand.avoided
                )
            else:
                sound = sum(demand.in_epoch or pools.fits(pool, demand) for pool in assumptions.held)
                broken = min(assumptions.min_slices, len(assumptions.held)) - sound
                others = (pool for pool in self._unclaimed(demand) if pool not in self._set_aside)
                wanted = list(islice(others, max(broken, 0)))
            self._set_aside.update(wanted)

    def grant_extra(self, demand: Demand) -> None:
        free = (pool for pool in self._free_for(demand) if pool not in self._set_aside)
        if granted := tuple(islice(free, demand.missing)):
            self.taken.update(dict.fromkeys(granted, demand))
            self._granted[demand] = granted

    def offer(self, demand: Demand, excluded: frozenset[str]) -> Offer:
        pools, held = self._pools, () if demand.in_epoch else demand.assumptions.held
        granted = self._granted.get(demand, ())
        waits = demand.assumptions.wants_pools and not granted
        others = (
            pool for pool in self._unclaimed(demand) if not (demand.is_spare and pool in self._set_aside)
        )
        return Offer(
            assumptions=demand.assumptions,
            granted=granted,
            alternatives=len(list(islice(others, len(demand.assumptions.held)))),
            excluded=(excluded if demand.has_too_few else excluded.union(self._set_aside))
            if waits
            else frozenset(),
            unfit=frozenset(pool for pool in held if not pools.fits(pool, demand)),
            gone=frozenset(p for p in held if self._holders[p] is not demand or not pools.suits(p, demand)),
            give_way=demand in self._giving_way,
            obstacles=self._obstacles(demand) if waits else (),
        )

    def _free_for(self, demand: Demand) -> Iterator[str]:
        """The pools that it could have, the best first."""
        pools, kept = self._pools, self._kept.get(demand, [])
        own = [*kept, *(pool for pool in pools.used_by(demand) if pool not in self.taken)]
        own = [pool for pool in own if pool not in pools.unusable and pool not in demand.avoided]
        # Its first pod may have landed on a suspected pool by chance, while a clean one is free.
        first = [pool for pool in own if pool in kept or not pools.is_suspected(pool)]
        yield from (pool for pool in first if pools.fits(pool, demand))
        yield from (pool for pool in self._unclaimed(demand) if pool not in first)
        # A pool that is still scaling up is claimed by the pod that brought it about.
        yield from (pool for pool in own if not pools.fits(pool, demand))

    def _unclaimed(self, demand: Demand) -> Iterator[str]:
        pools = self._pools
        return (
            pool for pool in pools.selected(demand) if pool not in self.taken and pools.fits(pool, demand)
        )

    def _obstacles(self, demand: Demand) -> tuple[str, ...]:
        if not self._pools.names:
            return ("The cluster has no pool of this shape.",)
        others = (pool for pool in self._pools.selected(demand) if self.taken.get(pool) is not demand)
        sentences = []
        for pool in islice(others, MOST_OBSTACLES):
            holder = self.taken.get(pool)
            state = held_by(holder, demand) if holder else self._pools.describe(pool, demand)
            if not (holder or demand.has_too_few) and pool in self._set_aside:
                state = "is kept for a system that has too few to work"
            sentences.append(f"The pool {pool} {state}.")
        return tuple(sentences) or (
            "No further pool of this shape matches spec.nodePools and spec.template.",
        )
