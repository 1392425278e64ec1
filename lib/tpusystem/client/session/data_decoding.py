"""Rebuilds a result from the JSON that a host has written, which may be anything.

Only the types that are listed here can be built. The JSON cannot make us import or call anything else.
"""

import collections
import datetime
import decimal
import fractions
import functools
import json
import pathlib
import sys
import uuid
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

_COLLECTIONS: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_MAPPINGS = {kind.__name__: kind for kind in (dict, collections.OrderedDict, collections.Counter)}
_FACTORIES = {kind.__name__: kind for kind in (list, dict, set, int, float, str)}
_FROM_ARGUMENTS: dict[str, Callable[..., Any]] = {
    "int": lambda digits: int(digits, 16),
    "complex": complex,
    "range": range,
    "slice": slice,
    "ellipsis": lambda: ...,
    "deque": lambda items, most: collections.deque(list.copy(items), most),
    "timedelta": datetime.timedelta,
    "datetime": datetime.datetime.fromisoformat,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "Fraction": lambda numerator, denominator: fractions.Fraction(numerator, int(denominator)),
    "Decimal": decimal.Decimal,
    "UUID": uuid.UUID,
    "PosixPath": pathlib.Path,
    "PurePosixPath": pathlib.PurePosixPath,
}


class Decoder:
    def __init__(self, buffers: Sequence[bytearray], arrays: Sequence[Any], numpy: Callable[[], Any]) -> None:
        """`arrays` holds the result's JAX arrays. `numpy` imports NumPy, which plain values do not need."""
        self._buffers = buffers
        self._numpy = numpy
        self._bytes = functools.cache(lambda number: bytes(buffers[number]))
        self._from_fields: dict[str, Callable[..., Any]] = {
            "bytes": self._bytes,
            "bytearray": lambda number: buffers[number],
            "defaultdict": lambda name, *items: collections.defaultdict(
                _FACTORIES.get(name), self._dict(*items)
            ),
            "namedtuple": self._named_tuple,
            "jax": lambda number: arrays[number],
            "dtype": self._dtype,
            "scalar": lambda array: self._decode(array)[()],
            "masked": lambda data, mask: numpy().ma.MaskedArray(self._decode(data), self._decode(mask)),
            "objects": self._array_of_objects,
            "empty": lambda dtype, shape: numpy().zeros(shape, self._dtype(dtype)),
            "ndarray": self._array,
        }

    def loads(self, text: bytearray) -> Any:
        return self._decode(json.loads(text))

    def _decode(self, node: Any) -> Any:
        if type(node) is not list:
            return node
        kind, *rest = node
        if kind in _COLLECTIONS:
            return _COLLECTIONS[kind](map(self._decode, rest))
        if kind in _MAPPINGS:
            return _MAPPINGS[kind](self._dict(*rest))
        if kind in _FROM_ARGUMENTS:
            return _FROM_ARGUMENTS[kind](*map(self._decode, rest))
        return self._from_fields[kind](*rest)

    def _dict(self, keys: list[Any], values: list[Any]) -> dict[Any, Any]:
        return dict(zip(map(self._decode, keys), map(self._decode, values), strict=True))

    def _named_tuple(self, module: str, name: str, fields: list[str], items: list[Any]) -> Any:
        """Uses the original class if this program has imported it, so that the pytree is the same."""
        if len(items) != len(fields):
            raise ValueError("a named tuple has one item for each field")
        home = sys.modules.get(module)
        # `getattr` would trigger the imports of a lazy module.
        own = object.__getattribute__(home, "__dict__").get(name) if type(home) is ModuleType else None
        is_same = (
            isinstance(own, type) and issubclass(own, tuple) and getattr(own, "_fields", 0) == (*fields,)
        )
        kind: Any = own if is_same else _named_tuple_class(name, tuple(fields))
        return tuple.__new__(kind, map(self._decode, items))

    def _dtype(self, described: Any) -> Any:
        make = self._numpy().dtype
        if isinstance(described, str):
            return make(described)
        if "base" in described:
            return make((self._dtype(described["base"]), tuple(described["shape"])))
        fields = described["fields"]
        layout = {
            "names": [name for name, _, _ in fields],
            "formats": [self._dtype(dtype) for _, dtype, _ in fields],
            "offsets": [offset for _, _, offset in fields],
        }
        return make(layout | {"itemsize": described["itemsize"]}, align=bool(described.get("aligned")))

    def _array(self, dtype: Any, shape: list[int], number: int) -> Any:
        # Unlike `ndarray`, `frombuffer` refuses to take bytes for pointers to objects.
        return self._numpy().frombuffer(self._buffers[number], self._dtype(dtype)).reshape(shape)

    def _array_of_objects(self, dtype: Any, shape: list[int], items: list[Any]) -> Any:
        array = self._numpy().zeros(len(items), self._dtype(dtype))
        for at, item in enumerate(items):
            array[at] = self._decode(item)
        return array.reshape(shape)


@functools.lru_cache(1024)
def _named_tuple_class(name: str, fields: tuple[str, ...]) -> Any:
    """`namedtuple` accepts only identifiers. The cache gives equal results the same class."""
    return collections.namedtuple(name, fields, rename=True)
