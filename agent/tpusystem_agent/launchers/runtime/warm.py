"""Turns the verified runtime into the process that `python` would have started for a run."""

import importlib
import os
import site
import sys
import tempfile
import time
from collections.abc import Callable
from typing import NoReturn

import jax
from jax.experimental.compilation_cache import compilation_cache

from tpusystem.model.commands import SESSION, python_command
from tpusystem.model.environment import COMPILATION_CACHE, COORDINATOR_ADDRESS
from tpusystem.model.errors import listed
from tpusystem_agent.injected.imports import import_time
from tpusystem_agent.injected.imports.observing import settings
from tpusystem_agent.injected.jax_internals import checkpoint_patches, coordination_patches
from tpusystem_agent.ipc.runtime_messages import RunProgram
from tpusystem_agent.launchers.as_python import main_module, shadowing, streams
from tpusystem_agent.launchers.runtime import late_settings
from tpusystem_agent.launchers.runtime.early_imports import EarlyImports

_READ_AS_PYTHON_STARTS = ("LANG", "LC_", "MALLOC_", "GLIBC_")
_ADVICE = "Use start: Primed or Fresh. A variable can also go in the system's spec.template"


class CannotRunWarm(Exception):
    pass


class _WarmRefusals:
    def __init__(self, fail: Callable[[Exception], NoReturn]) -> None:
        self._fail = fail
        self._pid = os.getpid()
        self.is_in_a_session = False

    def refuse(self, problem: str) -> None:
        """`problem` completes a sentence that begins with "The runtime"."""
        if self.is_in_a_session:
            # Only the cell fails, so that the session keeps its state.
            raise CannotRunWarm(f"The session {problem}. A variable can go in the system's spec.template.")
        # A forked child sets variables for programs of its own.
        if os.getpid() == self._pid:
            # This raises no exception, which the program could catch.
            self._fail(CannotRunWarm(f"a Warm run {problem}. {_ADVICE}"))


def rehearse() -> None:
    """Call it while the runtime waits, so that a program does not pay for JAX's first lowering.

    That one imports and sets up the compiler's front end. Checks whose code was saved do not lower anything.
    """
    jax.jit(lambda values: (values @ values).sum()).lower(jax.ShapeDtypeStruct((2, 2), "float32"))
    # These only read. But counting references copies the pages that are shared with the fork server.
    settings.now()
    shadowing.ignored_files([])


def prepare(run: RunProgram, fail: Callable[[Exception], NoReturn]) -> Callable[[], None]:
    """Returns what runs the program. `fail` ends the run, if the program turns out to need another start."""
    command, refusals = python_command(run.command), _WarmRefusals(fail)
    # JAX lets this setting be changed after its import, which is done below.
    os.environ[COMPILATION_CACHE] = run.variables[COMPILATION_CACHE]
    in_effect, early = dict(os.environ), EarlyImports(refusals.refuse)
    changed = (name for name, value in run.variables.items() if in_effect.get(name) != value)
    if late := sorted(filter(_has_been_read, changed)):
        refusals.refuse(f"has already read {listed(late, 'and')}, and would ignore the run's value")
    os.environ.update(run.variables)
    os.chdir(run.directory)
    packages = with_its_path_files(run.packages) if run.packages else []
    sys.path[:0] = folders = [*main_module.first_on_path(command), *run.code, *packages]
    importlib.invalidate_caches()
    if ignored := shadowing.ignored_files(folders):
        is_a_package = run.packages and all(str(path).startswith(run.packages) for path in ignored)
        remedy = "Pin the image's release of that package" if is_a_package else "Rename it or leave it out"
        raise CannotRunWarm(
            f"a Warm run would ignore {listed(ignored, 'and')}, because the runtime has already imported "
            f"what goes by that name. {remedy}, or use start: Primed or Fresh"
        )
    if run.descriptors:
        streams.take_input(*run.descriptors)
    sys.orig_argv = list(run.command)
    # These remember TZ and TMPDIR.
    time.tzset()
    tempfile.tempdir = None

    jax.config.update("jax_compilation_cache_dir", os.environ[COMPILATION_CACHE])
    compilation_cache.reset_cache()
    import_time.start_again()
    coordination_patches.begin_warm_run(os.environ[COORDINATOR_ADDRESS])
    checkpoint_patches.serve_multi_tier()
    early.watch(packages)
    is_too_late = late_settings.is_read_at_opening
    if run.command == SESSION:
        importlib.import_module("jax")
        early.applied_later.add("MPLBACKEND")
        is_too_late, refusals.is_in_a_session = late_settings.is_too_late_for_a_session, True
    late_settings.guard_variables(is_too_late, in_effect, early.harmless, refusals.refuse)
    late_settings.guard_jax(refusals.refuse)
    return lambda: main_module.run(command)


def _has_been_read(name: str) -> bool:
    return name.startswith(_READ_AS_PYTHON_STARTS) or late_settings.is_read_at_opening(name)


def with_its_path_files(packages: str) -> list[str]:
    """An editable install is only a `.pth` file."""
    known = len(sys.path)
    site.addsitedir(packages)
    added, sys.path[known:] = sys.path[known:], []
    return [folder for folder in added if folder == packages or not folder.endswith("-packages")]
