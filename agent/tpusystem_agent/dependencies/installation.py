"""Installs a run's requirements and runs its set-up command, unless this pod has done so already."""

import asyncio
import os
import re
import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tpusystem.model import marks
from tpusystem.model.orders import Program
from tpusystem_agent import variables
from tpusystem_agent.dependencies.environments import Environment
from tpusystem_agent.dependencies.fingerprint import fingerprint
from tpusystem_agent.output import Output
from tpusystem_agent.processes import Children
from tpusystem_agent.workspace import Workspace

_ERROR = re.compile(r"^(?:ERROR|error):.*", re.MULTILINE)
_QUOTED = 400


class SetupFailed(Exception):
    def __init__(self, message: str, exit_code: int) -> None:
        super().__init__(message)
        self.exit_code = exit_code


@dataclass(frozen=True)
class Installation:
    workspace: Workspace
    children: Children
    output: Output
    waiting_for: Callable[[str], None]

    async def ensure(self, program: Program, directory: Path, own: dict[str, str]) -> Environment:
        """Raises `SetupFailed`, and `LookupError` for a file that is not there."""
        workspace = self.workspace
        if program.requirements and not (workspace.files / program.requirements).is_file():
            raise LookupError(f"its requirements, {program.requirements}, are not among its files")
        name = await workspace.in_thread(fingerprint, program, workspace.files, directory)
        environment = Environment(workspace.environments / name)
        if not environment.is_complete:
            await self._build(environment, program, directory, variables.beside_a_run() | own)
        environment.mark_as_used()
        return environment

    async def _build(
        self, environment: Environment, program: Program, directory: Path, given: dict[str, str]
    ) -> None:
        self.waiting_for("its requirements to be installed" if program.requirements else "its setup command")
        await self.workspace.in_thread(environment.make_room)
        await self._run("make a virtual environment", environment.creation(), directory, given)
        environment.link_to_the_image()
        given = given | environment.variables(given.get("PATH", os.defpath))
        given |= {"PYTHONUSERBASE": str(environment.path), "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
        if program.requirements:
            command = ["pip", "install", "--no-input", "--requirement", f"./{program.requirements}"]
            await self._run(f"install {program.requirements}", command, self.workspace.files, given)
        if program.setup:
            self.waiting_for("its setup command")
            await self._run("run its setup command", program.setup, directory, given)

    async def _run(
        self, purpose: str, command: Sequence[str], directory: Path, given: dict[str, str]
    ) -> None:
        # Standard output is the program's own.
        pipe = self.output.pipe(marks.Kind.ERR)
        try:
            pid = self.children.spawn(command, cwd=directory, env=given, stdout=pipe, stderr=pipe)
        finally:
            os.close(pipe)
        try:
            status = await self.children.exit_of(pid)
        except asyncio.CancelledError:
            with suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)
            raise
        if status:
            tail, code = self.output.tail(), status if status > 0 else 128 - status
            words = (_ERROR.findall(tail) or tail.strip().splitlines() or [""])[-1][:_QUOTED].rstrip(".")
            message = f"could not {purpose}: {Path(command[0]).name} exited with code {code}"
            raise SetupFailed(f"{message}: {words}" if words else message, code)
