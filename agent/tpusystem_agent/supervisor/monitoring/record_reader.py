"""Reads the flight recorder's file, and makes a `Record` of it."""

import logging
import math
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from tpusystem.model import wire
from tpusystem.model.checkpoint_events import COMPUTATION
from tpusystem.model.records import MOST_RECENT_LAUNCHES, Computation, Outcome, ProcessState, Record, Wait
from tpusystem.model.reports import STACK_LIMIT
from tpusystem_agent.failures import stack_text
from tpusystem_agent.failures.diagnosis import Ending
from tpusystem_agent.ipc import record_file as file
from tpusystem_agent.supervisor.monitoring import pace

log = logging.getLogger(__name__)

SHORTEST_HANG_SECONDS = 60
_LONGEST_PAUSES = 2
_STEPS = 5
_GIL_SECONDS = 1.5
_GARBLED = (OSError, ValueError, TypeError, LookupError, OverflowError, AttributeError)


def prepare(folder: Path) -> None:
    (folder / file.NAME).write_bytes(bytes(file.SIZE))


def left_behind(folder: Path) -> Record | None:
    """The record of a program that died with its agent's container."""
    record = RecordReader(folder, None).read((), detailed=True)
    return replace(record, seconds=0, starting_seconds=0) if record.process else None


class RecordReader:
    def __init__(
        self,
        folder: Path,
        hang_seconds: int | None,
        clock: Callable[[], float] = time.monotonic,
        is_paced: bool = True,
    ):
        """A server is not `is_paced`: the pauses between its launches are its clients' own."""
        self._is_paced = is_paced
        self._started_by = math.inf
        self._path = folder / file.NAME
        self._hang_seconds = hang_seconds
        self._clock = clock
        self._started_at = clock()
        self._contents = file.Contents(b"")
        self._record = Record()
        self.pid = self._thread = 0
        """The recorded process, and the recorder's thread in it."""
        self._longest_pause = 0.0
        self._timer_reset_at = self._started_at

    @property
    def threads(self) -> dict[int, int]:
        """The recorder's thread, by the process that it is in."""
        return {self.pid: self._thread}

    def reset_hang_timer(self, seconds_ago: float = 0) -> None:
        """Call it while the program has a reason to be quiet, such as a person at its debugger."""
        self._timer_reset_at = max(self._timer_reset_at, self._clock() - seconds_ago)

    def note_started(self, at: float) -> None:
        """A server has started once it is ready, although it may not launch anything until it is asked."""
        self._started_by = min(self._started_by, at)

    def read(self, living: Collection[int], detailed: bool = False) -> Record:
        try:
            contents = file.Contents(self._path.read_bytes())
            pid, thread = int(contents.cells[file.PID]), int(contents.cells[file.THREAD])
            record = self._summary(contents, living)
            if detailed or record.suspicious or record.overdue:
                record = _with_details(record, contents)
        except _GARBLED as error:
            # The program can write to the file, and a reading can fall between two of its writes.
            log.debug("Could not read the record: %r", error)
            return replace(self._record, suspicious=False, overdue=False)
        self._contents, self._record, self.pid, self._thread = contents, record, pid, thread
        return record

    def ending(self) -> Ending | None:
        """How the recorded process left Python, as of the last reading."""
        situation, record = self._contents.document(file.SITUATION), self._record
        if not isinstance(situation.get("status"), int):
            return None
        return Ending(
            situation["status"],
            str(situation.get("error")),
            str(situation.get("runtime_error")),
            wait_failed=record.wait is not None and record.wait.failed,
            last_launch_is_known=record.last_launch is not Outcome.UNKNOWN,
        )

    def _summary(self, contents: file.Contents, living: Collection[int]) -> Record:
        cells, situation, now = contents.cells, contents.document(file.SITUATION), self._clock()
        state = _state(contents, situation, living)
        is_alive = state is ProcessState.ALIVE
        compiling = now - cells[file.COMPILING_SINCE] if cells[file.COMPILING_SINCE] and is_alive else 0
        # The output of a failed launch also becomes ready, and that is no progress.
        finished_at = 0 if situation.get("launch_failed") else cells[file.FINISHED_AT]
        quiet = (
            0 if compiling else max(now - max(cells[file.ACTIVE_AT], finished_at, self._timer_reset_at), 0)
        )
        if quiet < self._record.quiet_seconds and self._record.launches and self._is_paced:
            self._longest_pause = max(self._longest_pause, self._record.quiet_seconds)
        computations = {int(key): value for key, value in contents.document(file.COMPUTATIONS).items()}
        inputs = {key: one["inputs"] for key, one in computations.items() if one["name"] != COMPUTATION}
        step = pace.find_step(
            contents.launches(), inputs, int(cells[file.LAUNCHES] - cells[file.FINISHED_LAUNCH])
        )
        step = step if self._is_paced else None
        step_seconds = step.seconds if step else None
        late = pace.late_share(contents.samples(step.samples_wanted), step) if step else None
        patience = max(
            SHORTEST_HANG_SECONDS, _LONGEST_PAUSES * self._longest_pause, _STEPS * (step_seconds or 0)
        )
        unseen = min(cells[file.UNSEEN_LAUNCHES], pace.MOST_QUEUED)

        def is_quiet_for(seconds: float) -> bool:
            """Each launch whose end cannot be seen adds a step's time, or `seconds` if that is unknown."""
            return quiet >= seconds + unseen * (step_seconds or seconds)

        holds_gil = state is ProcessState.ALIVE and now - cells[file.HEARTBEAT_AT] > _GIL_SECONDS
        return Record(
            state=state,
            process=int(cells[file.PROCESS]),
            launches=int(cells[file.LAUNCHES]),
            last_launch=_last_launch(contents, situation, holds_gil),
            finished_launches=int(cells[file.FINISHED_LAUNCH]),
            barriers=int(cells[file.BARRIERS]),
            wait=_wait(contents, situation),
            compiling=compiling > 0,
            seconds_since_launch=round(max(now - (cells[file.LAUNCHED_AT] or self._started_at), 0), 1),
            quiet_seconds=round(quiet, 1),
            suspicious=is_quiet_for(patience),
            overdue=self._hang_seconds is not None and is_quiet_for(self._hang_seconds),
            program=computations[step.computation]["name"] if step else None,
            step_seconds=None if step_seconds is None else float(f"{step_seconds:.3g}"),
            late_share=None if late is None else round(late, 2),
            seconds=round(now - self._started_at, 1),
            starting_seconds=round(self._starting_seconds(contents, state, compiling), 1),
            compiling_seconds=round(cells[file.COMPILING_SECONDS] + max(compiling, 0), 1),
            holds_gil=holds_gil,
        )

    def _starting_seconds(self, contents: file.Contents, state: ProcessState, compiling: float) -> float:
        cells = contents.cells
        if cells[file.FIRST_LAUNCH_AT]:
            until = cells[file.FIRST_LAUNCH_AT] - cells[file.COMPILING_BEFORE_LAUNCH]
        elif cells[file.FIRST_ACTIVE_AT] or state in (ProcessState.ABSENT, ProcessState.UNRECORDED):
            until = cells[file.FIRST_ACTIVE_AT]
        else:
            until = self._clock() - cells[file.COMPILING_SECONDS] - compiling
        return max(min(until, self._started_by) - self._started_at, 0)


def with_stack(record: Record, dump: str) -> Record:
    return replace(record, stack=stack_text.tidy(dump)[:STACK_LIMIT], place=stack_text.place(dump))


def _state(contents: file.Contents, situation: dict[str, Any], living: Collection[int]) -> ProcessState:
    if contents.cells[file.UNRECORDED]:
        return ProcessState.UNRECORDED
    if not contents.cells[file.PROCESS]:
        return ProcessState.ABSENT
    if situation.get("leaving"):
        return ProcessState.LEAVING
    return ProcessState.ALIVE if contents.cells[file.PID] in living else ProcessState.GONE


def _last_launch(contents: file.Contents, situation: dict[str, Any], holds_gil: bool) -> Outcome:
    cells = contents.cells
    if situation.get("launch_failed"):
        return Outcome.FAILED
    if cells[file.FINISHED_LAUNCH] == cells[file.LAUNCHES]:
        return Outcome.FINISHED
    # While the program holds the GIL the recorder cannot poll, so the launch may have finished long ago.
    is_pending = cells[file.PENDING_LAUNCH] == cells[file.LAUNCHES] and not holds_gil
    return Outcome.PENDING if is_pending else Outcome.UNKNOWN


def _wait(contents: file.Contents, situation: dict[str, Any]) -> Wait | None:
    waits = list(situation.get("waits", ()))
    # A program that has gone on since has dealt with the failure.
    if "failed_wait" in situation and situation["failed_at"] >= contents.cells[file.ACTIVE_AT]:
        waits.append(situation["failed_wait"])
    decoded = (wire.decode(Wait, wait) for wait in waits)
    return max(decoded, key=lambda wait: (wait.blocks_launches, wait.is_barrier), default=None)


def _with_details(record: Record, contents: file.Contents) -> Record:
    listed = contents.document(file.COMPUTATIONS)
    indices = {int(key): index for index, key in enumerate(listed)}
    recent: list[int] = []
    for _, number in reversed(contents.launches()[-MOST_RECENT_LAUNCHES:]):
        if number not in indices:
            break
        recent.append(indices[number])
    computations = tuple(wire.decode(Computation, one) for one in listed.values())
    record = replace(record, computations=computations, recent=tuple(reversed(recent)))
    situation = contents.document(file.SITUATION)
    is_current = contents.cells[file.STACK_AT] >= contents.cells[file.ACTIVE_AT] or situation.get("status")
    return with_stack(record, situation.get("stack", "")) if is_current and not record.holds_gil else record
