"""The workers of the current epoch, each with all that is known of it."""

from collections.abc import Iterable
from dataclasses import dataclass

from tpusystem.api.common import Culprit
from tpusystem.api.system_status import Worker
from tpusystem.model.reports import Attempt, Report, boot_time
from tpusystem.model.worker_ranges import as_ranges
from tpusystem_operator.decisions.state import deadlines, gke_slices
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.decisions.state.slots import is_node_lost
from tpusystem_operator.facts import LastReport, Node, Pod


@dataclass(frozen=True, slots=True)
class WorkerState:
    slice_index: int
    is_multislice: bool
    status: Worker
    pod: Pod | None
    node: Node | None
    last: LastReport | None
    report: Report | None
    """The latest report of the agent that was chosen, once it is about this epoch."""
    in_contact: bool
    restarted: bool
    node_lost: bool
    node_deleted: bool
    """A node of the same name may have come since, as after a Spot preemption."""
    presumed_stopped: bool
    """Its pod or its node is gone, so it counts as stopped although it cannot say so."""
    silent: bool
    slice_loss: str | None = None
    """Why the Slice that it is in has stopped working."""

    @property
    def label(self) -> str:
        return f"{self.slice_index}/{self.status.id}" if self.is_multislice else str(self.status.id)

    @property
    def title(self) -> str:
        of_slice = f" of slice {self.slice_index}" if self.is_multislice else ""
        return f"Worker {self.status.id}{of_slice} (node {self.status.node})"

    @property
    def attempt(self) -> Attempt | None:
        return self.report.attempt if self.report else None

    @property
    def is_prepared(self) -> bool:
        return self.attempt is not None and self.attempt.prepared

    @property
    def surely_stopped(self) -> bool:
        finished = self.pod is not None and self.pod.finished
        return self.restarted or finished or (self.report is not None and self.report.ended)

    @property
    def stopped(self) -> bool:
        return self.surely_stopped or self.presumed_stopped

    @property
    def pod_shows_its_exit(self) -> bool:
        """The pod's status lags, and may still be about the container before this agent's."""
        exited_at = self.pod.exited_at if self.pod else None
        return exited_at is not None and exited_at >= boot_time(self.status.boot)

    @property
    def has_unexplained_exit(self) -> bool:
        """The kubelet evicts a pod by ending its containers, and only then says so."""
        pod = self.pod
        if pod is None or pod.leaving or pod.disruption or self.node_lost:
            return False
        if self.node and self.node.is_going_down:
            return False
        is_explained = self.pod_shows_its_exit and (pod.out_of_memory or pod.running or pod.backing_off)
        return not is_explained and (self.restarted or bool(self.last and self.last.report.terminating))

    @property
    def culprit(self) -> Culprit:
        status = self.status
        return Culprit(slice=self.slice_index, worker=status.id, node=status.node, pod=status.pod)


def label_ranges(workers: Iterable[WorkerState]) -> str:
    ordered = sorted(workers, key=lambda worker: (worker.slice_index, worker.status.id))
    return as_ranges(worker.label for worker in ordered)


def observe_workers(draft: Draft) -> list[WorkerState]:
    """The workers by rank. The list is empty between epochs."""
    if not draft.status.launch:
        return []
    places = [(index, worker) for index, entry in enumerate(draft.slices) for worker in entry.workers or ()]
    # One agent's silence counts against it only if the others have been in contact all along.
    heard = filter(None, (draft.snapshot.reports.get(pod.uid) for pod in draft.snapshot.pods.values()))
    steady = sum(
        last.in_contact(draft.now) and draft.now - last.since > deadlines.SILENCE.seconds for last in heard
    )
    losses = [gke_slices.why_lost(draft, entry) for entry in draft.slices]
    return [
        _observe(draft, index, worker, 2 * steady >= len(places), losses[index]) for index, worker in places
    ]


def _observe(
    draft: Draft, slice_index: int, worker: Worker, others_heard: bool, slice_loss: str | None
) -> WorkerState:
    pod = draft.snapshot.pods.get(worker.pod)
    last = draft.snapshot.reports.get(pod.uid) if pod else None
    own = last.report if last and last.report.boot == worker.boot else None
    in_contact = last is not None and last.in_contact(draft.now)
    node = draft.snapshot.nodes.get(worker.node)
    node_lost = is_node_lost(draft, worker.node, last)
    deadline = pod.deletion_deadline if pod else None
    is_stuck = deadline is not None and draft.deadlines.passed(deadlines.STUCK_DELETION, deadline)
    return WorkerState(
        slice_index=slice_index,
        is_multislice=len(draft.slices) > 1,
        status=worker,
        pod=pod,
        node=node,
        last=last,
        report=own if own and own.epoch == draft.status.epoch else None,
        in_contact=in_contact,
        restarted=(last is not None and own is None) or (pod is not None and pod.exited and not in_contact),
        node_lost=node_lost,
        node_deleted=node is None or node.created_at > draft.launch.time,
        presumed_stopped=node_lost or pod is None or pod.gone or is_stuck,
        silent=not in_contact
        and others_heard
        and draft.deadlines.passed(deadlines.SILENCE, last.at if last else 0),
        slice_loss=slice_loss,
    )
