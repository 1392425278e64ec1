"""Gives each system that could start a run the best one that no readier system has got."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from tpusystem.api.queue import rank
from tpusystem.api.run import TPURun
from tpusystem_operator.dispatch.availability import Availability, Readiness
from tpusystem_operator.dispatch.shared_queue import SharedQueue, Terms, limited_sweep


class Choice:
    """Takes runs from the heads of the lines, and leaves the queue itself as it is."""

    def __init__(self, queue: SharedQueue, taken: Iterable[TPURun], passed_over: Collection[str]) -> None:
        self._queue = queue
        self._skipped = set(passed_over)
        self._heads: Counter[Terms] = Counter()
        self.started = queue.started.copy()
        for run in taken:
            self.take(run)

    def take(self, run: TPURun) -> None:
        uid = run.metadata.uid
        if uid in self._queue.runs and uid not in self._skipped and (sweep := limited_sweep(run)):
            self.started[sweep] += 1
        self._skipped.add(uid)

    def best_for(self, name: str, system: Availability, above: int | None) -> TPURun | None:
        lines = (terms for terms in self._queue.lines if terms.systems is None or name in terms.systems)
        heads = (self._head_of(terms) for terms in lines if self._allows(terms, system, above))
        matching = (
            run
            for run in heads
            if run and run.spec.system_selector and run.spec.system_selector.matches(system.labels)
        )
        return min(matching, key=lambda run: rank(run, system.recent_owners), default=None)

    def _allows(self, terms: Terms, system: Availability, above: int | None) -> bool:
        if terms.sweep and terms.max_parallel and self.started[terms.sweep] >= terms.max_parallel:
            return False
        if not system.could_have(terms.min_slices) or (system.is_shrunk and not terms.min_slices):
            return False
        return terms.protocol <= system.protocol and (above is None or terms.priority > above)

    def _head_of(self, terms: Terms) -> TPURun | None:
        line = self._queue.lines[terms]
        while self._heads[terms] < len(line) and line[self._heads[terms]][1] in self._skipped:
            self._heads[terms] += 1
        return self._queue.runs[line[self._heads[terms]][1]] if self._heads[terms] < len(line) else None


def assign(systems: Mapping[str, Availability], choice: Choice, worst: Readiness) -> dict[str, TPURun]:
    """By the system's name. Of those that would have to preempt, the one with the least urgent run does."""

    def order(name: str) -> tuple[Readiness, int, str]:
        return systems[name].readiness, systems[name].above or 0, name

    assigned = {}
    for name in sorted((name for name, one in systems.items() if one.readiness <= worst), key=order):
        if run := choice.best_for(name, systems[name], systems[name].above):
            assigned[name] = run
            choice.take(run)
    return assigned
