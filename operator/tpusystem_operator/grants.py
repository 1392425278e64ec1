"""Shows `placement` the whole cluster, including the claims whose writes are still on their way."""

import contextlib
from collections.abc import Iterator

from tpusystem.api.system import TPUSystem
from tpusystem_operator.decisions.demand import claims_of, demand_of, is_in_line, takes_whole_pools
from tpusystem_operator.decisions.placement import Cluster, offer_for
from tpusystem_operator.decisions.snapshot import Offer
from tpusystem_operator.mirror import Key, Mirror, key_of
from tpusystem_operator.occupancy import Occupancy


class Grants:
    def __init__(self, mirror: Mirror, occupancy: Occupancy) -> None:
        self._mirror = mirror
        self._occupancy = occupancy
        self._unconfirmed: dict[Key, TPUSystem] = {}

    def interested(self) -> list[Key]:
        """The systems that a change in the pools may concern: those that hold or want one, between epochs."""
        return [
            key
            for key, system in self._mirror.systems.items()
            if takes_whole_pools(system.status) and not system.status.launch
        ]

    def offer_for(self, system: TPUSystem, now: float) -> Offer:
        mirror = self._mirror
        mine = demand_of(system, mirror.pods_of(system), mirror.nodes, now)
        if mine is None:
            return Offer()
        claims = {pool: holder.metadata.uid for holder in self._holders() for pool in claims_of(holder)}
        others = (other for other in mirror.systems.values() if other is not system and is_in_line(other))
        rivals = (demand_of(other, mirror.pods_of(other), mirror.nodes, now) for other in others)
        occupied = self._occupancy.nodes()
        if mine.shape.hosts == 1:
            occupied |= mirror.tenants.keys()
        return offer_for(mine, filter(None, rivals), Cluster(mirror.nodes.values(), claims, occupied))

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
            stored = self._mirror.systems.get(key)
            if stored and stored.metadata.resource_version == decided.metadata.resource_version:
                yield decided
            elif not stored or stored.metadata.uid != decided.metadata.uid:
                del self._unconfirmed[key]
        yield from self._mirror.systems.values()
