"""A value, laid out in parts for the client to read. No host gathers an array: each offers its own shards.

Part 0 is a list of the others in JSON, and part 1 the value as data or as a pickle. In both, JAX's arrays
are only numbers.
"""

import contextlib
import io
import json
import pickle
from typing import Any

import jax
import numpy as np

from tpusystem_agent.session.interpreter import functions
from tpusystem_agent.session.interpreter.data_encoding import Encoder
from tpusystem_agent.session.interpreter.errors import UsageError


class Result:
    def __init__(self, value: Any, as_data: bool, is_wanted: bool = True) -> None:
        """Of one that is not wanted, only the shards are."""
        self._parts: list[Any] = [b"", b""]
        self._arrays: list[dict[str, Any]] = []
        self._numbers: dict[int, tuple[int, Any]] = {}
        self._buffers: list[tuple[int, int]] = []
        self._converted: tuple[int, Any] = -1, None
        self._paths = _paths_of_leaves(value)
        self._without_a_path = 0
        body = Encoder(self._number_of, self._add_buffer).dumps(value) if as_data else self._pickle(value)
        listing = {"arrays": self._arrays, "buffers": self._buffers, "is_data": as_data}
        self._parts[:2] = json.dumps(listing).encode(), body if is_wanted else b""
        self.first_sizes = [len(part) for part in self._parts[:2]]

    def read(self, part: int, offset: int, size: int) -> memoryview:
        if self._converted[0] != part:
            data = self._parts[part]
            if isinstance(data, jax.Array):
                data = np.ascontiguousarray(data).reshape(-1).view(np.uint8)
            self._converted = part, memoryview(data)
        return memoryview(self._converted[1][offset : offset + size])

    def _pickle(self, value: Any) -> memoryview:
        file = io.BytesIO()
        base: Any = functions.pickler_class()
        pickler = type("Pickler", (base,), {"persistent_id": lambda _, one: self._number_of(one)})
        try:
            pickler(file, protocol=5, buffer_callback=self._add_pickles_buffer).dump(value)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise UsageError(f"The result cannot be sent, because it cannot be pickled: {error}.") from None
        return file.getbuffer()

    def _add_pickles_buffer(self, buffer: pickle.PickleBuffer) -> None:
        self._add_buffer(buffer.raw())

    def _add_buffer(self, buffer: memoryview) -> int:
        self._buffers.append((len(self._parts), buffer.nbytes))
        self._parts.append(buffer)
        return len(self._buffers) - 1

    def _number_of(self, value: Any) -> int | None:
        if not isinstance(value, jax.Array):
            return None
        if id(value) not in self._numbers:
            # The array is kept, so that its id stays its own.
            self._numbers[id(value)] = len(self._arrays), value
            self._arrays.append(self._describe(value))
        return self._numbers[id(value)][0]

    def _describe(self, array: jax.Array) -> dict[str, Any]:
        """Hosts match the shards of an array by its `key`."""
        key = None
        if not (array.is_fully_addressable or array.is_fully_replicated):
            self._without_a_path += id(array) not in self._paths
            key = self._paths.get(id(array), f"#{self._without_a_path}")
        if jax.numpy.issubdtype(array.dtype, jax.dtypes.prng_key):
            array = jax.random.key_data(array)
        # An error of the computation is raised here, as the cell's.
        array.block_until_ready()
        shards = {}
        for shard in array.addressable_shards:
            start = tuple(part.start or 0 for part in shard.index)
            if start not in shards:
                shards[start] = start, shard.data.shape, len(self._parts)
                self._parts.append(shard.data)
        return {"key": key, "shape": array.shape, "dtype": array.dtype.name, "shards": list(shards.values())}


def _paths_of_leaves(value: Any) -> dict[int, str]:
    """The order in which a pickle meets arrays can differ between hosts, as that of a set does."""
    # For a value that contains itself, jaxlib raises SystemError.
    with contextlib.suppress(TypeError, ValueError, RecursionError, SystemError):
        leaves = jax.tree_util.tree_leaves_with_path(value)
        return {id(leaf): jax.tree_util.keystr(path) for path, leaf in leaves if isinstance(leaf, jax.Array)}
    return {}
