"""Builds an environment, or updates one, and records all that this has read."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from tpusystem.model.environment import OWN_SHM
from tpusystem.model.errors import listed
from tpusystem_agent.ipc.devices import beside_a_run, is_simulated
from tpusystem_agent.local_cache import installed
from tpusystem_agent.local_cache.environments import Environment
from tpusystem_agent.local_cache.removal import remove
from tpusystem_agent.supervisor.disk import leftovers
from tpusystem_agent.supervisor.secrets.stored_logins import StoredLogins
from tpusystem_agent.supervisor.starting.dependencies import (
    builds,
    folder_changes,
    home,
    inputs,
    jax_check,
    wheel_cache,
)
from tpusystem_agent.supervisor.starting.dependencies.build_commands import SetupFailed
from tpusystem_agent.supervisor.starting.dependencies.builds import Build
from tpusystem_agent.supervisor.starting.dependencies.downloads import SharedDownloads
from tpusystem_agent.supervisor.starting.dependencies.inputs import ALL_FILES, Inputs, State
from tpusystem_agent.supervisor.starting.dependencies.request import EnvironmentRequest, digest_of
from tpusystem_agent.supervisor.starting.dependencies.reuse import NotReused
from tpusystem_agent.supervisor.starting.dependencies.uv.project import UvProject

_EVERYTHING = Inputs(paths=(ALL_FILES,), reads_every_variable=True)


class Builder:
    def __init__(self, request: EnvironmentRequest, not_reused: NotReused) -> None:
        self._request = request
        self._cause = not_reused.cause
        self._to_update = not_reused.to_update

    async def build(
        self, waiting_for: Callable[[str], None], downloads: SharedDownloads | None
    ) -> Environment:
        program, files, project = self._request.program, self._request.files, self._request.project
        for_setup = await self._request.disk.run(
            inputs.paths_for_setup, program, files, self._request.directory
        )
        self._request.commands.output.say(self._announcement())
        as_sent = await self._request.disk.run(inputs.state_of_files, files, [ALL_FILES])
        parsed = project.first_inputs(as_sent) if project else await self._request.parse()
        known = (parsed or _EVERYTHING).with_paths(for_setup, files)
        known = replace(known, reads_every_variable=known.reads_every_variable or bool(program.setup))
        before = await self._request.disk.run(folder_changes.listing, files)
        for_tools = await self._variables_for_tools()
        if project:
            await project.resolve(for_tools, self._request.paths.uv / wheel_cache.folder_name(program.owner))
        environment, build = await self._request.disk.run(self._begin, known, as_sent)
        given = await self._make(environment, for_tools)
        if project:
            known = await self._sync(project, environment, given, build.inputs, downloads)
        elif program.requirements:
            known = await self._request.requirements.install(environment, given, known)
        self._check_jax(environment)
        if parsed is None:
            self._request.commands.output.say(
                "This pip could not list what the requirements refer to, so all files count."
            )
        is_lasting = True
        if program.setup:
            waiting_for("its setup command")
            is_lasting = await self._set_up(given)
        await self._request.disk.run(
            self._finish, environment, replace(build, inputs=known), as_sent, before, is_lasting
        )
        return environment

    def _announcement(self) -> str:
        if self._to_update:
            return f"Updating the environment{self._cause}."
        return f"Building the environment{self._cause and ' again'}{self._cause}."

    async def _sync(
        self,
        project: UvProject,
        environment: Environment,
        given: dict[str, str],
        known: Inputs,
        downloads: SharedDownloads | None,
    ) -> Inputs:
        cache = Path(given["UV_CACHE_DIR"])
        if downloads:
            await downloads.restore(
                cache, project.pins - installed.versions_in([environment.packages]).items()
            )
        known = await project.install(environment, given, known)
        if downloads:
            await downloads.publish(cache)
            await downloads.release_the_others()
        return known

    def _check_jax(self, environment: Environment) -> None:
        """pip's requirements and a setup may bring a libtpu in ways of their own, so they are only warned."""
        image, name = installed.in_the_image(), self._request.program.requirements
        if flaw := name and jax_check.flaw_of(name, installed.versions_in([environment.packages]), image):
            if self._request.project and jax_check.has_libtpu(image) and not self._request.program.setup:
                raise SetupFailed(f"did not start the program: {flaw}", 1)
            self._request.commands.output.say(f"{'On real TPUs, ' if is_simulated() else ''}{flaw}.")

    def _begin(self, known: Inputs, as_sent: State) -> tuple[Environment, Build]:
        program, environments = self._request.program, self._request.paths.environments
        # Its path can end up in compiled code, so all hosts must choose the same.
        state = known.among(as_sent) | replace(known, outside=()).state_of_the_rest(program.env, {})
        is_kept_in_place = self._request.project and not program.setup
        key = [] if is_kept_in_place else sorted(state.items())
        environment = Environment(environments / digest_of(program.owner, self._request.recipe, key))
        if program.setup:
            builds.discard_setups(environments)
        if earlier := self._to_update:
            if (old := earlier.inputs).has_built_anothers:
                # The packages that stay were built from these.
                known = replace(
                    known,
                    variables=old.variables,
                    reads_every_variable=old.reads_every_variable,
                    has_built_anothers=True,
                )
        else:
            environment.make_room()
            environment.path.mkdir()
        salt = os.urandom(16).hex()
        at_risk = {
            k: v
            for k, v in self._request.secrets.items()
            if program.setup or known.is_read_by_the_installer(k)
        }
        who = program.owner, self._request.recipe, program.name, program.uid
        build = Build(*who, bool(program.setup), salt, inputs.state_of_secrets(at_risk, salt), known)
        build.write(environment)
        remove(environment.kept)
        if self._request.has_own_home:
            home.furnish(environment.home)
        return environment, build

    async def _variables_for_tools(self) -> dict[str, str]:
        request = self._request
        # A later run without the secrets would otherwise put these downloads into storage.
        owner = request.program.owner + "\0private" * request.has_private_downloads
        cache = await request.disk.run(wheel_cache.prepare, request.paths.wheels, owner)
        given = cache | beside_a_run()
        # Images turn the caches off only to stay small.
        given = {name: value for name, value in given.items() if name not in wheel_cache.SWITCHES}
        return given | self._request.program.env | self._request.secrets

    async def _make(self, environment: Environment, given: dict[str, str]) -> dict[str, str]:
        """Returns the variables for what is to be installed in it."""
        if not self._to_update:
            await self._request.commands.run(
                "make a virtual environment", environment.creation(), environment.path, given
            )
        environment.link_to_the_image()
        own = {"PYTHONUSERBASE": str(environment.path), "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
        return given | self._request.variables_in(environment) | own

    async def _set_up(self, given: dict[str, str]) -> bool:
        """Returns whether all that the command leaves will outlast this run."""
        before = self._processes_and_shared_memory()
        logins = await self._request.disk.run(
            StoredLogins, self._request.secrets.values(), self._request.program.env, self._request.directory
        )
        await self._request.commands.run(
            "run its setup command", self._request.program.setup, self._request.directory, given
        )
        passing = self._processes_and_shared_memory() - before
        if passing := passing | set(map(str, await self._request.disk.run(logins.found))):
            self._request.commands.output.say(
                f"Each run will repeat the setup, as {listed(sorted(passing))} will go with this one."
            )
        return not passing

    def _processes_and_shared_memory(self) -> set[str]:
        memory = leftovers.SHARED_MEMORY.iterdir() if os.environ.get(OWN_SHM) == "1" else ()
        return {
            *map(str, memory),
            *(f"its process {one.pid}" for one in self._request.commands.children.living()),
        }

    def _finish(
        self,
        environment: Environment,
        build: Build,
        as_sent: State,
        before: folder_changes.Listing,
        is_lasting: bool,
    ) -> None:
        changes = folder_changes.changes_since(before, self._request.files)
        folder_changes.keep(changes, self._request.files, environment.kept)
        # Otherwise putting a change back could overwrite a later edit.
        build = replace(
            build,
            inputs=build.inputs.with_paths(map(self._request.files.joinpath, changes), self._request.files),
        )
        outline = build.inputs.state_of_the_outline(self._request.files, as_sent)
        entries = (
            tuple(path.name for path in environment.home.iterdir()) if self._request.has_own_home else None
        )
        replace(
            build,
            state=outline | build.inputs.among(as_sent) | self._request.state_of_the_rest(build),
            changes=tuple(changes),
            home_entries=entries,
            seal=environment.seal() if is_lasting else None,
        ).write(environment)
