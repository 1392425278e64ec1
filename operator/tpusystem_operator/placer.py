"""Keeps every system's offer, and works all of them out anew when the cluster has changed.

No pool is in two offers of one round, so systems act on theirs at the same time and need no lock.
"""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import replace

from tpusystem.api.system import TPUSystem
from tpusystem.api.system_spec import Platform
from tpusystem_operator.facts import Key, key_of
from tpusystem_operator.kube.cache import Cache
from tpusystem_operator.kube.client import ApiError
from tpusystem_operator.placement.allocate import allocate
from tpusystem_operator.placement.demand import Demand, constraints_of, demand_of
from tpusystem_operator.placement.inventory import Inventory
from tpusystem_operator.placement.offer import Offer
from tpusystem_operator.spare_view import as_a_system, demand_uid, pods_by_spare

log = logging.getLogger(__name__)

# An inventory remembers its answers to every system, also to those that have since gone.
_INVENTORY_SECONDS = 300


class Placer:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._offers: dict[str, Offer] = {}
        self._unconfirmed: dict[Key, TPUSystem] = {}
        self._stuck: set[Key] = set()
        self._inventory = Inventory((), (), cache.suspicions)
        self._inventory_of: object = None

    def offer_for(self, system: TPUSystem) -> Offer | None:
        return self._offers.get(system.metadata.uid)

    def offers_for_spares(self, system: TPUSystem) -> dict[int, Offer]:
        found = (
            (spare.id, self._offers.get(demand_uid(system, spare))) for spare in system.status.spares or ()
        )
        return {spare: offer for spare, offer in found if offer}

    def has_cubes_for(self, system: TPUSystem) -> bool:
        size = self._cache.specs[key_of(system)].size
        return (
            size is not None
            and system.spec.platform is Platform.TPU
            and self._inventory.has_cubes_for(size.resolve())
        )

    def puts_on_cubes(self, system: TPUSystem) -> bool:
        """Whether new pods of the system would go on cubes. An ordinary pool of its shape comes first."""
        spec, pools = self._cache.specs[key_of(system)], frozenset(system.spec.node_pools or ())
        if not (self._cache.forms_slices and spec.size and self.has_cubes_for(system)):
            return False
        return self._inventory.has_only_cubes_for(spec.size.resolve(), constraints_of(spec), pools)

    def refresh(self, now: float) -> list[Key]:
        """Returns the systems whose offer has changed."""
        self._unconfirmed = {
            key: one for key, one in self._unconfirmed.items() if self._may_still_be_written(one)
        }
        reserved = {pool: uid for one in self._unconfirmed.values() for pool, uid in _claims_of(one)}
        claimed = (claim for one in self._unconfirmed.values() for claim in one.status.dynamic_slices)
        in_slices = [name for one in self._cache.slices.values() for name in one.partitions]
        in_slices += [name for claim in claimed for name in claim.partitions]
        inventory = self._current_inventory(now)
        demands = list(self._demands(now))
        old, self._offers = self._offers, allocate(demands, inventory, reserved, in_slices)
        return [demand.key for demand in demands if self._offers[demand.uid] != old.get(demand.uid)]

    def set_stuck(self, key: Key, stuck: bool) -> None:
        """A system that cannot record a claim must not be promised a pool, which would then stand empty."""
        if stuck != (key in self._stuck):
            self._stuck ^= {key}
            self._cache.placement_changed()

    @contextlib.contextmanager
    def reserving(self, before: TPUSystem, decided: TPUSystem) -> Iterator[None]:
        """Wraps a write of status. One that gets no answer may still happen, so its pools stay reserved."""
        key = key_of(decided)
        if set(decided.status.held_pools) - set(before.status.held_pools):
            self._unconfirmed[key] = decided
        try:
            yield
        except ApiError as error:
            if error.changed_nothing and self._unconfirmed.get(key) is decided:
                del self._unconfirmed[key]
                self._cache.placement_changed()
            raise

    def _current_inventory(self, now: float) -> Inventory:
        """Every start and stop of an epoch brings a round, which must not cost in proportion to the nodes."""
        cache, occupied = self._cache, self._cache.occupied()
        state = cache.node_changes, occupied, cache.suspicions, now // _INVENTORY_SECONDS
        if state != self._inventory_of:
            self._inventory, self._inventory_of = (
                Inventory(cache.nodes.values(), occupied, cache.suspicions),
                state,
            )
        return self._inventory

    def _may_still_be_written(self, decided: TPUSystem) -> bool:
        stored = self._cache.systems.get(key_of(decided))
        return stored is not None and stored.metadata.resource_version == decided.metadata.resource_version

    def _demands(self, now: float) -> Iterator[Demand]:
        for key, system in self._cache.systems.items():
            try:
                demands = list(self._demands_of(system, now))
            except Exception:
                log.exception(
                    "Cannot place a system.", extra={"namespace": key.namespace, "resource": key.name}
                )
                continue
            yield from demands

    def _demands_of(self, system: TPUSystem, now: float) -> Iterator[Demand]:
        key, status = key_of(system), system.status
        pods = pods_by_spare(status, self._cache.pods_of(system))
        spec, may_claim = self._cache.specs[key], key not in self._stuck
        on_cubes = status.pods is None and self.puts_on_cubes(system)
        if demand := demand_of(system, spec, pods[None].values(), now, may_claim, on_cubes):
            yield demand
        for spare in status.spares or () if status.pods and status.shape else ():
            view = as_a_system(system, status, spare)
            if demand := demand_of(view, spec, pods[spare.id].values(), now, may_claim, on_cubes):
                yield replace(demand, uid=demand_uid(system, spare), is_spare=True)


def _claims_of(system: TPUSystem) -> Iterator[tuple[str, str]]:
    status = system.status
    yield from ((pool, demand_uid(system, None)) for pool in status.member_pools)
    for spare in status.spares or ():
        if pool := status.pool_held_by(spare):
            yield pool, demand_uid(system, spare)
