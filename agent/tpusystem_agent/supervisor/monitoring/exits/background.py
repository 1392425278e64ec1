"""A command that exits 0 may have left its real work running, as `nohup python train.py &` does."""

import time
from collections.abc import Callable

from tpusystem.model.errors import listed
from tpusystem.model.records import Outcome, Record
from tpusystem.model.reports import Evidence, Fault, NoticeReason, Reason
from tpusystem_agent.failures.activity import Activity
from tpusystem_agent.ipc.events import RUNNING
from tpusystem_agent.ipc.process_table import Process
from tpusystem_agent.supervisor.monitoring.exits.follower import ExitFollower
from tpusystem_agent.supervisor.monitoring.program_events import ProgramEvents
from tpusystem_agent.supervisor.processes.children import Children

JAX_IDLE_SECONDS = 300
PYTHON_IDLE_SECONDS = 10
OTHER_IDLE_SECONDS = 2
WITHOUT_JAX_SECONDS = 600

_POLL_SECONDS = 0.5
_NOTICE_SECONDS = 5
_RECENT_SECONDS = 5
_ADVICE = "End the script with `wait`, or stop what it has started"


class Background:
    def __init__(
        self, living: list[Process], children: Children, exits: ExitFollower, events: ProgramEvents
    ) -> None:
        self._children = children
        self._exits = exits
        self._events = events
        exits.read(living)
        # Processes that ran beside a trainer that has ended, such as TensorBoard, are not waited for.
        ended = [note.time for note in exits.counted if note.joined and not exits.still_running]
        self._companions = {one.pid for one in living if ended and one.started_at <= max(ended)}
        self.processes = self._without_companions(living)

    async def wait(self, record: Callable[[], Record]) -> Fault | None:
        """Waits until the processes end or go idle. Returns a fault if they may not have finished."""
        activity, since = Activity(), time.monotonic()
        seen_jax_at = since
        while self.processes and not self._exits.failure():
            now, trainers = time.monotonic(), self._exits.still_running
            activity.read(f"/proc/{process.pid}" for process in self.processes)
            if trainers:
                seen_jax_at = now
                if _is_busy_with_jax(record()) or any(note.stage != RUNNING for note in trainers):
                    activity.note_work()
            if activity.idle_seconds >= (patience := self._patience()):
                return self._give_up(f"did no work for {patience} s", is_fault=bool(trainers))
            if now > seen_jax_at + WITHOUT_JAX_SECONDS:
                why = f"had not used JAX after {WITHOUT_JAX_SECONDS} s"
                return self._give_up(why, is_fault=not self._exits.counted)
            if now > since + _NOTICE_SECONDS:
                message = f"waits for {self._names()}, which its command left in the background. {_ADVICE}"
                self._events.add_notice(NoticeReason.LEFT_IN_BACKGROUND, message)
            await self._children.next_exit(_POLL_SECONDS)
            living = self._children.living()
            self._exits.read(living)
            self.processes = self._without_companions(living)
        return None

    def _patience(self) -> int:
        if self._exits.still_running:
            return JAX_IDLE_SECONDS
        return PYTHON_IDLE_SECONDS if any(one.is_python for one in self.processes) else OTHER_IDLE_SECONDS

    def _give_up(self, why: str, is_fault: bool) -> Fault | None:
        message = (
            f"ended {self._names()}, which its command left in the background, and which {why}. {_ADVICE}"
        )
        if is_fault:
            return Fault(Reason.PROGRAM_FAILED, Evidence.OWN, message, exit_code=1)
        if not self._exits.counted:
            self._events.add_notice(NoticeReason.LEFT_IN_BACKGROUND, message, replaces=True)
        return None

    def _names(self) -> str:
        names = [note.program for note in self._exits.still_running] or [one.name for one in self.processes]
        return listed(dict.fromkeys(names), limit=3)

    def _without_companions(self, living: list[Process]) -> list[Process]:
        companions = set(self._companions)
        for process in living:
            if process.parent in companions:
                companions.add(process.pid)
        return [process for process in living if process.pid not in companions]


def _is_busy_with_jax(record: Record) -> bool:
    """A host that waits for its chips or its peers uses next to no CPU."""
    is_waiting = record.last_launch is Outcome.PENDING or record.wait is not None
    return is_waiting or record.quiet_seconds < _RECENT_SECONDS
