"""What one host sees of its devices, and whether many hosts' views add up to whole slices.

The views come from workers and may be wrong in any way, so no step here takes time or memory
in proportion to a coordinate's value.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tpusystem.model.catalog import format_topology
from tpusystem.model.errors import listed
from tpusystem.model.shape import Coordinates, Extent, Position

Reason = Literal["NoDevices", "DeviceCountMismatch", "TopologyMismatch"]


class TopologyError(ValueError):
    """The hosts' devices do not form equal, whole slices."""

    def __init__(self, reason: Reason, message: str, process_indexes: Iterable[int] = ()) -> None:
        super().__init__(message)
        self.reason = reason
        self.process_indexes = tuple(sorted(set(process_indexes)))
        """The hosts that differ from the rest. It is empty when no host stands out."""


@dataclass(frozen=True)
class HostDevices:
    process_index: int
    slice_index: int
    device_kind: str
    coordinates: tuple[Coordinates, ...]
    """In local order: a device's ordinal is its index here."""

    @classmethod
    def from_devices(cls, devices: Sequence[Any], slice_index: int = 0) -> HostDevices:
        """Read one host's TPU device objects, which name their slice only when there are several."""
        first = devices[0]
        own_slice = getattr(first, "slice_index", None)
        return cls(
            process_index=first.process_index,
            slice_index=slice_index if own_slice is None else own_slice,
            device_kind=first.device_kind,
            coordinates=tuple((d.coords[0], d.coords[1], d.coords[2], d.core_on_chip) for d in devices),
        )

    @property
    def origin(self) -> Position:
        """The lowest corner of this host's chips."""
        return min(self.coordinates, default=(0, 0, 0, 0))[:3]

    @property
    def shape(self) -> Extent:
        """The smallest block that holds this host's devices."""
        x, y, z, core = (max(axis) - min(axis) + 1 for axis in zip(*self.coordinates, strict=True))
        return x, y, z, core


def mesh_extent(hosts: Iterable[HostDevices]) -> Extent:
    """The smallest mesh that starts at zero and holds these hosts."""
    places = (place for host in hosts for place in host.coordinates)
    x, y, z, core = (max(axis) + 1 for axis in zip(*places, strict=True))
    return x, y, z, core


def group_into_slices(hosts: Sequence[HostDevices]) -> tuple[tuple[HostDevices, ...], ...]:
    """Returns each slice's hosts, in their given order. Raises `TopologyError` unless all are whole."""
    if not hosts:
        raise TopologyError("NoDevices", "No host reported any TPU devices.")
    if empty := [host for host in hosts if not host.coordinates]:
        raise _blame("NoDevices", empty, "found no TPU devices")
    _require_alike("DeviceCountMismatch", hosts, "number of devices", lambda host: len(host.coordinates))
    _require_alike("TopologyMismatch", hosts, "kind of device", lambda host: host.device_kind)
    _require_numbered(hosts)
    if broken := [host for host in hosts if not _is_block(host)]:
        raise _blame("TopologyMismatch", broken, "reported coordinates that do not form a block")
    _require_alike("TopologyMismatch", hosts, "block of devices", lambda host: format_topology(host.shape))

    members = defaultdict(list)
    for host in hosts:
        members[host.slice_index].append(host)
    if sorted(members) != list(range(len(members))):
        strays = [host for host in hosts if not 0 <= host.slice_index < len(members)]
        raise _blame("TopologyMismatch", strays, f"reported a slice outside 0 to {len(members) - 1}")
    slices = tuple(tuple(members[index]) for index in range(len(members)))
    for one_slice in slices:
        _require_whole(one_slice)
    meshes = [format_topology(mesh_extent(one_slice)) for one_slice in slices]
    _require_alike("TopologyMismatch", hosts, "shape of slice", lambda host: meshes[host.slice_index])
    return slices


def _blame(reason: Reason, culprits: Sequence[HostDevices], cause: str) -> TopologyError:
    indexes = sorted({host.process_index for host in culprits})
    subject = "Process" if len(indexes) == 1 else "Processes"
    return TopologyError(reason, f"{subject} {listed(indexes)} {cause}.", indexes)


def _require_alike(
    reason: Reason, hosts: Sequence[HostDevices], what: str, trait: Callable[[HostDevices], Hashable]
) -> None:
    ranking = Counter(map(trait, hosts)).most_common()
    if len(ranking) == 1:
        return
    (usual, count), (_, runner_up) = ranking[:2]
    if count == runner_up:
        raise TopologyError(reason, f"The hosts disagree on the {what}: {listed(v for v, _ in ranking)}.")
    others = listed(value for value, _ in ranking[1:])
    odd = [host for host in hosts if trait(host) != usual]
    raise _blame(reason, odd, f"reported a different {what}: {others}, where the others have {usual}")


def _require_numbered(hosts: Sequence[HostDevices]) -> None:
    uses = Counter(host.process_index for host in hosts)
    if repeated := [host for host in hosts if uses[host.process_index] > 1]:
        raise _blame("TopologyMismatch", repeated, "reported more than once")
    if strays := [host for host in hosts if not 0 <= host.process_index < len(hosts)]:
        raise _blame("TopologyMismatch", strays, f"reported an index outside 0 to {len(hosts) - 1}")


def _is_block(host: HostDevices) -> bool:
    places = host.coordinates
    if any(len(place) != 4 or min(place) < 0 for place in places):
        return False
    return len(set(places)) == len(places) == math.prod(host.shape)


def _require_whole(hosts: Sequence[HostDevices]) -> None:
    """Each place in the slice's mesh has exactly one device."""
    where = f"slice {hosts[0].slice_index}"
    claims = Counter(place for host in hosts for place in host.coordinates)
    if rivals := [host for host in hosts if any(claims[place] > 1 for place in host.coordinates)]:
        raise _blame("TopologyMismatch", rivals, f"reported the same place in {where}")
    mesh = mesh_extent(hosts)
    if math.prod(mesh) == len(claims):
        return
    holes = f"{len(claims)} devices do not fill a {format_topology(mesh)} mesh"
    for axis in range(4):
        # A host is blamed if a gap separates it from the others, or if it belongs in the one hole.
        farthest = max(hosts, key=lambda host: max(place[axis] for place in host.coordinates))
        others = [host for host in hosts if host is not farthest]
        rest = mesh_extent(others) if others else (0, 0, 0, 0)
        if mesh[axis] - rest[axis] > farthest.shape[axis] or math.prod(rest) == len(claims):
            raise _blame("TopologyMismatch", [farthest], f"reported a place outside {where}: {holes}")
    raise TopologyError("TopologyMismatch", f"There are holes in {where}: {holes}.")
