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
    """The number of JAX devices. On v4 and v5p, a chip's two cores act as one."""
    device_kind: str
    size_prefix: str
    """What a size name starts with. Its number counts cores."""
    rank: int
    max_chips: int
    single_chip: bool = False
    any_axis_order: bool = False
    compact_up_to: int = field(default=0, repr=False)
    compact_sizes: tuple[int, ...] = field(default=(), repr=False)
    """For these chip counts, and all up to `compact_up_to`, a size name means the shape closest to a cube."""
    machine_family: str = ""
    """GKE's machine types add the chips per host, as in `-4t`."""
    product_name: str = ""
    """What Google calls it in public, if that is not its number."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, (self.name, self.size_prefix, self.product_name))))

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

    @property
    def host_sizes(self) -> tuple[int, ...]:
        """The chips that a host can have."""
        return (*((1,) if self.single_chip else ()), 4, *((8,) if self.rank == 2 else ()))

    def size_name(self, chips: int) -> str:
        return f"{self.size_prefix}-{chips * self.cores_per_chip}"


GENERATIONS: tuple[Generation, ...] = (
    Generation(
        name="v4",
        label="tpu-v4-podslice",
        machine_family="ct4p-hightpu",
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
        machine_family="ct5lp-hightpu",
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
        machine_family="ct5p-hightpu",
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
        product_name="trillium",
        label="tpu-v6e-slice",
        machine_family="ct6e-standard",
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
        product_name="ironwood",
        label="tpu7x",
        machine_family="tpu7x-standard",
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

_BY_NAME = {name: found for found in GENERATIONS for name in found.names}
_BY_LABEL = {found.label: found for found in GENERATIONS}
_BY_MACHINE = {
    f"{found.machine_family}-{chips}t": (found, chips) for found in GENERATIONS for chips in found.host_sizes
}

# The patterns go into CEL strings, so they hold no backslash. Six digits keep a product within CEL's int64.
_NUMBER = "[1-9][0-9]{0,5}"
_NAMED = f"(tpu-)?({'|'.join(_BY_NAME)})(-{_NUMBER}(x{_NUMBER}){{0,2}})?"
ACCELERATOR_PATTERN = f"(?i)^ *({'|'.join([_NAMED, *_BY_LABEL, *_BY_MACHINE])}) *$"
TOPOLOGY_PATTERN = f"^ *{_NUMBER}( *[xX×] *{_NUMBER}){{1,2}} *$"


@dataclass(frozen=True)
class Accelerator:
    """A generation, and whatever else its spelling says."""

    generation: Generation
    cores: int | None = None
    topology: str | None = None
    chips_per_host: int | None = None


def read_accelerator(text: str) -> Accelerator:
    """Reads our names, GKE's labels and machine types, xpk's `v6e-4x4` and SkyPilot's `tpu-v6e-16`."""
    spelling = text.strip().lower()
    if not re.fullmatch(ACCELERATOR_PATTERN, text, re.ASCII):
        names = listed((found.name for found in GENERATIONS), "or")
        raise InvalidSpec(
            f"The accelerator {quoted(text)} is unknown. Use {names}, GKE's label value or machine type, or "
            f"a size such as v5litepod-16.{_suggestion(spelling[:64])}"
        )
    if spelling in _BY_LABEL:
        return Accelerator(_BY_LABEL[spelling])
    if spelling in _BY_MACHINE:
        return Accelerator(_BY_MACHINE[spelling][0], chips_per_host=_BY_MACHINE[spelling][1])
    name, _, size = spelling.removeprefix("tpu-").partition("-")
    if "x" in size:
        return Accelerator(_BY_NAME[name], topology=size)
    return Accelerator(_BY_NAME[name], cores=int(size) if size else None)


def _suggestion(spelling: str) -> str:
    # This is imported late, because the agent loads this module and never needs difflib.
    import difflib

    size = re.search(f"[-_ ]({_NUMBER}(x{_NUMBER}){{0,2}})$", spelling)
    named = (f"{prefix}{name}{f'-{size[1]}' if size else ''}" for name in _BY_NAME for prefix in ("", "tpu-"))
    nearest = difflib.get_close_matches(spelling, [*named, *_BY_LABEL, *_BY_MACHINE], n=1, cutoff=0.5)
    return f" The nearest is {nearest[0]}." if nearest else ""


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
