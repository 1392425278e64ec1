"""Writes down the installed modules that a Primed program imports. Its own files are never among them."""

import os
import sys
import threading
from collections.abc import Iterator, Sequence
from importlib.machinery import PathFinder
from types import ModuleType

from tpusystem_agent import notices
from tpusystem_agent.priming import steps
from tpusystem_agent.priming.preloading import changes_between
from tpusystem_agent.priming.replay import Replay


class Learner:
    def __init__(self, replay: Replay, installed_path: Sequence[str], files: str) -> None:
        """`installed_path` is where a primed interpreter looks for modules. `files` is the run's folder."""
        self._replay = replay
        self._installed_path = list(installed_path)
        self._files = f"{files}/"
        self._folder = os.environ[notices.FOLDER]
        self._main = os.getpid(), threading.get_ident()
        self._noted: set[str] = set()
        self._variables = dict(os.environ)
        self._changes: dict[str, str | None] = {}
        self._outermost: Sequence[str] | None = None
        """The import of an installed module that is under way. All that it imports comes with it."""

    def before(self, names: Sequence[str]) -> None:
        if self._outermost is None and self._is_main() and self._is_installed(names[0].partition(".")[0]):
            self._outermost = names
            self._changes |= changes_between(self._variables, dict(os.environ))
        self._replay.before(names)

    def after(self, names: Sequence[str]) -> bool:
        if self._outermost is not names:
            # The program may yet import it by itself, and keep doing so when it has dropped the rest.
            return self._outermost is None
        self._outermost, self._variables = None, dict(os.environ)
        for step in self._steps_of(names):
            if step not in self._noted:
                self._noted.add(step)
                steps.append(self._folder, steps.Step(step, self._changes))
                self._changes = {}
        return True

    def _steps_of(self, names: Sequence[str]) -> Iterator[str]:
        module = sys.modules.get(names[0])
        if module is None or self._is_among_the_files(names[0]):
            return
        is_lazy = type(module) is not ModuleType or "__getattr__" in vars(module)
        for name in names:
            if name in sys.modules and not self._is_among_the_files(name):
                yield name
            elif is_lazy and (item := name.rpartition(".")[2]).isidentifier():
                yield f"{names[0]}:{item}"

    def _is_main(self) -> bool:
        return (os.getpid(), threading.get_ident()) == self._main

    def _is_installed(self, package: str) -> bool:
        if package in sys.stdlib_module_names or package in (
            "",
            "__main__",
            "__mp_main__",
            "tpusystem_agent",
        ):
            return False
        own = PathFinder.find_spec(package, [one for one in sys.path if one not in self._installed_path])
        # A folder with no __init__.py loses to a real package.
        return own is None or not (own.origin or PathFinder.find_spec(package, self._installed_path) is None)

    def _is_among_the_files(self, name: str) -> bool:
        """An editable install can lead there."""
        return str(getattr(sys.modules[name], "__dict__", {}).get("__file__")).startswith(self._files)
