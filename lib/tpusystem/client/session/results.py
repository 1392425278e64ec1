"""Reads a result from the hosts in chunks, straight into its arrays."""

import io
import json
import math
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tpusystem import extras
from tpusystem.client.session.data_decoding import Decoder
from tpusystem.client.session.errors import SessionError
from tpusystem.model.errors import byte_count
from tpusystem.model.reports import NEW_PODS
from tpusystem.remote.packets import ALLOW_PICKLE, CLOUDPICKLE, LARGEST_RESULT

_WINDOW_BYTES = 4 << 20
_WINDOW_RANGES = 2048
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)

Range = tuple[int, int, int, int]
Read = Callable[[Sequence[Range]], dict[int, bytes]]


@dataclass(frozen=True)
class _ResultPart:
    process: int
    number: int
    buffer: Any
    """A writable buffer of the part's size."""
    when_read: Callable[[], None] | None = None


def fetch(read: Read, sizes: Sequence[list[int] | None], wanted: Sequence[int], as_data: bool) -> list[Any]:
    """Returns the values of the `wanted` processes. An array that spans hosts is fetched only once.

    Only the caller decides whether a result is unpickled, whatever the hosts say of it.
    """
    try:
        return _fetch(read, sizes, wanted, as_data)
    except _MALFORMED as error:
        raise SessionError(f"The result cannot be decoded: {error!r:.300}") from error


def _fetch(read: Read, sizes: Sequence[list[int] | None], wanted: Sequence[int], as_data: bool) -> list[Any]:
    first_bytes = sum(abs(size) for pair in sizes for size in pair or ())
    _check_result_size(first_bytes)
    first = {process: [bytearray(size) for size in pair] for process, pair in enumerate(sizes) if pair}
    _fill(
        read,
        (_ResultPart(process, *one) for process, parts in first.items() for one in enumerate(parts)),
    )
    listings = {process: dict(json.loads(parts[0])) for process, parts in first.items()}
    if as_data and not all(listing.get("is_data") for listing in listings.values()):
        raise SessionError(
            "The system's pods have the agent of an earlier release, which sends results only as pickles. "
            f"{NEW_PODS} {ALLOW_PICKLE}"
        )

    arrays = _Arrays(listings)
    own = {process: [arrays.add(process, one) for one in listings[process]["arrays"]] for process in wanted}
    buffered = [(process, *buffer) for process in wanted for buffer in listings[process]["buffers"]]
    _check_result_size(first_bytes + arrays.bytes + sum(abs(size) for *_, size in buffered))
    buffers = [_ResultPart(process, number, bytearray(size)) for process, number, size in buffered]
    _fill(read, buffers)
    _fill(read, arrays.parts())
    load = _decode if as_data else _unpickle
    return [
        load(
            first[process][1],
            [part.buffer for part in buffers if part.process == process],
            [arrays.values[key] for key in own[process]],
        )
        for process in wanted
    ]


def _check_result_size(size: int) -> None:
    if size > LARGEST_RESULT:
        raise SessionError(
            f"The result takes {byte_count(size)}, and the limit is {byte_count(LARGEST_RESULT)}. "
            "Ask for a part of it, or write it to a bucket."
        )


class _Arrays:
    def __init__(self, listings: dict[int, Any]) -> None:
        self.values: dict[object, Any] = {}
        self.bytes = 0
        self._wanted: dict[object, tuple[dict[str, Any], dict[tuple[int, ...], Any]]] = {}
        self._offers: dict[object, list[tuple[int, dict[str, Any]]]] = {}
        for process, listing in listings.items():
            for array in listing["arrays"]:
                self._offers.setdefault(_key(process, array), []).append((process, array))

    def add(self, process: int, array: dict[str, Any]) -> object:
        if (key := _key(process, array)) in self._wanted:
            return key
        shards: dict[tuple[int, ...], Any] = {}
        for holder, offer in self._offers[key]:
            for start, shape, part in offer["shards"]:
                shards.setdefault(tuple(start), (shape, holder, part))
        if sum(math.prod(shape) for shape, *_ in shards.values()) != math.prod(array["shape"]):
            raise SessionError(
                f"The result has a {array['dtype']}{array['shape']} that is sharded over hosts, and not all "
                "of them returned it. Let every process return it."
            )
        self._wanted[key] = array, shards
        if (dtype := _numpy().dtype(array["dtype"])).hasobject:
            raise ValueError("bytes cannot stand for objects")
        self.bytes += abs(math.prod(array["shape"])) * dtype.itemsize
        return key

    def parts(self) -> Iterator[_ResultPart]:
        for key, (array, shards) in self._wanted.items():
            whole = self.values[key] = _numpy().empty(array["shape"], array["dtype"])
            for start, (shape, process, number) in shards.items():
                place = whole[(*(slice(at, at + size) for at, size in zip(start, shape, strict=True)), ...)]
                yield _part_for(place, process, number)


def _key(process: int, array: dict[str, Any]) -> object:
    return (
        (array["key"], tuple(array["shape"]), array["dtype"])
        if array["key"] is not None
        else (process, id(array))
    )


def _part_for(place: Any, process: int, number: int) -> _ResultPart:
    if place.flags.c_contiguous:
        return _ResultPart(process, number, place.reshape(-1).view("uint8"))
    shard = _numpy().empty_like(place, order="C")
    return _ResultPart(
        process, number, shard.reshape(-1).view("uint8"), lambda: _numpy().copyto(place, shard)
    )


def _numpy() -> Any:
    try:
        import ml_dtypes  # noqa: F401 - it teaches NumPy bfloat16
        import numpy
    except ImportError:
        raise SessionError(extras.missing_message("A result that holds an array", "jupyter")) from None
    return numpy


def _fill(read: Read, parts: Iterable[_ResultPart]) -> None:
    window: list[tuple[_ResultPart, int, int]] = []
    free = _WINDOW_BYTES
    for part in parts:
        offset = 0
        while size := min(len(part.buffer) - offset, free):
            window.append((part, offset, size))
            offset, free = offset + size, free - size
            if not free or len(window) == _WINDOW_RANGES:
                _read_window(read, window)
                window, free = [], _WINDOW_BYTES
    if window:
        _read_window(read, window)


def _read_window(read: Read, window: list[tuple[_ResultPart, int, int]]) -> None:
    answers = read([(part.process, part.number, offset, size) for part, offset, size in window])
    streams = {process: io.BytesIO(data) for process, data in answers.items()}
    for part, offset, size in window:
        streams[part.process].readinto(memoryview(part.buffer)[offset : offset + size])
        if part.when_read and offset + size == len(part.buffer):
            part.when_read()


def _decode(text: bytearray, buffers: list[bytearray], arrays: list[Any]) -> Any:
    return Decoder(buffers, arrays, _numpy).loads(text)


def _unpickle(pickled: bytearray, buffers: list[bytearray], arrays: list[Any]) -> Any:
    class ResultUnpickler(pickle.Unpickler):
        def persistent_load(self, number: int) -> Any:
            return arrays[number]

        def find_class(self, module: str, name: str) -> Any:
            return super().find_class("cloudpickle.cloudpickle" if module == CLOUDPICKLE else module, name)

    file = io.BytesIO(pickled)
    pickled.clear()
    try:
        return ResultUnpickler(file, buffers=buffers).load()
    except (ImportError, AttributeError) as error:
        raise SessionError(
            f"The result needs something that is missing here: {error}. Return plain values and arrays."
        ) from None
