"""Gives CPU devices a chip's identity, where the environment declares a simulation.

Only the identity is replaced: a stand-in has the attributes of libtpu's device objects, and the
code that reads those reads it too. A CPU device for which nothing is declared is no TPU device.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tpusystem.model import environment
from tpusystem.model.shape import resolve_shape


@dataclass(frozen=True)
class SimulatedChip:
    device: Any
    process_index: int
    slice_index: int | None
    device_kind: str
    coords: Sequence[int]
    core_on_chip: int


def local_chips(devices: Sequence[Any]) -> list[Any]:
    """The TPU devices among one host's devices, or the stand-ins that its node declares."""
    if chips := [device for device in devices if device.platform == "tpu"]:
        return chips
    declared = environment.read_document(environment.SIMULATED_CHIPS)
    return (
        _simulated_chips(devices, None, declared["deviceKind"], declared["coordinates"]) if declared else []
    )


def chips_by_host(devices: Iterable[Any]) -> dict[int, list[Any]]:
    """The TPU devices of every process in the world, or the stand-ins that the run's context declares."""
    hosts = defaultdict(list)
    for device in devices:
        hosts[device.process_index].append(device)
    chips = {index: [device for device in own if device.platform == "tpu"] for index, own in hosts.items()}
    if any(chips.values()):
        return chips
    declared = environment.read_document(environment.CONTEXT).get("simulated")
    if not declared:
        return chips
    shape = resolve_shape(declared["accelerator"], declared.get("topology"), declared.get("chipsPerHost"))
    for index, (slice_index, *origin) in enumerate(declared["origins"]):
        coordinates = shape.host_coordinates(origin)
        chips[index] = _simulated_chips(hosts[index], slice_index, shape.generation.device_kind, coordinates)
    return chips


def _simulated_chips(
    devices: Sequence[Any], slice_index: int | None, kind: str, coordinates: Iterable[Sequence[int]]
) -> list[SimulatedChip]:
    processors = [device for device in devices if device.platform == "cpu"]
    # Too few of either leaves the host short of devices, which the topology then reports.
    return [
        SimulatedChip(device, device.process_index, slice_index, kind, (x, y, z), core)
        for device, (x, y, z, core) in zip(processors, coordinates, strict=False)
    ]
