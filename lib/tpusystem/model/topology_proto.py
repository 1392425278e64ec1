"""TensorFlow's TopologyProto in protobuf's wire format.

It has four fields of integers, and users' images need not have protobuf, so they are coded here.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

_MESH_SHAPE, _NUM_TASKS, _DEVICES_PER_TASK, _DEVICE_COORDINATES = 1, 2, 3, 4
_VARINT, _DELIMITED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}


@dataclass(frozen=True)
class TopologyProto:
    mesh_shape: tuple[int, ...]
    num_tasks: int
    devices_per_task: int
    device_coordinates: tuple[int, ...]
    """Flattened: task, then device, then axis."""

    def serialize(self) -> bytes:
        return b"".join(
            (
                _packed(_MESH_SHAPE, self.mesh_shape),
                _varints((_NUM_TASKS << 3 | _VARINT, self.num_tasks)),
                _varints((_DEVICES_PER_TASK << 3 | _VARINT, self.devices_per_task)),
                _packed(_DEVICE_COORDINATES, self.device_coordinates),
            )
        )

    @classmethod
    def parse(cls, data: bytes) -> TopologyProto:
        """Skips other fields, such as the hardware feature. Raises `ValueError` on malformed bytes."""
        numbers: defaultdict[int, list[int]] = defaultdict(list)
        for field, value in _fields(data):
            if isinstance(value, int):
                numbers[field].append(value)
            elif field in (_MESH_SHAPE, _DEVICE_COORDINATES):
                numbers[field] += _unpacked(value)
        # A scalar that is absent is zero, and of one that is repeated the last counts.
        return cls(
            mesh_shape=tuple(numbers[_MESH_SHAPE]),
            num_tasks=[0, *numbers[_NUM_TASKS]][-1],
            devices_per_task=[0, *numbers[_DEVICES_PER_TASK]][-1],
            device_coordinates=tuple(numbers[_DEVICE_COORDINATES]),
        )


def _varints(numbers: Iterable[int]) -> bytes:
    encoded = bytearray()
    for number in numbers:
        while number > 0x7F:
            encoded.append(number & 0x7F | 0x80)
            number >>= 7
        encoded.append(number)
    return bytes(encoded)


def _packed(field: int, numbers: Iterable[int]) -> bytes:
    payload = _varints(numbers)
    return _varints((field << 3 | _DELIMITED, len(payload))) + payload


def _read_varint(data: bytes, start: int) -> tuple[int, int]:
    """The number at `start`, and the offset after it."""
    number = 0
    for index, byte in enumerate(data[start : start + 10]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, start + index + 1
    raise ValueError("a number in it has no end")


def _unpacked(payload: bytes) -> Iterator[int]:
    offset = 0
    while offset < len(payload):
        number, offset = _read_varint(payload, offset)
        yield number


def _fields(data: bytes) -> Iterator[tuple[int, int | bytes]]:
    offset = 0
    while offset < len(data):
        tag, offset = _read_varint(data, offset)
        field, wire_type = tag >> 3, tag & 7
        if wire_type == _VARINT:
            number, offset = _read_varint(data, offset)
            yield field, number
        elif wire_type == _DELIMITED:
            length, start = _read_varint(data, offset)
            offset = start + length
            yield field, data[start:offset]
        elif wire_type in _FIXED_WIDTHS:
            offset += _FIXED_WIDTHS[wire_type]
        else:
            raise ValueError(f"field {field} has the unknown wire type {wire_type}")
    if offset > len(data):
        raise ValueError("it is cut short")
