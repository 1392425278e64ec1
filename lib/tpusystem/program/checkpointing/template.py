"""The state that `restore` was given. Every checkpoint has its structure, its shapes and its shardings.

A leaf is either spread over devices, and then each host saves its own shards, or it is one host's whole
value, such as a step counter, and then it must be the same on all hosts.
"""

from __future__ import annotations

import hashlib
import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from tpusystem.model.errors import listed

Region = tuple[tuple[int, int], ...]
"""The start and the end of a shard along each axis."""


class Kind(str, Enum):
    """What a leaf was when it was saved, and so is again when it is restored."""

    JAX = "jax"
    NUMPY = "numpy"
    NUMBER = "number"


@dataclass(frozen=True)
class Slot:
    path: str
    shape: tuple[int, ...]
    """Of the data, which for random keys has a further axis."""
    form: str
    """Such as `float32[8,128]`."""
    kind: Kind
    sharding: Any
    """None for a leaf that has none, or that JAX may move."""
    is_spread: bool
    is_abstract: bool
    key_implementation: Any

    @cached_property
    def regions(self) -> list[Region]:
        """This host's distinct shards."""
        if not self.is_spread:
            return [region_of((), self.shape)]
        indices = self.sharding.addressable_devices_indices_map(self.shape).values()
        return sorted({region_of(index, self.shape) for index in indices})


@dataclass(frozen=True)
class Snapshot:
    step: int
    leaves: Sequence[Any]
    """JAX arrays in their slots' shardings where those are spread, and otherwise NumPy arrays."""
    kinds: Sequence[Kind]


class Template:
    def __init__(self, state: Any) -> None:
        self._tree: Any
        leaves, self._tree = jax.tree_util.tree_flatten_with_path(state)
        if not leaves:
            raise ValueError("The state has no arrays or numbers, so there is nothing to save.")
        self.slots = [_slot_of(_name_of(path), leaf) for path, leaf in leaves]
        self.forms = {slot.path: slot.form for slot in self.slots}
        self.structure = _digest([[slot.path, slot.form] for slot in self.slots])
        self.layout = _digest([[slot.is_spread, slot.regions] for slot in self.slots])
        """The same on all hosts that hold the same shards, such as those of two data-parallel slices."""
        self._checked_tree = self._tree

    def leaves_of(self, state: Any) -> list[Any]:
        """They no longer change with the state. It is quick, as it runs at every step."""
        leaves, tree = jax.tree.flatten(state)
        if self._checked_tree != tree:
            paths = [_name_of(path) for path, _ in jax.tree_util.tree_leaves_with_path(state)]
            if paths != [slot.path for slot in self.slots]:
                odd = listed(sorted(set(paths) ^ set(self.forms))) or "the order of its parts"
                raise ValueError(f"The state differs from the one that `restore` was given, in {odd}.")
            self._checked_tree = tree
        return [leaf.copy() if isinstance(leaf, np.ndarray) else leaf for leaf in leaves]

    def snapshot(self, step: int, leaves: Sequence[Any]) -> Snapshot:
        """All hosts call it, because a leaf whose sharding has changed is moved back in a collective."""
        data = [_as_in(slot, leaf) for slot, leaf in zip(self.slots, leaves, strict=True)]
        return Snapshot(step, data, list(map(_kind_of, leaves)))

    def checksums(self, snapshot: Snapshot) -> dict[str, int]:
        """Of the leaves that must be the same on all hosts."""
        pairs = zip(self.slots, snapshot.leaves, strict=True)
        return {slot.path: zlib.crc32(bytes_of(leaf).data) for slot, leaf in pairs if not slot.is_spread}

    def difference_from(self, forms: Mapping[str, str]) -> str | None:
        for path in (*self.forms, *forms):
            if (saved := forms.get(path)) != (own := self.forms.get(path)):
                return f"{path} is {saved or 'missing'} there, and {own or 'missing'} in the state"
        return None

    def as_tree(self, data: Sequence[Any]) -> Any:
        return self._tree.unflatten(data)

    def state_of(self, snapshot: Snapshot) -> Any:
        parts = zip(self.slots, snapshot.leaves, snapshot.kinds, strict=True)
        return self.as_tree([_leaf_of(*part) for part in parts])


def region_of(index: Sequence[slice] | None, shape: tuple[int, ...]) -> Region:
    parts = [*(index or ()), *[slice(None)] * len(shape)]
    return tuple(part.indices(length)[:2] for part, length in zip(parts, shape, strict=False))


def bytes_of(array: Any) -> Any:
    """Types such as bfloat16 have no buffer of their own."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def are_equal_here(one: Any, other: Any) -> bool:
    """Whether two leaves have the same bytes on this host."""

    def shards_of(leaf: Any) -> dict[Region, bytes]:
        if not isinstance(leaf, jax.Array):
            return {region_of((), np.shape(leaf)): bytes_of(leaf).tobytes()}
        data = jax.random.key_data(leaf) if _is_a_key(leaf) else leaf
        return {
            region_of(one.index, data.shape): bytes_of(one.data).tobytes() for one in data.addressable_shards
        }

    return one is other or shards_of(one) == shards_of(other)


def _slot_of(path: str, leaf: Any) -> Slot:
    if isinstance(leaf, int | float | complex) and not isinstance(leaf, np.generic):
        return Slot(path, (), Kind.NUMBER.value, Kind.NUMBER, None, False, False, None)
    is_abstract = isinstance(leaf, jax.ShapeDtypeStruct)
    is_numpy = isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind not in "OSU"
    if not (is_abstract or is_numpy or isinstance(leaf, jax.Array)):
        raise TypeError(f"{path} is a {type(leaf).__name__}, and only arrays and numbers can be saved.")
    sharding = getattr(leaf, "sharding", None)
    if isinstance(getattr(sharding, "mesh", None), AbstractMesh):
        raise ValueError(f"The sharding of {path} names no devices. Give it a NamedSharding with a Mesh.")
    is_spread = sharding is not None and (
        len(sharding.device_set) > 1 if jax.process_count() == 1 else not sharding.is_fully_addressable
    )
    if isinstance(leaf, jax.Array) and not (is_spread or leaf.committed):
        sharding = None
    shape, implementations = leaf.shape, []
    if _is_a_key(leaf):

        def data_of(key: jax.Array) -> jax.Array:
            implementations.append(jax.random.key_impl(key))
            return jax.random.key_data(key)

        shape = jax.eval_shape(data_of, jax.ShapeDtypeStruct(leaf.shape, leaf.dtype)).shape
    form = f"{leaf.dtype}[{','.join(map(str, leaf.shape))}]"
    kind = Kind.JAX if is_abstract else _kind_of(leaf)
    return Slot(
        path, tuple(shape), form, kind, sharding, is_spread, is_abstract, next(iter(implementations), None)
    )


def _as_in(slot: Slot, leaf: Any) -> Any:
    data = jax.random.key_data(leaf) if _is_a_key(leaf) else leaf
    if np.shape(data) != slot.shape:
        raise ValueError(
            f"{slot.path} has the shape {list(np.shape(leaf))}, and `restore` was given {slot.form}."
        )
    spans_hosts = isinstance(data, jax.Array) and not data.is_fully_addressable
    if slot.is_spread:
        if isinstance(data, jax.Array) and data.sharding.is_equivalent_to(slot.sharding, data.ndim):
            return data
        if spans_hosts:
            return jax.device_put(data, slot.sharding)
        return jax.make_array_from_callback(slot.shape, slot.sharding, np.asarray(data).__getitem__)
    if spans_hosts and not data.is_fully_replicated:
        if slot.is_abstract:
            raise ValueError(
                f"{slot.path} is sharded over the hosts, and `restore` was given it without a sharding. "
                "Give it the state itself, or ShapeDtypeStructs with their shardings."
            )
        data = jax.device_put(data, NamedSharding(leaf.sharding.mesh, PartitionSpec()))
    return np.array(data.addressable_data(0) if spans_hosts else data)


def _leaf_of(slot: Slot, data: Any, kind: Kind) -> Any:
    if not slot.is_spread:
        if kind is Kind.NUMBER:
            return data.item()
        if kind is Kind.NUMPY:
            return data
        data = jnp.asarray(data) if slot.sharding is None else jax.device_put(data, slot.sharding)
    implementation = slot.key_implementation
    return data if implementation is None else jax.random.wrap_key_data(data, impl=implementation)


def _kind_of(leaf: Any) -> Kind:
    if isinstance(leaf, jax.Array):
        # That is what `jit` makes of a Python number, as of the step of Flax's TrainState.
        return Kind.NUMBER if leaf.ndim == 0 and getattr(leaf, "weak_type", False) else Kind.JAX
    return Kind.NUMPY if isinstance(leaf, np.ndarray | np.generic) else Kind.NUMBER


def _is_a_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _name_of(path: Sequence[Any]) -> str:
    return f"state{jax.tree_util.keystr(tuple(path))}"


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]
