"""Finds an environment that this pod has built from the very same inputs, or says why it has none."""

import os
from dataclasses import dataclass, replace

from tpusystem.model.errors import listed
from tpusystem_agent.local_cache.environments import Environment
from tpusystem_agent.supervisor.starting.dependencies import (
    builds,
    folder_changes,
    home,
    inputs,
)
from tpusystem_agent.supervisor.starting.dependencies.builds import Build
from tpusystem_agent.supervisor.starting.dependencies.request import EnvironmentRequest

_NAMED_CHANGES = 3


@dataclass(frozen=True)
class NotReused:
    cause: str = ""
    """Continues the sentence that announces a new build."""
    to_update: Build | None = None
    """The build of an environment that uv can bring up to date in place."""


class Reuse:
    def __init__(self, request: EnvironmentRequest) -> None:
        self._request = request

    async def find(self) -> Environment | NotReused:
        request, first = self._request, None
        candidates = await request.disk.run(builds.builds_in, request.paths.environments)
        for environment, build in candidates.items():
            if (build.owner, build.recipe) != (request.program.owner, request.recipe):
                continue
            if obstacle := await self._obstacle_to(environment, build):
                first = first or obstacle
                continue
            await request.disk.run(self._take_over, environment, build)
            request.commands.output.say(
                f"Reusing the environment that {build.run} built from the same inputs."
            )
            return environment
        return first or NotReused()

    async def _obstacle_to(self, environment: Environment, build: Build) -> NotReused | None:
        request = self._request
        if changed := await request.disk.run(self._changes_since, build):
            can_narrow = build.has_setup and not request.program.setup_inputs and self._is_a_file(changed[0])
            advice = ". --setup-input can name the files that the setup reads" if can_narrow else ""
            is_a_start = self._can_update(build, changed) and await self._is_intact(environment, build)
            cause = f", after a change to {listed(changed, limit=_NAMED_CHANGES)}{advice}"
            return NotReused(cause, build if is_a_start else None)
        if not await self._is_intact(environment, build):
            return NotReused(", because a run has changed it")
        # A run that restarts keeps what it began with, also while the network is down.
        if build.inputs.remote and build.used_by != request.program.uid:
            now = None if request.project else await request.parse()
            if now is None or now.remote != build.inputs.remote:
                cause = ", because a branch or an address in the requirements may have new content"
                return NotReused(cause, build if self._can_update(build, []) else None)
        return None

    async def _is_intact(self, environment: Environment, build: Build) -> bool:
        return environment.is_complete and await self._request.disk.run(environment.seal) == build.seal

    def _can_update(self, build: Build, changed: list[str]) -> bool:
        """uv's exact sync gives what a new build would, unless a package would now be built otherwise."""
        can_sync = self._request.project is not None and not build.has_setup
        return can_sync and not any(map(build.inputs.affects_other_packages, changed))

    def _is_a_file(self, name: str) -> bool:
        return os.path.isfile(self._request.files / name)  # noqa: PTH113 - Path.is_file raises for a long name

    def _changes_since(self, build: Build) -> list[str]:
        names = inputs.names_of_files(self._request.files) if build.inputs.patterns else ()
        now = build.inputs.state_of_the_outline(self._request.files, names) | self._request.state_of_the_rest(
            build
        )
        now |= inputs.state_of_files(self._request.files, build.inputs.paths)
        if self._request.program.setup_inputs:
            # A pattern may match a file that is new.
            matches = inputs.paths_for_setup(
                self._request.program, self._request.files, self._request.directory
            )
            new = set(build.inputs.with_paths(matches, self._request.files).paths) - set(build.inputs.paths)
            now |= inputs.state_of_files(self._request.files, new)
        return inputs.differences(build.state, now)

    def _take_over(self, environment: Environment, build: Build) -> None:
        folder_changes.put_back(build.changes, self._request.files, environment.kept)
        if self._request.has_own_home:
            home.link_visible_entries(environment.home)
        replace(build, used_by=self._request.program.uid).write(environment)
