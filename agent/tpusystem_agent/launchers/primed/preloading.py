"""Imports modules ahead of a Primed program, and keeps what was seen of each import."""

import importlib
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any, NoReturn

from tpusystem_agent.injected.imports import module_loads, program_changes
from tpusystem_agent.injected.imports.observing import audit, settings
from tpusystem_agent.injected.imports.observing.file_use import pretend_to_be_in
from tpusystem_agent.injected.imports.observing.observed_import import ObservedImport
from tpusystem_agent.injected.imports.observing.variable_use import set_variables
from tpusystem_agent.injected.imports.trial import PrimedImport
from tpusystem_agent.ipc.environment import changes_between
from tpusystem_agent.ipc.priming_steps import Step

_CHIPS = ("/dev/vfio/", "/dev/accel", "/tmp/libtpu_lockfile")
_READ_BYTES = 1 << 20


class Preloader:
    def __init__(self, directory: str, files: str, empty: str, give_up: Callable[[str], NoReturn]) -> None:
        """The program is expected to start in `directory`. `files` is the folder of every run's files."""
        self.imports: list[PrimedImport] = []
        self.output_at_start = _take_output()
        self._files = files
        self._give_up = give_up
        self._variables = dict(os.environ)
        self._thread = threading.get_ident()
        self._is_importing = False
        pretend_to_be_in(directory, empty)
        self.first_settings = settings.now()
        module_loads.listen(self._around_load)
        audit.listen(self._forbid_devices)

    def load(self, step: Step) -> None:
        set_variables(dict(step.variables))
        program_changes.repeat(step)
        importlib.import_module(step.module)
        if any(target.startswith(_CHIPS) for target in _open_files()):
            self._give_up("it takes the chips")

    def finish(self) -> None:
        """Leaves the variables as they were before any import."""
        module_loads.listen(None)
        audit.stop(self._forbid_devices)
        set_variables(changes_between(os.environ, self._variables))

    def _around_load(self, spec: ModuleSpec) -> AbstractContextManager[None]:
        is_outermost = not self._is_importing and threading.get_ident() == self._thread
        return self._step(spec) if is_outermost else nullcontext()

    @contextmanager
    def _step(self, spec: ModuleSpec) -> Iterator[None]:
        self._is_importing, seen = True, ObservedImport(spec.name)
        try:
            with seen.watching():
                yield
        except BaseException as error:
            # An import that failed half way has left its traces.
            self._give_up(f"{type(error).__name__}: {error}")
        if tie := seen.tie_to_the_run(self._files):
            self._give_up(f"it {tie}")
        self.imports.append(PrimedImport(seen, spec.origin, _take_output()))
        self._is_importing = False

    def _forbid_devices(self, event: str, _: tuple[Any, ...]) -> None:
        if event == audit.USES_DEVICES:
            self._give_up("it uses JAX's devices as it is imported")


def _take_output() -> tuple[bytes, bytes]:
    """Empties this process's own pipes. The supervisor reads them only once a program passes its trial."""
    return _emptied(1), _emptied(2)


def _emptied(pipe: int) -> bytes:
    reader = os.open(f"/proc/self/fd/{pipe}", os.O_RDONLY | os.O_NONBLOCK)
    try:
        return os.read(reader, _READ_BYTES)
    except BlockingIOError:
        return b""
    finally:
        os.close(reader)


def _open_files() -> Iterator[str]:
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            yield str(descriptor.readlink())
