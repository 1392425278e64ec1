"""The order in which TensorFlow walks a grid, which makes neighbours in a collective adjacent chips."""

from __future__ import annotations

import itertools

from tpusystem.model.shape import Position


def ring(extent: Position) -> list[Position]:
    """Every cell of a grid once, from the origin.

    If two or three axes are longer than 1 and all of those are even, each step, and the step from
    the last cell back to the first, moves by one cell. Any other grid is read row by row.
    """
    axes = [axis for axis, length in enumerate(extent) if length > 1]
    if len(axes) < 2 or any(extent[axis] % 2 for axis in axes):
        return [(x, y, z) for z, y, x in itertools.product(*map(range, reversed(extent)))]

    # Walk with the long axes first, so that a flat grid is one layer whichever way it lies.
    axes += [axis for axis in range(3) if axis not in axes]
    x, y, z = (axes.index(axis) for axis in range(3))
    return [(cell[x], cell[y], cell[z]) for cell in _closed_walk(*(extent[axis] for axis in axes))]


def _closed_walk(columns: int, rows: int, layers: int) -> list[Position]:
    """Zigzags through the cells, and keeps a path free for the way back.

    Within a layer that path is column 0. Between layers it runs through each layer's corner.
    """
    outward = [(column, row) for row in range(rows) for column in range(1, columns)[:: _direction(row)]]
    back = [(0, row) for row in reversed(range(1, rows))]
    tour = outward + back
    climb = [(column, row, layer) for layer in range(layers) for column, row in tour[:: _direction(layer)]]
    shaft = [(0, 0, layer) for layer in reversed(range(1, layers))]
    return [(0, 0, 0), *climb, *shaft]


def _direction(lap: int) -> int:
    return -1 if lap % 2 else 1
