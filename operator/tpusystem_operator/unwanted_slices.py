"""Which of a system's Slices can be deleted now. Its pods go first, or they would lose their chips' links."""

from collections.abc import Collection, Iterable, Mapping

from tpusystem.model import cubes
from tpusystem_operator.facts import GkeSlice, Node, Pod


def without_pods(
    slices: Iterable[GkeSlice], pods: Collection[Pod], nodes: Mapping[str, Node]
) -> list[GkeSlice]:
    """A pod on a node that has stopped answering may never go, so it does not count."""
    slices = [one for one in slices if not one.is_deleted]
    in_use: set[str | None] = set()
    for pod in pods if slices else ():
        node = nodes.get(pod.node or "")
        if not (pod.gone or pod.finished) and (pod.node is None or (node and node.ready)):
            in_use |= {pod.pinned_to, node.labels.get(cubes.SLICE) if node else None}
    return [one for one in slices if one.name not in in_use]
