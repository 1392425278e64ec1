"""The variables from which libtpu learns its slice's shape.

GKE's device plugin sets them on an ordinary pool, and none of them on a cube. Without them libtpu does not
fail. It builds a mesh that does not wrap around, on which collectives are slower.
"""

from tpusystem.model.shape import Shape

WRAP = "TPU_TOPOLOGY_WRAP"


def of(shape: Shape) -> dict[str, str]:
    mesh, host = shape.mesh_shape[:3], shape.host_shape[:3]
    # libtpu has known each of these under two names.
    either_name: dict[tuple[str, str], list[int]] = {
        ("TPU_HOST_BOUNDS", "HOST_BOUNDS"): [whole // part for whole, part in zip(mesh, host, strict=True)],
        ("TPU_CHIPS_PER_HOST_BOUNDS", "CHIPS_PER_HOST_BOUNDS"): list(host),
        (WRAP, "WRAP"): list(shape.wraps),
        ("TPU_TOPOLOGY_ALT", "ALT"): [False],
    }
    variables = {
        "TPU_TOPOLOGY": shape.topology,
        "TPU_ACCELERATOR_TYPE": shape.generation.size_name(shape.chips),
        **{name: ",".join(map(str, row)).lower() for names, row in either_name.items() for name in names},
    }
    if shape.generation.rank == 3 and all(shape.wraps):
        # This lets a slice route around a failed optical switch.
        variables["ENABLE_ICI_RESILIENCY"] = "true"
    return variables
