"""Runs the commands of a build, with their output in the run's log."""

import asyncio
import os
import re
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tpusystem.model import marks
from tpusystem_agent.supervisor.processes.children import Children
from tpusystem_agent.supervisor.stdio.output import OUR_PREFIX, OutputCopier

_ERROR = re.compile(r"^(?:ERROR|error):.*", re.MULTILINE)
_QUOTED = 400


class SetupFailed(Exception):
    def __init__(self, message: str, exit_code: int) -> None:
        super().__init__(message)
        self.exit_code = exit_code


@dataclass(frozen=True)
class BuildCommands:
    """All output goes to standard error. Standard output is the program's own."""

    children: Children
    output: OutputCopier

    async def run(self, purpose: str, command: Sequence[str], directory: Path, given: dict[str, str]) -> None:
        pipe = self.output.pipe(marks.LineKind.ERR)
        try:
            pid = self.children.spawn(command, cwd=directory, env=given, stdout=pipe, stderr=pipe)
        finally:
            os.close(pipe)
        if status := await self._exit_of(pid):
            tail, code = self.output.tail().strip(), status if status > 0 else 128 - status
            last = (_ERROR.findall(tail) or tail.splitlines() or [""])[-1]
            words = "" if last.startswith(OUR_PREFIX) else last[:_QUOTED].rstrip(".")
            message = f"could not {purpose}: {Path(command[0]).name} exited with code {code}"
            raise SetupFailed(f"{message}: {words}" if words else message, code)

    async def succeeds_quietly(self, command: Sequence[str], directory: Path, given: dict[str, str]) -> bool:
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        return not await self._exit_of(self.children.spawn(command, cwd=directory, env=given, **quiet))

    async def _exit_of(self, pid: int) -> int:
        try:
            return await self.children.exit_of(pid)
        except asyncio.CancelledError:
            with suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)
            raise
