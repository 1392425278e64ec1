"""One Primed attempt: its start, and the priming of the next from what this one imports."""

import asyncio
import shutil
import sys
import time
from dataclasses import replace
from pathlib import Path

from tpusystem.model.commands import python_command
from tpusystem.model.orders import Launch, Program
from tpusystem.model.records import Record
from tpusystem_agent import notices
from tpusystem_agent.console import Console, path_of
from tpusystem_agent.output import Output
from tpusystem_agent.priming import steps
from tpusystem_agent.priming.primer import Primer, Recipe
from tpusystem_agent.variables import for_epoch, for_the_cache
from tpusystem_agent.workspace import Workspace

_STEPPING_SECONDS = 3
_LONGEST_START_SECONDS = 30


class PrimedAttempt:
    def __init__(
        self,
        program: Program,
        variables: dict[str, str],
        primer: Primer,
        workspace: Workspace,
        launch: Launch | None = None,
        output: Output | None = None,
    ) -> None:
        self._launch = launch
        self._output = output
        self._program = program
        self._variables = variables
        self._primer = primer
        self._workspace = workspace
        self._recipe = Recipe.of(_interpreter(program, variables), variables, workspace.files)
        self._earlier = primer.recipe.steps if primer.recipe else ()
        self._started: float | None = None
        self._stepping_since: float | None = None
        self._is_under_way = False

    async def start(
        self, directory: Path, stdout: int, stderr: int, console: Console | None
    ) -> "asyncio.Future[int]":
        pipes = {"stdout": path_of(stdout), "stderr": path_of(stderr), "stdin": console and console.path}
        order = {"command": self._program.command, "variables": self._variables, "pipes": pipes}
        order |= {"directory": str(directory), "files": str(self._workspace.files)}
        problems = {name: self._primer.problems.get(name) for name in self._primer.preload}
        for name in filter(problems.get, problems):
            notices.send(
                notices.NOT_PRELOADED, f"could not preload {name}: {problems[name]}", self._workspace.stacks
            )
        exit = await self._primer.start(
            self._recipe, order, has_terminal=bool(console and console.is_terminal)
        )
        self._started = time.monotonic()
        return exit

    def follow(self, record: Record) -> None:
        """Priming takes a core, so it waits until the program has got past its own start."""
        now = time.monotonic()
        # Restoring a checkpoint looks like stepping too, for a moment.
        if record.step_seconds is None or record.compiling:
            self._stepping_since = None
        else:
            self._stepping_since = self._stepping_since or now
        if self._started is not None:
            is_stepping = now - (self._stepping_since or now) >= _STEPPING_SECONDS
            self._is_under_way |= is_stepping or now - self._started > _LONGEST_START_SECONDS
        if self._is_under_way:
            self.prime_the_next(has_finished=False)

    def prime_the_next(self, has_finished: bool) -> None:
        if self._started is None:
            return
        learnt = tuple(steps.read(self._workspace.stacks))
        # A program that dies at a typo has not lost its need for the rest.
        if not (has_finished or self._is_under_way) and learnt == self._earlier[: len(learnt)]:
            learnt = self._earlier
        if (recipe := replace(self._recipe, steps=learnt)) != self._primer.recipe:
            self._primer.prime(recipe)


def first_recipe(launch: Launch, workspace: Workspace) -> Recipe:
    """Before any Primed run, there is only the system's `preload` to go by."""
    given = for_epoch(launch, workspace) | for_the_cache(launch.compilation_cache, workspace)
    return Recipe.of(sys.executable, given, workspace.files)


def _interpreter(program: Program, variables: dict[str, str]) -> str:
    """An image may have `python3` alone, and a command may be just a file."""
    named = python_command(program.command).interpreter or "python"
    found = shutil.which(named, path=variables.get("PATH"))
    if found is None and "/" in named:
        raise FileNotFoundError(f"there is no {named}")
    return found or sys.executable
