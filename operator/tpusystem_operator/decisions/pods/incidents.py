"""Notes the failures that count against hardware, for the cluster's TPUSuspects.

The hardware is found from the pods' nodes, and every word is our own. So a program can neither accuse
hardware that it is not on, nor put anything into a record that other namespaces read.
"""

from collections.abc import Collection, Iterable, Sequence

from tpusystem.api.common import Culprit
from tpusystem.api.deep_check import MOST_FAULTS
from tpusystem.api.suspect import Hardware, HardwareKind, UnfiledIncident, Witness
from tpusystem.api.system_spec import Platform
from tpusystem.api.system_status import DynamicSlice, Failure
from tpusystem.model import cubes, labels
from tpusystem.model.reports import Reason
from tpusystem_operator.decisions.state import gke_slices
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.decisions.state.slots import nodes_by_slice
from tpusystem_operator.facts import Node
from tpusystem_operator.hardware import suspicions

_MOST_HARDWARE = 144
# These bound the size of status while no record can be written. One deep check may add 32 incidents.
_MOST_UNFILED = 2 * MOST_FAULTS + 8
_MOST_UNFILED_HARDWARE = 8 * _MOST_HARDWARE
_SEEN_BY_THE_CLUSTER = (Reason.NODE_LOST, Reason.SLICE_FAILED)
# When no host stands out, these count against the pool or cubes. Hangs and crashes are then the program's.
_OF_THE_LINKS = (Reason.SLICE_FAILED, Reason.TPU_FAULT, Reason.CHECK_FAILED, Reason.INITIALIZATION_TIMED_OUT)
_OF_A_HOST = (
    *_SEEN_BY_THE_CLUSTER,
    *_OF_THE_LINKS,
    *(Reason.RUNTIME_CRASHED, Reason.WORKER_UNRESPONSIVE, Reason.HOST_STUCK, Reason.INITIALIZATION_FAILED),
    *(Reason.NO_DEVICES, Reason.DEVICE_COUNT_MISMATCH, Reason.TOPOLOGY_MISMATCH),
)


def add_for_failure(draft: Draft, failure: Failure, culprits: Sequence[Culprit], was_a_run: bool) -> None:
    reason = Reason(failure.reason)
    witness = (
        Witness.CLUSTER if reason in _SEEN_BY_THE_CLUSTER else Witness.RUN if was_a_run else Witness.CHECKS
    )
    # What most hosts fail alike is the image's fault, or the program's.
    is_few = 0 < len(culprits) <= max(draft.hosts / 2, 1)
    if reason is Reason.SLICE_FAILED and len(culprits) != 1:
        hardware = _wholes(draft, [_nodes_of(draft, culprits)] if culprits else _failed_slices(draft))
    elif is_few and reason in _OF_A_HOST:
        hardware = list(map(suspicions.of_node, _nodes_of(draft, culprits)))
    else:
        hardware = _wholes(draft, nodes_by_slice(draft)) if reason in _OF_THE_LINKS and not culprits else []
    _add(draft, _id_of(draft, failure), reason.value, witness, hardware)


def add_for_hosts(
    draft: Draft, reason: str, witness: Witness, hosts: Sequence[Culprit], detail: str | None = None
) -> None:
    name = labels.digest(f"{draft.system.metadata.uid}/{draft.now}/{reason}/{detail}")
    _add(draft, name, reason, witness, list(map(suspicions.of_node, _nodes_of(draft, hosts))), detail)


def add_for_disagreement(draft: Draft) -> None:
    """For a deep check in which most chips disagreed, so that no host stands out."""
    name = labels.digest(f"{draft.system.metadata.uid}/{draft.now}/disagreement")
    hardware, detail = _wholes(draft, nodes_by_slice(draft)), "Most chips disagreed in a deep check."
    _add(draft, name, Reason.CHECK_FAILED.value, Witness.CHECKS, hardware, detail)


def add_for_partitions(draft: Draft, claim: DynamicSlice) -> None:
    """For a Slice that has failed while no epoch ran on it, as a spare's or one that was being formed."""
    keys = [cubes.id_label(topology) for topology in cubes.HOSTS_IN]
    partitions = set(claim.partitions)
    nodes = [
        node
        for node in draft.snapshot.nodes.values()
        if not partitions.isdisjoint(map(node.labels.get, keys))
    ]
    if any(node.is_going_down for node in nodes):
        return
    unhealthy = gke_slices.unhealthy_nodes(nodes, hosts=len(nodes)) or nodes
    hardware = [suspicions.of_node(unhealthy[0])] if len(unhealthy) == 1 else _wholes(draft, [unhealthy])
    _add(draft, labels.digest(claim.name), Reason.SLICE_FAILED.value, Witness.CLUSTER, hardware)


def withdraw(draft: Draft, failure: Failure) -> None:
    hardware = list(map(suspicions.of_node, _nodes_of(draft, failure.culprits)))
    _add(draft, _id_of(draft, failure), failure.reason, Witness.RUN, hardware, withdrawn=True)


def forget_filed(draft: Draft) -> None:
    def is_done(incident: UnfiledIncident) -> bool:
        filed = (draft.snapshot.suspicions.has_filed(incident.id, one) for one in incident.hardware)
        return not any(filed) if incident.withdrawn else all(filed)

    if unfiled := draft.status.unfiled_incidents:
        draft.set(unfiled_incidents=tuple(one for one in unfiled if not is_done(one)) or None)


def _id_of(draft: Draft, failure: Failure) -> str:
    return labels.digest(f"{draft.system.metadata.uid}/{failure.time}/{failure.reason}/{failure.culprits}")


def _nodes_of(draft: Draft, culprits: Iterable[Culprit]) -> list[Node]:
    nodes = (draft.snapshot.nodes.get(culprit.node or "") for culprit in culprits)
    return [node for node in nodes if node]


def _failed_slices(draft: Draft) -> list[list[Node]]:
    """One that somebody has deleted is not among them."""
    states = (entry.dynamic.state if entry.dynamic else None for entry in draft.slices)
    return [
        nodes for nodes, state in zip(nodes_by_slice(draft), states, strict=True) if state == cubes.FAILED
    ]


def _wholes(draft: Draft, slices: Iterable[Collection[Node]]) -> list[Hardware]:
    """The cubes, pools or single hosts that the nodes of some slices make up."""
    found: dict[tuple[HardwareKind, str], Hardware] = {}
    for nodes in filter(None, slices):
        if draft.pods.slices_formed_by:
            own = list(map(suspicions.of_cube, nodes))
        else:
            own = (
                [suspicions.of_pool(nodes)]
                if draft.status.takes_whole_pools
                else list(map(suspicions.of_node, nodes))
            )
        found |= {(one.kind, one.id): one for one in own}
    return list(found.values())


def _add(
    draft: Draft,
    name: str,
    reason: str,
    witness: Witness,
    hardware: Sequence[Hardware],
    detail: str | None = None,
    withdrawn: bool | None = None,
) -> None:
    if draft.pods.platform is Platform.CPU or not 0 < len(hardware) <= _MOST_HARDWARE:
        return
    incident = UnfiledIncident(
        id=name,
        time=draft.now,
        reason=reason,
        witness=witness,
        detail=detail,
        among=len(hardware),
        hardware=tuple(hardware),
        withdrawn=withdrawn,
    )
    others = (one for one in draft.status.unfiled_incidents or () if one.id != name)
    kept = (*others, incident)[-_MOST_UNFILED:]
    while sum(len(one.hardware) for one in kept) > _MOST_UNFILED_HARDWARE:
        kept = kept[1:]
    draft.set(unfiled_incidents=kept)
