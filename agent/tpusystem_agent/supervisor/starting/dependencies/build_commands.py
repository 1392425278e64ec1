"""Runs the commands of a build, with their output in the run's log."""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tpusystem.model import marks
from tpusystem_agent.supervisor.disk.paths import LIBRARY
from tpusystem_agent.supervisor.processes.children import Children
from tpusystem_agent.supervisor.starting.dependencies.causes import cause_in
from tpusystem_agent.supervisor.stdio.output import OUR_PREFIX, OutputCopier


def our_program(module: str, *arguments: str) -> list[str]:
    """The agent's folder replaces the run's on the path, so that no file of the run's can shadow a module."""
    code = f"import sys; sys.path[0] = {str(LIBRARY)!r}; from {module} import main; main(*sys.argv[1:])"
    return [sys.executable, "-c", code, *arguments]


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
            lines, code = self.output.tail().strip().splitlines(), status if status > 0 else 128 - status
            words = cause_in("\n".join(line for line in lines if not line.startswith(OUR_PREFIX)))
            message = f"could not {purpose}: {Path(command[0]).name} exited with code {code}"
            raise SetupFailed(f"{message}: {words}" if words else message, code)

    async def answer_of(self, command: Sequence[str], directory: Path, given: dict[str, str]) -> str | None:
        """Its standard output, or None if it fails. Nothing goes into the log."""
        with os.fdopen(os.memfd_create("answer"), "w+b") as answer:
            streams = {"stdout": answer.fileno(), "stderr": subprocess.DEVNULL}
            if await self._exit_of(self.children.spawn(command, cwd=directory, env=given, **streams)):
                return None
            answer.seek(0)
            return os.fsdecode(answer.read())

    async def _exit_of(self, pid: int) -> int:
        try:
            return await self.children.exit_of(pid)
        except asyncio.CancelledError:
            with suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)
            raise
