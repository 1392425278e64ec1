"""The cluster's TPU node pools: their shapes, whether they are whole, and who holds them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from tpusystem.client.server import Resource
from tpusystem.model import labels
from tpusystem.model.errors import InvalidSpec
from tpusystem.model.shape import resolve_shape


@dataclass(frozen=True)
class Pool:
    name: str
    accelerator: str
    topology: str
    nodes: int
    usable_nodes: int
    """Ready, not cordoned, and offering all of their chips."""
    needed_nodes: int | None
    """The hosts of a multi-host slice. None where each node is a slice of its own."""
    held_by: tuple[str, ...]
    unsupported: str | None = None
    """Why no system can use it."""

    @property
    def whole(self) -> bool:
        return not self.unsupported and self.usable_nodes == self.nodes == (self.needed_nodes or self.nodes)


def find_pools(
    nodes: Iterable[Resource], systems: Iterable[Resource], other_pods: Iterable[Resource]
) -> list[Pool]:
    members = defaultdict(list)
    pool_of = {}
    for node in nodes:
        pool = pool_of[node["metadata"]["name"]] = node["metadata"]["labels"].get(labels.NODE_POOL, "(none)")
        members[pool].append(node)
    holders: dict[str | None, set[str]] = defaultdict(set)
    for system in systems:
        status = system.get("status", {})
        for entry in status.get("slices", ()) if "pods" in status else ():
            for pool in entry.get("nodePools", ()):
                holders[pool].add(_title("TPUSystem", system["metadata"]["name"], system))
    for pod in filter(_uses_chips, other_pods):
        owner = next(iter(pod["metadata"].get("ownerReferences", ())), {"kind": "Pod", **pod["metadata"]})
        holders[pool_of.get(pod["spec"].get("nodeName"))].add(_title(owner["kind"], owner["name"], pod))
    return [_pool(name, members[name], tuple(sorted(holders[name]))) for name in sorted(members)]


def _title(kind: str, name: str, resource: Resource) -> str:
    return f"{kind} {resource['metadata']['namespace']}/{name}"


def _uses_chips(pod: Resource) -> bool:
    return any(
        labels.TPU_RESOURCE in one.get("resources", {}).get("limits", {}) for one in pod["spec"]["containers"]
    )


def _chips(node: Resource, amount: str) -> int:
    return int(node.get("status", {}).get(amount, {}).get(labels.TPU_RESOURCE, 0))


def _pool(name: str, nodes: list[Resource], held_by: tuple[str, ...]) -> Pool:
    marks = nodes[0]["metadata"]["labels"]
    accelerator, topology = marks[labels.ACCELERATOR], marks.get(labels.TOPOLOGY, "")
    chips = max(_chips(node, "capacity") for node in nodes)
    usable = sum(_is_ready(node) and 0 < _chips(node, "allocatable") == chips for node in nodes)
    try:
        shape = resolve_shape(accelerator, topology, chips or None)
    except InvalidSpec as error:
        return Pool(name, accelerator, topology, len(nodes), usable, None, held_by, unsupported=str(error))
    needed = shape.hosts if shape.hosts > 1 else None
    return Pool(name, shape.generation.name, shape.topology, len(nodes), usable, needed, held_by)


def _is_ready(node: Resource) -> bool:
    conditions = node.get("status", {}).get("conditions", ())
    ready = any(condition["type"] == "Ready" and condition["status"] == "True" for condition in conditions)
    return ready and not node.get("spec", {}).get("unschedulable")
