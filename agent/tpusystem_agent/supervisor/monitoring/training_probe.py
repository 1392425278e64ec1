"""Reports a program's checkpoints and the steps that it reports, from which the operator counts lost work."""

import time
from contextlib import suppress
from dataclasses import replace

from tpusystem.model import reported
from tpusystem.model.training import (
    MOST_EARLIER_CHECKPOINTS,
    MOST_RESTORES,
    SavedCheckpoint,
    StepMark,
    Training,
)
from tpusystem_agent.ipc import events
from tpusystem_agent.ipc.process_table import Process
from tpusystem_agent.supervisor.monitoring.probe import Probe, WatchedAttempt, WatchedEpoch
from tpusystem_agent.supervisor.monitoring.record_reader import RecordReader

_STEP = "step"


class TrainingProbe(Probe):
    def __init__(self, epoch: WatchedEpoch, attempt: WatchedAttempt, reader: RecordReader) -> None:
        super().__init__(epoch, attempt, reader)
        self._started_at = events.now()
        self._training = Training()
        self._state_taken_at = 0.0
        self._steps_go_back = False

    async def poll(self, living: list[Process]) -> None:
        self._report(events.now())

    def finish(self) -> None:
        # The record ends where the program did, or was told to.
        self._report(self._started_at + self.reporter.record.seconds)

    def _report(self, now: float) -> None:
        for event in self.epoch.events.take_checkpoint_events():
            self._apply(event)
        self._note_the_step()
        if self._training != Training() or self._steps_go_back:
            self.reporter.update_training(replace(self._training, worked=self._worked_at(now)))

    def _apply(self, event: events.Event) -> None:
        training = self._training
        match event:
            case events.CanSave():
                training = replace(training, can_save=True)
            case events.BlockedOnCheckpoint(seconds=seconds):
                training = replace(training, blocked_seconds=training.blocked_seconds + seconds)
            case events.CheckpointRead(step=step) if step not in training.restored:
                training = replace(training, restored=(*training.restored, step)[:MOST_RESTORES])
            case events.CheckpointSaved():
                worked = self._worked_at(event.began + event.blocked_since)
                completed_at = round(time.time() - (events.now() - event.time), 3)
                saved = SavedCheckpoint(event.step, worked, event.launch, completed_at, event.in_memory)
                if not saved.in_memory:
                    earlier = {one.step: one for one in (*training.stored_earlier, training.stored) if one}
                    earlier.pop(saved.step, None)
                    kept = tuple(earlier.values())[-MOST_EARLIER_CHECKPOINTS:]
                    training = replace(training, stored=saved, stored_earlier=kept)
                # A slow save to storage ends after later ones to memory.
                if event.began >= self._state_taken_at:
                    self._state_taken_at = event.began
                    training = replace(training, checkpoint=saved)
        self._training = training

    def _note_the_step(self) -> None:
        folder, training = self.epoch.paths.reported_numbers, self._training
        with suppress(OSError, OverflowError, ValueError):
            step, reported_at = reported.latest(folder, _STEP)
            age = max(time.time() - reported_at, 0)
            last, mark = training.last_report, StepMark(int(step), self._worked_at(events.now() - age))
            # One that starts over, as in each epoch, says nothing of how far the run has come.
            self._steps_go_back |= mark.step < (last.step if last else 0)
            if self._steps_go_back:
                self._training = replace(training, first_report=None, last_report=None)
            elif last is None or mark.step > last.step:
                self._training = replace(
                    training, first_report=training.first_report or mark, last_report=mark
                )

    def _worked_at(self, moment: float) -> float:
        record = self.reporter.record
        other = record.starting_seconds + record.compiling_seconds + self._training.blocked_seconds
        return round(max(moment - self._started_at - other, 0), 2)
