"""The cluster's TPU node pools: their shapes, whether they are whole, and who holds them.

The operator publishes them to every namespace that has a system, for those who may not list nodes.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from tpusystem.api.common import Model
from tpusystem.model import cubes, labels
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


class Cube(Model):
    block: str
    state: str
    """What GKE says of the whole cube."""
    free: dict[str, int]
    """For each topology: how many such partitions work and are free. Those of different sizes overlap."""
    is_enabled: bool = True
    """Whether the operator forms Slices at all."""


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
    """How many slices could start on it now. For a cube, that is slices of one host."""
    cube: Cube | None = None
    """Present if slices are formed on it dynamically."""
    suspects: tuple[str, ...] = ()
    """The TPUSuspects of its hardware."""
    has_confirmed_suspect: bool = False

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
    if cubes.is_in_a_cube(marks):
        state = marks.get(cubes.state_label(cubes.CUBE), "UNSET")
        free_now = {topology: _free_partitions(nodes, topology) for topology in cubes.HOSTS_IN}
        cube = Cube(block=marks.get(cubes.BLOCK, ""), state=state, free=free_now)
        known = {
            "topology": cubes.CUBE,
            "needed_nodes": cubes.HOSTS_IN[cubes.CUBE],
            "free_slices": max(free_now.values()),
        }
        return pool.model_copy(update=known | {"cube": cube})
    try:
        shape = resolve_shape(pool.accelerator, pool.topology, chips or None)
    except InvalidSpec as error:
        return pool.model_copy(update={"unsupported": str(error)})
    if shape.hosts == 1:
        needed, free = None, sum(not node.is_taken for node in usable)
    else:
        needed, free = shape.hosts, int(len(usable) == len(nodes) == shape.hosts and not held_by)
    form = {"accelerator": shape.generation.name, "topology": shape.topology}
    return pool.model_copy(update=form | {"needed_nodes": needed, "free_slices": free})


def _free_partitions(nodes: Sequence[PoolNode], topology: str) -> int:
    free: dict[str | None, int] = defaultdict(int)
    for node in nodes:
        works = node.is_usable and node.labels.get(cubes.state_label(topology)) in (
            cubes.HEALTHY,
            cubes.DEGRADED,
        )
        is_free = works and not node.is_taken and cubes.SLICE not in node.labels
        free[node.labels.get(cubes.id_label(topology))] += is_free
    return sum(count == cubes.HOSTS_IN[topology] for name, count in free.items() if name)
