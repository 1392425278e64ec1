"""Questions about the pods in a system's slots, and about their nodes."""

from tpusystem.model.reports import Report
from tpusystem_operator.decisions.state import deadlines
from tpusystem_operator.decisions.state.draft import Draft, PodSlot
from tpusystem_operator.facts import LastReport, Node, Pod


def first_pods(draft: Draft) -> list[PodSlot]:
    """Each slice's first pod, which looks for a pool while the others wait behind our scheduling gate."""
    return draft.slots[:: draft.shape.hosts]


def unwanted_pods(draft: Draft) -> list[Pod]:
    """The pods that status has no place for, and that nobody has deleted yet."""
    wanted = (
        {worker.pod for worker in draft.workers} if draft.status.launch else {s.name for s in draft.slots}
    )
    pods = draft.snapshot.pods.values()
    return [pod for pod in pods if pod.name not in wanted and not pod.gone and pod.deletion_deadline is None]


def pool_of(draft: Draft, pod: Pod | None) -> str | None:
    """The pool of the node that the pod is on, or that it names."""
    node = draft.snapshot.nodes.get(pod.node or pod.pinned_node or "") if pod else None
    return node.pool if node else None


def node_of(draft: Draft, pod: Pod | None) -> Node | None:
    return draft.snapshot.nodes.get(pod.node) if pod and pod.node else None


def nodes_by_slice(draft: Draft) -> list[list[Node]]:
    """The nodes that each member's pods are on."""
    found: list[list[Node]] = [[] for _ in draft.slices]
    for slot in draft.slots:
        if node := node_of(draft, slot.pod):
            found[slot.slice_index].append(node)
    return found


def is_node_lost(draft: Draft, name: str, last: LastReport | None) -> bool:
    """A NotReady node is lost only if its agent is silent too: the control plane may have been down."""
    node = draft.snapshot.nodes.get(name)
    if node is None or node.ready:
        return node is None
    return draft.deadlines.passed(deadlines.LOST_CONTACT, last.at if last and not last.hung_up else 0)


def is_on_lost_node(draft: Draft, pod: Pod) -> bool:
    return pod.node is not None and is_node_lost(draft, pod.node, draft.snapshot.reports.get(pod.uid))


def has_pods_left(draft: Draft) -> bool:
    """A pod on a lost node may stay Terminating for ever, so it does not count."""
    return any(not pod.gone and not is_on_lost_node(draft, pod) for pod in draft.snapshot.pods.values())


def report_of(draft: Draft, pod: Pod | None) -> Report | None:
    """The report of the pod's agent, if that agent could take part in an epoch now."""
    last = draft.snapshot.reports.get(pod.uid) if pod and pod.address else None
    return last.report if last and last.in_contact(draft.now) and not last.report.terminating else None
