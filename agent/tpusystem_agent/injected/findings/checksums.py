"""Takes checksums of single shards. They need no collective, so no host ever waits for another.

A small shard is copied on its device and read on the host, which needs no compiling. A large one is reduced
on its device. Either is queued before the next launch, so it does not matter if that one donates the array.
"""

import math
import threading
import time
import zlib
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tpusystem_agent.injected.recorder import current

SMALL_BYTES = 16 << 10

_MOST_KINDS = 64
_PATIENCE_SECONDS = 1
"""Once the program has waited this long for our compiling, it waits no more."""
_MIXER = 0x9E3779B1
_SPARE_BYTES = 16 << 20
# A TPU pads the smallest buffer to a tile.
_SMALLEST_BUFFER = 4096


class Reading(NamedTuple):
    checksum: int
    has_nan: bool
    has_infinity: bool
    """Only the positive one counts, as masks are filled with the negative."""
    varies: bool
    """Its rows are not all alike."""


class Kind(NamedTuple):
    """The shards that one executable can take."""

    shape: tuple[int, ...]
    dtype: Any
    layout: Any

    @property
    def size(self) -> int:
        return int(math.prod(self.shape) * self.dtype.itemsize)

    @property
    def is_small(self) -> bool:
        return self.size <= SMALL_BYTES


Shards = Mapping[Any, Any]
"""One array's, by device."""


class Started(NamedTuple):
    result: Any
    is_copy: bool

    def read(self) -> Reading:
        values = np.asarray(self.result)
        if not self.is_copy:
            return Reading(int(values[0]), *map(bool, values[1:]))
        is_float = jnp.issubdtype(values.dtype, jnp.floating)
        has_others = is_float and not np.isfinite(values).all()
        rows = values.squeeze()
        return Reading(
            zlib.crc32(values.tobytes()),
            has_others and bool(np.isnan(values).any()),
            has_others and bool((values == np.inf).any()),
            rows.ndim > 0 and bool((rows != rows[:1]).any()),
        )


class Checksums:
    def __init__(self) -> None:
        self._executables: dict[tuple[Kind, Any], Any] = {}
        self._formats: dict[Kind, dict[Any, Any]] = {}
        self._queue: deque[tuple[Kind, Any]] = deque()
        self._scratch_bytes: dict[Kind, int] = {}
        self._waited_seconds = 0.0

    def can_take(self, kind: Kind, devices: Iterable[Any]) -> bool:
        return kind.is_small or all((kind, device) in self._executables for device in devices)

    def prepare(self, kind: Kind, shards: Shards, at_once: bool) -> None:
        """Has the executables for a kind compiled: now, or else by `compile_next`."""
        if self.can_take(kind, shards) or (kind not in self._formats and len(self._formats) >= _MOST_KINDS):
            return
        formats = self._formats.setdefault(kind, {})
        new = {device: format_of(shard) for device, shard in shards.items() if device not in formats}
        formats.update(new)
        if not at_once or self._waited_seconds > _PATIENCE_SECONDS:
            self._queue.extend((kind, device) for device in new)
            return
        began = time.monotonic()
        # A new thread is outside the program's mesh and other contexts. After a failure here, `compile_next`
        # meets the same error and reports it.
        threads = [threading.Thread(target=self._try, args=(kind, one), daemon=True) for one in new]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        self._waited_seconds += time.monotonic() - began

    def compile_next(self) -> bool:
        """False if nothing waits to be compiled."""
        if not self._queue:
            return False
        self._compile(*self._queue.popleft())
        return True

    def has_room_for(self, kinds: Sequence[Kind]) -> bool:
        """The peak counts, because the next step will need as much again as the last."""
        copies = sum(max(kind.size * kind.is_small, _SMALLEST_BUFFER) for kind in kinds)
        wanted = copies + max((self._scratch_bytes.get(kind, 0) for kind in kinds), default=0) + _SPARE_BYTES
        for stats in filter(None, (device.memory_stats() for device in jax.local_devices())):
            peak = stats.get("peak_bytes_in_use", 0) + stats.get("peak_bytes_reserved", 0)
            if stats.get("bytes_limit", math.inf) - peak < wanted:
                return False
        return True

    def start(self, arrays: Sequence[tuple[Kind, Shards]]) -> list[dict[Any, Started]]:
        small = [shard for kind, shards in arrays if kind.is_small for shard in shards.values()]
        with jax.transfer_guard("allow"):
            copies = iter(jax.device_put(small, may_alias=False) if small else ())
        return [
            {
                device: Started(next(copies), True) if kind.is_small else self._reduce(kind, device, shard)
                for device, shard in shards.items()
            }
            for kind, shards in arrays
        ]

    def _reduce(self, kind: Kind, device: Any, shard: Any) -> Started:
        """The bare executable passes none of JAX's hooks, so neither the program nor the recorder sees it."""
        results = self._executables[kind, device].execute_sharded([shard])
        return Started(results.disassemble_into_single_device_arrays()[0][0], False)

    def _try(self, kind: Kind, device: Any) -> None:
        try:
            self._compile(kind, device)
        except Exception:
            self._queue.append((kind, device))

    def _compile(self, kind: Kind, device: Any) -> None:
        argument = jax.ShapeDtypeStruct(kind.shape, kind.dtype, sharding=self._formats[kind][device])
        with current.unrecorded():
            compiled = jax.jit(tpusystem_checksum).lower(argument).compile()
        if memory := compiled.memory_analysis():
            self._scratch_bytes[kind] = memory.temp_size_in_bytes
        self._executables[kind, device] = compiled.runtime_executable()


def is_supported(dtype: Any) -> bool:
    """Random keys are unsigned, and may differ between devices on purpose."""
    if not isinstance(dtype, np.dtype):
        return False
    if jnp.issubdtype(dtype, jnp.floating):
        return bool(jnp.finfo(dtype).bits >= 8)  # type: ignore[no-untyped-call]
    return dtype.kind == "i" or (dtype.kind == "u" and dtype.itemsize < 4)


def format_of(array: Any) -> Any:
    return array.format if hasattr(array, "format") else array.layout


def tpusystem_checksum(values: Any) -> Any:
    """The fields of a `Reading`. Each word is mixed and has an odd weight, so no flipped bit can vanish."""
    unsigned = np.dtype(f"uint{min(8 * values.dtype.itemsize, 32)}")
    bits = lax.bitcast_convert_type(values, unsigned).astype(np.uint32)
    weights = lax.full(bits.shape, 1, np.uint32)
    for axis in range(bits.ndim):
        stride = np.uint32(2 * math.prod(bits.shape[axis + 1 :]) % 2**32)
        weights += stride * lax.broadcasted_iota(np.uint32, bits.shape, axis)
    mixed = bits * np.uint32(_MIXER)
    rows = next(axis for axis, size in enumerate(values.shape) if size > 1)
    first_row = lax.slice_in_dim(values, 0, 1, axis=rows)
    flags = values != values, values.astype(np.float32) == np.float32(np.inf), values != first_row
    checksum = ((mixed ^ (mixed >> np.uint32(15))) * weights).sum(dtype=np.uint32)
    return jnp.stack([checksum, *(flag.any().astype(np.uint32) for flag in flags)])
