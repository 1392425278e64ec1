"""Gives a run its environment: one that this pod has built from the very same inputs, or else a new one."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tpusystem.model.orders import Program
from tpusystem_agent.supervisor.disk.disk_thread import DiskThread
from tpusystem_agent.supervisor.disk.paths import Paths
from tpusystem_agent.supervisor.processes.children import Children
from tpusystem_agent.supervisor.starting.dependencies import (
    builds,
)
from tpusystem_agent.supervisor.starting.dependencies.build_commands import BuildCommands
from tpusystem_agent.supervisor.starting.dependencies.building import Builder
from tpusystem_agent.supervisor.starting.dependencies.downloads import SharedDownloads
from tpusystem_agent.supervisor.starting.dependencies.request import EnvironmentRequest
from tpusystem_agent.supervisor.starting.dependencies.reuse import NotReused, Reuse
from tpusystem_agent.supervisor.stdio.output import OutputCopier


@dataclass(frozen=True)
class Installed:
    variables: dict[str, str]
    packages: Path


@dataclass(frozen=True)
class Installation:
    paths: Paths
    disk: DiskThread
    children: Children
    output: OutputCopier
    waiting_for: Callable[[str], None]
    downloads: SharedDownloads | None

    async def prepare(self, program: Program, directory: Path, secrets: dict[str, str]) -> Installed | None:
        """Call it for every run, once its files are laid out. Returns None if it needs no environment.

        Raises `SetupFailed`, and `LookupError` for a file that is not there.
        """
        if self.paths.environments.exists():
            await self.disk.run(builds.clear_away, self.paths.environments, program.owner, secrets)
        if not (program.requirements or program.setup):
            return None
        if program.requirements and not (self.paths.files / program.requirements).is_file():
            raise LookupError(f"its requirements, {program.requirements}, are not among its files")
        request = EnvironmentRequest(
            program, directory, secrets, self.paths, self.disk, BuildCommands(self.children, self.output)
        )
        self.waiting_for("its requirements to be installed" if program.requirements else "its setup command")
        downloads = self.downloads if request.may_share_downloads else None
        environment = await Reuse(request).find()
        if isinstance(environment, NotReused):
            environment = await Builder(request, environment).build(self.waiting_for, downloads)
        elif downloads:
            await downloads.release_the_others()
        environment.mark_as_used()
        return Installed(request.variables_in(environment), environment.packages)
