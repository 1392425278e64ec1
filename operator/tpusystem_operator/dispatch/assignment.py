"""Gives each system that could start a run the best one that no readier system has got."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from tpusystem.api.queue import rank
from tpusystem.api.run import TPURun
from tpusystem_operator.dispatch.availability import Availability, Readiness
from tpusystem_operator.dispatch.shared_queue import LineKey, SharedQueue, limited_sweep


class RunPicker:
    """Picks runs from the heads of the queue's lines, and leaves the queue itself unchanged."""

    def __init__(self, queue: SharedQueue, taken: Iterable[TPURun], skipped: Collection[str]) -> None:
        self._queue = queue
        self._skipped = set(skipped)
        self._heads: Counter[LineKey] = Counter()
        self.started = queue.started.copy()
        for run in taken:
            self.take(run)

    def take(self, run: TPURun) -> None:
        uid = run.metadata.uid
        if uid in self._queue.runs and uid not in self._skipped and (sweep := limited_sweep(run)):
            self.started[sweep] += 1
        self._skipped.add(uid)

    def best_for(self, name: str, system: Availability, above: int | None) -> TPURun | None:
        lines = (key for key in self._queue.lines if key.systems is None or name in key.systems)
        heads = (self._head_of(key) for key in lines if self._allows(key, system, above))
        matching = (
            run
            for run in heads
            if run and run.spec.system_selector and run.spec.system_selector.matches(system.labels)
        )
        return min(matching, key=lambda run: rank(run, system.recent_owners), default=None)

    def _allows(self, key: LineKey, system: Availability, above: int | None) -> bool:
        if key.sweep and key.max_parallel and self.started[key.sweep] >= key.max_parallel:
            return False
        if not system.could_have(key.min_slices) or (system.is_shrunk and not key.min_slices):
            return False
        return (key.is_plain or not system.has_old_agents) and (above is None or key.priority > above)

    def _head_of(self, key: LineKey) -> TPURun | None:
        line = self._queue.lines[key]
        while self._heads[key] < len(line) and line[self._heads[key]][1] in self._skipped:
            self._heads[key] += 1
        return self._queue.runs[line[self._heads[key]][1]] if self._heads[key] < len(line) else None


def assign(systems: Mapping[str, Availability], picker: RunPicker, worst: Readiness) -> dict[str, TPURun]:
    """Returns the runs by system name. Of the systems that must preempt, the least urgent goes first."""

    def order(name: str) -> tuple[Readiness, int, str]:
        return systems[name].readiness, systems[name].above or 0, name

    assigned = {}
    for name in sorted((name for name, one in systems.items() if one.readiness <= worst), key=order):
        if run := picker.best_for(name, systems[name], systems[name].above):
            assigned[name] = run
            picker.take(run)
    return assigned
