"""The cluster's cubes and their partitions, as the nodes' labels describe them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from tpusystem.model import cubes
from tpusystem_operator.facts import Node, Taint
from tpusystem_operator.hardware.suspicions import Suspicion, Suspicions
from tpusystem_operator.placement.matching import Constraints, NodeIndex


@dataclass(frozen=True, eq=False)
class Partition:
    id: str
    cube: str
    pool: str
    block: str
    nodes: frozenset[str]
    works: bool
    """A Slice could be formed on it, if it were free."""
    is_degraded: bool
    suspicion: Suspicion


class Cubes:
    def __init__(self, nodes: Sequence[Node], suspicions: Suspicions) -> None:
        self._nodes = nodes
        self.by_id: dict[str, Partition] = {}
        self.in_cube: dict[str, dict[str, list[Partition]]] = defaultdict(lambda: defaultdict(list))
        """By the cube's id, and then by topology."""
        for topology in cubes.HOSTS_IN:
            members, label = defaultdict(list), cubes.id_label(topology)
            for node in nodes:
                if label in node.labels:
                    members[node.labels[label]].append(node)
            for name, own in sorted(members.items()):
                self.by_id[name] = partition = _partition(name, topology, own, suspicions)
                self.in_cube[partition.cube][topology].append(partition)
        self.in_a_slice = {node.name for node in nodes if cubes.SLICE in node.labels}
        blocks = Counter(one.block for cube in self.in_cube.values() for one in cube[cubes.CUBE])
        self.in_the_largest_block = max(blocks.values(), default=0)
        self.has_confirmed_hardware = any(one.suspicion.is_confirmed for one in self.by_id.values())
        self._selected: dict[tuple[Constraints, frozenset[str]], frozenset[str]] = {}
        self._distinct: dict[frozenset[str], frozenset[str]] = {}
        self._counted: dict[tuple[str, frozenset[str]], Counter[str]] = {}

    def __bool__(self) -> bool:
        return bool(self._nodes)

    def nodes_of(self, partitions: Iterable[str]) -> set[str]:
        return {node for name in partitions if name in self.by_id for node in self.by_id[name].nodes}

    def open_to(self, constraints: Constraints, pools: frozenset[str]) -> frozenset[str]:
        """The nodes that a system's selectors, tolerations and `nodePools` allow."""
        if (constraints, pools) not in self._selected:
            names = self._index.selected_by(constraints)
            for taint, tainted in self._by_taint.items():
                names = names if constraints.tolerates(taint) else names - tainted
            if pools:
                names = names.intersection(node for pool in pools for node in self._by_pool.get(pool, ()))
            # Many systems differ in their constraints and not in the answer, which is large.
            self._selected[constraints, pools] = self._distinct.setdefault(names, names)
        return self._selected[constraints, pools]

    def partitions_by_block(self, topology: str, nodes: frozenset[str]) -> Counter[str]:
        """How many lie within these nodes, whether or not they are free and working."""
        if (topology, nodes) not in self._counted:
            alike = (one for cube in self.in_cube.values() for one in cube[topology])
            self._counted[topology, nodes] = Counter(one.block for one in alike if one.nodes <= nodes)
        return self._counted[topology, nodes]

    @cached_property
    def _index(self) -> NodeIndex:
        return NodeIndex(self._nodes)

    @cached_property
    def _by_taint(self) -> dict[Taint, set[str]]:
        found = defaultdict(set)
        for node in self._nodes:
            for taint in node.taints:
                found[taint].add(node.name)
        return found

    @cached_property
    def _by_pool(self) -> dict[str | None, list[str]]:
        found = defaultdict(list)
        for node in self._nodes:
            found[node.pool].append(node.name)
        return found


def _partition(name: str, topology: str, nodes: Collection[Node], suspicions: Suspicions) -> Partition:
    first, label = next(iter(nodes)), cubes.state_label(topology)
    states, suspicion = {node.labels.get(label) for node in nodes}, suspicions.of(nodes)
    is_whole = len(nodes) == cubes.HOSTS_IN[topology] and all(map(_is_usable, nodes))
    return Partition(
        id=name,
        cube=first.labels.get(cubes.id_label(cubes.CUBE), ""),
        pool=first.pool or "",
        block=first.labels.get(cubes.BLOCK, ""),
        nodes=frozenset(node.name for node in nodes),
        works=is_whole and states <= {cubes.HEALTHY, cubes.DEGRADED} and not suspicion.is_confirmed,
        is_degraded=cubes.DEGRADED in states,
        suspicion=suspicion,
    )


def _is_usable(node: Node) -> bool:
    return node.ready and node.chips == cubes.CHIPS_PER_HOST and not (node.cordoned or node.is_going_down)
