"""The shape of one slice: what a spec asks for, before any host has been seen."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from tpusystem.model.catalog import Dimensions, Generation, format_topology, parse_topology, read_accelerator
from tpusystem.model.errors import InvalidSpec, listed

Position = tuple[int, int, int]
"""A chip's place in its slice: x, y, z."""
Coordinates = tuple[int, int, int, int]
"""A device's place in its slice: x, y, z, core."""
Extent = tuple[int, int, int, int]
"""The size of a block of devices along x, y, z and core."""

_HOST_CHIPS = {1: (1, 1, 1), 4: (2, 2, 1), 8: (2, 4, 1)}
_WRAPPED_SIDE_IN_2D = 16
_WRAPPED_SIDE_IN_3D = 4


@dataclass(frozen=True)
class Shape:
    """One slice. `resolve_shape` builds it from a spec and checks that it exists."""

    generation: Generation
    topology: str
    """As in GKE's `gke-tpu-topology` node label: "4x4"."""
    chips_per_host: int

    @cached_property
    def mesh_shape(self) -> Extent:
        x, y, z, *_ = (*parse_topology(self.topology), 1)
        return x, y, z, self.generation.devices_per_chip

    @property
    def host_shape(self) -> Extent:
        return (*_HOST_CHIPS[self.chips_per_host], self.generation.devices_per_chip)

    @property
    def chips(self) -> int:
        return math.prod(self.mesh_shape[:3])

    @property
    def hosts(self) -> int:
        return self.chips // self.chips_per_host

    @property
    def cores(self) -> int:
        """Physical TensorCores, which size names count. JAX sees `devices`."""
        return self.chips * self.generation.cores_per_chip

    @property
    def devices(self) -> int:
        return self.chips * self.generation.devices_per_chip

    @property
    def devices_per_host(self) -> int:
        return self.chips_per_host * self.generation.devices_per_chip

    @property
    def wraps(self) -> tuple[bool, ...]:
        """For x, y and z: whether a link joins the last chip to the first."""
        sides = self.mesh_shape[:3]
        if self.generation.rank == 2:
            return tuple(side == _WRAPPED_SIDE_IN_2D for side in sides)
        return (min(sides) >= _WRAPPED_SIDE_IN_3D,) * 3

    def host_origin(self, index: int) -> Position:
        """The lowest corner of a host, in libtpu's order of processes: x changes fastest."""
        if not 0 <= index < self.hosts:
            raise IndexError(f"A {self.topology} slice has hosts 0 to {self.hosts - 1}, and no host {index}.")
        width, height, depth, _ = self.host_shape
        rest, column = divmod(index, self.mesh_shape[0] // width)
        layer, row = divmod(rest, self.mesh_shape[1] // height)
        return column * width, row * height, layer * depth

    def host_coordinates(self, origin: Sequence[int]) -> tuple[Coordinates, ...]:
        """The devices of the host at `origin`, in libtpu's local order."""
        left, top, front = origin
        return tuple((left + x, top + y, front + z, core) for x, y, z, core in raster(self.host_shape))


def raster(extent: Extent) -> list[Coordinates]:
    """Every place in a block, in the order that libtpu numbers devices: core fastest, then x, y, z."""
    width, height, depth, cores = extent
    return [
        (x, y, z, core)
        for z in range(depth)
        for y in range(height)
        for x in range(width)
        for core in range(cores)
    ]


def resolve_shape(accelerator: str, topology: str | None = None, chips_per_host: int | None = None) -> Shape:
    """Returns a slice's shape, as in `resolve_shape("v5e", "4x4")`, or raises `InvalidSpec`."""
    named = read_accelerator(accelerator)
    generation = named.generation
    if named.chips_per_host and chips_per_host not in (None, named.chips_per_host):
        raise InvalidSpec(
            f"A {accelerator.strip()} host has {named.chips_per_host} chips, not {chips_per_host}. "
            "Leave chipsPerHost out."
        )
    sized = None if named.cores is None else _topology_of_size(generation, named.cores)
    dimensions = _existing_topology(generation, topology) if topology else sized
    if named.topology:
        spelt = _existing_topology(generation, named.topology)
        if dimensions not in (None, spelt):
            raise InvalidSpec(f"The accelerator {accelerator.strip()} names another topology. Leave one out.")
        dimensions = spelt
    if named.chips_per_host:
        # As on GKE, a machine type with no topology is one host.
        dimensions = dimensions or generation.default_topology(named.chips_per_host)
        if dimensions and named.chips_per_host not in _host_forms(dimensions):
            raise InvalidSpec(
                f"A {format_topology(dimensions)} slice has no {accelerator.strip()} hosts. "
                f"Use {generation.machine_family}-{_host_forms(dimensions)[0]}t, or just {generation.name}."
            )
        chips_per_host = named.chips_per_host
    if dimensions is None:
        example = generation.topologies()[3]
        raise InvalidSpec(
            f"The accelerator {generation.name} needs a topology. Set one, such as "
            f"{format_topology(example)}, or name a size, such as {generation.size_name(math.prod(example))}."
        )
    if sized is not None and math.prod(sized) != math.prod(dimensions):
        raise InvalidSpec(
            f"The accelerator {accelerator.strip()} has {math.prod(sized)} chips, but the topology "
            f"{format_topology(dimensions)} has {math.prod(dimensions)}. Leave the topology out "
            f"to get {format_topology(sized)}, or set the accelerator to {generation.name}."
        )
    return Shape(generation, format_topology(dimensions), _host_size(generation, dimensions, chips_per_host))


def _topology_of_size(generation: Generation, cores: int) -> Dimensions:
    chips, odd_cores = divmod(cores, generation.cores_per_chip)
    dimensions = None if odd_cores else generation.default_topology(chips)
    if dimensions is None:
        names = [
            generation.size_name(n) for n in _nearest_sizes(generation, cores / generation.cores_per_chip)
        ]
        raise InvalidSpec(f"{generation.name} has no slice of size {cores}. {_nearest('size', names)}")
    return dimensions


def _existing_topology(generation: Generation, topology: str) -> Dimensions:
    wanted = parse_topology(topology)
    if wanted in generation.topologies():
        return wanted

    def distance(dimensions: Dimensions) -> int:
        pairs = zip(sorted(dimensions, reverse=True), sorted(wanted, reverse=True), strict=False)
        return sum(abs(have - want) for have, want in pairs)

    names = [
        format_topology(min((d for d in generation.topologies() if math.prod(d) == chips), key=distance))
        for chips in _nearest_sizes(generation, math.prod(wanted))
    ]
    raise InvalidSpec(f"{generation.name} has no {format_topology(wanted)} slice. {_nearest('shape', names)}")


def _nearest_sizes(generation: Generation, chips: float) -> list[int]:
    """The chip counts on offer just below and just above, or the count itself."""
    sizes = [math.prod(dimensions) for dimensions in generation.topologies()]
    below = [size for size in sizes if size <= chips]
    above = [size for size in sizes if size >= chips]
    return sorted({*below[-1:], *above[:1]})


def _nearest(noun: str, names: Sequence[str]) -> str:
    return f"The nearest {noun}{' is' if len(names) == 1 else 's are'} {listed(names)}."


def _host_forms(dimensions: Dimensions) -> tuple[int, ...]:
    return (4, 8) if dimensions == (2, 4) else (min(4, math.prod(dimensions)),)


def _host_size(generation: Generation, dimensions: Dimensions, wanted: int | None) -> int:
    forms = _host_forms(dimensions)
    if wanted is None:
        return forms[0]
    if wanted not in forms:
        raise InvalidSpec(
            f"A {generation.name} {format_topology(dimensions)} slice has no hosts of {wanted} chips. "
            f"Set chipsPerHost to {listed(forms, 'or')}, or leave it out."
        )
    return wanted
