"""What there is against one worker, from its node, its pod and its own report."""

from tpusystem.model.reports import Evidence, Fault, Reason
from tpusystem_operator.decisions.epochs.workers import SILENCE_SECONDS, WorkerState
from tpusystem_operator.facts import Remark

BY_KUEUE = "TerminationTarget"
NODE_SHUTDOWN = "NodeShutdown"

_DISRUPTIONS = {
    NODE_SHUTDOWN: (Reason.PREEMPTED, "lost its node, which was shut down"),
    BY_KUEUE: (Reason.PREEMPTED, "was preempted by Kueue"),
    "PreemptionByScheduler": (Reason.PREEMPTED, "was preempted by a pod of higher priority"),
    "DeletionByPodGC": (Reason.NODE_LOST, "lost its node"),
}


def finding_against(member: WorkerState) -> Fault | None:
    cause = _of_node(member) or _of_disruption(member.pod.disruption if member.pod else None)
    if cause:
        return Fault(cause[0], Evidence.OUTSIDE, cause[1])
    # Silence comes before deletion, because the operator itself deletes a silent agent's pod.
    if member.silent and not member.restarted:
        message = f"has not been heard from for {SILENCE_SECONDS} s, although its node is Ready"
        return Fault(Reason.WORKER_UNRESPONSIVE, Evidence.SILENT, message)
    if cause := _of_pod(member):
        return Fault(cause[0], Evidence.OUTSIDE, cause[1])
    return member.report.fault if member.report else None


def _of_node(member: WorkerState) -> tuple[Reason, str] | None:
    if member.node and member.node.shutting_down:
        return _DISRUPTIONS[NODE_SHUTDOWN]
    if member.node and member.node.in_maintenance:
        return Reason.MAINTENANCE, "must leave its node, which GKE is taking down for maintenance"
    if not member.node_lost:
        return None
    if member.pod and member.pod.disruption and member.pod.disruption.reason == NODE_SHUTDOWN:
        return _DISRUPTIONS[NODE_SHUTDOWN]
    return Reason.NODE_LOST, f"lost its node, which {'stopped answering' if member.node else 'was deleted'}"


def _of_disruption(disruption: Remark | None) -> tuple[Reason, str] | None:
    if disruption is None:
        return None
    reason, message = _DISRUPTIONS.get(disruption.reason, (Reason.POD_EVICTED, "was evicted"))
    return reason, f"{message} ({disruption.message.rstrip('.') or disruption.reason})"


def _of_pod(member: WorkerState) -> tuple[Reason, str] | None:
    pod = member.pod
    if pod is None or pod.leaving:
        return Reason.POD_DELETED, "had its pod deleted"
    if member.restarted and pod.last_exit and pod.last_exit.reason == "OOMKilled":
        return Reason.OUT_OF_MEMORY, "had its container killed for using too much memory"
    if member.restarted or (member.heard and member.heard.report.terminating):
        return Reason.AGENT_RESTARTED, "had its container restarted"
    return None
