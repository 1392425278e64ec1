"""Reports a container whose memory creeps towards its limit."""

import asyncio
import os
import time

from tpusystem.model import wire
from tpusystem.model.findings import FindingReason
from tpusystem_agent.ipc.process_table import Process
from tpusystem_agent.supervisor.monitoring.findings.trend import Trend
from tpusystem_agent.supervisor.monitoring.probe import Probe, WatchedAttempt, WatchedEpoch
from tpusystem_agent.supervisor.monitoring.record_reader import RecordReader
from tpusystem_agent.supervisor.usage import measurement


class MemoryProbe(Probe):
    def __init__(self, epoch: WatchedEpoch, attempt: WatchedAttempt, reader: RecordReader) -> None:
        super().__init__(epoch, attempt, reader)
        is_ignored = FindingReason.MEMORY_GROWING.value in attempt.program.ignored_findings
        self._limit = 0 if is_ignored else int(os.environ.get(wire.MEMORY_BYTES) or 0)
        self._trend = Trend()

    async def poll(self, living: list[Process]) -> None:
        if not self._limit or not self.epoch.lifecycle.has_started:
            return
        if used := await asyncio.to_thread(measurement.memory_against_the_limit):
            self.reporter.update_observations(memory=self._trend.add(time.monotonic(), used, self._limit))
