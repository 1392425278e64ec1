"""The cluster's nodes, sorted for placement. It serves round after round, for as long as no node changes."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from tpusystem.model import cubes, labels
from tpusystem.model.shape import Shape
from tpusystem_operator.facts import Node
from tpusystem_operator.hardware.suspicions import Suspicions
from tpusystem_operator.placement.cubes import Cubes
from tpusystem_operator.placement.matching import Constraints
from tpusystem_operator.placement.pools import Pools


class Inventory:
    def __init__(self, nodes: Iterable[Node], occupied: Collection[str], suspicions: Suspicions) -> None:
        self.occupied = occupied
        """The nodes whose chips other workloads have."""
        self.suspicions = suspicions
        self.without_chips: list[Node] = []
        self._by_labels: dict[tuple[str | None, str | None], list[Node]] = defaultdict(list)
        in_cubes: list[Node] = []
        for node in nodes:
            kind = node.labels.get(labels.ACCELERATOR), node.labels.get(labels.TOPOLOGY)
            (in_cubes if node.is_in_a_cube else self._by_labels[kind]).append(node)
            if not node.chips:
                self.without_chips.append(node)
        self.cubes = Cubes(in_cubes, suspicions)
        self._pools: dict[Shape, Pools] = {}

    def labelled(self, shape: Shape) -> Sequence[Node]:
        """The nodes of ordinary pools."""
        return self._by_labels[shape.generation.label, shape.topology]

    def pools(self, shape: Shape) -> Pools:
        if shape not in self._pools:
            self._pools[shape] = Pools(shape, self.labelled(shape), self.occupied, self.suspicions)
        return self._pools[shape]

    def has_cubes_for(self, shape: Shape) -> bool:
        return bool(self.cubes) and cubes.can_be_formed(shape)

    def has_only_cubes_for(self, shape: Shape, constraints: Constraints, pools: frozenset[str]) -> bool:
        """Whether a system could use cubes, and no ordinary pool."""
        if not (self.has_cubes_for(shape) and self.cubes.open_to(constraints, pools)):
            return False
        allowed = (node for node in self.labelled(shape) if not pools or node.pool in pools)
        return not any(map(constraints.selects, allowed))
