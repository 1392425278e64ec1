"""The cluster's TPU node pools: their shapes, whether they are whole, and who holds them.

The operator publishes them to every namespace that has a system, for those who may not list nodes.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from tpusystem.api.common import Model
from tpusystem.model import labels
from tpusystem.model.errors import InvalidSpec
from tpusystem.model.shape import resolve_shape

CONFIG_MAP = "tpusystem-pools"
KEY = "pools.json"
NO_POOL = "(none)"


class PoolNode(NamedTuple):
    labels: Mapping[str, str]
    chips: int
    is_usable: bool
    """Ready, not cordoned, and offering all of its chips."""
    is_taken: bool


class Pool(Model):
    name: str
    accelerator: str
    topology: str
    nodes: int
    usable_nodes: int
    needed_nodes: int | None
    """The hosts of a multi-host slice. None where each node is a slice of its own."""
    held_by: tuple[str, ...]
    unsupported: str | None = None
    """Why no system can use it."""
    free_slices: int = 0
    """How many slices could start on it now."""

    @property
    def whole(self) -> bool:
        return not self.unsupported and self.usable_nodes == self.nodes == (self.needed_nodes or self.nodes)


class PoolList(Model):
    pools: tuple[Pool, ...] = ()


def summarize(name: str, nodes: Sequence[PoolNode], held_by: Collection[str]) -> Pool:
    marks, chips = nodes[0].labels, max(node.chips for node in nodes)
    usable = [node for node in nodes if node.is_usable and node.chips == chips]
    pool = Pool(
        name=name,
        accelerator=marks[labels.ACCELERATOR],
        topology=marks.get(labels.TOPOLOGY, ""),
        nodes=len(nodes),
        usable_nodes=len(usable),
        needed_nodes=None,
        held_by=tuple(sorted(held_by)),
    )
    try:
        shape = resolve_shape(pool.accelerator, pool.topology, chips or None)
    except InvalidSpec as error:
        return pool.model_copy(update={"unsupported": str(error)})
    if shape.hosts == 1:
        needed, free = None, sum(not node.is_taken for node in usable)
    else:
        needed, free = shape.hosts, int(len(usable) == len(nodes) == shape.hosts and not held_by)
    known = {"accelerator": shape.generation.name, "topology": shape.topology}
    return pool.model_copy(update=known | {"needed_nodes": needed, "free_slices": free})
