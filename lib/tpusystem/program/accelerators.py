"""Finds devices by kind. In a declared simulation, the CPU devices that stand in count as TPUs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any, Literal, TypeVar, get_args

import jax

from tpusystem.model.errors import listed
from tpusystem.model.simulation import SimulatedChip, chips_by_host

Platform = Literal["tpu", "gpu", "cpu"]

_Result = TypeVar("_Result")


def accelerator_devices() -> list[Any]:
    """Returns the TPUs of all hosts, or else the GPUs, sorted by host and id.

    The list is empty if there are neither. In a simulated system, the CPU devices that stand in for chips
    count as TPUs.
    """
    return sorted(_devices("tpu") or _devices("gpu"), key=lambda device: (device.process_index, device.id))


def first_host() -> int:
    """Returns the lowest process index that has an accelerator."""
    devices = accelerator_devices()
    if not devices:
        raise RuntimeError(f"No host has an accelerator. {_present()}")
    return int(devices[0].process_index)


def run_on_device(fn: Callable[..., _Result], platform: Platform, *args: Any) -> _Result:
    """Calls `fn(*args)` on this host's first `"tpu"`, `"gpu"` or `"cpu"` device.

    JAX arrays in `args` are moved there first. If there is no such device, the error lists those present.
    """
    if platform not in get_args(Platform):
        raise ValueError(f"The platform {platform!r} is unknown. Use {listed(get_args(Platform), 'or')}.")
    device = next((d for d in _devices(platform) if d.process_index == jax.process_index()), None)
    if device is None:
        raise RuntimeError(f"This host has no {platform} device. {_present()}")

    def moved(leaf: Any) -> Any:
        if not isinstance(leaf, jax.Array):
            return leaf
        # An array that is replicated across hosts, such as a model's weights, has a whole copy here.
        return jax.device_put(leaf.addressable_data(0) if leaf.is_fully_replicated else leaf, device)

    with jax.default_device(device):
        return fn(*jax.tree.map(moved, args))


def _devices(platform: Platform) -> list[Any]:
    if platform == "tpu":
        chips = (chip for own in chips_by_host(jax.devices()).values() for chip in own)
        return [chip.device if isinstance(chip, SimulatedChip) else chip for chip in chips]
    try:
        return list(jax.devices(platform))
    except RuntimeError:
        # JAX raises this for a platform that it has not opened.
        return []


def _present() -> str:
    devices = dict.fromkeys([*jax.local_devices(), *_devices("cpu")])
    local = [device for device in devices if device.process_index == jax.process_index()]
    counts = Counter(device.platform for device in local)
    kinds = listed(f"{count} {platform}" for platform, count in counts.items())
    return f"The devices present are {kinds}: {listed(local, limit=16)}."
