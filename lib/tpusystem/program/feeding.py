"""Reads each host's input calls in step with the other hosts.

A host that ran out of data alone would leave the rest hanging in a collective, and a host that
feeds nothing cannot know what a batch looks like. So the hosts exchange their state before a step.
"""

from __future__ import annotations

import itertools
import pickle
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh

from tpusystem.model.context import ReplicaContext
from tpusystem.model.inputs import InputCall, InputMode
from tpusystem.program.global_arrays import Assembler, Leaf

_Batches = dict[int, Any]
"""One step's batch for each replica that this host feeds. A broadcast batch is replica 0's."""


@dataclass(frozen=True)
class _Layout:
    """What one replica's batch looks like."""

    tree: Any
    leaves: tuple[Leaf, ...]

    @classmethod
    def of(cls, batch: Any) -> _Layout:
        leaves, tree = jax.tree.flatten(batch)
        return cls(
            tree, tuple(Leaf(leaf.shape, jax.dtypes.canonicalize_dtype(leaf.dtype)) for leaf in leaves)
        )

    @property
    def checksum(self) -> int:
        # The tree's repr may hold addresses, which differ between hosts. Its paths do not.
        labelled = jax.tree_util.tree_leaves_with_path(self.tree.unflatten(self.leaves))
        return zlib.crc32(repr([(jax.tree_util.keystr(path), leaf) for path, leaf in labelled]).encode())

    def __str__(self) -> str:
        return str(self.tree.unflatten(f"{leaf.dtype}{list(leaf.shape)}" for leaf in self.leaves))


def feed(
    context: ReplicaContext, mesh: Mesh, input_fn: Callable[[InputCall], Iterable[Any]], steps: int | None
) -> Iterator[Any]:
    """Calls `input_fn` at once, so that its errors surface here and not at the first step."""
    readers = [_read(call, input_fn(call), context.input_mode) for call in context.input_calls]
    if context.runs_on_cpu and not readers:
        return iter(())
    return _global_batches(context, mesh, readers, steps)


def _global_batches(
    context: ReplicaContext, mesh: Mesh, readers: list[Iterator[_Batches]], steps: int | None
) -> Iterator[Any]:
    assembler = Assembler(context, mesh)
    alone = context.runs_on_cpu or context.num_hosts == 1
    layout = None
    for step in itertools.count() if steps is None else range(steps):
        parts = list(itertools.takewhile(bool, (next(reader, {}) for reader in readers)))
        ended = len(parts) < len(readers)
        batches = {replica: batch for part in parts for replica, batch in part.items()}
        own = [_Layout.of(batch) for batch in batches.values()]
        if not alone and (steps is None or layout is None):
            layout = _agree_on_layout(context, ended, own[0] if own else None, layout)
        elif ended:
            layout = None
        elif alone:
            layout = own[0]

        if layout is None:
            if steps is None:
                return
            raise ValueError(f"The input ended after {step} of {steps} steps. Repeat it, or leave steps out.")
        if odd := next((found for found in own if found != layout), None):
            raise ValueError(f"The batches of step {step} differ: {odd} and {layout}. Make them all alike.")
        flat = {replica: jax.tree.leaves(batch) for replica, batch in batches.items()}
        yield layout.tree.unflatten(
            assembler.assemble(leaf, {replica: leaves[index] for replica, leaves in flat.items()})
            for index, leaf in enumerate(layout.leaves)
        )


def _read(call: InputCall, source: Iterable[Any], input_mode: InputMode) -> Iterator[_Batches]:
    """Distributes one call's batches to its replicas, a step at a time."""
    batches = (_checked(call, batch) for batch in source)
    if input_mode is InputMode.PER_HOST:
        for batch in batches:
            yield dict(zip(call.replicas, _split(batch, len(call.replicas)), strict=True))
        return
    replicas = call.replicas[:1] if input_mode is InputMode.BROADCAST else call.replicas
    while len(drawn := list(itertools.islice(batches, len(replicas)))) == len(replicas):
        yield dict(zip(replicas, drawn, strict=True))


def _checked(call: InputCall, batch: Any) -> Any:
    batch = jax.tree.map(np.asarray, batch)
    shapes = [leaf.shape for leaf in jax.tree.leaves(batch)]
    rows = {shape[0] if shape else 0 for shape in shapes}
    if len(rows) != 1 or 0 in rows or (call.batch_size is not None and rows != {call.batch_size}):
        raise ValueError(
            f"Input call {call.index} yielded arrays of the shapes {shapes[:8]}, but each must have "
            f"{call.batch_size or 'the same number of'} rows. Drop or pad a short last batch."
        )
    return batch


def _split(batch: Any, parts: int) -> list[Any]:
    leaves, tree = jax.tree.flatten(batch)
    if len(leaves[0]) % parts:
        raise ValueError(
            f"A batch of {len(leaves[0])} rows does not divide among this host's {parts} replicas. "
            f"Yield a multiple of {parts}."
        )
    split_leaves = zip(*(np.split(leaf, parts) for leaf in leaves), strict=True)
    return [jax.tree.unflatten(tree, part) for part in split_leaves]


def _agree_on_layout(
    context: ReplicaContext, ended: bool, own: _Layout | None, last: _Layout | None
) -> _Layout | None:
    """The layout of this step's batches on all hosts, or None if any host's input has ended."""
    own_state = np.array([ended, own is not None, own.checksum if own else 0], np.uint32)
    endings, feeding, checksums = multihost_utils.process_allgather(own_state).T
    if endings.any():
        return None
    agreed = set(checksums[feeding == 1])
    if len(agreed) > 1:
        raise ValueError(f"The hosts' batches differ in structure, shape or type. This host's is {own}.")
    if feeding.all():
        return own
    if last is not None and agreed == {last.checksum}:
        return last
    return _broadcast(own, is_source=context.current_host == context.inputs.calls[0].host)


def _broadcast(layout: _Layout | None, is_source: bool) -> _Layout:
    payload = np.frombuffer(pickle.dumps(layout), np.uint8)
    size = int(multihost_utils.broadcast_one_to_all(np.int32(payload.size), is_source))
    payload = multihost_utils.broadcast_one_to_all(np.resize(payload, size), is_source)
    # Some releases of JAX widen the bytes as they sum them.
    received: _Layout = pickle.loads(payload.astype(np.uint8).tobytes())
    return received
