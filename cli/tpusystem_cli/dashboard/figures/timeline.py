"""A run's attempts on one axis of time, each divided by where its time went."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tpusystem.api.run import RunStatus
from tpusystem.api.usage import AttemptRecord
from tpusystem.model import curves
from tpusystem.model.curves import Curves

KINDS = {
    "starting": "starting",
    "compiling": "compiling",
    "repeated": "repeated",
    "unknown": "perhaps repeated",
    "running": "useful",
    "input_wait": "waiting for input",
    "checkpointing": "checkpointing",
    "lost": "lost",
}
"""The fields of `RunTime`, in the order in which they are drawn."""

_CLOSEST_PERCENT = 1


@dataclass(frozen=True)
class Part:
    kind: str
    seconds: float
    left: float
    """This and the width are in percent."""
    width: float


@dataclass(frozen=True)
class CheckpointMark:
    step: float | None
    time: float
    in_memory: bool
    left: float


@dataclass(frozen=True)
class Bar:
    record: AttemptRecord
    seconds: float
    parts: Sequence[Part]
    checkpoints: Sequence[CheckpointMark]
    end: float


class Timeline:
    def __init__(self, status: RunStatus, attempts: Mapping[int, Curves], now: float) -> None:
        history = status.history or ()
        self._status = status
        self._now = now
        self.start = history[0].start if history else now
        self.end = max((history[-1].end if history else None) or now, self.start + 1)
        self.bars = [self._bar(record, attempts.get(record.attempt, {})) for record in history]

    def totals(self) -> dict[str, float]:
        parts = [part for bar in self.bars for part in bar.parts]
        totals = {kind: sum(part.seconds for part in parts if part.kind == kind) for kind in KINDS}
        return {kind: seconds for kind, seconds in totals.items() if seconds}

    def _percent(self, moment: float) -> float:
        return round(100 * min(max((moment - self.start) / (self.end - self.start), 0), 1), 2)

    def _bar(self, record: AttemptRecord, of_attempt: Curves) -> Bar:
        end = max(record.end or self._now, record.start)
        parts, at = [], record.start
        for kind, seconds in self._seconds_of(record, end).items():
            if seconds > 0:
                left, at = self._percent(at), min(at + seconds, end)
                parts.append(Part(kind, seconds, left, round(self._percent(at) - left, 2)))
        return Bar(
            record, end - record.start, parts, list(self._checkpoints(record, of_attempt)), self._percent(end)
        )

    def _seconds_of(self, record: AttemptRecord, end: float) -> dict[str, float]:
        seconds: dict[str, float] = {kind: getattr(record, f"{kind}_seconds", None) or 0 for kind in KINDS}
        if record.end is None and (time := self._status.time) and (accounting := self._status.accounting):
            seconds = {
                kind: max((getattr(time, kind) or 0) - (getattr(accounting.before, kind) or 0), 0)
                for kind in KINDS
            }
            seconds["running"] = 0
        # Status is written only now and then.
        if record.end is None and self._status.reason == "Starting":
            return {"starting": end - record.start}
        if record.end is None and (diagnosis := self._status.diagnosis) and diagnosis.since:
            seconds["lost"] = max(seconds["lost"], end - diagnosis.since)
        return seconds | {"running": end - record.start - sum(seconds.values())}

    def _checkpoints(self, record: AttemptRecord, of_attempt: Curves) -> Iterator[CheckpointMark]:
        last = self._status.checkpoint
        for in_memory, name in ((True, curves.LOCAL_CHECKPOINT), (False, curves.STORED_CHECKPOINT)):
            found = [
                (point.time, point.value if point.value >= 0 else None) for point in of_attempt.get(name, ())
            ]
            if last and last.attempt == record.attempt and bool(last.in_memory) == in_memory:
                found.append((last.time, last.step))
            marks = (
                CheckpointMark(step, time, in_memory, self._percent(time))
                for time, step in sorted(found, key=lambda one: one[0])
            )
            yield from {mark.left // _CLOSEST_PERCENT: mark for mark in marks}.values()
