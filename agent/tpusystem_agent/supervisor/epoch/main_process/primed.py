"""A Primed run's command: in the primed interpreter if that fits it, and otherwise as under Fresh."""

import asyncio
import logging
import os
import shutil
import sys
import time
from dataclasses import replace
from pathlib import Path

from tpusystem.model.commands import python_command
from tpusystem.model.records import Record
from tpusystem.model.reports import NoticeReason
from tpusystem_agent.ipc import priming_terms
from tpusystem_agent.ipc.environment import changes_between
from tpusystem_agent.ipc.messages import StartOnTrial
from tpusystem_agent.ipc.priming_steps import Step
from tpusystem_agent.supervisor.epoch.attempt import PreparedProgram
from tpusystem_agent.supervisor.epoch.main_process.fresh import FreshProcess
from tpusystem_agent.supervisor.starting.priming import step_text
from tpusystem_agent.supervisor.starting.priming.primer import PrimedInterpreter
from tpusystem_agent.supervisor.starting.priming.recipe import Recipe

log = logging.getLogger(__name__)

_STEPPING_SECONDS = 3
_LONGEST_START_SECONDS = 30


class PrimedProcess(FreshProcess):
    """It also has the next interpreter primed with what this program imports, here and on the spares."""

    _recipe: Recipe | None = None
    """Is set once the program has started."""
    _earlier_steps: tuple[Step, ...] = ()
    _primed_steps: tuple[Step, ...] | None = None
    _started_at = 0.0
    _stepping_since: float | None = None
    _is_under_way = False

    async def start_program(self, prepared: PreparedProgram) -> None:
        environment, primer = await self._wait_for_the_chips(prepared), self._pod.primer
        self._reporter.set_waiting_for("its packages to be imported")
        self._earlier_steps = primer.recipe.steps if primer.recipe else ()
        recipe = Recipe.for_runs_like(
            prepared.program, environment, prepared.directory, self._launch, self._pod.paths
        )
        primed = await primer.take()
        for name in filter(primer.problems.__contains__, self._launch.preload):
            message = f"could not preload {name}: {primer.problems[name]}"
            self._events.add_notice(NoticeReason.NOT_PRELOADED, message)
        if primed is None:
            self._start_as_under_fresh(recipe, prepared, environment)
        elif problem := await self._try_out(primed, recipe, prepared, environment):
            log.info("The primed interpreter is not used, because %s.", self._output.mask.of(problem))
            self._output.say(f"Starting over in a new interpreter, because {problem}.")
            self._events.forget_first_imports()
            primer.problems.clear()
            self._start_as_under_fresh(recipe, prepared, environment)
        else:
            self._on_spawn(primed.pid, primed.exit)
        self._recipe, self._started_at = recipe, time.monotonic()

    def on_record(self, record: Record) -> None:
        """Priming takes a core, so it waits until the program has got past its own start."""
        now = time.monotonic()
        # Restoring a checkpoint looks like stepping too, for a moment.
        if record.step_seconds is None or record.compiling:
            self._stepping_since = None
        else:
            self._stepping_since = self._stepping_since or now
        if self._recipe:
            is_stepping = now - (self._stepping_since or now) >= _STEPPING_SECONDS
            self._is_under_way |= is_stepping or now - self._started_at > _LONGEST_START_SECONDS
        if self._is_under_way:
            self._prime_the_next(has_finished=False)

    def close(self) -> None:
        self._prime_the_next(has_finished=self._reporter.attempt.succeeded)

    def _prime_the_next(self, has_finished: bool) -> None:
        if self._recipe is None:
            return
        steps, end = self._events.first_imports()
        # The standard library is quick to import, and a program may use it on one run and not on the next.
        while steps and steps[-1].module.partition(".")[0] in sys.stdlib_module_names:
            steps = steps[:-1]
        # A program that dies at a typo will still need the rest of its imports next time.
        if not (has_finished or self._is_under_way) and steps == self._earlier_steps[: len(steps)]:
            steps = self._earlier_steps
        # An interpreter among the run's files is removed with them.
        if Path(self._recipe.python).is_relative_to(self._pod.paths.files):
            steps = ()
        # This attempt has used the last interpreter up, so even the same steps are primed again, once.
        if steps == self._primed_steps:
            return
        self._primed_steps = steps
        limit = f", and no more because {self._output.mask.of(end)}" if end else ""
        log.info("Priming %d imports%s.", len(steps), limit)
        self._pod.primer.prime(replace(self._recipe, steps=steps))
        if self._launch.worker_id == 0:
            self._reporter.update(first_imports=step_text.encoded(steps))

    async def _try_out(
        self,
        primed: PrimedInterpreter,
        recipe: Recipe,
        prepared: PreparedProgram,
        environment: dict[str, str],
    ) -> str | None:
        """Returns None if the interpreter has become the program. Otherwise it is gone, and this says why."""
        start = StartOnTrial(
            python=recipe.python,
            command=prepared.program.command,
            changes=changes_between(primed.recipe.variables, environment),
            directory=str(prepared.directory),
            terms=self._terms(recipe, environment),
        )
        # Input could not be read twice, and packages ask as they are imported whether there is a terminal.
        problem = (
            "the run takes input" if prepared.console else primed.recipe.why_unfit_for(recipe, environment)
        )
        try:
            problem = problem or await primed.try_out(start, self._output)
        except asyncio.CancelledError:
            primed.discard()
            raise
        if problem:
            primed.discard()
            await asyncio.shield(primed.exit)
        return problem

    def _start_as_under_fresh(
        self, recipe: Recipe, prepared: PreparedProgram, environment: dict[str, str]
    ) -> None:
        command = prepared.program.command
        named = python_command(command).interpreter
        if not named or ("/" not in named and not shutil.which(named, path=environment.get("PATH"))):
            command = (recipe.python, *python_command(command).words)
        self._spawn(command, prepared, environment | {priming_terms.TERMS: self._terms(recipe, environment)})

    def _terms(self, recipe: Recipe, environment: dict[str, str]) -> str:
        primed_path = recipe.variables["PYTHONPATH"].split(os.pathsep)
        own_path = [one for one in environment["PYTHONPATH"].split(os.pathsep) if one not in primed_path]
        differing = sorted(changes_between(recipe.variables, environment))
        return priming_terms.Terms(str(self._pod.paths.files), own_path, differing).encoded()
