"""Shows `placement` the whole cluster, including the claims whose writes are still on their way."""

import contextlib
from collections.abc import Iterator

from tpusystem.api.system import TPUSystem
from tpusystem_operator.decisions.snapshot import Offer
from tpusystem_operator.kube.cache import Cache, Key, key_of
from tpusystem_operator.kube.occupancy import Occupancy
from tpusystem_operator.placement.demand import claims_of, demand_of, is_in_line, takes_whole_pools
from tpusystem_operator.placement.offers import Cluster, offer_for


class Placer:
    def __init__(self, cache: Cache, occupancy: Occupancy) -> None:
        self._cache = cache
        self._occupancy = occupancy
        self._unconfirmed: dict[Key, TPUSystem] = {}

    def interested(self) -> list[Key]:
        """The systems that a change in the pools may concern: those that hold or want one, between epochs."""
        return [
            key
            for key, system in self._cache.systems.items()
            if takes_whole_pools(system.status) and not system.status.launch
        ]

    def offer_for(self, system: TPUSystem, now: float) -> Offer:
        cache = self._cache
        mine = demand_of(system, cache.pods_of(system), cache.nodes, now)
        if mine is None:
            return Offer()
        claims = {pool: holder.metadata.uid for holder in self._holders() for pool in claims_of(holder)}
        others = (other for other in cache.systems.values() if other is not system and is_in_line(other))
        rivals = (demand_of(other, cache.pods_of(other), cache.nodes, now) for other in others)
        occupied = self._occupancy.nodes()
        if mine.shape.hosts == 1:
            occupied |= cache.tenants.keys()
        return offer_for(mine, filter(None, rivals), Cluster(cache.nodes.values(), claims, occupied))

    @contextlib.contextmanager
    def reserving(self, decided: TPUSystem) -> Iterator[None]:
        """A write that fails may still have happened, so its claims stand until the resource has moved on."""
        key = key_of(decided)
        if claims_of(decided):
            self._unconfirmed[key] = decided
        yield
        self._unconfirmed.pop(key, None)

    def _holders(self) -> Iterator[TPUSystem]:
        for key, decided in list(self._unconfirmed.items()):
            stored = self._cache.systems.get(key)
            if stored and stored.metadata.resource_version == decided.metadata.resource_version:
                yield decided
            elif not stored or stored.metadata.uid != decided.metadata.uid:
                del self._unconfirmed[key]
        yield from self._cache.systems.values()
