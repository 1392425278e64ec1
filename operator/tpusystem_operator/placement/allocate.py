"""Works out every system's offer at once. Only systems of one shape compete."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from tpusystem.model import labels
from tpusystem.model.shape import Shape
from tpusystem_operator.facts import Node
from tpusystem_operator.placement import shared_nodes, whole_pools
from tpusystem_operator.placement.demand import Demand
from tpusystem_operator.placement.offer import Offer
from tpusystem_operator.placement.pools import Pools


def allocate(
    demands: Iterable[Demand], nodes: Collection[Node], occupied: Collection[str], reserved: Mapping[str, str]
) -> dict[str, Offer]:
    """By the system's UID.

    Other workloads have the chips of the `occupied` nodes. `reserved` has the UID of the system whose claim
    on a pool is being written.
    """
    by_shape: dict[Shape | None, list[Demand]] = defaultdict(list)
    for demand in sorted(demands, key=lambda one: (one.created, one.key)):
        by_shape[demand.shape if demand.on_tpu else None].append(demand)
    by_labels: dict[tuple[str | None, str | None], list[Node]] = defaultdict(list)
    for node in nodes:
        by_labels[node.labels.get(labels.ACCELERATOR), node.labels.get(labels.TOPOLOGY)].append(node)

    offers: dict[str, Offer] = {}
    for shape, rivals in by_shape.items():
        if shape is None:
            offers |= shared_nodes.survey(rivals, [node for node in nodes if not node.chips], ())
            continue
        labelled = by_labels[shape.generation.label, shape.topology]
        if shape.hosts == 1:
            fitting = [node for node in labelled if node.chips == shape.chips_per_host]
            unlike = [node for node in labelled if node.chips not in (0, shape.chips_per_host)]
            offers |= shared_nodes.survey(rivals, fitting, occupied, unlike)
        else:
            offers |= whole_pools.share_out(rivals, Pools(shape, labelled, occupied), reserved)
    return offers
