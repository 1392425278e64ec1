"""What placement has for one system."""

from dataclasses import dataclass
from typing import NamedTuple

from tpusystem.model.shape import Shape
from tpusystem_operator.placement.demand import Assumptions, Demand

MOST_OBSTACLES = 3


class OfferedSlice(NamedTuple):
    partitions: tuple[str, ...]
    pools: tuple[str, ...]


@dataclass(frozen=True)
class Offer:
    assumptions: Assumptions
    granted: tuple[str, ...] = ()
    """Pools for the slices that have none: enough to work with, or nothing. No other is offered these."""
    slices: tuple[OfferedSlice, ...] = ()
    """On cubes, these take the place of `granted`."""
    alternatives: int = 0
    """How many of its slices, or of its hosts if it holds no whole pools, would find another place now."""
    excluded: frozenset[str] = frozenset()
    """Pools of its shape that its slices' first pods must keep off."""
    unfit: frozenset[str] = frozenset()
    """Pools that it holds, but which cannot carry a slice just now."""
    gone: frozenset[str] = frozenset()
    """Pools that it holds, but which no longer exist or suit it, or are another's."""
    give_way: bool = False
    """This system must give up its pools: it has too few to work, and an older system needs them."""
    hold_back: bool = False
    """For a spare of single hosts: a system that has too few is waiting for such a node."""
    obstacles: tuple[str, ...] = ()
    """Why it must wait, as sentences."""


def other_form(shape: Shape, chips: int) -> str:
    """Completes a sentence about a pool or node with the shape's labels and so many chips per host."""
    if shape.topology == "2x4" and chips in (4, 8) and chips != shape.chips_per_host:
        return (
            f"is the other form of 2x4, with {chips} chips per host: to use it, set chipsPerHost to {chips}"
        )
    return f"does not have {shape.chips_per_host} chips on each host"


def held_by(holder: Demand, asker: Demand) -> str:
    """Completes a sentence. A system's name is not shown to other namespaces."""
    if holder.key.namespace == asker.key.namespace:
        return f"is held by {'a spare of ' if holder.is_spare else ''}the system {holder.key.name}"
    return f"is held by a system in the namespace {holder.key.namespace}"
