"""One namespace's runs that have a selector and no system, indexed so that no event costs a full scan."""

import bisect
import math
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from tpusystem.api.queue import Age, is_held_back
from tpusystem.api.run import RunPhase, TPURun, queue_order
from tpusystem.model import labels
from tpusystem_operator.facts import fields_that_need_a_current_agent


class LineKey(NamedTuple):
    """Runs that agree in these go oldest first on every system, and so stand in one line."""

    selector: str
    priority: int
    is_new: bool
    owner: str | None
    is_plain: bool
    min_slices: int | None
    sweep: str | None
    max_parallel: int | None
    systems: frozenset[str] | None
    """The only systems that can decrypt the run's own secrets, if it has any."""


Entry = tuple[Age, str]
"""A run's age and its UID."""


def limited_sweep(run: TPURun) -> str | None:
    """The run's sweep, if that may have only so many systems at once."""
    sweep = run.spec.sweep
    return run.metadata.labels.get(labels.SWEEP) if sweep and sweep.max_parallel else None


class SharedQueue:
    def __init__(self) -> None:
        self.runs: dict[str, TPURun] = {}
        """By UID, also those that ended before they got a system."""
        self.lines: dict[LineKey, list[Entry]] = {}
        self.started: Counter[str] = Counter()
        """How many runs of each limited sweep have a system."""
        self.changes = 0
        """Grows whenever `lines` or `started` changes."""
        self._undo: dict[str, Callable[[], None]] = {}
        self._unexamined: dict[str, tuple[int, Age]] = {}
        self._due: dict[str, float] = {}
        self._next_due = math.inf

    @property
    def is_empty(self) -> bool:
        return not (self.runs or self._undo)

    def put(self, run: TPURun) -> None:
        uid, status = run.metadata.uid, run.status
        self.remove(uid)
        if not status.system:
            self.runs[uid] = run
            self._mark(run)
            # It is Queued only once the operator has found its spec valid.
            is_held = run.spec.cancel or run.metadata.deletion_timestamp or is_held_back(run.spec, status)
            if status.phase is RunPhase.QUEUED and not is_held:
                self._join_a_line(run)
        elif not status.finished and (sweep := limited_sweep(run)):
            self._count(uid, sweep)

    def remove(self, uid: str) -> None:
        for by_uid in (self.runs, self._unexamined, self._due):
            by_uid.pop(uid, None)
        if undo := self._undo.pop(uid, None):
            undo()
            self.changes += 1

    def examine_again(self, uid: str) -> None:
        if run := self.runs.get(uid):
            self._mark(run)

    def examine_all_again(self) -> None:
        for run in self.runs.values():
            if not run.status.finished:
                self._mark(run)

    def mark_due(self, now: float) -> None:
        if now >= self._next_due:
            for uid in [uid for uid, time in self._due.items() if time <= now]:
                del self._due[uid]
                self._mark(self.runs[uid])
            self._next_due = min(self._due.values(), default=math.inf)

    def unexamined(self) -> list[str]:
        """The UIDs of the runs that have changed or have reached a deadline, the most urgent first."""
        return sorted(self._unexamined, key=self._unexamined.__getitem__)

    def note_examined(self, run: TPURun, again_at: float | None) -> None:
        uid = run.metadata.uid
        if self.runs.get(uid) is run:
            self._unexamined.pop(uid, None)
            if again_at is not None:
                self._due[uid], self._next_due = again_at, min(self._next_due, again_at)

    def next_examination(self, now: float) -> float | None:
        return now if self._unexamined else self._next_due if self._due else None

    def _mark(self, run: TPURun) -> None:
        age = queue_order(run.metadata, run.status.queued_time)
        self._unexamined[run.metadata.uid] = -run.spec.priority, age

    def _join_a_line(self, run: TPURun) -> None:
        key, entry = _line_of(run), (queue_order(run.metadata, run.status.queued_time), run.metadata.uid)
        line = self.lines.setdefault(key, [])
        bisect.insort(line, entry)

        def leave() -> None:
            del line[bisect.bisect_left(line, entry)]
            if not line:
                del self.lines[key]

        self._undo[run.metadata.uid] = leave
        self.changes += 1

    def _count(self, uid: str, sweep: str) -> None:
        def uncount() -> None:
            self.started[sweep] -= 1
            if not self.started[sweep]:
                del self.started[sweep]

        self.started[sweep] += 1
        self._undo[uid] = uncount
        self.changes += 1


def _line_of(run: TPURun) -> LineKey:
    spec, sweep = run.spec, limited_sweep(run)
    return LineKey(
        selector=str(spec.system_selector),
        priority=spec.priority,
        is_new=not run.status.attempt,
        owner=spec.owner,
        is_plain=not fields_that_need_a_current_agent(spec),
        min_slices=spec.min_slices,
        sweep=sweep,
        max_parallel=spec.sweep.max_parallel if sweep and spec.sweep else None,
        systems=frozenset(spec.own_secrets.systems) if spec.own_secrets else None,
    )
