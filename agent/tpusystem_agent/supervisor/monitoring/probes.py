"""The small probes. To add one, write a class here and list it in `PROBES`."""

import time
from collections.abc import Mapping
from types import MappingProxyType

from tpusystem.model import reported
from tpusystem_agent.ipc.process_table import Process
from tpusystem_agent.supervisor.monitoring.probe import Probe


class DebuggerProbe(Probe):
    """A program may be quiet while it waits for a person, or for its peers to be prepared."""

    async def poll(self, living: list[Process]) -> None:
        place = self.epoch.events.paused_at([process.pid for process in living])
        is_preparing = self.attempt.program.starts_together and not self.epoch.lifecycle.has_started
        console = self.attempt.console
        if place or self.reporter.attempt.paused_at or is_preparing or (console and console.is_in_use):
            self.reset_hang_timer()
        self.reporter.update_attempt(paused_at=place)


class ExitProbe(Probe):
    """Reports a program whose main thread has returned, and whose process has not exited."""

    async def poll(self, living: list[Process]) -> None:
        if self.epoch.lifecycle.has_started:
            self.epoch.exits.read(living)
            if self.epoch.exits.waits_for_threads:
                self.reset_hang_timer()
            self.reporter.update_attempt(returned=self.epoch.exits.has_returned)


class SessionProbe(Probe):
    """Ends a session whose own process is too stuck to do so."""

    async def poll(self, living: list[Process]) -> None:
        session, lifecycle = self.attempt.session, self.epoch.lifecycle
        if session and (cause := session.overdue_end(self.epoch.events.session_end(), lifecycle.has_started)):
            self.reporter.update_attempt(session_end=cause)
            lifecycle.stop(0)


class NumbersProbe(Probe):
    """Reports what the program has given to `tpusystem.report`."""

    _numbers: Mapping[str, str] = MappingProxyType({})

    async def poll(self, living: list[Process]) -> None:
        self.finish()

    def finish(self) -> None:
        numbers = {**self._numbers, **reported.read(self.epoch.paths.reported_numbers)}
        if numbers != self._numbers:
            self._numbers = reported.valid(numbers)
            self.reporter.update(numbers=self._numbers)


class ImportTimeProbe(Probe):
    """Reports how long a program that is not Primed spends on importing packages.

    Each new figure is a write of the run's status. So only one worker reports it, once it stops growing.
    """

    _last_seen = 0

    async def poll(self, living: list[Process]) -> None:
        before, self._last_seen = self._last_seen, self._seconds()
        if self._last_seen == before:
            self._report(before)

    def finish(self) -> None:
        self._report(self._seconds())

    def _seconds(self) -> int:
        is_wanted = self.attempt.is_first_process and not self.attempt.program.primed
        return self.epoch.events.import_seconds() if is_wanted else 0

    def _report(self, seconds: int) -> None:
        self.reporter.update_attempt(import_seconds=max(seconds, self.reporter.attempt.import_seconds))


class StallProbe(Probe):
    """Reports a program that has printed nothing for longer than its run allows."""

    async def poll(self, living: list[Process]) -> None:
        if limit := self.attempt.program.stall_seconds:
            self.reporter.update_attempt(quiet=time.monotonic() - self.epoch.output.last_written > limit)


PROBES: tuple[type[Probe], ...] = (
    DebuggerProbe,
    ExitProbe,
    SessionProbe,
    NumbersProbe,
    ImportTimeProbe,
    StallProbe,
)
"""They are polled in this order, so those that reset the timers come first."""
