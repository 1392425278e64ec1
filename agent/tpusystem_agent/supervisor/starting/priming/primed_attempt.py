"""One Primed attempt: its start, and the priming of the next from what this one imports."""

import asyncio
import logging
import os
import shutil
import sys
import time
from dataclasses import replace
from pathlib import Path

from tpusystem.model.commands import python_command
from tpusystem.model.orders import Launch, Program
from tpusystem.model.records import Record
from tpusystem_agent.ipc import notices, priming_steps, priming_terms
from tpusystem_agent.ipc.environment import changes_between
from tpusystem_agent.supervisor.starting.priming.primer import PrimedInterpreter, Primer
from tpusystem_agent.supervisor.starting.priming.recipe import Recipe
from tpusystem_agent.supervisor.starting.workspace import Workspace
from tpusystem_agent.supervisor.stdio.console import Console
from tpusystem_agent.supervisor.stdio.output import OutputCopier

log = logging.getLogger(__name__)

_STEPPING_SECONDS = 3
_LONGEST_START_SECONDS = 30


class PrimedAttempt:
    def __init__(
        self,
        program: Program,
        variables: dict[str, str],
        primer: Primer,
        workspace: Workspace,
        launch: Launch,
        output: OutputCopier,
    ) -> None:
        self._program = program
        self._variables = variables
        self._primer = primer
        self._workspace = workspace
        self._launch = launch
        self._output = output
        self._recipe: Recipe | None = None
        """Once the program has started."""
        self._earlier = primer.recipe.steps if primer.recipe else ()
        self._started = 0.0
        self._stepping_since: float | None = None
        self._is_under_way = False

    async def start(
        self, directory: Path, stdout: int, stderr: int, console: Console | None
    ) -> "asyncio.Future[int]":
        """Returns the program's exit, once it is sure not to start over. Raises `OSError`."""
        recipe = Recipe.for_runs_like(
            self._program, self._variables, directory, self._launch, self._workspace
        )
        primed, exit = await self._primer.take(), None
        for name in filter(self._primer.problems.__contains__, self._launch.preload):
            message = f"could not preload {name}: {self._primer.problems[name]}"
            notices.send(notices.NOT_PRELOADED, message, self._workspace.stacks)
        if primed and (problem := await self._try_out(primed, recipe, directory, console)):
            log.info("The primed interpreter is not used, because %s.", self._output.mask.of(problem))
            line = f"tpusystem: Starting over in a new interpreter, because {problem}.\n"
            os.write(stderr, line.encode(errors="replace"))
            priming_steps.forget(self._workspace.stacks)
            self._primer.problems.clear()
        elif primed:
            exit = primed.exit
        exit = exit or self._start_as_under_fresh(recipe, directory, stdout, stderr, console)
        self._recipe, self._started = recipe, time.monotonic()
        return exit

    def follow(self, record: Record) -> None:
        """Priming takes a core, so it waits until the program has got past its own start."""
        now = time.monotonic()
        # Restoring a checkpoint looks like stepping too, for a moment.
        if record.step_seconds is None or record.compiling:
            self._stepping_since = None
        else:
            self._stepping_since = self._stepping_since or now
        if self._recipe:
            is_stepping = now - (self._stepping_since or now) >= _STEPPING_SECONDS
            self._is_under_way |= is_stepping or now - self._started > _LONGEST_START_SECONDS
        if self._is_under_way:
            self.prime_the_next(has_finished=False)

    def prime_the_next(self, has_finished: bool) -> None:
        if self._recipe is None:
            return
        learnt, end = priming_steps.read(self._workspace.stacks)
        # These are quick, and a program may well import them on one run and not on the next.
        while learnt and learnt[-1].module.partition(".")[0] in sys.stdlib_module_names:
            learnt = learnt[:-1]
        # A program that dies at a typo has not lost its need for the rest.
        if not (has_finished or self._is_under_way) and learnt == self._earlier[: len(learnt)]:
            learnt = self._earlier
        # An interpreter among the run's files goes with them.
        if Path(self._recipe.python).is_relative_to(self._workspace.files):
            learnt = ()
        if (recipe := replace(self._recipe, steps=learnt)) != self._primer.recipe:
            limit = f", and no more because {self._output.mask.of(end)}" if end else ""
            log.info("Priming %d imports%s.", len(learnt), limit)
            self._primer.prime(recipe)

    async def _try_out(
        self, primed: PrimedInterpreter, recipe: Recipe, directory: Path, console: Console | None
    ) -> str | None:
        """Returns why the interpreter has not become the program, and is gone."""
        order = {
            "python": recipe.python,
            "command": self._program.command,
            "changes": changes_between(primed.recipe.variables, self._variables),
            "directory": str(directory),
            "terms": self._terms(recipe),
        }
        # Input could not be read twice, and packages ask as they are imported whether there is a terminal.
        problem = "the run takes input" if console else primed.recipe.why_unfit_for(recipe, self._variables)
        try:
            problem = problem or await primed.try_out(order, self._output)
        except asyncio.CancelledError:
            primed.discard()
            raise
        if problem:
            primed.discard()
            await asyncio.shield(primed.exit)
        return problem

    def _start_as_under_fresh(
        self, recipe: Recipe, directory: Path, stdout: int, stderr: int, console: Console | None
    ) -> "asyncio.Future[int]":
        command, children = list(self._program.command), self._primer.children
        named = python_command(command).interpreter
        if not named or ("/" not in named and not shutil.which(named, path=self._variables.get("PATH"))):
            command = [recipe.python, *python_command(command).words]
        variables = self._variables | {priming_terms.TERMS: self._terms(recipe)}
        options = {"cwd": directory, "env": variables, "stdout": stdout, "stderr": stderr}
        options |= console.process_options() if console else {}
        return children.exit_of(children.spawn(command, **options))

    def _terms(self, recipe: Recipe) -> str:
        primed_path = recipe.variables["PYTHONPATH"].split(os.pathsep)
        own_path = [one for one in self._variables["PYTHONPATH"].split(os.pathsep) if one not in primed_path]
        differing = sorted(changes_between(recipe.variables, self._variables))
        return priming_terms.Terms(str(self._workspace.files), own_path, differing).encoded()
