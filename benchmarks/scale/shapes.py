"""Finds the tpu7x slice for a number of hosts."""

import itertools
from contextlib import suppress

from tpusystem.model.errors import InvalidSpec
from tpusystem.model.shape import Shape, resolve_shape


def nearest_shape(hosts: int) -> Shape:
    """Of equally near shapes, it picks the one that is most like a cube."""
    shapes = []
    for sides in itertools.combinations_with_replacement(range(4, 33, 4), 3):
        with suppress(InvalidSpec):
            shapes.append(resolve_shape("tpu7x", "x".join(map(str, sides))))
    return min(shapes, key=lambda shape: (abs(shape.hosts - hosts), max(shape.mesh_shape)))
