"""Follows how one attempt's processes end, and says what that means for the attempt."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tpusystem.model.reports import MESSAGE_LIMIT, Notice, NoticeReason
from tpusystem_agent.failures import diagnosis, tracebacks
from tpusystem_agent.failures.exit_note import Note
from tpusystem_agent.ipc import events
from tpusystem_agent.ipc.process_table import Process, read_stat
from tpusystem_agent.supervisor.monitoring.exits import swallowed
from tpusystem_agent.supervisor.monitoring.exits.ledger import Ledger, updated
from tpusystem_agent.supervisor.monitoring.program_events import ProgramEvents

# A wrapper usually passes a failure on, or tries again, within this time.
_WRAPPER_SECONDS = 5
# Most processes exit within this time of returning, so an earlier report of the return is needless.
_EXIT_SECONDS = 3
# This is longer than `lingering` waits for threads that have nothing to do.
_THREADS_SECONDS = 45


class ExitFollower:
    def __init__(self, program_events: ProgramEvents) -> None:
        self._events = program_events
        self._ledger = Ledger()
        self.command_pid: int | None = None
        """The main process. Its exit code is known without a note."""
        self._notes: list[Note] = []
        self._living: set[int] = set()
        self._gone: set[int] = set()
        self._pythons: set[int] = set()
        self._failed_since: float | None = None
        self._swallowed: Note | None = None

    def read(self, living: list[Process]) -> None:
        """`living` must be older than this call, or a process that ends in between would seem killed."""
        self._living = {process.pid for process in living}
        self._update_the_ledger()
        # A process that has started since `living` was read would seem killed too.
        self._living |= {note.pid for note in self._notes} - self._gone
        self._failed_since = (self._failed_since or time.monotonic()) if self.failure() else None
        if not self._notes:
            pythons = {process.pid for process in living if process.is_python}
            self._pythons |= {one.pid for one in living if one.pid in pythons and one.parent not in pythons}

    @property
    def counted(self) -> list[Note]:
        """The notes that decide the result: of the processes that joined, or of all if none did."""
        return [note for note in self._notes if note.joined] or self._notes

    @property
    def still_running(self) -> list[Note]:
        return [note for note in self.counted if note.pid in self._living and note.stage != events.ENDED]

    @property
    def has_returned(self) -> bool:
        """Whether the program's work is done, although something keeps it from exiting."""
        running = self.still_running
        return bool(running) and all(
            note.stage != events.RUNNING and not note.status and age_of(note) > _EXIT_SECONDS
            for note in running
        )

    @property
    def waits_for_threads(self) -> bool:
        return any(
            note.stage == events.HELD and age_of(note) < _THREADS_SECONDS for note in self.still_running
        )

    def failure(self) -> Note | None:
        return next(filter(self._has_failed, self.counted), None)

    def failure_in(self, output: str) -> Note | None:
        """A Python that starts without our hooks, as after `PYTHONPATH=src`, leaves only its traceback."""
        wrapped = self._pythons - {self.command_pid}
        lacked_hooks = not wrapped <= self._events.hooked()
        error = tracebacks.final_error(output) if lacked_hooks and not self._notes else None
        return Note(0, "python", False, events.ENDED, 1, error) if error else None

    def forget_early_errors(self) -> None:
        """Forgets errors from before the command started, such as its setup's."""
        self._update_the_ledger()
        self._ledger = replace(self._ledger, early_errors={})

    def judge_early_errors(
        self, command: Sequence[str], variables: Mapping[str, str], output: str
    ) -> Note | None:
        """Call it after an exit 0. Returns an error that fails the run, and keeps others for a notice."""
        found = swallowed.find(self._ledger, command, variables, output)
        if found and found.fails_the_run:
            return found.note
        self._swallowed = found.note if found else None
        return None

    def notices(self) -> Iterator[Notice]:
        """Tells of a process that failed while the attempt went on."""
        is_passed_over = self._failed_since and time.monotonic() > self._failed_since + _WRAPPER_SECONDS
        uncounted = (note for note in self._notes if note not in self.counted and note.status)
        note = (
            (self.failure() if is_passed_over else None)
            or self._ledger.superseded
            or next(uncounted, None)
            or self._swallowed
        )
        if note and (note.pid not in self._living or note.stage == events.ENDED):
            message = f"went on after {note.program} {diagnosis.how_it_ended(note)}"
            yield Notice(NoticeReason.PROCESS_FAILED, message[:MESSAGE_LIMIT])

    def _update_the_ledger(self) -> None:
        news = self._events.take_exit_events()
        pids = self._ledger.pids | {event.pid for event in news}
        self._gone = {pid for pid in pids if not (stat := read_stat(f"/proc/{pid}")) or stat.state == "Z"}
        # Those processes may have said more before they ended.
        news += self._events.take_exit_events()
        self._ledger = updated(self._ledger, news, self._gone, self._events.hooked())
        self._notes = self._ledger.notes

    def _has_failed(self, note: Note) -> bool:
        if note.pid == self.command_pid:
            return bool(note.unfinished)
        return note.has_failed(is_alive=note.pid in self._living)


def age_of(note: Note) -> float:
    return events.now() - note.time
