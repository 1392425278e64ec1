"""A Fresh run's command, in a new process."""

import os
from collections.abc import Sequence

from tpusystem.model import marks
from tpusystem.model.reports import Fault, Reason
from tpusystem_agent.failures import chips, scripts
from tpusystem_agent.supervisor.epoch.attempt import PreparedProgram
from tpusystem_agent.supervisor.epoch.main_process.base import MainProcess
from tpusystem_agent.supervisor.starting import variables


class FreshProcess(MainProcess):
    _prepared: PreparedProgram | None = None

    async def start_program(self, prepared: PreparedProgram) -> None:
        environment = await self._wait_for_the_chips(prepared)
        scripts.check(prepared.program.command, prepared.directory, environment)
        self._spawn(prepared.program.command, prepared, environment)
        self._prepared = prepared

    def with_hint(self, fault: Fault) -> Fault:
        if self._prepared and fault.reason is Reason.PROGRAM_FAILED:
            return scripts.with_hint(fault, self._prepared.program.command, self._prepared.directory)
        return fault

    async def _wait_for_the_chips(self, prepared: PreparedProgram) -> dict[str, str]:
        """Returns the program's whole environment."""
        self._reporter.set_waiting_for("its chips to be free")
        await chips.wait_until_free()
        return variables.for_epoch(self._launch, self._pod.paths) | prepared.variables

    def _spawn(self, command: Sequence[str], prepared: PreparedProgram, environment: dict[str, str]) -> None:
        stdout, stderr = self._output.pipe(marks.LineKind.OUT), self._output.pipe(marks.LineKind.ERR)
        options = {"cwd": prepared.directory, "env": environment, "stdout": stdout, "stderr": stderr}
        options |= prepared.console.process_options() if prepared.console else {}
        try:
            pid = self._pod.children.spawn(command, **options)
        finally:
            os.close(stdout)
            os.close(stderr)
        self._on_spawn(pid, self._pod.children.exit_of(pid))
