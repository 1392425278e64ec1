"""Gives a run its environment: one that this pod has built from the very same inputs, or else a new one."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from tpusystem.model.environment import OWN_SHM
from tpusystem.model.errors import listed
from tpusystem.model.orders import Program
from tpusystem.model.requirements import Form, form_of
from tpusystem_agent.ipc.devices import beside_a_run, is_simulated
from tpusystem_agent.local_cache import installed
from tpusystem_agent.local_cache.environments import Environment
from tpusystem_agent.local_cache.removal import remove
from tpusystem_agent.supervisor.disk import leftovers
from tpusystem_agent.supervisor.disk.disk_thread import DiskThread
from tpusystem_agent.supervisor.disk.paths import Paths
from tpusystem_agent.supervisor.processes.children import Children
from tpusystem_agent.supervisor.secrets.stored_logins import StoredLogins
from tpusystem_agent.supervisor.starting.dependencies import (
    builds,
    folder_changes,
    home,
    inputs,
    jax_check,
    wheel_cache,
)
from tpusystem_agent.supervisor.starting.dependencies.build_commands import BuildCommands, SetupFailed
from tpusystem_agent.supervisor.starting.dependencies.builds import Build
from tpusystem_agent.supervisor.starting.dependencies.downloads import SharedDownloads
from tpusystem_agent.supervisor.starting.dependencies.inputs import ALL_FILES, Inputs, State
from tpusystem_agent.supervisor.starting.dependencies.requirements import Requirements
from tpusystem_agent.supervisor.starting.dependencies.uv.project import UvProject
from tpusystem_agent.supervisor.stdio.output import OutputCopier

_EVERYTHING = Inputs(paths=(ALL_FILES,), reads_every_variable=True)
_NAMED_CHANGES = 3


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
        request = _BuildRequest(
            program, directory, secrets, self.paths, self.disk, BuildCommands(self.children, self.output)
        )
        self.waiting_for("its requirements to be installed" if program.requirements else "its setup command")
        downloads = self.downloads if request.may_share_downloads else None
        if environment := await request.reuse():
            if downloads:
                await downloads.release_the_others()
        else:
            environment = await request.build(self.waiting_for, downloads)
        environment.mark_as_used()
        return Installed(request.variables_in(environment), environment.packages)


class _BuildRequest:
    def __init__(
        self,
        program: Program,
        directory: Path,
        secrets: dict[str, str],
        paths: Paths,
        disk: DiskThread,
        commands: BuildCommands,
    ) -> None:
        self._program = program
        self._directory = directory
        self._secrets = secrets
        self._paths = paths
        self._files = paths.files
        self._disk = disk
        self._commands = commands
        self._requirements = Requirements(program.requirements or "", paths.files, commands)
        is_for_uv = form_of(program.requirements or "") is not Form.FOR_PIP
        self._project = UvProject(program, paths.files, commands) if is_for_uv else None
        fields = program.requirements, program.setup, program.setup_inputs, str(directory)
        self._recipe = _digest(*fields, *(self._project.identity if self._project else ()))
        self._to_update: Build | None = None
        self._has_own_home = bool(program.setup) and "HOME" not in program.env
        self._why_not_reused = ""

    @property
    def may_share_downloads(self) -> bool:
        """What was fetched with a secret is not for all who can read the storage."""
        is_private = any(map(Inputs().is_read_by_the_installer, self._secrets))
        return (
            self._project is not None
            and not is_private
            and "UV_CACHE_DIR" not in os.environ | self._program.env
        )

    def variables_in(self, environment: Environment) -> dict[str, str]:
        own = home.variables(environment.home, self._program.env) if self._has_own_home else {}
        # A script may say `uv run` too.
        own |= {"UV_PROJECT_ENVIRONMENT": str(environment.path), "UV_NO_SYNC": "1"} if self._project else {}
        return own | environment.variables((os.environ | self._program.env | own).get("PATH", os.defpath))

    async def reuse(self) -> Environment | None:
        candidates = await self._disk.run(builds.builds_in, self._paths.environments)
        for environment, build in candidates.items():
            if (build.owner, build.recipe) != (self._program.owner, self._recipe):
                continue
            if obstacle := await self._obstacle_to(environment, build):
                self._why_not_reused = self._why_not_reused or obstacle
                continue
            await self._disk.run(self._take_over, environment, build)
            self._commands.output.say(f"Reusing the environment that {build.run} built from the same inputs.")
            return environment
        return None

    async def build(
        self, waiting_for: Callable[[str], None], downloads: SharedDownloads | None
    ) -> Environment:
        program, files, project = self._program, self._files, self._project
        for_setup = await self._disk.run(inputs.paths_for_setup, program, files, self._directory)
        self._commands.output.say(self._announcement())
        as_sent = await self._disk.run(inputs.state_of_files, files, [ALL_FILES])
        parsed = project.first_inputs(as_sent) if project else await self._parse()
        known = (parsed or _EVERYTHING).with_paths(for_setup, files)
        known = replace(known, reads_every_variable=known.reads_every_variable or bool(program.setup))
        before = await self._disk.run(folder_changes.listing, files)
        for_tools = await self._variables_for_tools()
        if project:
            await project.resolve(for_tools, self._paths.uv / wheel_cache.folder_name(program.owner))
        environment, build = await self._disk.run(self._begin, known, as_sent)
        given = await self._make(environment, for_tools)
        if project:
            known = await self._sync(project, environment, given, build.inputs, downloads)
        elif program.requirements:
            known = await self._requirements.install(environment, given, known)
        self._check_jax(environment)
        if parsed is None:
            self._commands.output.say(
                "This pip could not list what the requirements refer to, so all files count."
            )
        is_lasting = True
        if program.setup:
            waiting_for("its setup command")
            is_lasting = await self._set_up(given)
        await self._disk.run(
            self._finish, environment, replace(build, inputs=known), as_sent, before, is_lasting
        )
        return environment

    def _announcement(self) -> str:
        if self._to_update:
            return f"Updating the environment{self._why_not_reused.removeprefix(' again')}."
        return f"Building the environment{self._why_not_reused}."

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
        image, name = installed.in_the_image(), self._program.requirements
        if flaw := name and jax_check.flaw_of(name, installed.versions_in([environment.packages]), image):
            if self._project and jax_check.has_libtpu(image) and not self._program.setup:
                raise SetupFailed(f"did not start the program: {flaw}", 1)
            self._commands.output.say(f"{'On real TPUs, ' if is_simulated() else ''}{flaw}.")

    async def _obstacle_to(self, environment: Environment, build: Build) -> str | None:
        """Continues the sentence that announces a new build."""
        changed = await self._disk.run(self._changes_since, build)
        may_have_moved = build.inputs.remote and build.used_by != self._program.uid
        if (
            (changed or may_have_moved)
            and self._can_update(build, changed)
            and await self._is_intact(environment, build)
        ):
            self._to_update = build
        if changed:
            can_narrow = build.has_setup and not self._program.setup_inputs and self._is_a_file(changed[0])
            advice = ". --setup-input can name the files that the setup reads" if can_narrow else ""
            return f" again, after a change to {listed(changed, limit=_NAMED_CHANGES)}{advice}"
        if not await self._is_intact(environment, build):
            return " again, because a run has changed it"
        # A run that restarts keeps what it began with, also while the network is down.
        if may_have_moved:
            now = None if self._project else await self._parse()
            if now is None or now.remote != build.inputs.remote:
                return " again, because a branch or an address in the requirements may have new content"
        return None

    async def _is_intact(self, environment: Environment, build: Build) -> bool:
        return environment.is_complete and await self._disk.run(environment.seal) == build.seal

    def _can_update(self, build: Build, changed: list[str]) -> bool:
        """uv's exact sync gives what a new build would, unless a package would now be built otherwise."""
        can_sync = self._project is not None and not build.has_setup
        return can_sync and not any(map(build.inputs.affects_other_packages, changed))

    def _is_a_file(self, name: str) -> bool:
        return os.path.isfile(self._files / name)  # noqa: PTH113 - Path.is_file raises for a long name

    def _changes_since(self, build: Build) -> list[str]:
        names = inputs.names_of_files(self._files) if build.inputs.patterns else ()
        now = build.inputs.state_of_the_outline(self._files, names) | self._rest(build)
        now |= inputs.state_of_files(self._files, build.inputs.paths)
        if self._program.setup_inputs:
            # A pattern may match a file that is new.
            matches = inputs.paths_for_setup(self._program, self._files, self._directory)
            new = set(build.inputs.with_paths(matches, self._files).paths) - set(build.inputs.paths)
            now |= inputs.state_of_files(self._files, new)
        return inputs.differences(build.state, now)

    def _rest(self, build: Build) -> State:
        secrets = inputs.state_of_secrets(self._secrets, build.salt)
        return build.inputs.state_of_the_rest(self._program.env, secrets)

    def _take_over(self, environment: Environment, build: Build) -> None:
        folder_changes.put_back(build.changes, self._files, environment.kept)
        if self._has_own_home:
            home.link_visible_entries(environment.home)
        replace(build, used_by=self._program.uid).write(environment)

    async def _parse(self) -> Inputs | None:
        if not self._program.requirements:
            return Inputs()
        given = beside_a_run() | self._program.env | self._secrets | {"PIP_NO_CACHE_DIR": "1"}
        return await self._requirements.parse(given, self._paths.epoch_dir / "requirements.json")

    def _begin(self, known: Inputs, as_sent: State) -> tuple[Environment, Build]:
        program, environments = self._program, self._paths.environments
        # Its path can end up in compiled code, so all hosts must choose the same.
        state = known.among(as_sent) | replace(known, outside=()).state_of_the_rest(program.env, {})
        is_kept_in_place = self._project and not program.setup
        key = [] if is_kept_in_place else sorted(state.items())
        environment = Environment(environments / _digest(program.owner, self._recipe, key))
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
            k: v for k, v in self._secrets.items() if program.setup or known.is_read_by_the_installer(k)
        }
        who = program.owner, self._recipe, program.name, program.uid
        build = Build(*who, bool(program.setup), salt, inputs.state_of_secrets(at_risk, salt), known)
        build.write(environment)
        remove(environment.kept)
        if self._has_own_home:
            home.furnish(environment.home)
        return environment, build

    async def _variables_for_tools(self) -> dict[str, str]:
        cache = await self._disk.run(wheel_cache.prepare, self._paths.wheels, self._program.owner)
        given = cache | beside_a_run()
        # Images turn the caches off only to stay small.
        given = {name: value for name, value in given.items() if name not in wheel_cache.SWITCHES}
        return given | self._program.env | self._secrets

    async def _make(self, environment: Environment, given: dict[str, str]) -> dict[str, str]:
        """Returns the variables for what is to be installed in it."""
        if not self._to_update:
            await self._commands.run(
                "make a virtual environment", environment.creation(), environment.path, given
            )
        environment.link_to_the_image()
        own = {"PYTHONUSERBASE": str(environment.path), "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
        return given | self.variables_in(environment) | own

    async def _set_up(self, given: dict[str, str]) -> bool:
        """Returns whether all that the command leaves will outlast this run."""
        before = self._processes_and_shared_memory()
        logins = await self._disk.run(
            StoredLogins, self._secrets.values(), self._program.env, self._directory
        )
        await self._commands.run("run its setup command", self._program.setup, self._directory, given)
        passing = self._processes_and_shared_memory() - before
        if passing := passing | set(map(str, await self._disk.run(logins.found))):
            self._commands.output.say(
                f"Each run will repeat the setup, as {listed(sorted(passing))} will go with this one."
            )
        return not passing

    def _processes_and_shared_memory(self) -> set[str]:
        memory = leftovers.SHARED_MEMORY.iterdir() if os.environ.get(OWN_SHM) == "1" else ()
        return {*map(str, memory), *(f"its process {one.pid}" for one in self._commands.children.living())}

    def _finish(
        self,
        environment: Environment,
        build: Build,
        as_sent: State,
        before: folder_changes.Listing,
        is_lasting: bool,
    ) -> None:
        changes = folder_changes.changes_since(before, self._files)
        folder_changes.keep(changes, self._files, environment.kept)
        # Otherwise putting a change back could overwrite a later edit.
        build = replace(
            build, inputs=build.inputs.with_paths(map(self._files.joinpath, changes), self._files)
        )
        outline = build.inputs.state_of_the_outline(self._files, as_sent)
        entries = tuple(path.name for path in environment.home.iterdir()) if self._has_own_home else None
        replace(
            build,
            state=outline | build.inputs.among(as_sent) | self._rest(build),
            changes=tuple(changes),
            home_entries=entries,
            seal=environment.seal() if is_lasting else None,
        ).write(environment)


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]
