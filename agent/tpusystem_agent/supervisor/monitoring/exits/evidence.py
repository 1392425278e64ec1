"""What a process's end leaves outside the process: the kernel's count of kills, and libtpu's log."""

import asyncio
import signal
from collections.abc import Mapping
from dataclasses import replace

from tpusystem.model.reports import MESSAGE_LIMIT, Evidence, Fault, Reason
from tpusystem_agent.failures import diagnosis
from tpusystem_agent.failures.exit_note import Note
from tpusystem_agent.failures.libtpu.faults import explain
from tpusystem_agent.failures.libtpu.logs import LibtpuLogs
from tpusystem_agent.supervisor.processes.children import memory_kills

_KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)
_CRASHED = (-signal.SIGABRT, 128 + signal.SIGABRT, -signal.SIGSEGV, 128 + signal.SIGSEGV)


class ExitEvidence:
    """Counts only what happens after it is made."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self._memory_kills = memory_kills()
        self.libtpu_logs = LibtpuLogs(variables)

    async def fault_of(
        self, status: int, output: str, is_program: bool, ending: diagnosis.Ending | None, is_recorded: bool
    ) -> Fault:
        out_of_memory = memory_kills() > self._memory_kills and status in _KILLED
        fault = diagnosis.of_exit(status, output, is_program, out_of_memory, ending)
        in_native_code = not ending and (is_recorded or not is_program or status in _CRASHED)
        return explain(fault, await asyncio.to_thread(self.libtpu_logs.news), in_native_code)

    async def fault_behind(self, note: Note, output: str, ending: diagnosis.Ending | None) -> Fault:
        """Describes a failure that the command's own exit code does not show."""
        if note.unfinished and not note.status:
            return Fault(Reason.NEVER_EXITED, Evidence.OWN, note.unfinished[:MESSAGE_LIMIT], output, 1)
        # The recorder also hears of an exception that was still on its way through a `finally`.
        if status := note.status or (ending.status if ending else 0):
            if not ending or ending.status != status:
                ending = diagnosis.Ending(status, "", "", wait_failed=False, last_launch_is_known=False)
            fault = await self.fault_of(
                status, output, True, replace(ending, error=note.error or ending.error), True
            )
        else:
            fault = diagnosis.of_disappearance(output, memory_kills() > self._memory_kills)
            fault = explain(fault, await asyncio.to_thread(self.libtpu_logs.news), ended_in_native_code=True)
        if fault.reason is Reason.PROGRAM_FAILED:
            hidden = f"That was {note.program}, whose failure the command did not pass on"
            fault = replace(fault, message=f"{fault.message.rstrip('.')}. {hidden}")
        return replace(fault, exit_code=fault.exit_code or 1)

    def explained(self, fault: Fault) -> Fault:
        """Adds what libtpu has logged to a fault that the runtime has reported itself."""
        return explain(fault, self.libtpu_logs.news(), ended_in_native_code=False)
