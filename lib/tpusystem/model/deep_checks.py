"""What the operator and the runtimes say to each other about a deep check, and which links it times."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

MOST_SLICE_ROUNDS = 31
"""That times every pair of up to 32 slices, and so many partners for each of more."""
MOST_LINKS_OF_A_HOST = 8 * 6 + MOST_SLICE_ROUNDS
SLOW_BY_SECONDS = 0.05
"""A link is slow only if it takes this much longer than others. Noise on a host adds less."""


@dataclass(frozen=True)
class DeepCheckTerms:
    seconds: int
    wraps: tuple[bool, ...]
    """For x, y and z."""


@dataclass(frozen=True)
class WrongSteps:
    chip: tuple[int, ...]
    count: int


@dataclass(frozen=True)
class LinkTime:
    """The best time in which one of this host's chips exchanged data with another."""

    chip: tuple[int, ...]
    other_slice: int
    other_chip: tuple[int, ...]
    seconds: float


@dataclass(frozen=True)
class DeepCheckReport:
    finished: bool = False
    steps: int = 0
    sdc_checker: bool = False
    wrong: tuple[WrongSteps, ...] = ()
    links: tuple[LinkTime, ...] = ()


class Chip(NamedTuple):
    slice: int
    position: tuple[int, ...]


Round = list[tuple[Chip, Chip]]
"""Links that share no chip, so that all can be timed at once."""


def rounds_within_slices(chips: Collection[Chip], wraps: Sequence[bool]) -> Iterator[Round]:
    for axis, does_wrap in enumerate(wraps):
        side = 1 + max(chip.position[axis] for chip in chips)
        for parity in (0, 1):
            starts = {at for at in range(parity, side, 2) if at + 1 < side or (does_wrap and side > 2)}
            if pairs := [(chip, _next(chip, axis, side)) for chip in chips if chip.position[axis] in starts]:
                yield pairs


def rounds_between_slices(slices: int, positions: Collection[tuple[int, ...]]) -> Iterator[Round]:
    """As in a round-robin tournament. Each chip at one of `positions` meets its like in another slice."""
    seats = list(range(slices + slices % 2))
    for _ in range(min(len(seats) - 1, MOST_SLICE_ROUNDS) if slices > 1 else 0):
        facing = zip(seats[: len(seats) // 2], reversed(seats), strict=False)
        yield [(Chip(a, at), Chip(b, at)) for a, b in facing if max(a, b) < slices for at in positions]
        seats.insert(1, seats.pop())


def _next(chip: Chip, axis: int, side: int) -> Chip:
    position = ((at + 1) % side if index == axis else at for index, at in enumerate(chip.position))
    return Chip(chip.slice, tuple(position))
