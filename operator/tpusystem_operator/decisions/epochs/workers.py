"""The members of the current epoch, each with all that is known of it."""

from dataclasses import dataclass

from tpusystem.api.common import Culprit
from tpusystem.api.system_status import Worker
from tpusystem.model.reports import Report
from tpusystem_operator.decisions.draft import Draft
from tpusystem_operator.facts import CONTACT_SECONDS, RECONNECT_SECONDS, LastReport, Node, Pod

SILENCE_SECONDS = 75
"""Longer than Kubernetes takes to mark a dead node, which is the better evidence."""

_STUCK_DELETION_SECONDS = 60


@dataclass(frozen=True, slots=True)
class WorkerState:
    slice_id: int
    worker: Worker
    pod: Pod | None
    node: Node | None
    heard: LastReport | None
    report: Report | None
    """The latest report of the agent that was chosen, once it is about this epoch."""
    in_contact: bool
    restarted: bool
    node_lost: bool
    written_off: bool
    """Its pod or its node is gone, so it counts as stopped although it cannot say so."""
    silent: bool

    @property
    def surely_stopped(self) -> bool:
        finished = self.pod is not None and self.pod.finished
        return self.restarted or finished or (self.report is not None and self.report.ended)

    @property
    def stopped(self) -> bool:
        return self.surely_stopped or self.written_off

    @property
    def culprit(self) -> Culprit:
        worker = self.worker
        return Culprit(slice=self.slice_id, worker=worker.id, node=worker.node, pod=worker.pod)


def observe_workers(draft: Draft) -> list[WorkerState]:
    snapshot = draft.snapshot
    seats = [(index, worker) for index, entry in enumerate(draft.slices) for worker in entry.workers or ()]
    # One agent's silence means something only if the others have been getting through all along.
    steady = sum(
        heard.in_contact(draft.now) and draft.now - heard.since > SILENCE_SECONDS
        for heard in snapshot.heard.values()
    )
    return [_member(draft, index, worker, others_heard=2 * steady >= len(seats)) for index, worker in seats]


def is_node_lost(draft: Draft, name: str, heard: LastReport | None) -> bool:
    """A node may be marked NotReady only because the control plane was away. Its agent knows better."""
    node = draft.snapshot.nodes.get(name)
    if node is None or node.ready:
        return node is None
    if heard is None:
        return draft.due(draft.snapshot.listening_since + RECONNECT_SECONDS)
    return heard.hung_up or draft.due(heard.at + CONTACT_SECONDS)


def _member(draft: Draft, slice_id: int, worker: Worker, others_heard: bool) -> WorkerState:
    pod = draft.snapshot.pods.get(worker.pod)
    heard = draft.snapshot.heard.get(pod.uid) if pod else None
    own = heard.report if heard and heard.report.boot == worker.boot else None
    in_contact = heard is not None and heard.in_contact(draft.now)
    node_lost = is_node_lost(draft, worker.node, heard)
    deadline = pod.deletion_deadline if pod else None
    last_word = heard.at if heard else draft.snapshot.listening_since
    return WorkerState(
        slice_id=slice_id,
        worker=worker,
        pod=pod,
        node=draft.snapshot.nodes.get(worker.node),
        heard=heard,
        report=own if own and own.epoch == draft.status.epoch else None,
        in_contact=in_contact,
        restarted=(heard is not None and own is None) or (pod is not None and pod.exited and not in_contact),
        node_lost=node_lost,
        written_off=node_lost
        or pod is None
        or pod.gone
        or (deadline is not None and draft.due(deadline + _STUCK_DELETION_SECONDS)),
        silent=not in_contact and others_heard and draft.due(last_word + SILENCE_SECONDS),
    )
