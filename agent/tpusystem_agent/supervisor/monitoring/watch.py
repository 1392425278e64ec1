"""The agent's view of one attempt's program: its record, its stacks, and what its processes have to say."""

import time
from dataclasses import replace
from pathlib import Path

from tpusystem.model.records import ProcessState, Record
from tpusystem.model.reports import Evidence, Fault, Notice, NoticeReason, Reason
from tpusystem_agent.failures.diagnosis import Ending
from tpusystem_agent.ipc import notices
from tpusystem_agent.ipc.process_table import Process
from tpusystem_agent.supervisor.monitoring.from_outside import HostWork, uses_jax_without_hooks
from tpusystem_agent.supervisor.monitoring.record_reader import RecordReader, with_stack
from tpusystem_agent.supervisor.processes import stacks

# The operator waits for the last answer to a survey, and needs the first to be whole still.
_DETAILED_SECONDS = 15
_STACK_SECONDS = 10
_QUIET_SECONDS = 3
_SEARCH_SECONDS = 5
_NO_HOOKS = (
    "its Python started without tpusystem's hooks. Add to PYTHONPATH and do not replace it, as in "
    "PYTHONPATH=src:$PYTHONPATH, and leave out -I, -E and -S"
)


class Watch:
    def __init__(self, folder: Path, hang_seconds: int | None) -> None:
        self._folder = folder
        self._monitor = RecordReader(folder, hang_seconds)
        self._detailed_until = 0.0
        self._dump, self._dumped_at = "", 0.0
        self._host_work = HostWork()
        self._searched_at = time.monotonic()
        self._lacks_hooks = False

    @property
    def threads(self) -> dict[int, int]:
        """The recorder's thread, by the process that it is in."""
        return dict([self._monitor.thread])

    async def record(self, living: list[Process], asked: bool = False) -> Record:
        now = time.monotonic()
        if asked:
            self._detailed_until = now + _DETAILED_SECONDS
        detailed = now < self._detailed_until
        record = self._seen_from_outside(
            self._monitor.read({process.pid for process in living}, detailed), living
        )
        if not (detailed or record.suspicious or record.overdue):
            return record
        awake = [process for process in living if not process.frozen]
        if record.holds_gil:
            # The recorder's thread cannot run. No other Python thread can, so a signal finds them at rest.
            if asked or self._dumped_at < now - min(record.quiet_seconds, _STACK_SECONDS):
                await self._ask([process for process in awake if process.pid in self.threads])
        elif record.state is not ProcessState.ABSENT:
            return record
        elif asked or (record.overdue and not self._dumped_at):
            await self._ask(awake)
        return with_stack(record, self._dump)

    def last_record(self, living: list[Process]) -> Record:
        """Signals nobody, so that it holds up no stop."""
        record = self._monitor.read({process.pid for process in living}, detailed=True)
        is_current = self._dumped_at > time.monotonic() - record.quiet_seconds
        return with_stack(record, self._dump) if is_current and not record.stack else record

    def reset_hang_timer(self) -> None:
        self._monitor.reset_hang_timer()

    def ending(self) -> Ending | None:
        return self._monitor.ending()

    def notices(self) -> tuple[Notice, ...]:
        messages = ((reason, notices.read(self._folder, reason.value)) for reason in NoticeReason)
        return tuple(Notice(reason, message) for reason, message in messages if message)

    def fault(self) -> Fault | None:
        """A pool starts a child that has failed again and again, so the program itself may never end."""
        message = notices.read(self._folder, notices.JOINED_TWICE)
        return Fault(Reason.JOINED_TWICE, Evidence.OWN, message, exit_code=1) if message else None

    def _seen_from_outside(self, record: Record, living: list[Process]) -> Record:
        if record.state is ProcessState.ALIVE and record.quiet_seconds > _QUIET_SECONDS:
            return replace(record, is_busy=self._host_work.look(living))
        if record.state is not ProcessState.ABSENT:
            return record
        if not self._lacks_hooks and time.monotonic() > self._searched_at + _SEARCH_SECONDS:
            self._searched_at = time.monotonic()
            self._lacks_hooks = uses_jax_without_hooks(living, self._folder)
            if self._lacks_hooks:
                notices.send_recorder_off(_NO_HOOKS, self._folder)
        return replace(record, state=ProcessState.UNRECORDED) if self._lacks_hooks else record

    async def _ask(self, processes: list[Process]) -> None:
        self._dump = next(iter(await stacks.dumps(processes, self._folder, self.threads)), "")
        self._dumped_at = time.monotonic()
