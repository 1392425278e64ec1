"""Installs a file of requirements with pip, and finds out what that depends on."""

import json
import os
import pkgutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from tpusystem_agent.local_cache.environments import Environment
from tpusystem_agent.supervisor.disk.paths import LIBRARY
from tpusystem_agent.supervisor.starting.dependencies.build_commands import BuildCommands
from tpusystem_agent.supervisor.starting.dependencies.build_hook import BUILT
from tpusystem_agent.supervisor.starting.dependencies.inputs import Inputs

# The agent's folder replaces the run's on the path, so that no file of the run's can shadow pip's modules.
_PARSE = (
    f"import sys; sys.path[0] = {str(LIBRARY)!r}; "
    "from tpusystem_agent.supervisor.starting.dependencies.pip_parser import main; main(*sys.argv[1:])"
)
_HOOK = "_tpusystem_build_hook"


@dataclass(frozen=True)
class Requirements:
    name: str
    files: Path
    commands: BuildCommands

    async def parse(self, given: dict[str, str], answer: Path) -> Inputs | None:
        """None if pip could not say."""
        command = [sys.executable, "-c", _PARSE, f"./{self.name}", str(answer)]
        if not await self.commands.succeeds_quietly(command, self.files, given):
            return None
        found = json.loads(answer.read_bytes())
        answer.unlink()
        inputs = Inputs(variables=tuple(sorted(set(found["variables"]))), remote=found["remote"])
        return inputs.with_paths(map(self._as_we_name_it, found["paths"]), self.files)

    async def install(self, environment: Environment, given: dict[str, str], parsed: Inputs) -> Inputs:
        """Returns what was parsed, and whatever else the packages' own builds have read."""
        module, loader = environment.packages / f"{_HOOK}.py", environment.packages / f"{_HOOK}.pth"
        log = environment.path / "reads"
        log.touch()
        module.write_bytes(
            pkgutil.get_data("tpusystem_agent.supervisor.starting.dependencies", "build_hook.py") or b""
        )
        loader.write_text(f"import {_HOOK}; {_HOOK}.install({str(self.files.resolve())!a}, {str(log)!a})\n")
        command = ["pip", "install", "--no-input", "--requirement", f"./{self.name}"]
        await self.commands.run(f"install {self.name}", command, self.files, given)
        reads = set(os.fsdecode(log.read_bytes()).split("\0")[:-1])
        for path in (loader, module, log):
            path.unlink()
        paths = (_source_of(self._as_we_name_it(path)) for path in reads - {BUILT})
        inputs = parsed.with_paths(paths, self.files)
        return replace(inputs, reads_every_variable=parsed.reads_every_variable or BUILT in reads)

    def _as_we_name_it(self, path: str) -> Path:
        """A child knows its folder by the real path, and /var/run is a link in most images."""
        real = self.files.resolve()
        return self.files / Path(path).relative_to(real) if Path(path).is_relative_to(real) else Path(path)


def _source_of(path: Path) -> Path:
    """With bytecode at hand, Python does not open a module's source."""
    is_bytecode = path.parent.name == "__pycache__"
    return path.parent.with_name(f"{path.name.partition('.')[0]}.py") if is_bytecode else path
