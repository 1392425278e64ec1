"""Looks at an epoch's processes once a second, and polls its attempt's probes."""

import asyncio

from tpusystem.model.reports import Evidence, Fault, Reason
from tpusystem_agent.failures.diagnosis import Ending
from tpusystem_agent.ipc.process_table import Process
from tpusystem_agent.supervisor.monitoring.curves_probe import CurvesProbe
from tpusystem_agent.supervisor.monitoring.findings.disk_probe import DiskProbe
from tpusystem_agent.supervisor.monitoring.findings.libtpu_probe import LibtpuProbe
from tpusystem_agent.supervisor.monitoring.findings.memory_probe import MemoryProbe
from tpusystem_agent.supervisor.monitoring.findings.program_probe import ProgramProbe
from tpusystem_agent.supervisor.monitoring.probe import Probe, WatchedAttempt, WatchedEpoch
from tpusystem_agent.supervisor.monitoring.probes import PROBES
from tpusystem_agent.supervisor.monitoring.record_probe import RecordProbe
from tpusystem_agent.supervisor.monitoring.record_reader import RecordReader
from tpusystem_agent.supervisor.monitoring.training_probe import TrainingProbe
from tpusystem_agent.supervisor.processes import stacks

_POLL_SECONDS = 1
_POLLS_UNTIL_FROZEN = 3
_AFTER_THE_RECORD: tuple[type[Probe], ...] = (
    TrainingProbe,
    CurvesProbe,
    ProgramProbe,
    MemoryProbe,
    DiskProbe,
    LibtpuProbe,
)


class Monitor:
    def __init__(self, epoch: WatchedEpoch) -> None:
        self._epoch = epoch
        self._probes: list[Probe] = []
        self._record_probe: RecordProbe | None = None

    @property
    def recorded_pid(self) -> int:
        """The process that has the flight recorder, or 0."""
        return self._record_probe.reader.pid if self._record_probe else 0

    def watch(self, attempt: WatchedAttempt) -> None:
        program, kinds = attempt.program, PROBES
        reader = RecordReader(self._epoch.paths.epoch_dir, program.hang_seconds, is_paced=not program.serve)
        if program.serve and attempt.is_first_process and not program.set_up_only:
            # Most pods never serve, so it is imported at its first use.
            from tpusystem_agent.supervisor.monitoring.serving.server_probe import ServerProbe

            kinds = (ServerProbe, *kinds)
        self._record_probe = RecordProbe(self._epoch, attempt, reader)
        # The record is read after the probes that may reset its hang timer, and before those that need it.
        before = (kind(self._epoch, attempt, reader) for kind in kinds)
        after = (kind(self._epoch, attempt, reader) for kind in _AFTER_THE_RECORD)
        self._probes = [*before, self._record_probe, *after]

    async def poll_periodically(self) -> None:
        """It also stops an epoch whose runtime or program is frozen."""
        frozen_polls = 0
        while frozen_polls < _POLLS_UNTIL_FROZEN:
            await asyncio.sleep(_POLL_SECONDS)
            living = self._epoch.children.living()
            for probe in self._probes:
                await probe.poll(living)
            frozen = [process for process in living if process.frozen and process.is_python]
            frozen_polls = frozen_polls + 1 if frozen else 0
        reporter, lifecycle = self._epoch.reporter, self._epoch.lifecycle
        reporter.update(stack=await self.stacks_of(frozen))
        message = f"stopped responding: its {'program' if lifecycle.has_started else 'runtime'} was frozen"
        reporter.fail_with_output(Fault(Reason.WORKER_UNRESPONSIVE, Evidence.SILENT, message))
        lifecycle.stop(0)

    async def survey(self) -> None:
        if self._record_probe:
            await self._record_probe.poll(self._epoch.children.living(), is_asked=True)
        for probe in self._probes:
            probe.survey()

    async def stacks_of(self, processes: list[Process]) -> str:
        threads = self._record_probe.reader.threads if self._record_probe else {}
        return await stacks.capture(processes, self._epoch.paths.epoch_dir, threads)

    def report_last_record(self, living: list[Process]) -> Ending | None:
        """Returns how the recorded process left Python, if it has."""
        return self._record_probe.report_last(living) if self._record_probe else None

    def report_notices(self) -> None:
        if self._record_probe:
            self._record_probe.report_notices()

    def finish(self) -> None:
        for probe in self._probes:
            probe.finish()
