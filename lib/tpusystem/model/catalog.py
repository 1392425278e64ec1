"""The TPU generations, the slices that each offers, and the spellings that name them."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from tpusystem.model.errors import InvalidSpec, listed, quoted

MAX_HOSTS = 4096

Dimensions = tuple[int, ...]
"""Chips along each axis of a slice, as GKE writes them: two numbers or three."""

_CUBE_EDGE = 4
_LONGEST_AXIS = 256


@dataclass(frozen=True)
class Generation:
    name: str
    label: str
    """The value of GKE's `gke-tpu-accelerator` node label."""
    cores_per_chip: int
    devices_per_chip: int
    """JAX devices. On v4 and v5p, a chip's two cores act as one."""
    device_kind: str
    size_prefix: str
    """What a size name starts with. Its number counts cores."""
    rank: int
    max_chips: int
    single_chip: bool = False
    any_axis_order: bool = False
    compact_up_to: int = field(default=0, repr=False)
    compact_sizes: tuple[int, ...] = field(default=(), repr=False)
    """With `compact_up_to`, the chip counts whose size name means the shape closest to a cube."""

    def topologies(self) -> tuple[Dimensions, ...]:
        """Every slice of this generation, fewest chips first."""
        return _topologies(self)

    def default_topology(self, chips: int) -> Dimensions | None:
        """The slice that a size name alone means, as in Google's xpk.

        The well-known sizes mean their most compact shape, and the rest their thinnest.
        """
        candidates = [found for found in self.topologies() if math.prod(found) == chips]
        if chips <= self.compact_up_to or chips in self.compact_sizes:
            return min(candidates, key=lambda found: (sorted(found, reverse=True), found), default=None)
        return min(candidates, default=None)

    def size_name(self, chips: int) -> str:
        return f"{self.size_prefix}-{chips * self.cores_per_chip}"


GENERATIONS: tuple[Generation, ...] = (
    Generation(
        name="v4",
        label="tpu-v4-podslice",
        cores_per_chip=2,
        devices_per_chip=1,
        device_kind="TPU v4",
        size_prefix="v4",
        rank=3,
        max_chips=4096,
        any_axis_order=True,
        compact_sizes=(256, 512, 768, 1024, 2048),
    ),
    Generation(
        name="v5e",
        label="tpu-v5-lite-podslice",
        cores_per_chip=1,
        devices_per_chip=1,
        device_kind="TPU v5 lite",
        size_prefix="v5litepod",
        rank=2,
        max_chips=256,
        single_chip=True,
    ),
    Generation(
        name="v5p",
        label="tpu-v5p-slice",
        cores_per_chip=2,
        devices_per_chip=1,
        device_kind="TPU v5",
        size_prefix="v5p",
        rank=3,
        max_chips=8960,
        compact_up_to=6144,
        compact_sizes=(6912, 8960),
    ),
    Generation(
        name="v6e",
        label="tpu-v6e-slice",
        cores_per_chip=1,
        devices_per_chip=1,
        device_kind="TPU v6 lite",
        size_prefix="v6e",
        rank=2,
        max_chips=256,
        single_chip=True,
    ),
    Generation(
        name="tpu7x",
        label="tpu7x",
        cores_per_chip=2,
        devices_per_chip=2,
        device_kind="TPU7x",
        size_prefix="tpu7x",
        rank=3,
        max_chips=9216,
        single_chip=True,
        compact_up_to=6144,
        compact_sizes=(6912, 8192, 8960, 9216),
    ),
)

_BY_NAME = {name: found for found in GENERATIONS for name in (found.name, found.size_prefix)}
_BY_LABEL = {found.label: found for found in GENERATIONS}

# The patterns go into CEL strings, so they hold no backslash. Six digits keep a product within CEL's int64.
_NUMBER = "[1-9][0-9]{0,5}"
ACCELERATOR_PATTERN = f"(?i)^ *(({'|'.join(_BY_NAME)})(-{_NUMBER})?|{'|'.join(_BY_LABEL)}) *$"
TOPOLOGY_PATTERN = f"^ *{_NUMBER}( *[xX×] *{_NUMBER}){{1,2}} *$"


def parse_accelerator(text: str) -> tuple[Generation, int | None]:
    """The generation, and the number of cores if the text is a size name such as v4-32."""
    if not re.fullmatch(ACCELERATOR_PATTERN, text, re.ASCII):
        names = listed((found.name for found in GENERATIONS), "or")
        raise InvalidSpec(
            f"The accelerator {quoted(text)} is unknown. "
            f"Use {names}, GKE's label value, or a size such as v5litepod-16."
        )
    spelling = text.strip().lower()
    if spelling in _BY_LABEL:
        return _BY_LABEL[spelling], None
    name, _, cores = spelling.partition("-")
    return _BY_NAME[name], int(cores) if cores else None


def parse_topology(text: str) -> Dimensions:
    if not re.fullmatch(TOPOLOGY_PATTERN, text):
        raise InvalidSpec(
            f"The topology {quoted(text)} is malformed. Write the chips along each axis, as in 4x4 or 2x2x4."
        )
    return tuple(int(number) for number in re.findall("[0-9]+", text))


def format_topology(dimensions: Dimensions) -> str:
    return "x".join(map(str, dimensions))


@functools.cache
def _topologies(generation: Generation) -> tuple[Dimensions, ...]:
    found = [(1,) * generation.rank] if generation.single_chip else []
    if generation.rank == 2:
        found += _doublings((2, 2), generation.max_chips)
    else:
        found += _doublings((2, 2, 1), _CUBE_EDGE**3 // 2)
        found += _cube_multiples(generation)
    return tuple(sorted(found, key=lambda dimensions: (math.prod(dimensions), dimensions)))


def _doublings(dimensions: Dimensions, max_chips: int) -> Iterator[Dimensions]:
    """Small slices grow by doubling their shortest axis."""
    while math.prod(dimensions) <= max_chips:
        yield dimensions
        shortest, *others = sorted(dimensions)
        dimensions = tuple(sorted([2 * shortest, *others]))


def _cube_multiples(generation: Generation) -> Iterator[Dimensions]:
    """Large 3D slices are built from whole cubes of 4x4x4 chips."""

    def lengths(chips_across: int) -> range:
        return range(_CUBE_EDGE, min(_LONGEST_AXIS, generation.max_chips // chips_across) + 1, _CUBE_EDGE)

    for x in lengths(_CUBE_EDGE**2):
        for y in lengths(x * _CUBE_EDGE):
            yield from ((x, y, z) for z in lengths(x * y) if generation.any_axis_order or x <= y <= z)
