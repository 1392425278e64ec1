"""Runs in a JAX process whose main thread has returned, and stops Python from waiting for threads for ever.

The process then exits as usual: its exit handlers run, and it waits for its peers at JAX's barrier.
"""

import _thread
import contextlib
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType

from tpusystem.model.errors import listed
from tpusystem_agent.failures import stack_text
from tpusystem_agent.failures.activity import Activity
from tpusystem_agent.injected.exits import own_exit
from tpusystem_agent.injected.recorder import current, thread_dump
from tpusystem_agent.ipc import events
from tpusystem_agent.ipc.process_table import descendants_of

NOTICE_SECONDS = 5
PARKED_SECONDS = 30
IDLE_SECONDS = 300
LONGEST_SECONDS = 3600

_POLL_SECONDS = 1
_STOP_WAITING = signal.SIGRTMAX - 1
# Their threads wait for other hosts, which looks like doing nothing, and they have timeouts of their own.
_WAITS_FOR_PEERS = ("/jax/", "/orbax/")


class _StopWaiting(BaseException):
    pass


@dataclass(frozen=True)
class Holder:
    """A thread or a child process that Python waits for."""

    name: str
    ident: int = 0
    is_parked: bool = False
    """It waits for a queue or an event, which only another thread could move."""
    is_in_jax: bool = False
    pid: int | None = None

    def __str__(self) -> str:
        if self.pid:
            return f"the child process {self.name[:100]!r}"
        place = stack_text.place(thread_dump.of_threads(self.ident))
        return f"the thread {self.name[:100]!r}" + (f" (in {place})" if place else "")


def threads() -> list[Holder]:
    frames = sys._current_frames()
    others = (one for one in threading.enumerate() if not one.daemon and one is not threading.main_thread())
    return [_holder(thread, frames[thread.ident]) for thread in others if thread.ident in frames]


def describe(holders: list[Holder]) -> str:
    return listed(holders, limit=3)


class Lingering:
    def __init__(self, children: dict[int, str]) -> None:
        """`children` names the processes that multiprocessing will wait for."""
        self._children = children
        self._is_joining = True
        self._activity = Activity()
        self._launches = self._launches_at_return = _position()[0]
        self._returned_at = self._parked_since = self._in_jax_at = time.monotonic()

    def wait(self, join_threads: Callable[[], None]) -> bool:
        """False if it has left threads behind."""
        signal.signal(_STOP_WAITING, self._interrupt)
        # Python 3.12.2 starts no thread once it has begun to exit.
        with contextlib.suppress(RuntimeError):
            _thread.start_new_thread(self._watch, ())
        # Python 3.13 and 3.14 do not let the exception through, but would print it.
        show = sys.unraisablehook
        sys.unraisablehook = lambda one: None if one.exc_type is _StopWaiting else show(one)
        with contextlib.suppress(_StopWaiting):
            join_threads()
            has_joined_all, self._is_joining = self._is_joining, False
            return has_joined_all
        return False

    def _interrupt(self, *_: object) -> None:
        if self._is_joining:
            self._is_joining = False
            raise _StopWaiting

    def _watch(self) -> None:
        has_warned = False
        while self._is_joining or self._children:
            time.sleep(_POLL_SECONDS)
            holders = threads() if self._is_joining else self._awaited_children()
            self._follow(holders)
            if not holders:
                continue
            if self._is_time_to_end():
                self._end(holders)
            elif not has_warned and time.monotonic() > self._returned_at + NOTICE_SECONDS:
                has_warned = True
                self._warn(holders)

    def _awaited_children(self) -> list[Holder]:
        main = sys._current_frames().get(threading.main_thread().ident or 0)
        stack = traceback.walk_stack(main) if main else ()
        if not any(frame.f_code.co_name == "_exit_function" for frame, _ in stack):
            return []
        living = {process.pid for process in descendants_of(os.getpid())}
        children = ((pid, name) for pid, name in self._children.items() if pid in living)
        return [Holder(name, pid=pid) for pid, name in children]

    def _follow(self, holders: list[Holder]) -> None:
        """Native threads are left out, because the TPU's runtime has some that never rest."""
        own = (f"/proc/self/task/{thread.native_id}" for thread in threading.enumerate())
        self._activity.read([*own, *(f"/proc/{one.pid}" for one in descendants_of(os.getpid()))])
        now, (launches, is_pending) = time.monotonic(), _position()
        if not holders or is_pending or launches != self._launches or any(one.is_in_jax for one in holders):
            self._activity.note_work()
            self._launches, self._in_jax_at = launches, now
        if not all(holder.is_parked for holder in holders):
            self._parked_since = now
        if self._is_the_program and self._is_joining:
            own_exit.note_stage(events.RUNNING)

    @property
    def _is_the_program(self) -> bool:
        """A thread launches computations, so the main thread's end was not the end of the work."""
        return self._launches != self._launches_at_return

    @property
    def _has_nothing_to_do(self) -> bool:
        parked = min(time.monotonic() - self._parked_since, self._activity.idle_seconds)
        return parked >= PARKED_SECONDS and not self._is_the_program

    def _is_time_to_end(self) -> bool:
        is_idle = self._activity.idle_seconds >= IDLE_SECONDS
        return self._has_nothing_to_do or is_idle or time.monotonic() > self._in_jax_at + LONGEST_SECONDS

    def _warn(self, holders: list[Holder]) -> None:
        if not self._is_the_program:
            events.warn(
                events.NOT_EXITING,
                f"has returned from its main thread, and is kept alive by {describe(holders)}. It stops "
                f"waiting after {PARKED_SECONDS} s for a thread that is blocked on a queue or an event, "
                f"after {IDLE_SECONDS} s for one that does no work, and after {LONGEST_SECONDS} s at most",
                replaces=True,
            )

    def _end(self, holders: list[Holder]) -> None:
        seconds = round(time.monotonic() - self._returned_at)
        ended = f"ended {describe(holders)} {seconds} s after its main thread had returned"
        if self._has_nothing_to_do:
            events.warn(
                events.NOT_EXITING,
                f"{ended}, as nothing was left to wake it. Start such a thread with daemon=True",
                replaces=True,
            )
        else:
            own_exit.note_unfinished(
                f"{ended}. Whatever that was still saving is incomplete. Call join() on what must finish, "
                "and start what never ends with daemon=True"
            )
        for pid in filter(None, (holder.pid for holder in holders)):
            del self._children[pid]
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        if self._is_joining:
            signal.pthread_kill(threading.main_thread().ident or 0, _STOP_WAITING)


def _holder(thread: threading.Thread, innermost: FrameType) -> Holder:
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_stack(innermost)]
    waits = innermost.f_code is threading.Condition.wait.__code__
    # A timer wakes by itself, and native code can complete a future.
    will_wake = isinstance(thread, threading.Timer) or any("/futures/_base.py" in file for file in files)
    return Holder(
        thread.name,
        thread.ident or 0,
        is_parked=waits and not will_wake,
        is_in_jax=any(folder in file for file in files for folder in _WAITS_FOR_PEERS),
    )


def _position() -> tuple[int, bool]:
    """How many computations it has launched, and whether it waits for the latest."""
    position = current.active.position() if current.active else None
    return (position.launches, position.is_pending) if position else (0, False)
