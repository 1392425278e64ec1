"""Installs a file of requirements with pip, and finds out what that depends on."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

from tpusystem_agent.local_cache.environments import Environment
from tpusystem_agent.supervisor.starting.dependencies import build_reads
from tpusystem_agent.supervisor.starting.dependencies.build_commands import BuildCommands, our_program
from tpusystem_agent.supervisor.starting.dependencies.inputs import Inputs

_HOOK = "_tpusystem_build_hook"


@dataclass(frozen=True)
class Requirements:
    name: str
    files: Path
    commands: BuildCommands

    async def parse(self, given: dict[str, str], answer: Path) -> Inputs | None:
        """None if pip could not say."""
        command = our_program(f"{__package__}.pip_parser", f"./{self.name}", str(answer))
        if await self.commands.answer_of(command, self.files, given) is None:
            return None
        found = json.loads(answer.read_bytes())
        answer.unlink()
        inputs = Inputs(
            variables=tuple(sorted(set(found["variables"]))),
            remote=found["remote"],
            editable=tuple(sorted(found["editable"])),
        )
        paths = [build_reads.as_we_name_it(self.files, path) for path in found["paths"]]
        paths += [
            self.files / folder / name for folder in inputs.editable for name in build_reads.PROJECT_SETTINGS
        ]
        return inputs.with_paths(paths, self.files)

    async def install(self, environment: Environment, given: dict[str, str], parsed: Inputs) -> Inputs:
        """Returns what was parsed, and whatever else the packages' own builds have read."""
        module, loader = environment.packages / f"{_HOOK}.py", environment.packages / f"{_HOOK}.pth"
        log = environment.path / "reads"
        module.write_bytes(build_reads.hook_source(self.files, log))
        loader.write_text(f"import {_HOOK}\n")
        command = ["pip", "install", "--no-input", "--requirement", f"./{self.name}"]
        await self.commands.run(f"install {self.name}", command, self.files, given)
        reads = build_reads.take(self.files, log)
        for path in (loader, module):
            path.unlink()
        editable = [self.files / folder for folder in parsed.editable]
        listed = (path for path in reads.listed if not any(map(path.is_relative_to, editable)))
        inputs = parsed.with_paths([*reads.opened, *listed], self.files)
        return replace(
            inputs,
            patterns=tuple(sorted(reads.patterns)) if editable else (),
            reads_every_variable=parsed.reads_every_variable or reads.has_built,
        )
