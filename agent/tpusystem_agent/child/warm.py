"""Runs a Python file or module inside the verified runtime, as `python` itself would."""

import importlib
import os
import runpy
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy.random
from jax._src import distributed
from jax.experimental.compilation_cache import compilation_cache

from tpusystem.model.commands import READ_AT_START, python_command
from tpusystem.model.environment import COMPILATION_CACHE
from tpusystem_agent import hooks

_OUR_FILES = (__file__, runpy.__file__, "<frozen runpy>")


def run(order: dict[str, Any], warn: Callable[[str], None]) -> None:
    command = python_command(order["run"])
    os.environ.update(order["variables"])
    os.chdir(order["directory"])
    first = Path.cwd() if command.is_module else Path(command.target).resolve().parent
    sys.path[:0] = [str(first), *order["code"]]
    sys.argv = [command.target, *command.arguments]
    importlib.invalidate_caches()
    # Every runtime of this pod is forked with the same generator.
    numpy.random.seed()

    jax.config.update("jax_compilation_cache_dir", os.environ[COMPILATION_CACHE])
    compilation_cache.reset_cache()
    jax.distributed.initialize = distributed.initialize = lambda *_, **__: None
    _warn_of_late_variables(warn)

    try:
        if command.is_module:
            runpy.run_module(command.target, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(os.fspath(Path(command.target).absolute()), run_name="__main__")
    except SystemExit as leaving:
        hooks.note_exit(leaving.code)
        raise
    except BaseException as error:
        sys.excepthook(type(error), error, _without_our_frames(error).__traceback__)
        hooks.note_exit(1)
        sys.exit(1)


def _without_our_frames(error: BaseException) -> BaseException:
    ours = sum(frame.f_code.co_filename in _OUR_FILES for frame, _ in traceback.walk_tb(error.__traceback__))
    for _ in range(ours):
        if error.__traceback__:
            error.__traceback__ = error.__traceback__.tb_next
    return error


def _warn_of_late_variables(warn: Callable[[str], None]) -> None:
    putenv = os.putenv
    warned: set[str] = set()

    def watched(key: Any, value: Any, /) -> None:
        name = os.fsdecode(key)
        if name.startswith(READ_AT_START) and name not in warned and os.getenv(name) != os.fsdecode(value):
            warned.add(name)
            warning = (
                f"The program set {', '.join(sorted(warned))}, which a Warm run has already read. "
                "Set it in the system's spec.template, or use start: Fresh."
            )
            print(f"tpusystem: {warning}", file=sys.stderr)
            warn(warning)
        putenv(key, value)

    os.putenv = watched
