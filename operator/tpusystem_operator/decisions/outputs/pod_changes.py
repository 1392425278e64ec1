"""The changes that bring the pods in line with a status. It changes nothing in the draft."""

from collections.abc import Sequence

from tpusystem.model import labels
from tpusystem_operator.decisions.outputs import placing
from tpusystem_operator.decisions.state import deadlines
from tpusystem_operator.decisions.state.decision import PodChanges
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.decisions.state.slots import unwanted_pods
from tpusystem_operator.decisions.state.workers import WorkerState
from tpusystem_operator.facts import Pod

SHORT_GRACE_SECONDS = 1


def pod_changes(draft: Draft, workers: Sequence[WorkerState]) -> PodChanges:
    is_placing = draft.status.pods is not None and draft.status.launch is None
    pods, label = draft.snapshot.pods.values(), labels.shorten(draft.system.metadata.name)
    deletions = [*unwanted_pods(draft), *_unresponsive_pods(draft, workers)]
    deleted = {pod.name for pod in deletions}
    return PodChanges(
        deletions=deletions,
        fast_deletions=[pod for pod in pods if pod.deletion_deadline and _has_missed_sigterm(draft, pod)],
        creations=placing.creations(draft) if is_placing else (),
        ungates=placing.ungates(draft) if is_placing else (),
        reclaims=[
            pod for pod in pods if pod.marked_as != label and not pod.leaving and pod.name not in deleted
        ],
    )


def _has_missed_sigterm(draft: Draft, pod: Pod) -> bool:
    """A container's first process gets no SIGTERM before it has a handler, and the kubelet sends one."""
    last = draft.snapshot.reports.get(pod.uid)
    # An agent that has been in no epoch has nothing to save.
    if last is None or last.report.epoch or last.report.terminating or pod.gone:
        return False
    deleted_at = (pod.deletion_deadline or 0) - pod.grace_seconds
    return pod.grace_seconds > SHORT_GRACE_SECONDS and draft.deadlines.passed(
        deadlines.LOST_SIGTERM, deleted_at
    )


def merged_with_spares(draft: Draft, own: PodChanges, spares: Sequence[PodChanges]) -> PodChanges:
    """Spares get no pod while a member lacks one, as quota may be short, or while the members are checked."""
    is_checking = draft.status.launch is not None and not draft.pods.verified
    may_create = not is_checking and all(slot.pod for slot in draft.slots)
    created = [new for changes in spares for new in changes.creations] if may_create else []
    everything = [own, *spares]
    return PodChanges(
        deletions=[pod for changes in everything for pod in changes.deletions],
        fast_deletions=[pod for changes in everything for pod in changes.fast_deletions],
        creations=own.creations or created,
        ungates=[one for changes in everything for one in changes.ungates],
        reclaims=[pod for changes in everything for pod in changes.reclaims],
        creates_spares=bool(created),
    )


def _unresponsive_pods(draft: Draft, workers: Sequence[WorkerState]) -> list[Pod]:
    """The pods whose agent does not stop its processes. Deleting them has the kubelet do it."""
    stopping = draft.stopping
    if stopping is None:
        return []

    def is_overdue(worker: WorkerState) -> bool:
        # An agent that was out of touch has had the order only since it came back.
        told = max(stopping.time, worker.last.since if worker.last and worker.in_contact else 0)
        return draft.deadlines.passed(deadlines.STOP, told, stopping.grace_seconds)

    return [
        worker.pod
        for worker in workers
        if worker.pod
        and not worker.pod.leaving
        and not worker.stopped
        and (worker.silent or is_overdue(worker))
    ]
