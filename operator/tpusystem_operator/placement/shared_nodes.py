"""For systems that claim no pool: single-host slices, and `platform: cpu`. The scheduler places those."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice

from tpusystem_operator.facts import Node
from tpusystem_operator.placement.demand import Demand
from tpusystem_operator.placement.offer import MOST_OBSTACLES, Offer, held_by, other_form


def make_offers(
    demands: Sequence[Demand],
    nodes: Sequence[Node],
    occupied: Collection[str],
    unlike: Sequence[Node] = (),
    barred: Collection[str] = (),
) -> dict[str, Offer]:
    """All `demands` are for nodes like `nodes`. The `unlike` ones differ only in their number of chips.

    The `barred` ones are confirmed as bad.
    """
    # CPUs can be shared, and chips cannot.
    holders = {node: demand for demand in demands if demand.on_tpu for node in demand.nodes}
    taken = {*holders, *occupied, *barred}
    vacant = [node for node in nodes if node.name not in taken and not node.in_maintenance]
    busy = [node for node in nodes if node.name in taken]

    down = [node for node in vacant if not node.ready]

    def obstacles(demand: Demand) -> Iterator[str]:
        yield from (f"The node {node.name} is not ready." for node in _selected(down, demand))
        for node in _selected(busy, demand):
            holder = holders.get(node.name)
            if holder and holder.key == demand.key:
                continue
            state = held_by(holder, demand) if holder else "is in use by another workload"
            yield f"The node {node.name} {'is confirmed as bad' if node.name in barred else state}."
        for node in islice(_selected(unlike, demand), 1):
            yield f"The pool {node.pool} {other_form(demand.shape, node.chips)}."

    # The scheduler would give a node to whichever pod it tries first.
    waiting = [
        demand
        for demand in demands
        if demand.on_tpu
        and not (demand.is_spare or demand.is_held_up)
        and len(demand.nodes) < demand.assumptions.min_slices
    ]
    has_spares = any(demand.is_spare for demand in demands)
    wanted = {node.name for demand in waiting for node in _selected(nodes, demand)} if has_spares else set()

    offers = {}
    for demand in demands:
        others = (node for node in _selected(vacant, demand) if node.name not in demand.former_nodes)
        has_another = any(map(demand.constraints.admits, others))
        waits = not has_another and len(demand.nodes) < demand.assumptions.size.slices
        offers[demand.uid] = Offer(
            demand.assumptions,
            alternatives=int(has_another),
            hold_back=demand.is_spare and any(node.name in wanted for node in _selected(nodes, demand)),
            obstacles=tuple(islice(obstacles(demand), MOST_OBSTACLES)) if waits else (),
        )
    return offers


def _selected(nodes: Iterable[Node], demand: Demand) -> Iterator[Node]:
    for node in nodes:
        other = node.name not in demand.nodes and node.name not in demand.avoided
        if other and (not demand.allowed or node.pool in demand.allowed) and demand.constraints.selects(node):
            yield node
