"""The primed interpreter. It imports what it is told to, and then becomes one attempt's program."""

import gc
import importlib
import os
import site
import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from tpusystem.model.commands import python_command
from tpusystem.model.errors import listed
from tpusystem_agent.injected import hooks
from tpusystem_agent.injected.imports.learning import Learner
from tpusystem_agent.injected.imports.observing.file_use import is_inside
from tpusystem_agent.injected.imports.observing.namespaces import namespace_of
from tpusystem_agent.injected.imports.observing.variable_use import set_variables
from tpusystem_agent.injected.imports.trial import Trial, write_output
from tpusystem_agent.ipc import messages
from tpusystem_agent.ipc.channel import BlockingChannel, expect
from tpusystem_agent.ipc.priming_steps import Step
from tpusystem_agent.ipc.priming_terms import Terms
from tpusystem_agent.launchers.as_python import main_module, shadowing
from tpusystem_agent.launchers.primed.preloading import Preloader
from tpusystem_agent.local_cache import package_folders


def main(descriptor: int, modules_at_start: Collection[str]) -> None:
    supervisor = BlockingChannel(descriptor)
    # Decoding a first message may import something, so that is forgotten too.
    first = expect(messages.BeginPriming, supervisor.receive())
    _forget_modules_but(modules_at_start)
    launcher = _Launcher(supervisor, first)
    while isinstance(message := supervisor.receive(), messages.ImportAhead):
        launcher.load(message.step)
    program, learner = launcher.prepare(expect(messages.StartOnTrial, message))
    try:
        program()
    finally:
        learner.end("the program ends")


def _forget_modules_but(kept: Collection[str]) -> None:
    """Our own references stay valid. A package or the program imports those modules anew, as under Fresh."""
    for name in sys.modules.keys() - kept:
        if not name.startswith("tpusystem_agent"):
            del sys.modules[name]


class _Launcher:
    def __init__(self, supervisor: BlockingChannel, first: messages.BeginPriming) -> None:
        self._supervisor = supervisor
        self._files = files = first.files
        self._started = time.time()
        self._folders = package_folders.folders()
        # An editable install puts the run's folder there.
        self._path = list(sys.path)
        sys.path[:] = self._installed_path = [entry for entry in sys.path if not is_inside(entry, files)]
        self._preloader = Preloader(first.directory, files, first.empty, self._give_up)

    def load(self, step: Step) -> None:
        try:
            self._preloader.load(step)
        except Exception as error:
            self._give_up(f"{type(error).__name__}: {error}")
        self._supervisor.send(messages.Imported(self._folders))

    def prepare(self, start: messages.StartOnTrial) -> tuple[Callable[[], None], Learner]:
        preloader = self._preloader
        preloader.finish()
        if problem := self._why_unfit(start.changes):
            self._give_up(problem)
        os.chdir(start.directory)
        trial = Trial(preloader.imports, preloader.first_settings, self._ask_to_go_on, self._give_up)
        modules_at_start = set(sys.modules)
        set_variables(start.changes)
        parsed = python_command(start.command)
        _our_startup, *given = os.environ["PYTHONPATH"].split(os.pathsep)
        path = dict.fromkeys([*map(os.path.abspath, given), *self._path])
        sys.path[:] = [*main_module.first_on_path(parsed), *path]
        importlib.invalidate_caches()
        if ignored := shadowing.ignored_files([one for one in sys.path if one not in self._installed_path]):
            self._give_up(f"the primed one would ignore {listed(ignored, 'and')}")

        # The standard library imports some of its own modules only when they are used.
        _forget_modules_but(modules_at_start)
        hooks.attach_to_the_epoch()
        # What was imported stays for good, and each full collection would trace it again.
        gc.freeze()
        sys.executable, sys.orig_argv = start.python, list(start.command)
        write_output(preloader.output_at_start)
        if not preloader.imports:
            self._ask_to_go_on()
        return lambda: main_module.run(parsed), Learner(
            Terms.decoded(start.terms), self._installed_path, trial
        )

    def _give_up(self, problem: str) -> NoReturn:
        """It raises no exception, which a package or the program could catch."""
        with suppress(OSError):
            self._supervisor.send(messages.GaveUp(problem[:1000]))
        os._exit(1)

    def _ask_to_go_on(self) -> None:
        """The supervisor may be about to start the program over, and then nothing more must happen here."""
        self._supervisor.send(messages.TrialPassed())
        expect(messages.GoOn, self._supervisor.receive())
        self._supervisor.close()

    def _why_unfit(self, changes: Collection[str]) -> str | None:
        if package_folders.have_changed(self._folders, but_for=self._files):
            return "the packages have changed"
        for module in list(sys.modules.values()):
            path = namespace_of(module).get("__file__")
            if isinstance(path, str) and (is_inside(path, self._files) or self._is_outdated(path)):
                return f"{path} has changed, or is the run's own"
        for path in _code_run_at_start():
            with suppress(OSError):
                text = path.read_text(errors="replace")
                if read := [name for name in changes if f'"{name}"' in text or f"'{name}'" in text]:
                    return f"{path} may have read {listed(read, 'and')}"
        return None

    def _is_outdated(self, path: str) -> bool:
        try:
            return os.stat(path).st_ctime > self._started  # noqa: PTH116 - there are thousands
        except OSError:
            # Some modules make a path up. A removed package has touched its folder.
            return False


def _code_run_at_start() -> Iterator[Path]:
    """The image's start-up files, which ran before anything could watch them."""
    for folder in [*sys.path, site.getusersitepackages()]:
        with suppress(OSError):
            names = os.listdir(folder)  # noqa: PTH208 - quicker than three globs
            yield from (Path(folder, name) for name in names if name.endswith((".pth", "customize.py")))
