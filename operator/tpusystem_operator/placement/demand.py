"""What one system holds of the cluster's pools, and what it wants."""

from collections.abc import Mapping
from dataclasses import dataclass

from tpusystem.api.system import TPUSystem
from tpusystem.api.system_spec import Platform, State
from tpusystem.api.system_status import SystemStatus
from tpusystem.api.template import without_nulls
from tpusystem.model import labels
from tpusystem.model.shape import Shape
from tpusystem_operator.facts import Node, Pod
from tpusystem_operator.placement.matching import Constraints
from tpusystem_operator.resolved_spec import QUEUE_LABEL, resolve_spec, shape_of


@dataclass(frozen=True)
class Demand:
    uid: str
    seniority: tuple[float, str, str]
    shape: Shape
    on_tpu: bool
    slices: int
    constraints: Constraints
    allowed: frozenset[str]
    """Empty when any pool will do."""
    avoided: frozenset[str]
    held: tuple[str, ...]
    standing_on: frozenset[str]
    """The nodes that its pods are on."""

    @property
    def missing(self) -> int:
        return self.slices - len(self.held)


def takes_whole_pools(status: SystemStatus) -> bool:
    pods, size = status.pods, status.shape
    return bool(pods and size and pods.platform is Platform.TPU and shape_of(size).hosts > 1)


def claims_of(system: TPUSystem) -> tuple[str, ...]:
    slices = system.status.slices or () if takes_whole_pools(system.status) else ()
    return tuple(pool for entry in slices for pool in entry.node_pools or ())


def is_in_line(system: TPUSystem) -> bool:
    """Whether it may be waiting for pools. One that has not been looked at yet keeps its turn too."""
    status = system.status
    if system.spec.state is State.SHUTDOWN or system.metadata.deletion_timestamp:
        return False
    if status.pods and status.shape:
        return takes_whole_pools(status) and len(claims_of(system)) < status.shape.slices
    return status.observed_generation < 0


def demand_of(
    system: TPUSystem, pods: Mapping[str, Pod], nodes: Mapping[str, Node], now: float
) -> Demand | None:
    """None while the system could not take a pool: its spec is invalid, or Kueue has not admitted it."""
    spec, metadata, wish = system.spec, system.metadata, resolve_spec(system)
    if wish.shape is None or (wish.problem and not system.status.pods):
        return None
    present = [pod for pod in pods.values() if not pod.leaving]
    pod_spec = without_nulls(spec.template or {}).get("spec", {})
    if QUEUE_LABEL in metadata.labels:
        admitted = [pod for pod in present if not pod.other_gates]
        if not admitted:
            return None
        pod_spec = {**pod_spec, **admitted[0].admitted_with}
    avoided = (entry for entry in system.status.recovery.avoided if entry.until > now)
    return Demand(
        uid=metadata.uid,
        seniority=(metadata.creation_timestamp, metadata.namespace, metadata.name),
        shape=wish.shape,
        on_tpu=spec.platform is Platform.TPU,
        slices=spec.slices,
        constraints=Constraints.of(pod_spec),
        allowed=frozenset(spec.node_pools or ()),
        avoided=frozenset(entry.node_pool or entry.node or "" for entry in avoided),
        held=claims_of(system),
        standing_on=frozenset(pod.node for pod in present if pod.node in nodes and pod.node),
    )


def has_label_of(shape: Shape, node: Node) -> bool:
    return (
        node.labels.get(labels.ACCELERATOR) == shape.generation.label
        and node.labels.get(labels.TOPOLOGY) == shape.topology
    )
