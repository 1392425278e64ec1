"""What one system holds of the cluster's pools, and what it wants."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from tpusystem.api.common import Metadata
from tpusystem.api.system import TPUSystem
from tpusystem.api.system_spec import Platform, State
from tpusystem.api.system_status import ShapeStatus, SystemStatus
from tpusystem.model.shape import Shape
from tpusystem_operator import kueue
from tpusystem_operator.facts import Key, Pod, key_of
from tpusystem_operator.placement.matching import Constraints
from tpusystem_operator.resolved_spec import ResolvedSpec


class Standing(NamedTuple):
    """What an offer assumes of a system. Once that has changed, the system needs a new one."""

    size: ShapeStatus
    spec_hash: str
    held: tuple[str, ...]
    in_line: bool
    least: int
    """With this many slices it can work."""


@dataclass(frozen=True, eq=False)
class Demand:
    uid: str
    key: Key
    created: float
    standing: Standing
    shape: Shape
    on_tpu: bool
    constraints: Constraints
    allowed: frozenset[str]
    """Empty when any pool will do."""
    avoided: frozenset[str]
    in_epoch: bool
    nodes: frozenset[str]
    """Those that its pods are on. Left empty while it runs on whole pools, whose claims say as much."""
    settled: bool
    """More than its scouts are placed, as when its status has been lost."""
    former_nodes: frozenset[str] = frozenset()
    """Those of its latest epoch, if it holds no pools. One that its pod has just left is no other place."""
    is_spare: bool = False
    is_held_up: bool = False
    """By admission or by quota, so that a free node would be of no use to it."""

    @property
    def has_too_few(self) -> bool:
        return not self.is_spare and len(self.standing.held) < self.standing.least

    @property
    def missing(self) -> int:
        return self.standing.size.slices - len(self.standing.held)


def standing_of(system: Metadata, status: SystemStatus, pods: Iterable[Pod]) -> Standing | None:
    if not (status.pods and (size := status.world)):
        return None
    held, group = status.member_pools, kueue.group_name(system, status.pods)
    in_line = (
        status.takes_whole_pools
        and len(held) < size.slices
        and not status.pods.refused
        and (group is None or kueue.admitted_pod(group, pods) is not None)
    )
    least = min(status.min_slices or size.slices, size.slices)
    return Standing(size, status.pods.spec_hash, held, in_line, least)


def demand_of(
    system: TPUSystem, spec: ResolvedSpec, pods: Collection[Pod], now: float, may_claim: bool = True
) -> Demand | None:
    """None for a system that has no pods and is not about to."""
    metadata, status = system.metadata, system.status
    may_claim = may_claim and system.spec.state is State.INITIALIZED and not metadata.deletion_timestamp
    standing = standing_of(metadata, status, pods)
    on_tpu = (status.pods or system.spec).platform is Platform.TPU
    if standing is None:
        if not (may_claim and spec.size and status.observed_generation < 0):
            return None
        # One that has not been looked at yet keeps its turn too.
        in_line = on_tpu and spec.size.resolve().hosts > 1 and not spec.queue
        standing = Standing(spec.size, spec.spec_hash, (), in_line, spec.size.slices)
    elif not may_claim or standing.spec_hash != spec.spec_hash:
        standing = standing._replace(in_line=False)

    needs_nodes = not (status.launch and status.takes_whole_pools)
    placed = [pod for pod in pods if pod.node and not pod.leaving] if needs_nodes else []
    group = kueue.group_name(metadata, status.pods)
    admitted = kueue.admitted_pod(group, pods) if group else None
    avoided = (entry for entry in status.recovery.avoided if entry.until > now)
    shared = () if status.takes_whole_pools else status.slices or ()
    return Demand(
        uid=metadata.uid,
        key=key_of(system),
        created=metadata.creation_timestamp,
        standing=standing,
        shape=standing.size.resolve(),
        on_tpu=on_tpu,
        constraints=Constraints.of({**spec.template.get("spec", {}), **admitted.admitted_with})
        if admitted
        else _constraints_of(spec).tolerating(_tolerations(pods, spec)),
        allowed=frozenset(system.spec.node_pools or ()),
        avoided=frozenset(entry.node_pool or entry.node or "" for entry in avoided),
        in_epoch=status.launch is not None,
        nodes=frozenset(pod.node for pod in placed if pod.node),
        settled=any(pod.worker_id > 0 for pod in placed),
        former_nodes=frozenset(worker.node for entry in shared for worker in entry.workers or ()),
        is_held_up=not may_claim or bool(status.pods and status.pods.refused) or bool(group and not admitted),
    )


def _tolerations(pods: Iterable[Pod], spec: ResolvedSpec) -> Sequence[Mapping[str, Any]]:
    return next((pod.tolerations for pod in pods if pod.tolerations and pod.spec_hash == spec.spec_hash), ())


@lru_cache(maxsize=4096)
def _constraints_of(spec: ResolvedSpec) -> Constraints:
    return Constraints.of(spec.template.get("spec", {}))
