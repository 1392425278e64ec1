"""Reports the culprits that libtpu names in its log while the program lives on."""

import asyncio
import os
import time

from tpusystem.model.reports import NoticeReason
from tpusystem_agent.failures.libtpu import accusations
from tpusystem_agent.failures.libtpu.logs import LibtpuLogs
from tpusystem_agent.ipc.process_table import Process
from tpusystem_agent.supervisor.monitoring.probe import Probe, WatchedAttempt, WatchedEpoch
from tpusystem_agent.supervisor.monitoring.record_reader import RecordReader

_SECONDS = 30
_SECONDS_WHILE_QUIET = 3


class LibtpuProbe(Probe):
    def __init__(self, epoch: WatchedEpoch, attempt: WatchedAttempt, reader: RecordReader) -> None:
        super().__init__(epoch, attempt, reader)
        self._logs = LibtpuLogs(os.environ | attempt.program.env)
        self._read_at = time.monotonic()
        self._accused_at: dict[str, int] = {}
        """For each digest, the launches that had been made when it was first seen."""

    async def poll(self, living: list[Process]) -> None:
        is_quiet = self.reporter.record.quiet_seconds >= _SECONDS_WHILE_QUIET
        is_accusing = self.reporter.observations.accusation is not None
        if time.monotonic() >= self._read_at + (
            _SECONDS_WHILE_QUIET if is_quiet or is_accusing else _SECONDS
        ):
            self._read_at = time.monotonic()
            self._report(await asyncio.to_thread(self._read))

    def finish(self) -> None:
        self._report(self._read())

    def _read(self) -> list[str]:
        texts = self._logs.new_texts()
        return [text.decode(errors="replace") for text in texts if b"culprit" in text or b"_SDC_" in text]

    def _report(self, texts: list[str]) -> None:
        launches = self.reporter.record.launches
        digest = next(filter(None, map(accusations.hang_digest, texts)), None)
        # A hang that the program has come back from says nothing of the next.
        is_current = digest and self._accused_at.setdefault(digest.words, launches) == launches
        self.reporter.update_observations(accusation=digest if is_current else None)
        if words := next(filter(None, map(accusations.corruption, texts)), None):
            message = (
                f'got two results for one operation, so its numbers may be wrong. libtpu said: "{words}". '
                "If that is one chip and many operations, have the node replaced; if many chips and one "
                "operation, it is the compiler"
            )
            self.epoch.events.add_notice(NoticeReason.SILENT_CORRUPTION, message)
            self.reporter.update_notices(*self.epoch.events.notices(), *self.epoch.exits.notices())
