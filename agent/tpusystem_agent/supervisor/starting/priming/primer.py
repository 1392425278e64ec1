"""Keeps an interpreter primed for the next attempt. It is used once: imports start threads, so none forks."""

import asyncio
import logging
import os
import signal
import socket
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tpusystem.model import marks
from tpusystem_agent.ipc import messages
from tpusystem_agent.ipc.channel import Message
from tpusystem_agent.ipc.priming_steps import Step
from tpusystem_agent.ipc.priming_terms import OWN_SECONDS
from tpusystem_agent.local_cache import package_folders
from tpusystem_agent.local_cache.removal import remove
from tpusystem_agent.supervisor.processes import tasks
from tpusystem_agent.supervisor.processes.async_channel import AsyncChannel
from tpusystem_agent.supervisor.processes.children import Children
from tpusystem_agent.supervisor.starting.priming.recipe import Recipe
from tpusystem_agent.supervisor.stdio.output import OutputCopier, new_pipe

log = logging.getLogger(__name__)

_MAIN = """\
import sys
sys.path[:] = filter(None, sys.path)
modules = set(sys.modules)
from tpusystem_agent.launchers.primed.interpreter import main
main(int(sys.argv.pop()), modules)
"""
_IMPORT_SECONDS = 120
_TRIAL_SECONDS = OWN_SECONDS + 5
_MOST_STARTS = 8


class PrimedInterpreter:
    def __init__(self, children: Children, recipe: Recipe, files: Path) -> None:
        self.recipe = replace(recipe, steps=())
        """It has only the steps that are done or under way."""
        self.folders: dict[str, int | None] = {}
        self._children = children
        self._pipes: dict[marks.LineKind, int] = {}
        remove(empty := files.with_name("priming"))
        ours, theirs = socket.socketpair()
        self._channel = AsyncChannel(ours)
        self._channel.send(messages.BeginPriming(recipe.directory, str(files), str(empty)))
        (self._pipes[marks.LineKind.OUT], out), (self._pipes[marks.LineKind.ERR], err) = (
            new_pipe(),
            new_pipe(),
        )
        command = [recipe.python, "-c", _MAIN, str(theirs.fileno())]
        try:
            options = {"env": recipe.variables, "stdout": out, "stderr": err, "pass_fds": [theirs.fileno()]}
            self.pid = children.spawn(command, **options)
        except OSError:
            self._close()
            raise
        finally:
            for descriptor in (theirs.detach(), out, err):
                os.close(descriptor)
        self.exit = children.exit_of(self.pid)
        children.keep_across_epochs(self.pid, self.exit)

    async def load(self, step: Step) -> str | None:
        """Returns why the import failed, if it did."""
        self.recipe = replace(self.recipe, steps=(*self.recipe.steps, step))
        too_slow = f"it takes over {_IMPORT_SECONDS} s"
        answer = await self._ask(messages.ImportAhead(step), _IMPORT_SECONDS, too_slow)
        if isinstance(answer, messages.Imported):
            self.folders = answer.package_folders
        return answer.problem if isinstance(answer, messages.GaveUp) else None

    async def try_out(self, start: messages.StartOnTrial, output: OutputCopier) -> str | None:
        """Starts the program, and waits for the end of its trial. Returns why it failed, if it did."""
        self._children.lasting.discard(self.pid)
        too_slow = f"the program has not reached the primed imports after {_TRIAL_SECONDS} s"
        if isinstance(answer := await self._ask(start, _TRIAL_SECONDS, too_slow), messages.GaveUp):
            return answer.problem
        while self._pipes:
            kind = next(iter(self._pipes))
            output.copy_from(self._pipes.pop(kind), kind)
        self._channel.send(messages.GoOn())
        self._close()
        return None

    def discard(self) -> None:
        self._close()
        if not self.exit.done():
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)

    async def _ask(self, message: Message, seconds: float, too_slow: str) -> Message:
        self._channel.send(message)
        try:
            answer = await asyncio.wait_for(self._channel.receive(), seconds)
        except asyncio.TimeoutError:
            return messages.GaveUp(too_slow)
        return answer or messages.GaveUp("the primed interpreter has ended")

    def _close(self) -> None:
        self._channel.close()
        while self._pipes:
            os.close(self._pipes.popitem()[1])


class Primer:
    def __init__(self, children: Children, files: Path) -> None:
        self._children = children
        self.recipe: Recipe | None = None
        """What the latest Primed attempt imported."""
        self.problems: dict[str, str] = {}
        """Why each of these modules cannot be imported ahead of time."""
        self._files = files
        self._interpreter: PrimedInterpreter | None = None
        self._loading: asyncio.Task[None] | None = None
        self._is_wanted_now = False
        self._guess: Recipe | None = None

    def refresh(self) -> None:
        """Primes an interpreter again, if the last one has been used, has died or is out of date."""
        if self.recipe:
            self.prime(self.recipe)

    def prime_with_a_guess(self, guess: Recipe) -> None:
        """The guess is used only until a Primed run has shown what it imports."""
        if self.recipe is self._guess:
            self.recipe = self._guess = guess
        self.prime(self.recipe or guess)

    def prime(self, recipe: Recipe) -> None:
        """Works in the background. An interpreter that has done the first steps imports only the rest."""
        self.recipe, self._is_wanted_now = recipe, False
        if self._loading and not self._loading.done():
            return
        if (old := self._interpreter) and (
            old.exit.done() or package_folders.have_changed(old.folders, but_for=str(self._files))
        ):
            log.info("Priming again: the packages have changed, or the interpreter has died.")
            self._discard()
            self.problems.clear()
        self._loading = tasks.start(self._load_all())

    async def take(self) -> PrimedInterpreter | None:
        """Hands the interpreter over, with the steps it has done by now. The caller uses or discards it."""
        self._is_wanted_now = True
        if self._loading:
            # The program would most likely need the import that is under way.
            await asyncio.wait([self._loading])
        taken, self._interpreter = self._interpreter, None
        return taken

    async def _load_all(self) -> None:
        starts = 0
        while not self._is_wanted_now and (recipe := self._feasible_recipe()):
            if self._interpreter and not self._interpreter.recipe.can_grow_into(recipe):
                self._discard()
            done = len(self._interpreter.recipe.steps) if self._interpreter else 0
            if done == len(recipe.steps) or (not self._interpreter and (starts := starts + 1) > _MOST_STARTS):
                return
            try:
                self._interpreter = self._interpreter or PrimedInterpreter(
                    self._children, recipe, self._files
                )
            except OSError:
                # Its Python has gone with a virtual environment.
                return
            step = recipe.steps[done]
            if problem := await self._interpreter.load(step):
                log.info("%s cannot be preloaded: %.300s", step.module, problem)
                self.problems[step.module] = problem
                self._discard()

    def _feasible_recipe(self) -> Recipe | None:
        """A program must reach the imports in their order, so none can follow one that is left out."""
        if self.recipe is None:
            return None
        steps = self.recipe.steps
        count = next((at for at, step in enumerate(steps) if step.module in self.problems), len(steps))
        return replace(self.recipe, steps=steps[:count])

    def _discard(self) -> None:
        if self._interpreter:
            self._interpreter.discard()
            self._interpreter = None
