"""How well a slice, member or spare, could serve in the next epoch."""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from tpusystem.api.system_status import Slice, Spare
from tpusystem_operator.decisions.checks import deep
from tpusystem_operator.decisions.state import gke_slices
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.decisions.state.slots import is_on_lost_node, report_of
from tpusystem_operator.facts import MAINTENANCE_TIME, Pod


class Fitness(IntEnum):
    FAILING = 0
    UNPLACED = 1
    """It has no pool, or the scheduler finds no node for a pod."""
    ARRIVING = 2
    DEGRADED = 3
    """Maintenance is scheduled for it, the run could not be set up on it, or it has failed a deep check."""
    READY = 4

    @property
    def is_ready(self) -> bool:
        return self >= Fitness.DEGRADED


class Candidate(NamedTuple):
    slice_id: int
    entry: Slice
    fitness: Fitness

    @property
    def spare(self) -> Spare | None:
        return self.entry if isinstance(self.entry, Spare) else None

    @property
    def is_busy(self) -> bool:
        """A spare can join only once its own processes are gone."""
        return self.spare is not None and self.spare.launch is not None


def members(draft: Draft) -> Iterator[Candidate]:
    for slice_id, entry in zip(draft.status.member_ids, draft.slices, strict=True):
        yield Candidate(slice_id, entry, _of_its_pods(draft, slice_id, entry))


def spares(draft: Draft) -> Iterator[Candidate]:
    for spare in draft.status.spares or ():
        fitness = _of_its_pods(draft, spare.id, spare)
        if spare.ready_since is None:
            fitness = Fitness.FAILING if spare.failure else min(fitness, Fitness.ARRIVING)
        elif spare.setup_failure or deep.faults_on(spare.deep_check, spare.workers or ()):
            fitness = min(fitness, Fitness.DEGRADED)
        yield Candidate(spare.id, spare, fitness)


def _of_its_pods(draft: Draft, slice_id: int, entry: Slice) -> Fitness:
    pods = [draft.all_pods.get(name) for name in draft.pod_names(slice_id)]
    has_no_pool = draft.status.takes_whole_pools and not entry.node_pools
    if (
        has_no_pool
        or gke_slices.why_lost(draft, entry)
        or any(pod and not pod.node and pod.unschedulable for pod in pods)
    ):
        return Fitness.UNPLACED
    if not all(pod and _has_arrived(draft, pod) for pod in pods):
        return Fitness.ARRIVING
    nodes = [draft.snapshot.nodes[pod.node] for pod in pods if pod and pod.node]
    if any(node.is_going_down for node in nodes):
        return Fitness.UNPLACED
    return Fitness.DEGRADED if any(MAINTENANCE_TIME in node.labels for node in nodes) else Fitness.READY


def _has_arrived(draft: Draft, pod: Pod) -> bool:
    is_placed = pod.node is not None and not (pod.leaving or pod.disruption or is_on_lost_node(draft, pod))
    return is_placed and report_of(draft, pod) is not None
