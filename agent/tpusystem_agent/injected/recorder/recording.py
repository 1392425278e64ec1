"""Runs in a program's process, and writes what it does with JAX into the record file.

One process of a host holds the file's lock and is recorded: the one that has joined the others. Any other,
such as a data loader, only shows that the host is active.
"""

import _thread
import contextlib
import fcntl
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from time import monotonic, sleep
from typing import Any

from tpusystem.model.records import MOST_RECENT_LAUNCHES
from tpusystem_agent.injected import stack_dumps
from tpusystem_agent.injected.error_text import first_line
from tpusystem_agent.injected.recorder import thread_dump
from tpusystem_agent.injected.recorder.probes import Backlog, Call, OutputProbe, output_of
from tpusystem_agent.ipc import record_file as file
from tpusystem_agent.ipc.record_file import (
    ACTIVE_AT,
    COMPILING_SECONDS,
    LAUNCH_RING,
    LAUNCHED_AT,
    LAUNCHES,
    LAUNCHES_KEPT,
)

_COMPUTATIONS_KEPT = 32
_STACK_SECONDS = 0.5
_ERROR_LIMIT = 1000
_MOMENT_SECONDS = 1
# Multiples of it spread evenly, so that samples do not fall in step with the program.
_GOLDEN_RATIO = 0.618034


@dataclass(eq=False)
class Launchable:
    """A compiled computation."""

    number: int
    """0 for one that leaves some host out."""
    description: dict[str, Any]
    probe: OutputProbe = field(default_factory=OutputProbe)
    on_outputs: Callable[[int, Sequence[Any]], None] | None = None
    """Gets the number and the outputs of each of its launches that stays in C++."""


@dataclass(frozen=True)
class Position:
    """How far a process has come. Without a recorder, all are at the start."""

    launches: int = 0
    is_pending: bool = False
    """The latest launch is not known to have finished."""
    is_at_barrier: bool = False
    """The main thread waits for the coordinator."""
    is_compiling: bool = False
    is_launching: bool = False
    """The latest launch was a moment ago."""


class Recorder:
    def __init__(self, path: str) -> None:
        self._file = file.Writer(path)
        self._cells = self._file.cells
        self._forget_the_process()
        os.register_at_fork(after_in_child=self._forget_the_process)

    def _forget_the_process(self) -> None:
        self.is_recording = False
        self.on_sample: Callable[[int, float, int, bool | None], None] | None = None
        """Gets the latest launch, the sample's seconds, the launching thread, and if the devices idle."""
        # Re-entrant, because a signal handler may go to a barrier.
        self._lock = threading.RLock()
        self._launches = 0
        self._latest: tuple[int, Any] = 0, None
        self._backlog, self._local_backlog = Backlog(), Backlog()
        self._local_launches = 0
        self._polled_at = self._polled_at_less_compiling = 0.0
        self._listed: dict[int, dict[str, Any]] = {}
        self._compilers = 0
        self._launching_thread = threading.main_thread().ident
        self._waits: dict[int, dict[str, Any]] = {}
        self._situation: dict[str, Any] = {}

    @property
    def launches(self) -> int:
        return self._launches

    @property
    def compiling_seconds(self) -> float:
        return float(self._cells[COMPILING_SECONDS])

    @property
    def recorded_pid(self) -> int:
        """The process of this host that is recorded, or was last. 0 if none has been."""
        return int(self._cells[file.PID])

    def claim(self) -> bool:
        """False while another process of this host is being recorded."""
        if self.is_recording:
            return True
        try:
            fcntl.lockf(self._file.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
        self._forget_the_process()
        self._file.begin_process()
        self._cells[ACTIVE_AT] = self._cells[file.HEARTBEAT_AT] = monotonic()
        self.is_recording = True
        # Unlike a `Thread`, the program cannot come across this one and join it.
        _thread.start_new_thread(self._sample, (self._cells[file.PROCESS],))
        stack_dumps.answer_in_a_thread()
        return True

    def join(self, port: int) -> bool:
        """False when another process of this host has joined the coordinator at this port."""
        if self.claim():
            self._cells[file.PORT] = port
        return self.is_recording or self._cells[file.PORT] != port

    @contextlib.contextmanager
    def leaving(self) -> Iterator[None]:
        """Around the barrier at which processes part."""
        self._update(leaving=True, launch_failed=bool(self._error_of_the_last_launch()))
        yield
        # An exception on its way through a `finally` may yet be caught, now that nothing holds it up.
        self._situation.pop("status", None)
        self._update()
        self.is_recording = False
        with contextlib.suppress(OSError):
            fcntl.lockf(self._file.descriptor, fcntl.LOCK_UN)

    def turn_off(self) -> None:
        self._cells[file.UNRECORDED] = True

    def note_activity(self) -> None:
        self._cells[ACTIVE_AT] = monotonic()

    def note_first_call(self) -> None:
        self._cells[file.FIRST_ACTIVE_AT] = self._cells[file.FIRST_ACTIVE_AT] or monotonic()
        self.note_activity()

    def note_launch(self, launchable: Launchable, outputs: Sequence[Any] = ()) -> None:
        """Every step pays for this."""
        cells = self._cells
        cells[ACTIVE_AT] = now = monotonic()
        if not self.is_recording:
            return
        self._launches = number = self._launches + 1
        if launchable.number not in self._listed:
            self._list(launchable, number)
        at = LAUNCH_RING + 2 * (number % LAUNCHES_KEPT)
        cells[at], cells[at + 1] = now - cells[COMPILING_SECONDS], launchable.number
        cells[LAUNCHED_AT], cells[LAUNCHES] = now, number
        if outputs:
            self._latest = latest = number, launchable.probe.of(outputs)
            self._backlog.launches.append(latest)
        else:
            self._latest = number, None

    def note_local_launch(self, held: Any) -> None:
        """Of a computation that leaves some host out. `held` is from its probe."""
        self._cells[ACTIVE_AT] = monotonic()
        if self.is_recording:
            self._local_launches = number = self._local_launches + 1
            self._local_backlog.launches.append((number, held))

    def after_each_launch(self, callback: Callable[[int], None] | None) -> None:
        """It gets the launch's number. `note_launch` is replaced, so that no step pays for a test."""

        def note_launch(launchable: Launchable, outputs: Sequence[Any] = ()) -> None:
            Recorder.note_launch(self, launchable, outputs)
            if callback:
                callback(self._launches)

        if callback:
            vars(self)["note_launch"] = note_launch
        else:
            vars(self).pop("note_launch", None)

    def position(self) -> Position:
        with contextlib.suppress(Exception):
            self._poll_the_latest()
        return Position(
            self._launches,
            is_pending=self._cells[file.FINISHED_LAUNCH] != self._launches,
            is_at_barrier=threading.main_thread().ident in self._waits,
            is_compiling=self._compilers > 0,
            is_launching=monotonic() < self._cells[LAUNCHED_AT] + _MOMENT_SECONDS,
        )

    def note_call(self, error: str | None = None) -> None:
        """A launch that has no outputs yet: it is still inside JAX, or has raised."""
        self._latest = self._launches, Call(error)

    def note_return(self, held: Any) -> None:
        """Follows `note_call`. `held` is from the computation's probe."""
        self._latest = self._launches, held
        if self.is_recording:
            self._backlog.launches.append(self._latest)

    def begin_compiling(self) -> None:
        self._compilers += 1
        if self._compilers == 1 and self.is_recording:
            self._cells[file.COMPILING_SINCE] = monotonic()

    def end_compiling(self) -> None:
        self._compilers = max(self._compilers - 1, 0)
        self.note_activity()
        if not self._compilers and self.is_recording and (since := self._cells[file.COMPILING_SINCE]):
            self._cells[COMPILING_SECONDS] += monotonic() - since
            self._cells[file.COMPILING_SINCE] = 0

    def wait(self, what: str, is_barrier: bool, call: Callable[[], Any]) -> Any:
        if not self.is_recording:
            return call()
        thread = threading.get_ident()
        wait = {"what": what, "is_barrier": is_barrier, "blocks_launches": thread == self._launching_thread}
        if is_barrier:
            self._cells[file.BARRIERS] += 1
            self.note_activity()
        self._waits[thread] = wait
        self._update()
        try:
            result = call()
        except Exception:
            self._situation["failed_wait"] = wait | {"failed": True}
            self._situation["failed_at"] = monotonic()
            raise
        else:
            self._situation.pop("failed_wait", None)
            if is_barrier:
                self.note_activity()
            return result
        finally:
            self._waits.pop(thread, None)
            self._update()

    def note_exit(self, status: int, error: BaseException | None, runtime_error: str | None) -> None:
        """`runtime_error` is JAX's own, wherever it is in the chain of exceptions."""
        if not self.is_recording or "status" in self._situation:
            return
        launch_error = self._error_of_the_last_launch()
        if status and error and error.__traceback__:
            self._situation["stack"] = thread_dump.of_traceback(error.__traceback__)
            self._cells[file.STACK_AT] = monotonic()
        elif self._cells[file.STACK_AT] < self._cells[ACTIVE_AT]:
            # It shows a pause that the program has left since, and would pass for the place of the exit.
            self._situation.pop("stack", None)
        cause = (launch_error or runtime_error or "")[:_ERROR_LIMIT]
        self._update(
            status=status,
            error=first_line(error)[:_ERROR_LIMIT],
            launch_failed=bool(launch_error),
            runtime_error=cause,
        )

    def _list(self, launchable: Launchable, launch: int) -> None:
        launchable.description.setdefault("first_launch", launch)
        self._launching_thread = threading.get_ident()
        if not self._cells[file.FIRST_LAUNCH_AT]:
            self._cells[file.COMPILING_BEFORE_LAUNCH] = self._cells[COMPILING_SECONDS]
            self._cells[file.FIRST_LAUNCH_AT] = monotonic()
        with self._lock:
            if len(self._listed) == _COMPUTATIONS_KEPT:
                del self._listed[next(iter(self._listed))]
            self._listed[launchable.number] = launchable.description
            self._file.write(file.COMPUTATIONS, self._listed)

    def _update(self, **changes: Any) -> None:
        if self.is_recording:
            with self._lock:
                self._situation.update(changes, waits=list(self._waits.values())[:8])
                self._file.write(file.SITUATION, dict(self._situation))

    def _sample(self, process: float) -> None:
        """Polls the launches, which shows whether this host waits or is waited for, and its devices' pace."""
        cells, phase = self._cells, 0.0
        cells[file.THREAD] = threading.get_native_id()
        while True:
            phase = (phase + _GOLDEN_RATIO) % 1
            sleep(file.SAMPLE_SECONDS * (0.5 + phase))
            if not self.is_recording or cells[file.PROCESS] != process:
                return
            before = cells[file.HEARTBEAT_AT]
            cells[file.HEARTBEAT_AT] = now = monotonic()
            # Python would print an error here into the program's output.
            with contextlib.suppress(Exception):
                self._take_sample(now - before)
                if now - max(cells[ACTIVE_AT], cells[file.STACK_AT]) > _STACK_SECONDS:
                    self._save_stack(now)

    def _take_sample(self, seconds: float) -> None:
        with self._lock:
            self._poll_the_backlogs()
        cells, launch = self._cells, self._launches
        self._poll_the_latest()
        finished, is_idle = cells[file.FINISHED_LAUNCH] == launch, None
        if launch and (finished or cells[file.PENDING_LAUNCH] == launch):
            is_late = finished and self._launching_thread not in self._waits
            count = int(cells[file.SAMPLES])
            cells[file.SAMPLE_RING + count % file.SAMPLES_KEPT] = launch if is_late else -launch
            cells[file.SAMPLES] = count + 1
            is_idle = finished and not self._local_backlog.pending
        thread = self._launching_thread
        if self.on_sample and launch and thread and not self._compilers and thread not in self._waits:
            self.on_sample(launch, seconds, thread, is_idle)

    def _poll_the_backlogs(self) -> None:
        """A host may queue minutes of work and then only wait, so a launch that finishes is activity."""
        cells, backlog, local = self._cells, self._backlog, self._local_backlog
        finished, pending, local_pending = backlog.finished, backlog.pending, local.pending
        backlog.poll()
        local.poll()
        if 0 < pending <= backlog.finished:
            self._date_finishes(finished + 1, pending)
        if 0 < pending <= backlog.finished or 0 < local_pending <= local.finished:
            cells[file.FINISHED_AT] = self._polled_at
        cells[file.FINISHED_LAUNCH] = max(cells[file.FINISHED_LAUNCH], backlog.finished)
        cells[file.UNSEEN_LAUNCHES] = max(backlog.pending - backlog.finished - 1, 0)
        self._polled_at = monotonic()
        clock = cells[file.COMPILING_SINCE] or self._polled_at
        self._polled_at_less_compiling = clock - cells[COMPILING_SECONDS]

    def _date_finishes(self, first: int, last: int) -> None:
        """`last` was still pending at the poll before. The others were unseen, and are spread evenly."""
        cells, first = self._cells, max(first, self._launches - MOST_RECENT_LAUNCHES)
        start = max(cells[file.place_of(first - 1)], cells[file.place_of(first)])
        for launch in range(first, last + 1):
            share, at = (launch - first + 1) / (last - first + 1), file.place_of(launch)
            cells[at] = max(cells[at], start + share * (self._polled_at_less_compiling - start))

    def _poll_the_latest(self) -> Any:
        """The latest launch's output, if it is ready."""
        launch, held = self._latest
        if (output := output_of(held)) is None:
            self._cells[file.PENDING_LAUNCH] = 0
            return None
        is_ready = output.is_ready()
        self._cells[file.FINISHED_LAUNCH if is_ready else file.PENDING_LAUNCH] = launch
        return output if is_ready else None

    def _error_of_the_last_launch(self) -> str | None:
        """A failed launch is ready too, and raises only when it is waited for."""
        if not self.is_recording:
            return None
        # The process may be gone before the next sample, and the run's last pace would lack these launches.
        with contextlib.suppress(Exception), self._lock:
            self._poll_the_backlogs()
        try:
            if (output := self._poll_the_latest()) is not None:
                output.block_until_ready()
        except Exception as error:
            return str(error)
        return None

    def _save_stack(self, now: float) -> None:
        """It is saved unasked, because a peer's exit can abort this process at any time."""
        if self._situation.get("status"):
            return
        stack = thread_dump.of_threads(self._launching_thread)
        if stack != self._situation.get("stack"):
            self._update(stack=stack)
        self._cells[file.STACK_AT] = now
