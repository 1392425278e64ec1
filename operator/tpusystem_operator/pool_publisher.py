"""Tells every namespace that has a system which pools are free. Its users may not be able to list nodes."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from tpusystem.api import pools
from tpusystem.api.common import Metadata
from tpusystem.api.pools import Pool, PoolList, PoolNode
from tpusystem.model import cubes, labels
from tpusystem_operator.facts import Key, Node
from tpusystem_operator.kube.cache import Cache
from tpusystem_operator.kube.client import ApiError
from tpusystem_operator.kube.writer import ApiWriter
from tpusystem_operator.manifests import config_maps

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 2
# It gets at most a fiftieth of the time, however many namespaces and nodes there are.
_PAUSE_FACTOR = 49
_LONGEST_PAUSE_SECONDS = 60
_RETRY_SECONDS = 60
_MOST_HOLDERS = 16
_ANOTHER_WORKLOAD = Key("", "another workload")
_BEING_FREED = Key("", "a Slice that is being taken apart")


class PoolPublisher:
    def __init__(self, cache: Cache, writer: ApiWriter) -> None:
        self._cache = cache
        self._writer = writer
        self._published: dict[str, object] = {}
        self._retry_at: dict[str, float] = {}

    async def publish_for_ever(self) -> None:
        pause = 0.0
        while True:
            await asyncio.sleep(min(max(pause, _PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS))
            started = time.perf_counter()
            try:
                changed = list(self._changes())
            except Exception:
                log.exception("Cannot list the pools.")
                changed = []
            pause = (time.perf_counter() - started) * _PAUSE_FACTOR
            await self._write(changed)

    async def publish(self) -> None:
        await self._write(list(self._changes()))

    def _changes(self) -> Iterator[tuple[str, dict[str, object]]]:
        owners: dict[str, list[Metadata]] = defaultdict(list)
        for key, system in self._cache.systems.items():
            if not system.metadata.deletion_timestamp:
                owners[key.namespace].append(system.metadata)
        self._published = {name: one for name, one in self._published.items() if name in owners}
        self._retry_at = {name: at for name, at in self._retry_at.items() if at > time.monotonic()}
        found = self._pools() if owners else []
        for namespace in owners.keys() - self._retry_at.keys():
            listed = PoolList(pools=tuple(_as_seen_from(namespace, *one) for one in found))
            # The oldest owner keeps the ConfigMap from the garbage collector. The newest is named too, so
            # that a new system has it written again.
            by_age = sorted(owners[namespace], key=lambda one: (one.creation_timestamp, one.name))
            config_map = config_maps.for_pools([by_age[0], *by_age[1:][-1:]], listed)
            if self._published.get(namespace) != config_map:
                yield namespace, config_map

    async def _write(self, changed: Sequence[tuple[str, dict[str, object]]]) -> None:
        for namespace, config_map in changed:
            try:
                await self._writer.apply_config_map(config_map)
                self._published[namespace] = config_map
            except ApiError as error:
                log.warning("Cannot publish the pools: %s", error, extra={"namespace": namespace})
                if error.is_refusal:
                    self._retry_at[namespace] = time.monotonic() + _RETRY_SECONDS

    def _pools(self) -> list[tuple[Pool, set[Key]]]:
        cache = self._cache
        holders: dict[str, set[Key]] = defaultdict(set)
        users = dict.fromkeys(cache.occupied(), _ANOTHER_WORKLOAD)
        for key, system in cache.systems.items():
            for pool in system.status.held_pools:
                holders[pool].add(key)
            users |= {pod.node: key for pod in cache.pods_of(system).values() if pod.node and not pod.gone}
        users = self._users_of_slices() | users
        members: dict[str, list[Node]] = defaultdict(list)
        for node in cache.nodes.values():
            if labels.ACCELERATOR in node.labels:
                members[pool := node.pool or pools.NO_POOL].append(node)
                if user := users.get(node.name):
                    holders[pool].add(user)
        return [
            (self._summary(name, members[name], users, holders[name]), holders[name])
            for name in sorted(members)
        ]

    def _summary(
        self, name: str, nodes: Sequence[Node], users: Collection[str], holders: Collection[Key]
    ) -> Pool:
        suspicions = self._cache.suspicions
        of_the_pool = suspicions.of(nodes)
        is_bad_as_a_whole = of_the_pool.is_confirmed and not any(
            suspicions.of([one]).is_confirmed for one in nodes
        )
        listed = []
        for node in nodes:
            is_usable = node.ready and node.chips > 0 and not (node.cordoned or node.is_going_down)
            is_barred = of_the_pool.is_confirmed and (is_bad_as_a_whole or suspicions.of([node]).is_confirmed)
            listed.append(PoolNode(node.labels, node.chips, is_usable and not is_barred, node.name in users))
        pool = pools.summarize(name, listed, ["somebody"] if holders else [])
        more = {
            "suspects": of_the_pool.records[:_MOST_HOLDERS],
            "has_confirmed_suspect": of_the_pool.is_confirmed,
            "cube": pool.cube and pool.cube.model_copy(update={"is_enabled": self._cache.forms_slices}),
        }
        return pool.model_copy(update=more)

    def _users_of_slices(self) -> dict[str, Key]:
        """By node. A Slice holds its nodes before they have its label, and a claim before the Slice."""
        cache = self._cache
        # One of ours that no system claims any more is about to be deleted.
        by_partition = {
            name: _BEING_FREED if one.is_deleted or one.owner else _ANOTHER_WORKLOAD
            for one in cache.slices.values()
            for name in one.partitions
        }
        for key, system in cache.systems.items():
            by_partition |= {name: key for one in system.status.dynamic_slices for name in one.partitions}
        keys = [cubes.id_label(topology) for topology in cubes.HOSTS_IN] if by_partition else []
        held = (
            (node, by_partition.get(node.labels.get(key, "")))
            for key in keys
            for node in cache.nodes.values()
        )
        return {node.name: user for node, user in held if user}


def _as_seen_from(namespace: str, pool: Pool, holders: set[Key]) -> Pool:
    """A system's name is not shown to other namespaces."""
    own = sorted(f"TPUSystem {key.name}" for key in holders if key.namespace == namespace)
    others = sorted(
        {
            f"a system in {key.namespace}" if key.namespace else key.name
            for key in holders
            if key.namespace != namespace
        }
    )
    return pool.model_copy(update={"held_by": (*own, *others)[:_MOST_HOLDERS]})
