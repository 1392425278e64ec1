"""Has uv bring an environment in line with a project, a `pylock.toml` or a script's inline metadata.

A project's own packages are installed as editable, and the run's folder is always at the same path. So an
edit of their code needs no install. Only what their builds have read counts as an input.
"""

import json
import re
import sys
import sysconfig
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tpusystem.model.orders import Program
from tpusystem.model.requirements import PYPROJECT, UV_LOCK, Form, form_of, inline_metadata
from tpusystem_agent.local_cache import installed
from tpusystem_agent.local_cache.environments import Environment
from tpusystem_agent.local_cache.removal import remove
from tpusystem_agent.supervisor.starting.dependencies import build_reads
from tpusystem_agent.supervisor.starting.dependencies.build_commands import BuildCommands
from tpusystem_agent.supervisor.starting.dependencies.inputs import ARCHIVES, Inputs
from tpusystem_agent.supervisor.starting.dependencies.uv import executable, locks

_SETTINGS = (*build_reads.PROJECT_SETTINGS, UV_LOCK, "uv.toml")
_JAX = ("jax", "jaxlib", "libtpu")
_IN_THE_RUNTIME = (*_JAX, "numpy", "scipy", "ml-dtypes", "opt-einsum")
_PROJECT_NAME = re.compile(rb"^name\s*=.*", re.MULTILINE)
_NOTHING_ELSE = {"UV_PYTHON_DOWNLOADS": "never", "UV_NO_PROGRESS": "1"}


class UvProject:
    def __init__(self, program: Program, files: Path, commands: BuildCommands) -> None:
        self._name = name = program.requirements or ""
        self._options = program.uv_options
        self._files = files
        self._commands = commands
        self._path = files / name
        self._form = form_of(name)
        self._subject = (
            f"--script=./{name}" if self._form is Form.SCRIPT else f"--project={self._path.parent}"
        )
        self._uv = "uv"
        self._lock = ""
        self._was_locked = True

    @property
    def identity(self) -> tuple[object, ...]:
        """Tells one person's projects apart, so that each keeps its environment."""
        with suppress(OSError):
            return self._options, _PROJECT_NAME.findall(self._path.with_name(PYPROJECT).read_bytes())[:1]
        return (self._options,)

    @property
    def pins(self) -> set[tuple[str, str]]:
        return {(installed.canonical(entry.name), entry.version) for entry in locks.entries_of(self._lock)}

    def first_inputs(self, names: Collection[str]) -> Inputs:
        """What uv itself reads. `names` are all of the run's files."""
        own = f"{self._name}.lock" if self._form is Form.SCRIPT else self._name
        patterns = (*_SETTINGS, *(f"*{ending}" for ending in ARCHIVES))
        inputs = Inputs(patterns=patterns, script=self._name if self._form is Form.SCRIPT else None)
        return inputs.with_paths((self._files / name for name in (own, *inputs.matching(names))), self._files)

    async def resolve(self, given: dict[str, str], own_uv: Path) -> None:
        """Checks the lock, or makes one. It needs no environment, so a stale lock spoils none."""
        if self._form is Form.SCRIPT and inline_metadata(self._path.read_bytes()) is None:
            raise LookupError(
                f"its requirements, {self._name}, have no `# /// script` comment that names packages"
            )
        given, nearest = given | _NOTHING_ELSE, self._path.with_name(UV_LOCK)
        self._uv = await executable.find(self._commands, given, own_uv, _text_of(nearest))
        lock = await self._place_of_the_lock(given)
        command = [self._uv, "lock", self._subject, f"--python={sys.executable}"]
        self._was_locked = lock.exists()
        if not self._was_locked:
            await self._lock_beside_the_image(command, given)
        elif self._form is not Form.PYLOCK and "--frozen" not in self._options:
            await self._commands.run(f"use {self._name}", [*command, "--check"], self._files, given)
        self._lock = _text_of(lock)

    async def install(self, environment: Environment, given: dict[str, str], known: Inputs) -> Inputs:
        """The environment may hold an earlier state of the project. Returns all that the install has read."""
        hooks, log, last_lock = (environment.path / name for name in ("hooks", "reads", "lock"))
        given = given | _NOTHING_ELSE | {"UV_PROJECT_ENVIRONMENT": str(environment.path), "UV_NO_SYNC": "0"}
        command = [self._uv, *self._sync(), f"--python={environment.python}", *self._options]
        command += [f"--no-install-package={name}" for name in await self._left_to_the_image(command, given)]
        command += [f"--reinstall-package={name}" for name in sorted(self._outdated(environment, last_lock))]
        hooks.mkdir()
        (hooks / "sitecustomize.py").write_bytes(build_reads.hook_source(self._files, log))
        await self._commands.run(
            f"install {self._name}", command, self._files, given | {"PYTHONPATH": str(hooks)}
        )
        remove(hooks)
        # uv leaves a top-level module's bytecode, and Python misses an edit that keeps the size and second.
        remove(environment.packages / "__pycache__")
        last_lock.write_text(self._lock, encoding="utf-8")
        if "uv" not in installed.versions_in([environment.packages]):
            remove(link := environment.python.with_name("uv"))
            link.symlink_to(self._uv)
        return self._with_reads(known, environment, build_reads.take(self._files, log))

    def _outdated(self, environment: Environment, last_lock: Path) -> set[str]:
        """uv judges a local package by a few files' times, and may find an old build of it in its cache."""
        changed = map(installed.canonical, locks.changed_between(_text_of(last_lock), self._lock))
        names = installed.versions_in([environment.packages]).keys() & changed
        names |= {package.name for package in installed.local_packages(environment.packages)}
        return names | {entry.name for entry in locks.entries_of(self._lock) if entry.is_local}

    def _sync(self) -> list[str]:
        if self._form is Form.PYLOCK:
            return [
                "pip",
                "sync",
                "--preview-features=pylock",
                "--allow-empty-requirements",
                f"./{self._name}",
            ]
        # The lock has been checked already.
        frozen = [] if "--frozen" in self._options else ["--frozen"]
        return ["sync", self._subject, *frozen, *(["--active"] if self._form is Form.SCRIPT else [])]

    async def _place_of_the_lock(self, given: dict[str, str]) -> Path:
        if self._form is not Form.PROJECT:
            return self._path.with_suffix(".py.lock") if self._form is Form.SCRIPT else self._path
        # If this fails, so does the next command, which says why.
        root = await self._commands.answer_of(
            [self._uv, "workspace", "dir", self._subject], self._files, given
        )
        return Path(root.removesuffix("\n") if root else self._path.parent, UV_LOCK)

    async def _lock_beside_the_image(self, command: list[str], given: dict[str, str]) -> None:
        """Keeps as much of the image's JAX as the project allows, as pip would."""
        image, python = installed.in_the_image(), sysconfig.get_python_version()
        for kept in (_IN_THE_RUNTIME, _JAX):
            pins = [
                f"--upgrade-package={name}=={image[name]}; python_version == '{python}'"
                for name in kept
                if name in image
            ]
            if await self._commands.answer_of([*command, *pins], self._files, given) is not None:
                return
        await self._commands.run(f"resolve {self._name}", command, self._files, given)

    async def _left_to_the_image(self, sync: list[str], given: dict[str, str]) -> list[str]:
        """Those of JAX's packages that the image has in the very release. A Warm run has imported them."""
        if self._form is Form.PYLOCK:
            return []
        plan = await self._commands.answer_of(
            [*sync, "--dry-run", "--output-format=json"], self._files, given
        )
        changes = json.loads(plan)["sync"].get("changes", ()) if plan else ()
        new = {one["name"]: one.get("version") for one in changes if one["action"] == "installed"}
        unusual = {entry.name for entry in locks.entries_of(self._lock) if not entry.is_from_an_index}
        image = installed.in_the_image()
        return [
            name for name in _IN_THE_RUNTIME if name in new.keys() - unusual and new[name] == image.get(name)
        ]

    def _with_reads(self, known: Inputs, environment: Environment, reads: build_reads.BuildReads) -> Inputs:
        local = installed.local_packages(environment.packages)
        sources = {build_reads.as_we_name_it(self._files, one.source): one.is_editable for one in local}
        whole = (
            path
            for path, is_editable in sources.items()
            if not (is_editable and path.is_relative_to(self._files))
        )
        can_move = not self._was_locked and any(one.is_remote_source for one in locks.entries_of(self._lock))
        return replace(
            known.with_paths([*reads.opened, *whole], self._files),
            patterns=tuple(sorted({*known.patterns, *reads.patterns})),
            has_built_anothers=known.has_built_anothers or reads.has_built_anothers,
            variables=tuple(sorted({*known.variables, *reads.variables} - {"*"})),
            reads_every_variable=known.reads_every_variable or "*" in reads.variables,
            remote="unlocked" if can_move else None,
        )


def _text_of(lock: Path) -> str:
    """uv reports a lock that is not UTF-8."""
    return lock.read_text(encoding="utf-8", errors="replace") if lock.is_file() else ""
