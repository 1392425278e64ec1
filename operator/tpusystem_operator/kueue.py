"""All that we know of Kueue. A system's pods join it as one group of plain pods."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from tpusystem.api.admission import KUEUE_LABEL
from tpusystem.api.common import Metadata
from tpusystem.api.system_status import PodSet
from tpusystem.model import cubes, labels
from tpusystem_operator import names
from tpusystem_operator.facts import Disruption, Pod

WORKLOAD_VERSIONS = ("kueue.x-k8s.io/v1beta2", "kueue.x-k8s.io/v1beta1")

_GROUP_LABEL = "kueue.x-k8s.io/pod-group-name"
_PRIORITY_LABEL = "kueue.x-k8s.io/priority-class"
_FINALIZER = "kueue.x-k8s.io/managed"
_EVICTION = "TerminationTarget"


def queue_of(system: Metadata) -> str | None:
    return system.labels.get(KUEUE_LABEL)


def group_name(system: Metadata, pods: PodSet | None) -> str | None:
    """Also the name of the Workload that Kueue makes for the pods."""
    return names.pod_set_name(system, pods) if pods and pods.queue else None


def pod_labels(system: Metadata, pods: PodSet) -> dict[str, str]:
    group = group_name(system, pods)
    if not group or not pods.queue:
        return {}
    priority = {key: value for key, value in system.labels.items() if key == _PRIORITY_LABEL}
    return {KUEUE_LABEL: pods.queue, _GROUP_LABEL: group} | priority


def pod_annotations(pods: PodSet, count: int) -> dict[str, str]:
    serving = {"kueue.x-k8s.io/pod-group-total-count": str(count), "kueue.x-k8s.io/pod-group-serving": "true"}
    return serving if pods.queue else {}


def read_queue(pod_labels: Mapping[str, str]) -> str | None:
    """Kueue gives every pod a queue if the namespace has a LocalQueue named `default`."""
    return pod_labels.get(KUEUE_LABEL)


def read_requests(pod_spec: Mapping[str, Any]) -> tuple[str, ...]:
    containers = (*pod_spec["containers"], *pod_spec.get("initContainers", ()))
    amounts = (
        part for one in containers for part in one.get("resources", {}).values() if isinstance(part, dict)
    )
    return tuple(sorted({kind for part in amounts for kind, amount in part.items() if str(amount) != "0"}))


def read_group(pod_labels: Mapping[str, str]) -> str | None:
    return pod_labels.get(_GROUP_LABEL)


def read_eviction(conditions: Mapping[str, Mapping[str, Any]]) -> Disruption | None:
    target = conditions.get(_EVICTION, {})
    return Disruption(_EVICTION, target.get("message", "")) if target.get("status") == "True" else None


def read_admission(pod_spec: Mapping[str, Any], gated: bool) -> dict[str, Any]:
    """A pod's nodeSelector and tolerations, to which Kueue adds the flavor's."""
    selector = dict(pod_spec.get("nodeSelector", {}))
    if not gated:
        # By now these may be our own pin, which says nothing of where else it could go.
        for key in (labels.NODE_POOL, labels.TOPOLOGY, cubes.SLICE):
            selector.pop(key, None)
    return {"nodeSelector": selector, "tolerations": pod_spec.get("tolerations", [])}


def has_evicted(pod: Pod | None) -> bool:
    return pod is not None and pod.disruption is not None and pod.disruption.reason == _EVICTION


def admitted_pod(group: str | None, pods: Iterable[Pod]) -> Pod | None:
    return next((pod for pod in pods if pod.group == group and not (pod.leaving or pod.other_gates)), None)


def is_broken(group: str, pods: Iterable[Pod], is_on_lost_node: Callable[[Pod], bool]) -> bool:
    """Kueue takes no replacement for a pod that it has evicted, or that never finishes."""
    return any(
        has_evicted(pod) or (not pod.gone and not pod.finished and is_on_lost_node(pod))
        for pod in pods
        if pod.group == group
    )


def places_in_use(group: str | None, pods: Iterable[Pod]) -> set[tuple[int, int]]:
    """Kueue deletes a replacement as surplus while its predecessor is still running."""
    members = (pod for pod in pods if pod.group == group) if group else ()
    return {(pod.slice_id, pod.worker_id) for pod in members if pod.node and not (pod.finished or pod.gone)}


def may_be_pinned(pods: PodSet, pod: Pod | None) -> bool:
    """Kueue reads a pod's selectors until it has admitted it, and they must be alike in the whole group."""
    return not pods.queue or (pod is not None and not pod.other_gates)


def disbanded(pods: Iterable[Pod], current_groups: Collection[str | None]) -> list[Pod]:
    """The pods of groups that no system wants any more. A forged label names no Workload of another's."""
    return [
        pod
        for pod in pods
        if pod.group and pod.group not in current_groups and not pod.gone
        if names.is_in_pod_set(pod.name, pod.group)
    ]


def finalizer_removal(pod: Pod) -> dict[str, Any]:
    """A strategic merge patch."""
    return {"metadata": {"uid": pod.uid, "$deleteFromPrimitiveList/finalizers": [_FINALIZER]}}
