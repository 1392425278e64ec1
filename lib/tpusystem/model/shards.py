"""Lets code deep inside a model ask across how many replicas it is being traced."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class _Current(threading.local):
    shards: int | None = None


_current = _Current()


@contextmanager
def shard_context(shards: int) -> Iterator[None]:
    """Sets `number_of_shards()` for this thread during a `with` block. Such blocks cannot be nested."""
    if shards < 1:
        raise ValueError(f"shard_context needs at least one shard, not {shards}.")
    if _current.shards is not None:
        raise RuntimeError(
            f"shard_context({shards}) is inside shard_context({_current.shards}), "
            "and sharded computations cannot nest. Leave the outer one first."
        )
    _current.shards = shards
    try:
        yield
    finally:
        _current.shards = None


def number_of_shards() -> int | None:
    """Returns the number that the enclosing `shard_context` set, or None outside one.

    Inside the loss function of `cross_replica_gradients`, it is the number of replicas.
    """
    return _current.shards
