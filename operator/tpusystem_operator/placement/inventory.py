"""The cluster's nodes, sorted for placement. It serves round after round, for as long as no node changes."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from tpusystem.model import labels
from tpusystem.model.shape import Shape
from tpusystem_operator.facts import Node
from tpusystem_operator.placement.pools import Pools


class Inventory:
    def __init__(self, nodes: Iterable[Node], occupied: Collection[str]) -> None:
        self.occupied = occupied
        """The nodes whose chips other workloads have."""
        self.without_chips: list[Node] = []
        self._by_labels: dict[tuple[str | None, str | None], list[Node]] = defaultdict(list)
        for node in nodes:
            self._by_labels[node.labels.get(labels.ACCELERATOR), node.labels.get(labels.TOPOLOGY)].append(
                node
            )
            if not node.chips:
                self.without_chips.append(node)
        self._pools: dict[Shape, Pools] = {}

    def labelled(self, shape: Shape) -> Sequence[Node]:
        return self._by_labels[shape.generation.label, shape.topology]

    def pools(self, shape: Shape) -> Pools:
        if shape not in self._pools:
            self._pools[shape] = Pools(shape, self.labelled(shape), self.occupied)
        return self._pools[shape]
