"""Turns the verified runtime into the process that `python` would have started for a run."""

import importlib
import os
import site
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy.random
from jax._src import distributed
from jax.experimental.compilation_cache import compilation_cache

from tpusystem.model.commands import READ_AT_START, READ_BY_LIBRARIES, python_command
from tpusystem.model.environment import COMPILATION_CACHE, COORDINATOR_ADDRESS
from tpusystem.model.errors import listed
from tpusystem_agent.child import main_module, shadowing, streams
from tpusystem_agent.priming import import_time
from tpusystem_agent.recorder import coordination_patches


class CannotRunWarm(Exception):
    pass


def prepare(order: dict[str, Any], warn: Callable[[str], None]) -> Callable[[], None]:
    """Returns what runs the program."""
    command = python_command(order["run"])
    late = _LateVariables(warn)
    late.warn_of([name for name, value in order["variables"].items() if _is_too_late(name, value)])
    os.environ.update(order["variables"])
    os.chdir(order["directory"])
    folders = [*main_module.first_on_path(command), *order["code"]]
    if order["packages"]:
        folders += with_its_path_files(order["packages"])
    sys.path[:0] = folders
    importlib.invalidate_caches()
    if ignored := shadowing.ignored_files(folders):
        raise CannotRunWarm(
            f"a Warm run would ignore {listed(ignored, 'and')}, because the runtime has already imported "
            "what goes by that name. Rename it or leave it out, or use start: Primed or Fresh"
        )
    if order["stdin"]:
        streams.take_input(order["stdin"])
    sys.orig_argv = list(order["run"])
    # Every runtime of this pod is forked with the same generator.
    numpy.random.seed()
    # These remember TZ and TMPDIR.
    time.tzset()
    tempfile.tempdir = None

    jax.config.update("jax_compilation_cache_dir", os.environ[COMPILATION_CACHE])
    compilation_cache.reset_cache()
    jax.distributed.initialize = distributed.initialize = lambda *_, **__: None
    late.watch_the_program()
    import_time.start_again()
    coordination_patches.begin_warm_run(os.environ[COORDINATOR_ADDRESS])
    return lambda: main_module.run(command)


def with_its_path_files(packages: str) -> list[str]:
    """An editable install is only a `.pth` file."""
    known = len(sys.path)
    site.addsitedir(packages)
    added, sys.path[known:] = sys.path[known:], []
    return [folder for folder in added if folder == packages or not folder.endswith("-packages")]


def _is_too_late(name: str, value: str) -> bool:
    """A run that sets one is not refused, because a program may only mean it for its own children."""
    return (name.startswith(READ_BY_LIBRARIES) or name == "LANG") and os.getenv(name) != value


class _LateVariables:
    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._names: set[str] = set()

    def watch_the_program(self) -> None:
        putenv = os.putenv

        def watched(key: Any, value: Any, /) -> None:
            name, text = os.fsdecode(key), os.fsdecode(value)
            if (name.startswith(READ_AT_START) and os.getenv(name) != text) or _is_too_late(name, text):
                self.warn_of([name])
            putenv(key, value)

        os.putenv = watched

    def warn_of(self, names: list[str]) -> None:
        if self._names.issuperset(names):
            return
        self._names.update(names)
        warning = (
            f"The run set {', '.join(sorted(self._names))}, which a Warm run has already read. "
            "Set it in the system's spec.template, or use start: Primed or Fresh."
        )
        print(f"tpusystem: {warning}", file=sys.stderr)
        self._warn(warning)
