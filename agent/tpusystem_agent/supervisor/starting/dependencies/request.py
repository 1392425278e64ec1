"""What a run asks of its environment."""

import hashlib
import os
from pathlib import Path

from tpusystem.model.orders import Program
from tpusystem.model.requirements import Form, form_of
from tpusystem_agent.ipc.devices import beside_a_run
from tpusystem_agent.local_cache.environments import Environment
from tpusystem_agent.supervisor.disk.disk_thread import DiskThread
from tpusystem_agent.supervisor.disk.paths import Paths
from tpusystem_agent.supervisor.starting.dependencies import (
    home,
    inputs,
)
from tpusystem_agent.supervisor.starting.dependencies.build_commands import BuildCommands
from tpusystem_agent.supervisor.starting.dependencies.builds import Build
from tpusystem_agent.supervisor.starting.dependencies.inputs import Inputs, State
from tpusystem_agent.supervisor.starting.dependencies.requirements import Requirements
from tpusystem_agent.supervisor.starting.dependencies.uv.project import UvProject


class EnvironmentRequest:
    def __init__(
        self,
        program: Program,
        directory: Path,
        secrets: dict[str, str],
        paths: Paths,
        disk: DiskThread,
        commands: BuildCommands,
    ) -> None:
        self.program = program
        self.directory = directory
        self.secrets = secrets
        self.paths = paths
        self.files = paths.files
        self.disk = disk
        self.commands = commands
        self.requirements = Requirements(program.requirements or "", paths.files, commands)
        is_for_uv = form_of(program.requirements or "") is not Form.FOR_PIP
        self.project = UvProject(program, paths.files, commands) if is_for_uv else None
        fields = program.requirements, program.setup, program.setup_inputs, str(directory)
        self.recipe = digest_of(*fields, *(self.project.identity if self.project else ()))
        self.has_own_home = bool(program.setup) and "HOME" not in program.env

    @property
    def has_private_downloads(self) -> bool:
        """What was fetched with a secret is not for all who can read the storage."""
        return (
            bool(self.secrets)
            if self.program.setup
            else any(map(Inputs().is_read_by_the_installer, self.secrets))
        )

    @property
    def may_share_downloads(self) -> bool:
        has_own_cache = "UV_CACHE_DIR" in os.environ | self.program.env
        return self.project is not None and not (self.has_private_downloads or has_own_cache)

    def variables_in(self, environment: Environment) -> dict[str, str]:
        own = home.variables(environment.home, self.program.env) if self.has_own_home else {}
        # A script may say `uv run` too.
        own |= {"UV_PROJECT_ENVIRONMENT": str(environment.path), "UV_NO_SYNC": "1"} if self.project else {}
        return own | environment.variables((os.environ | self.program.env | own).get("PATH", os.defpath))

    def state_of_the_rest(self, build: Build) -> State:
        secrets = inputs.state_of_secrets(self.secrets, build.salt)
        return build.inputs.state_of_the_rest(self.program.env, secrets)

    async def parse(self) -> Inputs | None:
        if not self.program.requirements:
            return Inputs()
        given = beside_a_run() | self.program.env | self.secrets | {"PIP_NO_CACHE_DIR": "1"}
        return await self.requirements.parse(given, self.paths.epoch_dir / "requirements.json")


def digest_of(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]
