"""Reports a program's record and its notices. It adds what the flight recorder cannot see for itself."""

import time
from dataclasses import replace

from tpusystem.model.records import ProcessState, Record
from tpusystem.model.reports import Evidence, Fault, NoticeReason, Reason
from tpusystem_agent.failures.diagnosis import Ending
from tpusystem_agent.ipc.events import recorder_off_message
from tpusystem_agent.ipc.process_table import Process
from tpusystem_agent.supervisor.monitoring.from_outside import HostWork, uses_jax_without_hooks
from tpusystem_agent.supervisor.monitoring.probe import Probe, WatchedAttempt, WatchedEpoch
from tpusystem_agent.supervisor.monitoring.record_reader import RecordReader, with_stack
from tpusystem_agent.supervisor.processes import stacks

# The operator waits for all answers to a survey, so the earliest must keep its details until then.
_DETAILED_SECONDS = 15
_STACK_SECONDS = 10
_QUIET_SECONDS = 3
_SEARCH_SECONDS = 5
_NO_HOOKS = (
    "its Python started without tpusystem's hooks. Add to PYTHONPATH and do not replace it, as in "
    "PYTHONPATH=src:$PYTHONPATH, and leave out -I, -E and -S"
)


class RecordProbe(Probe):
    def __init__(self, epoch: WatchedEpoch, attempt: WatchedAttempt, reader: RecordReader) -> None:
        super().__init__(epoch, attempt, reader)
        self._detailed_until = 0.0
        self._dump, self._dumped_at = "", 0.0
        self._host_work = HostWork()
        self._searched_at = time.monotonic()
        self._lacks_hooks = False

    async def poll(self, living: list[Process], is_asked: bool = False) -> None:
        record = await self._read(living, is_asked)
        # A survey can come during a stop, and must not replace the last record.
        if not self.epoch.lifecycle.is_ending:
            self._report(record)
            self.report_notices()
            self.attempt.on_record(record)

    def report_last(self, living: list[Process]) -> Ending | None:
        """Asks no process for its stack, so that it holds up no stop."""
        record = self.reader.read({process.pid for process in living}, detailed=True)
        is_current = self._dumped_at > time.monotonic() - record.quiet_seconds
        self._report(with_stack(record, self._dump) if is_current and not record.stack else record)
        return self.reader.ending()

    def report_notices(self) -> None:
        self.reporter.update_notices(*self.epoch.events.notices(), *self.epoch.exits.notices())

    def _report(self, record: Record) -> None:
        self.reporter.update_record(record)
        # A pool of workers keeps replacing a child that fails so, and the program itself may never end.
        if message := self.epoch.events.joined_twice():
            self.reporter.fail_with_output(Fault(Reason.JOINED_TWICE, Evidence.OWN, message, exit_code=1))

    async def _read(self, living: list[Process], is_asked: bool) -> Record:
        now = time.monotonic()
        if is_asked:
            self._detailed_until = now + _DETAILED_SECONDS
        detailed = now < self._detailed_until
        record = self._seen_from_outside(self.reader.read({one.pid for one in living}, detailed), living)
        if not (detailed or record.suspicious or record.overdue):
            return record
        awake = [process for process in living if not process.frozen]
        if record.holds_gil:
            # The recorder's thread cannot run, so it has not saved the stacks.
            if is_asked or self._dumped_at < now - min(record.quiet_seconds, _STACK_SECONDS):
                await self._dump_stacks([process for process in awake if process.pid == self.reader.pid])
        elif record.state is not ProcessState.ABSENT:
            return record
        elif is_asked or (record.overdue and not self._dumped_at):
            await self._dump_stacks(awake)
        return with_stack(record, self._dump)

    def _seen_from_outside(self, record: Record, living: list[Process]) -> Record:
        if record.state is ProcessState.ALIVE and record.quiet_seconds > _QUIET_SECONDS:
            return replace(record, is_busy=self._host_work.look(living))
        if record.state is not ProcessState.ABSENT:
            return record
        if not self._lacks_hooks and time.monotonic() > self._searched_at + _SEARCH_SECONDS:
            self._searched_at = time.monotonic()
            self._lacks_hooks = uses_jax_without_hooks(living, self.epoch.events.hooked())
            if self._lacks_hooks:
                self.epoch.events.add_notice(NoticeReason.RECORDER_OFF, recorder_off_message(_NO_HOOKS))
        return replace(record, state=ProcessState.UNRECORDED) if self._lacks_hooks else record

    async def _dump_stacks(self, processes: list[Process]) -> None:
        dumps = await stacks.dumps(processes, self.epoch.paths.epoch_dir, self.reader.threads)
        self._dump, self._dumped_at = next(iter(dumps), ""), time.monotonic()
