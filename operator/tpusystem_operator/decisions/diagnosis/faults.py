"""Finds one worker's fault, from its node, its pod and its own report."""

import re

from tpusystem.model.reports import Evidence, Fault, Reason
from tpusystem_operator import kueue
from tpusystem_operator.decisions.state import deadlines
from tpusystem_operator.decisions.state.workers import WorkerState
from tpusystem_operator.facts import NODE_SHUTDOWN, Pod

_DISRUPTIONS = {
    NODE_SHUTDOWN: (Reason.PREEMPTED, "lost its node, which was shut down"),
    "PreemptionByScheduler": (Reason.PREEMPTED, "was preempted by a pod of higher priority"),
    "DeletionByPodGC": (Reason.NODE_LOST, "lost its node"),
}
_BY_KUEUE = (Reason.PREEMPTED, "was preempted by Kueue")
_EVICTED = (Reason.POD_EVICTED, "was evicted")
# The kubelet's messages for a pod that exceeded its own limit, or that filled its node.
_EXHAUSTED = {
    re.compile(r"local (ephemeral )?storage|Usage of EmptyDir|low on resource: (ephemeral-storage|inodes)"): (
        Reason.OUT_OF_DISK,
        "ran out of disk space and was evicted",
    ),
    re.compile(r"low on resource: memory"): (Reason.OUT_OF_MEMORY, "ran out of memory and was evicted"),
}


def fault_of(worker: WorkerState) -> Fault | None:
    cause = _of_node(worker) or _of_disruption(worker.pod) or _of_slice(worker)
    if cause:
        return Fault(cause[0], Evidence.OUTSIDE, cause[1])
    # Silence comes before deletion, because the operator itself deletes a silent agent's pod.
    if worker.silent and not worker.restarted:
        message = f"has not been heard from for {deadlines.SILENCE.seconds} s, although its node is Ready"
        return Fault(Reason.WORKER_UNRESPONSIVE, Evidence.SILENT, message)
    if cause := _of_pod(worker):
        return Fault(cause[0], Evidence.OUTSIDE, cause[1])
    return reported_fault(worker)


def reported_fault(worker: WorkerState) -> Fault | None:
    return worker.report.fault if worker.report else None


def _of_node(worker: WorkerState) -> tuple[Reason, str] | None:
    if worker.node and worker.node.shutting_down:
        return _DISRUPTIONS[NODE_SHUTDOWN]
    if worker.node and worker.node.in_maintenance:
        return Reason.MAINTENANCE, "must leave its node, which GKE is taking down for maintenance"
    if not worker.node_lost:
        return None
    if worker.pod and worker.pod.disruption and worker.pod.disruption.reason == NODE_SHUTDOWN:
        return _DISRUPTIONS[NODE_SHUTDOWN]
    return Reason.NODE_LOST, f"lost its node, which {'stopped answering' if worker.node else 'was deleted'}"


def _of_slice(worker: WorkerState) -> tuple[Reason, str] | None:
    return (Reason.SLICE_FAILED, worker.slice_loss) if worker.slice_loss else None


def _of_disruption(pod: Pod | None) -> tuple[Reason, str] | None:
    disruption = pod.disruption if pod else None
    if disruption is None:
        return None
    evicted = next(
        (cause for words, cause in _EXHAUSTED.items() if words.search(disruption.message)), _EVICTED
    )
    reason, message = _BY_KUEUE if kueue.has_evicted(pod) else _DISRUPTIONS.get(disruption.reason, evicted)
    return reason, f"{message} ({disruption.message.rstrip('. ') or disruption.reason})"


def _of_pod(worker: WorkerState) -> tuple[Reason, str] | None:
    pod = worker.pod
    if pod and pod.finished and not pod.gone and pod.deletion_deadline is None:
        return Reason.NODE_LOST, "had its pod ended by its node, which may have restarted"
    if pod is None or pod.leaving:
        return Reason.POD_DELETED, "had its pod deleted"
    if worker.restarted and pod.out_of_memory and worker.pod_shows_its_exit:
        return Reason.OUT_OF_MEMORY, "had its container killed for using too much memory"
    if worker.restarted or (worker.last and worker.last.report.terminating):
        return Reason.AGENT_RESTARTED, "had its container restarted"
    return None
