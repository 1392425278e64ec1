"""Decides which of a computation's arrays are sampled, and what each is to the program.

It goes only by shapes, types and shardings, so every host decides alike.
"""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tpusystem.model.observations import MOST_ARRAYS_IN_A_SET, NAME_LIMIT, Role
from tpusystem_agent.injected.findings import checksums, layouts
from tpusystem_agent.injected.findings.checksums import Kind
from tpusystem_agent.injected.findings.layouts import Layout

_MOST_BATCH_ARRAYS = 12
_MOST_LOSSES = 4
_MOST_NUMBERS_IN_A_LOSS = 256
_LOSS = re.compile(r"loss(?!_?scale)", re.IGNORECASE)
_NUMBERED = re.compile(r"\[\d+\]$")
_UNNAMED = re.compile(r"\w*(\[\d+\])*")


@dataclass(frozen=True)
class Signature:
    """What JAX knows of a computation's Python function."""

    name: str
    source: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    is_pmap: bool = False


class Tier(Enum):
    """Hosts may have compiled different checksums so far. Each tier is taken whole or not at all."""

    SMALL = "small"
    MAIN = "main"
    """The large kind that takes the most memory. It is compiled at the first call, and the rest later."""
    REST = "rest"


@dataclass(frozen=True)
class Entry:
    index: int
    name: str
    shape: tuple[int, ...]
    sharding: Any
    kind: Kind
    layout: Layout
    is_mapped: bool
    """Its first axis is pmap's."""


@dataclass(frozen=True)
class ArraySet:
    role: Role
    tier: Tier
    layout: Layout
    entries: tuple[Entry, ...]

    @functools.cached_property
    def key(self) -> str:
        arrays = [(entry.name, entry.shape) for entry in self.entries]
        return self.role.value + layouts.digest((self.layout.key, arrays))


def is_array(value: Any) -> bool:
    """Scalars are left out: Python's come and go as arrays, and hosts may each have their own."""
    return isinstance(value, jax.Array | np.ndarray) and value.ndim > 0


class InputPlan:
    """Indexes count only the inputs that are arrays."""

    def __init__(self, signature: Signature, arguments: Sequence[Any], outputs: Iterable[Any]) -> None:
        """`outputs` need only have shapes and types."""
        names = [""] * (len(arguments) - len(signature.inputs)) + list(signature.inputs)
        named = [pair for pair in zip(names, arguments, strict=False) if is_array(pair[1])]
        self.count = len(named)
        self.forms = [_form(array) for _, array in named]
        out = set(map(_form, outputs))
        entries = _entries(signature, ((index, *pair) for index, pair in enumerate(named) if pair[0]))
        self.state = [entry for entry in entries if self.forms[entry.index] in out]
        others = [entry for entry in entries if self.forms[entry.index] not in out]
        self.other_sets = sets_of(Role.OTHER_INPUT, [one for one in others if one.layout.has_replicas])
        # Frozen weights are inputs too, and lie deeper in their tree than a batch does.
        split = (entry for entry in others if entry.layout.is_split_among_hosts)
        self.batch = sorted(split, key=lambda one: len(re.findall(r"[.\[]", one.name)))[:_MOST_BATCH_ARRAYS]


class OutputPlan:
    def __init__(self, signature: Signature, outputs: Sequence[Any], inputs: InputPlan) -> None:
        names = signature.outputs
        if len(names) != len(outputs):
            names = [f"result[{index}]" for index in range(len(outputs))]
        named = list(zip(range(len(outputs)), names, outputs, strict=True))
        carried = set(inputs.forms)
        self.losses = _losses(named)
        self.state = _entries(
            signature, (one for one in named if is_array(one[2]) and _form(one[2]) in carried)
        )
        self.size = sum(map(_bytes_on_a_device, outputs))
        self.sets = sets_of(Role.STATE, self.state)
        self.input_of = _matching(self.state, inputs.state)
        """For an output, the input that it takes the place of, where that is plain. Both are indexes."""

    def treat_as_replicas(self, inputs: Collection[int]) -> None:
        """Under pmap: the outputs that take the place of these inputs."""
        chosen = {output for output, source in self.input_of.items() if source in inputs}
        self.sets = sets_of(Role.STATE, [as_replicas(e) if e.index in chosen else e for e in self.state])


def as_replicas(entry: Entry) -> Entry:
    return replace(entry, layout=layouts.as_replicas(entry.layout))


def sets_of(role: Role, entries: Sequence[Entry]) -> list[ArraySet]:
    """An array without replicas is there only to show NaNs, which spread, so some of those are enough."""
    sizes: Counter[Kind] = Counter()
    for entry in entries:
        sizes[entry.kind] += entry.kind.size * (not entry.kind.is_small)
    main = max(sizes, key=sizes.__getitem__, default=None)
    groups = defaultdict(list)
    for entry in entries:
        tier = Tier.SMALL if entry.kind.is_small else Tier.MAIN if entry.kind == main else Tier.REST
        if entry.layout.has_replicas or tier is not Tier.REST:
            groups[tier, entry.layout].append(entry)
    return [
        ArraySet(role, tier, layout, tuple(group[start : start + MOST_ARRAYS_IN_A_SET]))
        for (tier, layout), group in groups.items()
        for start in range(0, len(group), MOST_ARRAYS_IN_A_SET)
    ]


def _entries(signature: Signature, arrays: Iterable[tuple[int, str, Any]]) -> list[Entry]:
    is_supported = functools.cache(checksums.is_supported)
    memory = jax.local_devices()[0].default_memory().kind
    entries = []
    for index, name, array in arrays:
        if not isinstance(array, jax.Array) or not is_supported(array.dtype) or not array.size:
            continue
        sharding = array.sharding
        # What is on this host's devices alone may be the host's own, and what is offloaded is slow to read.
        is_local = array.is_fully_addressable and jax.process_count() > 1
        if is_local or sharding.memory_kind not in (None, memory) or array.is_deleted():
            continue
        kind = Kind(sharding.shard_shape(array.shape), array.dtype, None)
        if not kind.is_small:
            form = checksums.format_of(array)
            kind = kind._replace(layout=form.layout if hasattr(form, "layout") else form.device_local_layout)
        layout = layouts.of(sharding, array.shape)
        # NNX and lists give an array only a number.
        name += f" ({array.dtype}{list(array.shape)})" if _NUMBERED.search(name) else ""
        entries.append(Entry(index, _shortened(name), array.shape, sharding, kind, layout, signature.is_pmap))
    return entries


def _matching(outputs: Sequence[Entry], inputs: Sequence[Entry]) -> dict[int, int]:
    groups: dict[Any, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for side, entries in enumerate((outputs, inputs)):
        for entry in entries:
            groups[entry.shape, entry.kind.dtype][side].append(entry.index)
    return {
        a: b for out, into in groups.values() if len(out) == len(into) for a, b in zip(out, into, strict=True)
    }


def _losses(outputs: Sequence[tuple[int, str, Any]]) -> list[tuple[int, str]]:
    """Those that are called so, or else the first bare number. Another metric may rightly be 0 / 0."""
    numbers = [
        (index, _shortened(name), _bytes_on_a_device(array) // array.dtype.itemsize)
        for index, name, array in outputs
        if isinstance(array, jax.Array) and jnp.issubdtype(array.dtype, jnp.floating)
    ]
    named = [(i, name) for i, name, size in numbers if _LOSS.search(name) and size <= _MOST_NUMBERS_IN_A_LOSS]
    bare = [(index, name) for index, name, size in numbers if size == 1 and _UNNAMED.fullmatch(name)]
    return named[:_MOST_LOSSES] or bare[:1]


def _bytes_on_a_device(array: Any) -> int:
    if not isinstance(array, jax.Array):
        return 0
    return int(np.prod(array.sharding.shard_shape(array.shape)) * array.dtype.itemsize)


def _form(array: Any) -> tuple[Any, Any]:
    return getattr(array, "shape", None), getattr(array, "dtype", None)


def _shortened(name: str) -> str:
    name = " ".join(name.split())
    return name if len(name) <= NAME_LIMIT else f"...{name[3 - NAME_LIMIT :]}"
