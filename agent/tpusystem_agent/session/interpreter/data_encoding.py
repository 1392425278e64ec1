"""Writes a value as JSON, from which the client rebuilds it without running any code of the hosts'.

None, booleans, floats, strings and ordinary integers stand for themselves. Every other value is a list that
begins with its kind. `tpusystem.client.session.data_decoding` reads them.
"""

import collections
import datetime
import decimal
import fractions
import json
import pathlib
import uuid
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tpusystem.remote.packets import ALLOW_PICKLE
from tpusystem_agent.session.interpreter.errors import UsageError

_DEEPEST = 100
_LONGEST_PLACE = 200
_PLAIN = frozenset([type(None), bool, float, str])
_COLLECTIONS = frozenset([list, tuple, set, frozenset])
_MAPPINGS = frozenset([dict, collections.OrderedDict, collections.Counter])
_FACTORIES = (list, dict, set, int, float, str)
_ARGUMENTS: dict[type, Callable[[Any], Iterable[Any]]] = {
    complex: lambda number: (number.real, number.imag),
    range: lambda one: (one.start, one.stop, one.step),
    slice: lambda one: (one.start, one.stop, one.step),
    type(...): lambda _: (),
    collections.deque: lambda one: (list(one), one.maxlen),
    datetime.timedelta: lambda one: (one.days, one.seconds, one.microseconds),
    fractions.Fraction: fractions.Fraction.as_integer_ratio,
    **{kind: lambda one: [one.isoformat()] for kind in (datetime.datetime, datetime.date, datetime.time)},
    **{
        kind: lambda one: [str(one)]
        for kind in (decimal.Decimal, uuid.UUID, pathlib.PosixPath, pathlib.PurePosixPath)
    },
}


class _NotData(Exception):
    def __init__(self, kind: type) -> None:
        self.kind = kind
        self.place = ""


class Encoder:
    def __init__(
        self, number_of: Callable[[Any], int | None], add_buffer: Callable[[memoryview], int]
    ) -> None:
        """`number_of` takes JAX's arrays, and gives None for all else."""
        self._number_of = number_of
        self._add_buffer = add_buffer
        self._buffers: dict[int, tuple[int, Any]] = {}

    def dumps(self, value: Any) -> bytes:
        try:
            return json.dumps(self._encode(value, 0), separators=(",", ":")).encode()
        except _NotData as error:
            name = f"{error.kind.__module__}.{error.kind.__qualname__}".removeprefix("builtins.")
            raise UsageError(
                f"The type of result{error.place[:_LONGEST_PLACE]} is {name}, and only data comes back: "
                "numbers, text, arrays, and lists, dicts and tuples of those. Convert it on the hosts, as "
                f"dataclasses.asdict and jax.tree.leaves do. {ALLOW_PICKLE}"
            ) from None

    def _encode(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind in _PLAIN:
            return value
        if kind is int:
            # Python limits how many decimal digits it converts.
            return value if value.bit_length() <= 64 else ["int", hex(value)]
        if depth > _DEEPEST:
            raise UsageError(f"The result contains itself, or is more than {_DEEPEST} levels deep.")
        if kind in _COLLECTIONS:
            return [kind.__name__, *self._each(value, depth, "[{}]".format)]
        if kind in _MAPPINGS:
            return [kind.__name__, *self._items(value, depth)]
        if kind is collections.defaultdict:
            factory = value.default_factory.__name__ if value.default_factory in _FACTORIES else None
            return ["defaultdict", factory, *self._items(value, depth)]
        if kind in _ARGUMENTS:
            return [kind.__name__, *self._each(_ARGUMENTS[kind](value), depth)]
        if kind in (bytes, bytearray):
            return [kind.__name__, self._buffer_of(value, lambda: value)]
        if isinstance(value, tuple) and isinstance(fields := getattr(kind, "_fields", None), tuple):
            items = self._each(value, depth, lambda at: f".{fields[at]}")
            return ["namedtuple", kind.__module__, kind.__name__, fields, items]
        if (number := self._number_of(value)) is not None:
            return ["jax", number]
        return self._of_numpy(value, depth)

    def _of_numpy(self, value: Any, depth: int) -> Any:
        if isinstance(value, np.dtype):
            return ["dtype", _described(value)]
        if isinstance(value, np.generic):
            return ["scalar", self._of_numpy(np.asarray(value), depth)]
        if type(value) is np.ma.MaskedArray:
            return ["masked", *self._each([value.data, np.ma.getmaskarray(value)], depth)]
        if type(value) not in (np.ndarray, np.memmap) and not _is_from_jax(value):
            raise _NotData(type(value))
        array = np.asarray(value)
        head = _described(array.dtype), array.shape
        if array.dtype.hasobject:
            return ["objects", *head, self._each(array.ravel().tolist(), depth, ".flat[{}]".format)]
        if not array.nbytes:
            return ["empty", *head]
        return ["ndarray", *head, self._buffer_of(value, lambda: array.ravel().view(np.uint8))]

    def _buffer_of(self, value: Any, content: Callable[[], Any]) -> int:
        if id(value) not in self._buffers:
            # The value is kept, so that its id stays its own.
            self._buffers[id(value)] = self._add_buffer(memoryview(content())), value
        return self._buffers[id(value)][0]

    def _items(self, mapping: Any, depth: int) -> list[list[Any]]:
        keys = list(mapping)
        values = self._each(mapping.values(), depth, lambda at: f"[{keys[at]!r}]")
        return [self._each(keys, depth, "'s key {}".format), values]

    def _each(
        self, values: Iterable[Any], depth: int, place: Callable[[int], str] = lambda _: ""
    ) -> list[Any]:
        encoded: list[Any] = []
        try:
            for value in values:
                encoded.append(self._encode(value, depth + 1))
        except _NotData as error:
            error.place = place(len(encoded)) + error.place
            raise
        return encoded


def _is_from_jax(value: Any) -> bool:
    """JAX wraps NumPy's arrays in types of its own, to note their weak type."""
    return isinstance(value, np.ndarray) and type(value).__module__.startswith("jax.")


def _described(dtype: Any) -> Any:
    if dtype.names is not None:
        fields = [(name, _described(dtype[name]), dtype.fields[name][1]) for name in dtype.names]
        return {"fields": fields, "itemsize": dtype.itemsize, "aligned": dtype.isalignedstruct}
    if dtype.subdtype:
        return {"base": _described(dtype.base), "shape": dtype.shape}
    if dtype.kind == "T":
        return "T"
    # The short form of bfloat16 and its kin says only how many bytes they have.
    return dtype.name if dtype.type.__module__ == "ml_dtypes" else dtype.str
