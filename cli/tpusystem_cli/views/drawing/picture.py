"""What a drawing shows, whatever it is drawn on: one grid of labelled cells for each layer of each slice.

Labels and outlines carry the meaning. Colour only helps the eye.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

from tpusystem.model.assignment import ONE_CORE, DeviceAssignment
from tpusystem.model.catalog import GENERATIONS, format_topology
from tpusystem.model.shape import Coordinates, Extent
from tpusystem.model.topology import Core, Topology
from tpusystem_cli.console import terminal

By = Literal["host", "replica"]

INK = "#1f2328"
_PALETTE = ("#a6cee3", "#fdbf6f", "#b2df8a", "#cab2d6", "#fb9a99", "#8dd3c7", "#f5e58a", "#f4c2e1")
_IDLE_COLOUR = "#e6e8eb"

# Beyond these, a cell is a whole host or replica.
_MAX_DETAILED_SLICE = 128
_MAX_DETAILED_SYSTEM = 512


@dataclass(frozen=True)
class GridCell:
    label: str
    group: int | None
    """The host or replica. None for an idle device."""
    colour: str


@dataclass(frozen=True)
class Layer:
    title: str
    rows: tuple[tuple[GridCell, ...], ...]


@dataclass(frozen=True)
class Picture:
    title: str
    legend: str
    detailed: bool
    """Whether each cell is one device."""
    xs: tuple[int, ...]
    ys: tuple[int, ...]
    cells_per_x: int
    """Two where a chip's two devices are drawn side by side."""
    layers: tuple[Layer, ...]

    @property
    def label_width(self) -> int:
        return max(len(cell.label) for layer in self.layers for row in layer.rows for cell in row)


def compose(topology: Topology, assignment: DeviceAssignment | None, by: By) -> Picture:
    """Without an assignment, replicas are those of an empty `spec.replication`."""
    members: dict[Core, tuple[int, int]] = {}
    if by == "host":
        block, groups = topology.host_shape, topology.num_hosts
    elif by == "replica":
        assignment = assignment or DeviceAssignment.in_host_order(topology)
        block, groups = assignment.computation_shape, assignment.num_replicas
        members = {
            core: (r, i) for r, cores in enumerate(assignment.replicas) for i, core in enumerate(cores)
        }
    else:
        raise ValueError(f"A topology cannot be drawn by {by!r}. Use host or replica.")

    mesh = topology.mesh_shape
    detailed = math.prod(mesh) <= _MAX_DETAILED_SLICE and topology.num_devices <= _MAX_DETAILED_SYSTEM
    step = ONE_CORE if detailed else block
    xs, ys, zs, cores = (range(0, length, stride) for length, stride in zip(mesh, step, strict=True))

    def cell(place: Coordinates, slice_index: int) -> GridCell:
        core = topology.core_at(place, slice_index)
        member = core if by == "host" else members.get(core)
        if member is None:
            return GridCell("-", None, _IDLE_COLOUR)
        group, index = member
        label = str(group) if step == block else f"{group}.{index}"
        return GridCell(label, group, _colour(place, block, mesh))

    layers = tuple(
        Layer(
            _layer_title(topology, slice_index, z, step[2]),
            tuple(tuple(cell((x, y, z, core), slice_index) for x in xs for core in cores) for y in ys),
        )
        for slice_index in range(topology.num_slices)
        for z in zs
    )
    idle = groups * math.prod(block) < topology.num_devices
    legend = _legend(by, groups, block, step, len(cores), idle)
    return Picture(_title(topology), legend, detailed, tuple(xs), tuple(ys), len(cores), layers)


def _colour(place: Coordinates, block: Extent, mesh: Extent) -> str:
    """By the block's position and not its number, so that neighbours always differ."""
    x, y, z, core = (coordinate // side for coordinate, side in zip(place, block, strict=True))
    column = x * (mesh[3] // block[3]) + core
    return _PALETTE[(column + 3 * y + 2 * z) % len(_PALETTE)]


def _chips(extent: Extent) -> str:
    return format_topology(extent[:3] if extent[2] > 1 else extent[:2])


def _title(topology: Topology) -> str:
    counts = [terminal.count(topology.num_slices, "slice")] if topology.num_slices > 1 else []
    counts += [
        terminal.count(topology.num_hosts, "host"),
        terminal.count(topology.num_chips, "chip"),
        terminal.count(topology.num_devices, "device"),
    ]
    rank = next((known.rank for known in GENERATIONS if known.device_kind == topology.device_kind), 3)
    return (
        f"{topology.device_kind or 'TPU'} {format_topology(topology.mesh_shape[:rank])}: {', '.join(counts)}"
    )


def _layer_title(topology: Topology, slice_index: int, z: int, depth: int) -> str:
    parts = [f"slice {slice_index}"] if topology.num_slices > 1 else []
    if topology.mesh_shape[2] > 1:
        parts.append(f"z={z}" if depth == 1 else f"z={z}-{z + depth - 1}")
    return ", ".join(parts)


def _legend(by: By, groups: int, block: Extent, step: Extent, cells_per_x: int, idle: bool) -> str:
    sentences = (
        [f"{terminal.count(groups, 'replica')} of {terminal.count(math.prod(block), 'core')}."]
        if by == "replica"
        else []
    )
    if step != block:
        sentences.append(f"A cell is a device: {by}.{'ordinal' if by == 'host' else 'core'}.")
    elif math.prod(block[:3]) > 1:
        sentences.append(f"A cell is a {by} of {_chips(block)} chips.")
    else:
        sentences.append(f"A cell is a {by}.")
    if by == "host":
        sentences.append("Hosts are JAX process indexes.")
    if cells_per_x > 1:
        sentences.append("A chip's two devices are side by side.")
    if idle:
        sentences.append("A dash is idle.")
    return " ".join([*sentences, "x runs across, y down."])
