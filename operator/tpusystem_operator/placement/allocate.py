"""Works out every system's offer at once. On ordinary pools, only systems of one shape compete."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from tpusystem.model.shape import Shape
from tpusystem_operator.placement import dynamic_slices, shared_nodes, whole_pools
from tpusystem_operator.placement.demand import Demand
from tpusystem_operator.placement.inventory import Inventory
from tpusystem_operator.placement.offer import Offer


def allocate(
    demands: Iterable[Demand],
    inventory: Inventory,
    reserved: Mapping[str, str],
    in_slices: Iterable[str] = (),
) -> dict[str, Offer]:
    """Returns the offers by system UID. `reserved` maps a pool to the system whose claim is being written.

    `in_slices` are the partitions of the Slices that exist, and of those whose claims are being written.
    """
    on_cubes: list[Demand] = []
    by_shape: dict[Shape | None, list[Demand]] = defaultdict(list)
    for demand in sorted(demands, key=lambda one: (one.created, one.key)):
        (on_cubes if demand.on_cubes else by_shape[demand.shape if demand.on_tpu else None]).append(demand)

    offers = (
        dynamic_slices.make_offers(on_cubes, inventory.cubes, in_slices, inventory.occupied)
        if on_cubes
        else {}
    )
    for shape, rivals in by_shape.items():
        if shape is None:
            offers |= shared_nodes.make_offers(rivals, inventory.without_chips, ())
        elif shape.hosts == 1:
            labelled = inventory.labelled(shape)
            fitting = [node for node in labelled if node.chips == shape.chips_per_host]
            unlike = [node for node in labelled if node.chips not in (0, shape.chips_per_host)]
            barred = {node.name for node in fitting if inventory.suspicions.of([node]).is_confirmed}
            offers |= shared_nodes.make_offers(rivals, fitting, inventory.occupied, unlike, barred)
        else:
            offers |= whole_pools.make_offers(rivals, inventory.pools(shape), reserved)
    return offers
