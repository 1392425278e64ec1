"""The node pools of one shape: whether one can carry a system's slice and, if not, why."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from tpusystem.model.errors import listed
from tpusystem.model.shape import Shape
from tpusystem_operator.facts import Node
from tpusystem_operator.hardware.suspicions import Suspicion, Suspicions
from tpusystem_operator.placement.demand import Demand
from tpusystem_operator.placement.matching import Constraints, NodeIndex
from tpusystem_operator.placement.offer import other_form


class Pools:
    def __init__(
        self, shape: Shape, nodes: Iterable[Node], occupied: Collection[str], suspicions: Suspicions
    ) -> None:
        """`nodes` carry the shape's labels. Other workloads have the chips of the `occupied` ones."""
        self._shape = shape
        self._nodes: dict[str, list[Node]] = defaultdict(list)
        self._pool_of: dict[str, str] = {}
        for node in nodes:
            if node.pool:
                self._nodes[node.pool].append(node)
                self._pool_of[node.name] = node.pool
        self.names = sorted(self._nodes)
        self._suspicions = {
            pool: one for pool, own in self._nodes.items() if (one := suspicions.of(own)).weight
        }
        self.unusable = {pool: why for pool in self.names if (why := self._why_unusable(pool, occupied))}
        """What keeps every system off a pool."""
        # A pool fits only if all of its nodes are selected, so its first one can rule it out.
        self._index = NodeIndex([self._nodes[pool][0] for pool in self.names])
        self._selected: dict[Constraints, list[str]] = {}
        self._admitting: dict[tuple[Constraints, str], bool] = {}

    def used_by(self, demand: Demand) -> list[str]:
        """The pools that its pods are on."""
        return sorted({self._pool_of[node] for node in demand.nodes if node in self._pool_of})

    def selected(self, demand: Demand) -> Sequence[str]:
        """The names of the pools that its selectors and its `nodePools` allow, the least suspected first."""
        constraints = demand.constraints
        if constraints not in self._selected:
            nodes = self._index.selected_by(constraints)
            self._selected[constraints] = self._in_order(map(self._pool_of.__getitem__, nodes))
        pools = self._selected[constraints]
        return self._in_order(demand.allowed.intersection(pools)) if demand.allowed else pools

    def is_suspected(self, pool: str) -> bool:
        return pool in self._suspicions

    def suits(self, pool: str, demand: Demand) -> bool:
        """Whether it exists and is of the right kind, whole or not."""
        nodes = self._nodes.get(pool, [])
        return any(map(demand.constraints.selects, nodes)) and not self._has_other_hosts(nodes)

    def fits(self, pool: str, demand: Demand) -> bool:
        """Whether a slice could start on it now, claims aside."""
        if pool in self.unusable or pool in demand.avoided:
            return False
        if demand.allowed and pool not in demand.allowed and pool not in demand.assumptions.held:
            return False
        key = demand.constraints, pool
        if key not in self._admitting:
            nodes = self._nodes.get(pool, [])
            self._admitting[key] = len(nodes) == self._shape.hosts and all(
                node.chips and demand.constraints.admits(node) for node in nodes
            )
        return self._admitting[key]

    def describe(self, pool: str, demand: Demand) -> str:
        """Completes a sentence about a pool that no system holds."""
        nodes = self._nodes[pool]
        if pool in self.unusable:
            return self.unusable[pool]
        if pool in demand.avoided:
            return "is avoided for now, after a failure there"
        if self.fits(pool, demand):
            return "is free"
        taints = (taint for node in nodes if node.ready and not node.cordoned for taint in node.taints)
        if taint := next((taint for taint in taints if not demand.constraints.tolerates(taint)), None):
            return f"has the taint {taint.key}, which spec.template does not tolerate"
        usable = sum(bool(node.chips) and demand.constraints.admits(node) for node in nodes)
        return f"has {usable} usable nodes where {self._shape.hosts} are needed"

    def _in_order(self, pools: Iterable[str]) -> list[str]:
        if not self._suspicions:
            return sorted(pools)
        return sorted(pools, key=lambda pool: (self._suspicions.get(pool, Suspicion()).weight, pool))

    def _why_unusable(self, pool: str, occupied: Collection[str]) -> str | None:
        nodes = self._nodes[pool]
        if (suspicion := self._suspicions.get(pool)) and suspicion.is_confirmed:
            return f"has hardware that is confirmed as bad (TPUSuspect {listed(suspicion.records, limit=2)})"
        if self._has_other_hosts(nodes):
            return other_form(self._shape, max(node.chips for node in nodes))
        if any(node.is_going_down for node in nodes):
            return "is being taken down"
        return "is in use by another workload" if any(node.name in occupied for node in nodes) else None

    def _has_other_hosts(self, nodes: Sequence[Node]) -> bool:
        # A new node has no chips until its device plugin has started.
        return any(node.chips not in (0, self._shape.chips_per_host) for node in nodes)
