"""A waiting run's place in the queue. The client computes it, or every start would rewrite every run."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tpusystem.api.queue import in_order, is_for_one_run, is_held_back
from tpusystem.api.run import RunPhase, TPURun
from tpusystem.api.system import TPUSystem
from tpusystem.model.errors import listed

_NAMED = 3


@dataclass(frozen=True)
class QueuePosition:
    place: int
    """It counts from 1, among the runs that wait for any system that this run can use."""
    line: Sequence[TPURun]
    holders: Sequence[TPURun]
    """The runs that are on those systems now."""

    @property
    def ahead(self) -> Sequence[TPURun]:
        return self.line[: self.place - 1]

    def __str__(self) -> str:
        ahead = listed(map(_named, self.ahead), limit=_NAMED)
        place = f"It is number {self.place:,} in the queue, after {ahead}." if ahead else "It is next."
        if len(self.holders) == 1 and self.line[self.place - 1].spec.system:
            return f"{place} TPURun {_named(self.holders[0])} holds it now."
        running = listed(map(_named, self.holders), limit=_NAMED)
        return f"{place} Running now: {running}." if running else place


def positions(
    wanted: Iterable[TPURun], runs: Iterable[TPURun], systems: Sequence[TPUSystem]
) -> dict[str, QueuePosition]:
    """Returns the waiting runs of `wanted`, by name. `runs` and `systems` cover the whole namespace."""
    waiting, running = defaultdict(list), []
    for run in runs:
        if run.status.phase is RunPhase.RUNNING:
            running.append(run)
        elif not (run.status.finished or run.spec.cancel or is_held_back(run.spec, run.status)):
            waiting[_destination(run)].append(run)
    usable = {key: _usable(some[0], systems) for key, some in waiting.items()}
    turns = {system.metadata.name: system.status.recent_owners or () for system in systems}
    found = {}
    for key in set(map(_destination, wanted)) & waiting.keys():
        names = usable[key]
        competing = (
            run for other, some in waiting.items() if other == key or usable[other] & names for run in some
        )
        line = list(in_order(competing, [owner for name in sorted(names) for owner in turns.get(name, ())]))
        holders = [run for run in running if run.system in names]
        for place, run in enumerate(line, 1):
            if _destination(run) == key:
                found[run.metadata.name] = QueuePosition(place, line, holders)
    return found


def _destination(run: TPURun) -> tuple[str, str]:
    return run.spec.system, str(run.spec.system_selector or "")


def _usable(run: TPURun, systems: Sequence[TPUSystem]) -> set[str]:
    if (selector := run.spec.system_selector) is None:
        return {run.spec.system}
    matching = (one for one in systems if selector.matches(one.metadata.labels))
    return {one.metadata.name for one in matching if not is_for_one_run(one)}


def _named(run: TPURun) -> str:
    spec = run.spec
    whose = f"a session of {spec.owner}" if spec.session and spec.owner else spec.owner
    notes = ", ".join(filter(None, [whose, f"priority {spec.priority}" if spec.priority else None]))
    return run.metadata.name + (f" ({notes})" if notes else "")
