"""Keeps an interpreter primed for the next attempt. It is used once: imports start threads, so none forks."""

import asyncio
import json
import logging
import os
import signal
import socket
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tpusystem.model import environment
from tpusystem_agent import packages, tasks
from tpusystem_agent.priming.steps import Step
from tpusystem_agent.processes import Children

log = logging.getLogger(__name__)

_MAIN = """\
import sys
sys.path[:] = filter(None, sys.path)
from tpusystem_agent.priming.interpreter import main
main(int(sys.argv.pop()))
"""
_IMPORT_SECONDS = 120
_MOST_STARTS = 8
_ANSWER_BYTES = 1 << 16


@dataclass(frozen=True)
class Recipe:
    python: str
    variables: dict[str, str]
    steps: tuple[Step, ...] = ()

    @classmethod
    def of(cls, python: str, variables: dict[str, str], files: Path) -> "Recipe":
        """Its interpreter cannot find the run's own files, and no recorder takes it for a program."""
        entries = variables["PYTHONPATH"].split(os.pathsep)
        path = [entry for entry in entries if entry.startswith("/") and not Path(entry).is_relative_to(files)]
        kept = {name: value for name, value in variables.items() if name != environment.RUN_NAME}
        return cls(python, kept | {"PYTHONPATH": os.pathsep.join(path)})

    def finds_the_packages_of(self, other: "Recipe") -> bool:
        """`python` and `python3` are often one, and a virtual environment's are only links."""
        ours, theirs = (
            (Path(one.python).parent, Path(one.python).resolve(), one.variables["PYTHONPATH"])
            for one in (self, other)
        )
        return ours == theirs


class Interpreter:
    def __init__(self, children: Children, recipe: Recipe) -> None:
        self.recipe = recipe
        self.loaded: set[str] = set()
        self.folders: dict[str, int | None] = {}
        self._children = children
        self._channel, theirs = socket.socketpair()
        self._channel.setblocking(False)
        with theirs:
            command = [recipe.python, "-c", _MAIN, str(theirs.fileno())]
            self._pid = children.spawn(command, env=recipe.variables, pass_fds=[theirs.fileno()])
        self.exit = children.exit_of(self._pid)
        children.keep_across_epochs(self._pid, self.exit)

    async def ask(self, **command: Any) -> dict[str, Any]:
        loop, answer = asyncio.get_running_loop(), b""
        with suppress(OSError):
            await loop.sock_sendall(self._channel, json.dumps(command).encode() + b"\n")
            while chunk := await loop.sock_recv(self._channel, _ANSWER_BYTES):
                if (answer := answer + chunk).endswith(b"\n"):
                    return dict(json.loads(answer))
        return {"problem": "its interpreter died", "is_spoilt": True}

    async def hand_over(self, order: dict[str, Any]) -> str | None:
        """Returns why it did not become the program. Either way it now ends with the epoch."""
        self._children.lasting.discard(self._pid)
        with self._channel:
            return (await self.ask(**order)).get("problem")

    def discard(self) -> None:
        self._channel.close()
        if not self.exit.done():
            with suppress(ProcessLookupError):
                os.killpg(self._pid, signal.SIGKILL)


class Primer:
    def __init__(self, children: Children, files: Path) -> None:
        self.recipe: Recipe | None = None
        """Of the latest Primed attempt."""
        self.preload: Sequence[str] = ()
        self.problems: dict[str, str] = {}
        """By the module that cannot be imported ahead of time."""
        self._children = children
        self._files = files
        self._interpreter: Interpreter | None = None
        self._loading: asyncio.Task[None] | None = None
        self._is_wanted_now = False

    def prime(self, recipe: Recipe) -> None:
        """In the background. An interpreter that is primed already only imports what it lacks."""
        self.recipe, self._is_wanted_now = recipe, False
        if self._loading and not self._loading.done():
            return
        if (old := self._interpreter) and (
            old.exit.done() or packages.have_changed(old.folders, but_for=str(self._files))
        ):
            log.info("Priming again: the packages have changed, or the interpreter has died.")
            self._discard()
            self.problems.clear()
        self._loading = tasks.start(self._load_all())

    async def start(self, recipe: Recipe, order: dict[str, Any], has_terminal: bool) -> "asyncio.Future[int]":
        """Returns the program's exit. Raises `OSError`."""
        self._is_wanted_now = True
        if self._loading:
            # The program would most likely begin with the import that is under way.
            await asyncio.wait([self._loading])
        primed, self._interpreter = self._interpreter, None
        if primed:
            if has_terminal:
                # Packages ask as they are imported whether their output goes to one.
                problem: str | None = "the run has a terminal"
            elif not primed.recipe.finds_the_packages_of(recipe):
                problem = "the run has another Python, or other packages"
            elif not (problem := await primed.hand_over(order | {"is_new": False})):
                return primed.exit
            log.info("The primed interpreter is not used, because %s.", problem)
            primed.discard()
            self.problems.clear()
        new = Interpreter(self._children, recipe)
        if problem := await new.hand_over(order | {"is_new": True}):
            raise ChildProcessError(f"{recipe.python} did not take it: {problem}")
        return new.exit

    async def _load_all(self) -> None:
        for _ in range(_MOST_STARTS):
            if self._is_wanted_now or self.recipe is None:
                return
            # Its interpreter may have gone with a virtual environment.
            with suppress(OSError):
                self._interpreter = self._interpreter or Interpreter(self._children, self.recipe)
            if self._interpreter is None or await self._load_into(self._interpreter):
                return
            self._discard()

    async def _load_into(self, interpreter: Interpreter) -> bool:
        """False if an import has spoilt it."""
        while not self._is_wanted_now and (step := self._next_step(interpreter)):
            interpreter.loaded.add(step.module)
            module = "" if step.module in self.problems else step.module
            try:
                asking = interpreter.ask(module=module, variables=step.variables)
                answer = await asyncio.wait_for(asking, _IMPORT_SECONDS)
            except asyncio.TimeoutError:
                answer = {"problem": f"it takes over {_IMPORT_SECONDS} s", "is_spoilt": True}
            interpreter.folders = answer.get("folders", interpreter.folders)
            if "problem" in answer:
                log.info("%s cannot be preloaded: %.300s", step.module, answer["problem"])
                self.problems[step.module] = answer["problem"]
            if answer.get("is_spoilt"):
                return False
        return True

    def _next_step(self, interpreter: Interpreter) -> Step | None:
        """The system's come last, so that they see the variables which the program sets first."""
        steps = [*(self.recipe.steps if self.recipe else ()), *(Step(name, {}) for name in self.preload)]
        return next((step for step in steps if step.module not in interpreter.loaded), None)

    def _discard(self) -> None:
        if self._interpreter:
            self._interpreter.discard()
            self._interpreter = None
