"""The primed interpreter. It imports what the agent tells it to, and then becomes one attempt's program."""

import contextlib
import gc
import importlib
import json
import os
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

from tpusystem.model.commands import python_command
from tpusystem.model.errors import listed
from tpusystem_agent import hooks, jax_hooks, notices, packages
from tpusystem_agent.child import main_module, shadowing, streams
from tpusystem_agent.priming import import_hook
from tpusystem_agent.priming.learning import Learner
from tpusystem_agent.priming.preloading import Preloader, changes_between, set_variable
from tpusystem_agent.priming.replay import Replay, already_read

_READ_AS_PYTHON_STARTS = ("PYTHON", "LD_", "LANG", "LC_", "MALLOC_", "GLIBC_", "HOME")
_CHIPS = ("/dev/vfio/", "/dev/accel", "/tmp/libtpu_lockfile")
_ADVICE = "That takes effect from the next attempt or run. Set it with --env to have it at once"


def main(descriptor: int) -> None:
    with socket.socket(fileno=descriptor) as channel, channel.makefile("rb") as lines:
        channel.set_inheritable(False)
        interpreter = _Interpreter(channel)
        for command in map(json.loads, lines):
            if "module" in command:
                interpreter.load(**command)
            else:
                program = interpreter.take(**command)
                break
        else:
            return
    program()


class _Interpreter:
    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._started = time.time()
        self._folders = packages.folders()
        self._is_priming = True
        self._output = streams.HeldOutput()
        self._preloader = Preloader()
        jax_hooks.around_import("jax._src.xla_bridge", self._forbid_opening)

    def load(self, module: str, variables: dict[str, str | None]) -> None:
        try:
            self._preloader.load(module, variables)
        except BaseException as error:
            # An import that failed half way has left its traces, and one that found nothing has not.
            if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
                self._answer(problem=str(error))
                return
            self._give_up(f"{type(error).__name__}: {error}")
        if any(target.startswith(_CHIPS) for target in _open_files()):
            self._give_up("it takes the chips")
        self._answer(folders=self._folders)

    def take(
        self,
        command: list[str],
        variables: dict[str, str],
        directory: str,
        files: str,
        pipes: dict[str, Any],
        is_new: bool,
    ) -> Callable[[], None]:
        """Returns what runs the program, unless that would notice what has been imported."""
        self._preloader.finish()
        changes = changes_between(dict(os.environ), variables)
        if not is_new and (problem := self._why_unfit(changes, files)):
            self._give_up(problem)
        for name, value in changes.items():
            set_variable(name, value)
        os.chdir(directory)
        installed = [entry for entry in sys.path if not entry.startswith(files)]
        parsed = python_command(command)
        own = _set_path(main_module.first_on_path(parsed), installed)
        ignored = listed(shadowing.ignored_files(own), "and")
        if ignored and not is_new:
            self._give_up(f"it has already imported what goes by the name of {ignored}")

        self._is_priming = False
        self._output.hand_over(pipes["stdout"], pipes["stderr"])
        if pipes["stdin"]:
            streams.take_input(pipes["stdin"])
        self._answer(taken=True)
        if ignored:
            notices.send(notices.NOT_PRELOADED, f"started as under Fresh, so as not to ignore {ignored}")
            os.execv(sys.executable, [sys.executable, *parsed.words])
        hooks.allow_stack_requests()
        # What was imported stays for good, and each full collection would trace it again.
        gc.freeze()
        sys.orig_argv = command
        # These remember TZ and TMPDIR.
        time.tzset()
        tempfile.tempdir = None
        import_hook.listen(Learner(Replay(self._preloader.events, _ADVICE), installed, files))
        return lambda: main_module.run(parsed)

    def _why_unfit(self, changes: dict[str, str | None], files: str) -> str | None:
        names = [name for name in changes if name != "PYTHONPATH"]
        read = {*already_read(self._preloader.events, names)}
        if read := read | {name for name in names if name.startswith(_READ_AS_PYTHON_STARTS)}:
            return f"it has already read {listed(sorted(read), 'and')}"
        if packages.have_changed(self._folders, but_for=files):
            return "the packages have changed"
        for module in list(sys.modules.values()):
            path = getattr(module, "__dict__", {}).get("__file__")
            if isinstance(path, str) and (path.startswith(f"{files}/") or self._is_outdated(path)):
                return f"{path} has changed, or is the run's own"
        return None

    def _is_outdated(self, path: str) -> bool:
        try:
            return os.stat(path).st_ctime > self._started  # noqa: PTH116 - there are thousands
        except OSError:
            # Some modules make a path up. A removed package has touched its folder.
            return False

    @contextlib.contextmanager
    def _forbid_opening(self, bridge: Any) -> Iterator[None]:
        yield
        for owner, name in ((bridge, "_init_backend"), (bridge.distributed.State, "initialize")):
            setattr(owner, name, self._only_for_a_program(getattr(owner, name)))

    def _only_for_a_program(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def guarded(*arguments: Any, **options: Any) -> Any:
            if self._is_priming:
                self._give_up("it uses JAX's devices as it is imported")
            return function(*arguments, **options)

        return guarded

    def _give_up(self, problem: str) -> NoReturn:
        """Not by an exception, which a package could catch."""
        self._answer(problem=problem, is_spoilt=True)
        os._exit(1)

    def _answer(self, **answer: Any) -> None:
        self._channel.sendall(json.dumps(answer).encode() + b"\n")


def _set_path(first: list[str], installed: list[str]) -> list[str]:
    """Makes `sys.path` what `python` would have made it, and returns the run's own entries."""
    _our_startup, *entries = os.environ["PYTHONPATH"].split(os.pathsep)
    given = map(os.path.abspath, entries)
    sys.path[:] = [*first, *dict.fromkeys([*given, *sys.path])]
    importlib.invalidate_caches()
    return [entry for entry in sys.path if entry in first or entry not in installed]


def _open_files() -> Iterator[str]:
    for descriptor in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            yield str(descriptor.readlink())
