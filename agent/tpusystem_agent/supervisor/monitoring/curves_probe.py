"""Keeps the history of process 0's reported numbers, of its pace and of its checkpoints."""

import asyncio
import math
import threading
import time
from contextlib import suppress
from pathlib import Path

from tpusystem.model import curves, reported
from tpusystem.model.curves import Curves, Point
from tpusystem.model.training import SavedCheckpoint
from tpusystem_agent.ipc.process_table import Process
from tpusystem_agent.supervisor.monitoring.probe import Probe, WatchedAttempt, WatchedEpoch
from tpusystem_agent.supervisor.monitoring.record_reader import RecordReader

_LONGEST_LINE = 4096
_SHORTEST_PAUSE, _LONGEST_PAUSE = 2, 30
_SHARE_OF_THE_AGE = 0.01
# A short run that reports nothing is not worth a ConfigMap.
_FEWEST_PACES = 10


class CurvesProbe(Probe):
    def __init__(self, epoch: WatchedEpoch, attempt: WatchedAttempt, reader: RecordReader) -> None:
        super().__init__(epoch, attempt, reader)
        self._curves: Curves = {}
        self._step: float | None = None
        self._launches = 0
        self._saved: set[SavedCheckpoint] = set()
        self._has_news = False
        self._started_at = self._sent_at = time.monotonic()
        self._lock = threading.Lock()

    async def poll(self, living: list[Process]) -> None:
        await asyncio.to_thread(self._take_calls)
        self._note_the_rest()
        now = time.monotonic()
        pause = min(max(_SHARE_OF_THE_AGE * (now - self._started_at), _SHORTEST_PAUSE), _LONGEST_PAUSE)
        if now >= self._sent_at + pause:
            self._send()

    def finish(self) -> None:
        self._take_calls()
        self._take_calls()
        self._note_the_rest()
        self._send()

    def _take_calls(self) -> None:
        """The file is read one poll after it was moved aside, so a write that had begun is complete."""
        folder = self.epoch.paths.reported_numbers
        aside = folder.with_name("calls")
        with self._lock:
            with suppress(OSError):
                try:
                    self._read(aside)
                finally:
                    aside.unlink()
            with suppress(OSError):
                (folder / reported.CALLS).rename(aside)

    def _read(self, path: Path) -> None:
        if not (self.attempt.is_first_process and path.is_file()):
            return
        with path.open(errors="replace") as file:
            while line := file.readline(_LONGEST_LINE):
                if line.endswith("\n") and (call := reported.parse_call(line[:-1])):
                    self._note_call(*call)

    def _note_call(self, moment: float, numbers: dict[str, float]) -> None:
        step = numbers.pop(curves.STEP, self._step)
        self._step = step if step is None or math.isfinite(step) else None
        for name, value in numbers.items():
            if name in self._curves or len(self._curves) < curves.MOST_NUMBERS + 3:
                self._add(name, moment, value)

    def _note_the_rest(self) -> None:
        record, training = self.reporter.record, self.reporter.training
        if not self.attempt.is_first_process:
            return
        with self._lock:
            if record.step_seconds and record.launches != self._launches:
                self._launches = record.launches
                self._add(curves.STEP_TIME, time.time(), record.step_seconds)
            saved = {one for one in (*training.stored_earlier, training.stored, training.checkpoint) if one}
            for one in sorted(saved - self._saved, key=lambda one: one.completed_at):
                self._add(
                    curves.LOCAL_CHECKPOINT if one.in_memory else curves.STORED_CHECKPOINT,
                    one.completed_at,
                    one.step,
                )
            self._saved = set(saved)

    def _add(self, name: str, moment: float, value: float) -> None:
        points = self._curves.setdefault(name, [])
        points.append(Point(points[-1].number + 1 if points else 0, moment, self._step, value))
        if len(points) > 2 * curves.MOST_POINTS_OF_ONE:
            points[:] = curves.thinned(points, curves.MOST_POINTS_OF_ONE)
        self._has_news = self._has_news or name != curves.STEP_TIME or len(points) >= _FEWEST_PACES

    def _send(self) -> None:
        if self._has_news:
            with self._lock:
                self._has_news, self._sent_at = False, time.monotonic()
                self.reporter.send_curves(self._curves)
