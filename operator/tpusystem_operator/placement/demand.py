"""What one system holds of the cluster's pools, and what it wants."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from tpusystem.api.common import Metadata
from tpusystem.api.system import TPUSystem
from tpusystem.api.system_spec import Platform, State
from tpusystem.api.system_status import ShapeStatus, SystemStatus
from tpusystem.model import labels
from tpusystem.model.shape import Shape
from tpusystem_operator import kueue
from tpusystem_operator.facts import Key, Pod, key_of
from tpusystem_operator.placement.matching import Constraints
from tpusystem_operator.resolved_spec import ResolvedSpec


class Assumptions(NamedTuple):
    """What an offer assumes of a system. Once that has changed, the system needs a new one."""

    size: ShapeStatus
    spec_hash: str
    held: tuple[str, ...]
    wants_pools: bool
    min_slices: int
    """The fewest slices that it can work with."""


@dataclass(frozen=True, eq=False)
class Demand:
    uid: str
    key: Key
    created: float
    assumptions: Assumptions
    shape: Shape
    on_tpu: bool
    constraints: Constraints
    allowed: frozenset[str]
    """Empty when any pool will do."""
    avoided: frozenset[str]
    in_epoch: bool
    nodes: frozenset[str]
    """The nodes that its pods are on. Empty while it runs on whole pools, because its claims cover those."""
    is_partly_placed: bool
    """Pods other than its slices' first ones are placed, as when its status has been lost."""
    former_nodes: frozenset[str] = frozenset()
    """The nodes of its latest epoch, if it holds no pools. They do not count as places to move to."""
    is_spare: bool = False
    is_held_up: bool = False
    """It waits for admission or for quota, so a free node would be of no use to it."""
    on_cubes: bool = False
    partitions: tuple[str, ...] = ()
    """Those that it has claimed for its Slices."""

    @property
    def has_too_few(self) -> bool:
        return not self.is_spare and len(self.assumptions.held) < self.assumptions.min_slices

    @property
    def missing(self) -> int:
        return self.assumptions.size.slices - len(self.assumptions.held)


def assumptions_of(system: Metadata, status: SystemStatus, pods: Iterable[Pod]) -> Assumptions | None:
    if not (status.pods and (size := status.world)):
        return None
    held, group = status.member_pools, kueue.group_name(system, status.pods)
    wants_pools = (
        status.takes_whole_pools
        and len(held) < size.slices
        and not status.pods.refused
        and (group is None or kueue.admitted_pod(group, pods) is not None)
    )
    min_slices = min(status.min_slices or size.slices, size.slices)
    return Assumptions(size, status.pods.spec_hash, held, wants_pools, min_slices)


def demand_of(
    system: TPUSystem, spec: ResolvedSpec, pods: Collection[Pod], now: float, may_claim: bool, on_cubes: bool
) -> Demand | None:
    """None for a system that has no pods and is not about to. `on_cubes` is where new pods would go."""
    metadata, status = system.metadata, system.status
    may_claim = may_claim and system.spec.state is State.INITIALIZED and not metadata.deletion_timestamp
    assumptions = assumptions_of(metadata, status, pods)
    on_tpu = (status.pods or system.spec).platform is Platform.TPU
    if assumptions is None:
        if not (may_claim and spec.size and status.observed_generation < 0):
            return None
        # A system that has not had a pass yet keeps its turn too.
        wants_pools = on_tpu and (on_cubes or spec.size.resolve().hosts > 1) and not spec.queue
        assumptions = Assumptions(spec.size, spec.spec_hash, (), wants_pools, spec.size.slices)
    elif not may_claim or assumptions.spec_hash != spec.spec_hash:
        assumptions = assumptions._replace(wants_pools=False)

    needs_nodes = not (status.launch and status.takes_whole_pools)
    placed = [pod for pod in pods if pod.node and not pod.leaving] if needs_nodes else []
    group = kueue.group_name(metadata, status.pods)
    admitted = kueue.admitted_pod(group, pods) if group else None
    avoided = (entry for entry in status.recovery.avoided if entry.until > now)
    shared = () if status.takes_whole_pools else status.slices or ()
    shape = assumptions.size.resolve()
    return Demand(
        uid=metadata.uid,
        key=key_of(system),
        created=metadata.creation_timestamp,
        assumptions=assumptions,
        shape=shape,
        on_tpu=on_tpu,
        constraints=_constraints_of_admitted(spec, admitted, shape.topology)
        if admitted
        else constraints_of(spec).tolerating(_tolerations(pods, spec)),
        allowed=frozenset(system.spec.node_pools or ()),
        avoided=frozenset(entry.node_pool or entry.node or entry.partition or "" for entry in avoided),
        in_epoch=status.launch is not None,
        nodes=frozenset(pod.node for pod in placed if pod.node),
        is_partly_placed=any(pod.worker_id > 0 for pod in placed),
        former_nodes=frozenset(worker.node for entry in shared for worker in entry.workers or ()),
        is_held_up=not may_claim or bool(status.pods and status.pods.refused) or bool(group and not admitted),
        on_cubes=bool(status.pods.slices_formed_by) if status.pods else on_cubes,
        partitions=tuple(
            name for one in status.dynamic_slices if one.name in assumptions.held for name in one.partitions
        ),
    )


def _constraints_of_admitted(spec: ResolvedSpec, admitted: Pod, topology: str) -> Constraints:
    """A flavor may select the system's own topology, which a cube's nodes lack until the Slice is formed."""
    selector = dict(admitted.admitted_with["nodeSelector"].items() - {(labels.TOPOLOGY, topology)})
    return Constraints.of(
        {**spec.template.get("spec", {}), **admitted.admitted_with, "nodeSelector": selector}
    )


def _tolerations(pods: Iterable[Pod], spec: ResolvedSpec) -> Sequence[Mapping[str, Any]]:
    return next((pod.tolerations for pod in pods if pod.tolerations and pod.spec_hash == spec.spec_hash), ())


@lru_cache(maxsize=4096)
def constraints_of(spec: ResolvedSpec) -> Constraints:
    return Constraints.of(spec.template.get("spec", {}))
