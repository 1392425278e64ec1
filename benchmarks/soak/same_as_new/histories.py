"""Seeded histories of runs on one system."""

import random
from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks.soak.same_as_new.changes import Change, Kinds
from benchmarks.soak.same_as_new.project import ProjectRun
from tpusystem.model.commands import READ_AT_START

_SHARE_KEPT = 0.3
_MOST_KEPT = 2
_SHARE_AFTER_A_PAUSE = 0.4
# After each change, a Primed run comes first. These are the shares that are followed by another.
_SHARES_REPEATED = {"Primed": 0.3, "Warm": 0.35, "Fresh": 0.1}
_SHARE_WITH_A_NEW_POD = 0.06


@dataclass(frozen=True)
class Turn:
    run: ProjectRun
    start: str
    changes: str
    """How it differs from the plain project, in words."""
    replaces_a_pod: bool = False

    def __str__(self) -> str:
        return f"{self.start}{' after a pod was replaced' if self.replaces_a_pod else ''}: {self.changes}"


def history(plain: ProjectRun, kinds: Kinds, chance: random.Random) -> Iterator[Turn]:
    """Goes through every variant of every kind once. Some stay in force while other kinds have their turn."""
    kept: dict[str, Change] = {}
    yield from _turns(plain, kinds, kept, chance)
    for kind in chance.sample(sorted(kinds), len(kinds)):
        for at, variant in enumerate(chance.sample(kinds[kind], len(kinds[kind]))):
            # A variant thus follows either the last variant's priming, or the priming of the plain project.
            if at and chance.random() < _SHARE_AFTER_A_PAUSE:
                yield from _turns(plain, kinds, kept, chance)
            yield from _turns(plain, kinds, kept | {kind: variant}, chance)
        if chance.random() < _SHARE_KEPT and kind != "a failure":
            kept = dict([*kept.items(), (kind, variant)][-_MOST_KEPT:])
        else:
            kept = {}
        # What a change leaves behind shows in the run that no longer has it.
        yield from _turns(plain, kinds, kept, chance)


def _turns(
    run: ProjectRun, kinds: Kinds, changes: dict[str, Change], chance: random.Random
) -> Iterator[Turn]:
    for change in changes.values():
        run = change(run)
    words = ", ".join(f"{kind} #{kinds[kind].index(change)}" for kind, change in changes.items()) or "plain"
    yield Turn(run, "Primed", words, chance.random() < _SHARE_WITH_A_NEW_POD)
    for start, share in _SHARES_REPEATED.items():
        is_admitted = start != "Warm" or not any(name.startswith(READ_AT_START) for name in run.env)
        if chance.random() < share and is_admitted:
            yield Turn(run, start, words)
