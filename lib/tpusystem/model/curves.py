"""The history of a run's reported numbers. Thinning keeps real points, and among them every extreme."""

import base64
import json
import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from tpusystem.model import labels

MOST_NUMBERS = 16
"""How many names a run can report."""
MOST_POINTS = 2400
"""For all of an attempt's curves together."""
MOST_POINTS_OF_ONE = 600
PACKED_LIMIT = 64 * 1024

STEP = "step"
# No reported name has a bracket.
STEP_TIME = "(step time)"
STORED_CHECKPOINT = "(checkpoint)"
LOCAL_CHECKPOINT = "(local checkpoint)"

_MOST_CURVES = 24
_LARGEST_JSON = 512 * 1024
_FEWEST_POINTS = 8


class Point(NamedTuple):
    number: int
    """Counts the values that the curve was given."""
    time: float
    step: float | None
    value: float


Curves = dict[str, list[Point]]


@dataclass(frozen=True)
class PackedCurves:
    uid: str
    attempt: int
    data: str


def config_map_of(run: str, uid: str) -> str:
    return f"{labels.shorten(run)}-curves-{uid[:8]}"


def key_of(attempt: int) -> str:
    return f"attempt-{attempt}"


def attempts_in(data: Mapping[str, str]) -> dict[int, str]:
    """The entries of a run's ConfigMap, in order."""
    numbered = ((key.removeprefix("attempt-"), packed) for key, packed in data.items())
    return dict(sorted((int(number), packed) for number, packed in numbered if number.isdecimal()))


def thinned(points: Sequence[Point], most: int) -> list[Point]:
    """Keeps both ends, and of each window its lowest, its highest and its first value that is not finite.

    Windows are aligned to a power of two, so thinning twice gives what thinning once would.
    """
    kept, width = list(points), 1
    while len(kept) > max(most, _FEWEST_POINTS):
        width *= 2
        extremes = (one for window in _windows(kept, width) for one in _extremes(window))
        kept = sorted({one.number: one for one in (kept[0], *extremes, kept[-1])}.values())
    return kept


def _windows(points: Sequence[Point], width: int) -> Iterator[list[Point]]:
    return (list(window) for _, window in groupby(points, lambda one: one.number // width))


def _extremes(window: list[Point]) -> Iterator[Point]:
    if finite := [one for one in window if math.isfinite(one.value)]:
        yield min(finite, key=lambda one: one.value)
        yield max(finite, key=lambda one: one.value)
    yield from [one for one in window if not math.isfinite(one.value)][:1]


def pack(curves: Curves, most: int = MOST_POINTS) -> str:
    """Short curves leave their share to the long ones."""
    rows, room = {}, most
    for done, name in enumerate(sorted(curves, key=lambda name: len(curves[name]))):
        points = thinned(curves[name], min(room // (len(curves) - done), MOST_POINTS_OF_ONE))
        room -= len(points)
        rows[name] = [[one.number, round(one.time, 2), one.step, float(f"{one.value:.7g}")] for one in points]
    return base64.b64encode(zlib.compress(json.dumps(rows, separators=(",", ":")).encode())).decode()


def unpack(packed: str) -> Curves:
    """Gives nothing for data that `pack` did not write. A program could have sent it."""
    try:
        rows = json.loads(zlib.decompressobj().decompress(base64.b64decode(packed), _LARGEST_JSON))
        curves = {str(name)[:64]: sorted(map(_point, points)) for name, points in rows.items()}
    except (AttributeError, OverflowError, RecursionError, TypeError, ValueError, zlib.error):
        return {}
    return curves if len(curves) <= _MOST_CURVES else {}


def _point(row: Sequence[float]) -> Point:
    number, time, step, value = row
    if not (0 <= number < 2**63 and 0 <= time < 2**33 and math.isfinite(step or 0)):
        raise ValueError
    return Point(int(number), float(time), step, float(value))
