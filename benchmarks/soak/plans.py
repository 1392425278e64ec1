"""What each trial does. The seed fixes all of it."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum

from benchmarks.soak.faults import KINDS, SoakFault, draw_kinds
from tpusystem.model.reports import Reason

_SECOND_FAULTS = (
    "crash",
    "hang",
    "tpu-fault",
    "failed",
    "pod-deleted",
    "pod-evicted",
    "agent-killed",
    "node-loss",
)
# The other starts cost every host an import of JAX for each attempt.
_STARTS = {"Warm": 46, "Primed": 3, "Fresh": 1}
_LONGEST_DELAY_SECONDS = 1.5


class Overlap(str, Enum):
    FAULT = "another fault"
    EDIT = "an edit"
    CANCEL = "a cancel"
    ABSENCE = "an absent operator"


class Edit(str, Enum):
    INTERVAL = "checks"
    TOKEN = "initializeToken"
    TEMPLATE = "template"
    SPARES = "spareSlices"


@dataclass(frozen=True)
class Plan:
    faults: tuple[tuple[SoakFault, int], ...]
    """Each fault comes with its worker."""
    start: str | None
    """The start of the trial's run. It is None for an idle system."""
    by_selector: bool
    overlap: Overlap | None
    edit: Edit
    delay: float
    """The seconds between the fault and what overlaps it."""


def plans(kinds: list[SoakFault], hosts: int, share: float, chance: random.Random) -> Iterator[Plan]:
    """At least `share` of the faults overlap something. Two that overlap each other both count."""
    total = overlapping = 0
    for kind in draw_kinds(kinds, chance):
        first, second = chance.sample(range(hosts), 2)
        faults, overlap = [(kind, first)], None
        during_run = chance.choice(kind.when.value)
        if overlapping < share * (total + 3) and kind.ends_the_epoch and not kind.name.startswith("session"):
            during_run = max(kind.when.value)
            overlap = chance.choice([one for one in Overlap if during_run or one is not Overlap.CANCEL])
        if overlap is Overlap.FAULT:
            others = [one for one in KINDS if one.name in _SECOND_FAULTS and during_run in one.when.value]
            faults.append((chance.choice(others), second))
        [start] = chance.choices(list(_STARTS), list(_STARTS.values()))
        if kind.is_harmless or kind.reason == Reason.HOST_STUCK:
            # They need a hang timeout that is shorter than another start's imports.
            start = "Warm"
        total, overlapping = total + len(faults), overlapping + len(faults) * bool(overlap)
        delay = chance.uniform(0, _LONGEST_DELAY_SECONDS) * chance.random()
        choices = chance.random() < 0.25, overlap, chance.choice(list(Edit)), delay
        yield Plan(tuple(faults), start if during_run else None, *choices)
