"""Which devices hold the same part of an array."""

import functools
import hashlib
from dataclasses import dataclass
from typing import Any

import jax


@dataclass(frozen=True)
class Layout:
    """It is the same for all shardings that divide the devices alike, whichever axes of an array they cut."""

    key: str
    places: tuple[tuple[Any, int], ...]
    """This host's devices, each with a number that it shares with the devices that hold the same part."""
    has_replicas: bool
    is_split_among_hosts: bool


@functools.lru_cache(maxsize=1024)
def of(sharding: Any, shape: tuple[int, ...]) -> Layout:
    """All of the sharding's devices count, so that every host gets the same key and the same numbers."""
    parts: dict[Any, int] = {}
    places = {}
    for device, index in sorted(sharding.devices_indices_map(shape).items(), key=lambda item: item[0].id):
        places[device] = parts.setdefault(tuple(cut.start for cut in index), len(parts))
    own = tuple((device, places[device]) for device in jax.local_devices() if device in places)
    return Layout(
        key=digest([(device.id, place) for device, place in places.items()]),
        places=own,
        has_replicas=len(parts) < len(places),
        is_split_among_hosts=len({place for _, place in own}) < len(parts),
    )


def as_replicas(layout: Layout) -> Layout:
    """pmap has no word for replicas: its programs give every device a copy along the mapped axis."""
    places = tuple((device, 0) for device, _ in layout.places)
    return Layout(f"{layout.key}p", places, has_replicas=True, is_split_among_hosts=False)


def digest(value: object) -> str:
    return hashlib.blake2b(repr(value).encode(errors="replace"), digest_size=5).hexdigest()
