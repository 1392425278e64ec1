"""The imports that a Warm program finds done: JAX, and the system's `preload`.

The program cannot start over, so it fails when it reaches one that would have gone otherwise under Fresh.
"""

import importlib
import os
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec

from tpusystem.model.errors import listed
from tpusystem_agent.injected.imports.observing import module_search, settings
from tpusystem_agent.injected.imports.observing.observed_import import ObservedImport
from tpusystem_agent.injected.imports.observing.variable_use import set_variables
from tpusystem_agent.ipc.environment import changes_between
from tpusystem_agent.launchers.runtime import import_draws, import_statements

READ_AT_OPENING = ("XLA_", "LIBTPU_", "TPU_", "MEGASCALE_")
"""Variables with these prefixes take effect when the chips are opened."""
TELEMETRY = ("TPU_ML_PLATFORM", "ENABLE_RUNTIME_UPTIME_TELEMETRY")
"""These change nothing that is computed."""

# These keep the working folder only to shorten a path in a message, or as a last resort.
_INDIFFERENT_TO_THE_FOLDER = {
    "inspect",
    "multiprocess",
    "multiprocessing",
    "rich",
    "tempfile",
    "transformers",
}
# `sysconfig` reads it for the user's own packages. A run with `setup` has another.
_INDIFFERENT_TO_JAX = {"HOME"}


@dataclass
class _EarlyImport:
    seen: ObservedImport
    is_preload: bool
    imported: set[str] = field(default_factory=set)
    """All that it imports, including modules that were loaded before it."""
    is_reached: bool = False
    is_applied: bool = False

    @property
    def changed_settings(self) -> list[str]:
        changed = self.seen.changed_settings if self.is_preload else []
        return [name for name in changed if name.startswith(settings.JAX_OPTION)]


_done: list[_EarlyImport] = []


def import_jax() -> None:
    # An image without JAX may lack NumPy too, which would hide the cause.
    if not find_spec("jax"):
        raise ModuleNotFoundError("No module named 'jax'")
    for name in ("numpy", "jax"):
        seen = ObservedImport(name)
        with seen.watching(with_files=False), import_draws.Recording().watching():
            importlib.import_module(name)
        _done.append(_EarlyImport(seen, is_preload=False, imported={"numpy"}))


def preload(name: str) -> None:
    # An earlier package may have seeded them, and the program need not import that one.
    import_draws.seed_by_chance()
    early = _EarlyImport(ObservedImport(name), is_preload=True)
    draws = import_draws.Recording()

    def note(module: str) -> None:
        early.imported.add(module)
        draws.note_import(module)

    import_statements.listen(note)
    try:
        # Listening anew makes the hook report a statement that it has heard in another module.
        with early.seen.watching(), draws.watching(lambda: import_statements.listen(note)):
            importlib.import_module(name)
    finally:
        import_statements.listen(lambda _: None)
    _done.append(early)


class EarlyImports:
    def __init__(self, refuse: Callable[[str], None]) -> None:
        """Takes back the variables and settings that they changed, until the program reaches them."""
        self._refuse = refuse
        self._comparing: set[int] = set()
        self.harmless: set[str] = set()
        """Variables that packages have set for their own libraries."""
        self.applied_later: set[str] = set()
        """Variables that take effect by other means."""
        self._path = list(sys.path)
        self._variables = dict(os.environ)
        self._unreached = {
            name for name in sys.modules if "." not in name and not name.startswith("tpusystem")
        }
        for early in reversed(_done):
            set_variables(changes_between(early.seen.variables.after, early.seen.variables.before))
            for name in early.changed_settings:
                early.seen.settings_before[name].restore()
        self._variables_at_first = dict(os.environ)

    def watch(self, packages: Sequence[str]) -> None:
        """Call it just before the program. `packages` are the folders of the run's requirements."""
        self._draws = import_draws.Replay()
        self._settings = settings.now()
        self._start_path = list(sys.path)
        self._path_for_jax = [entry for entry in sys.path if entry in self._path or entry in packages]
        import_statements.listen(self._reach)

    def _reach(self, module: str) -> None:
        # Comparing may itself import something.
        if (thread := threading.get_ident()) not in self._comparing:
            self._comparing.add(thread)
            try:
                self._compare(module)
            finally:
                self._comparing.discard(thread)

    def _compare(self, module: str) -> None:
        for early in _done:
            if module in early.seen.modules and module.partition(".")[0] not in sys.stdlib_module_names:
                self._reach_all_of(early, is_whole=module == early.seen.name)
        if generator := self._draws.reach(module):
            self._refuse(
                f"has already imported {module}, and that import changes {generator}, which was seeded "
                f"before it. Seed after `import {module}`, or the numbers would differ from a new process's"
            )
        if module in self._unreached and module not in sys.builtin_module_names:
            if place := module_search.found_elsewhere(module, sys.path, self._start_path):
                self._refuse(f"has already imported {module}, and would ignore {place}")
            self._unreached.discard(module)

    def _reach_all_of(self, early: _EarlyImport, is_whole: bool) -> None:
        """It is unknown which submodule read what, so reaching any of them checks the whole import."""
        if early.is_reached:
            return
        if difference := self._difference(early):
            self._refuse(f"has already imported {early.seen.name}, and would ignore {difference}")
        for earlier in _done[: _done.index(early)]:
            if not early.imported.isdisjoint(earlier.seen.modules):
                self._reach_all_of(earlier, is_whole=is_whole and earlier.seen.name in early.imported)
        if is_whole:
            early.is_reached = True
            self._unreached -= early.seen.modules.keys() | early.imported
        if not early.is_applied:
            early.is_applied = True
            early.seen.variables.repeat_writes()
            for name in early.changed_settings:
                early.seen.settings_after[name].restore()
            self._settings = {**self._settings, **_only(settings.now(), early.changed_settings)}

    def _difference(self, early: _EarlyImport) -> str | None:
        seen = early.seen
        # Variables that the early imports set are no change, whether or not they have been set again yet.
        changed = set(changes_between(self._variables, now := dict(os.environ)))
        changed &= changes_between(self._variables_at_first, now).keys()
        changed -= self.harmless | self.applied_later | (set() if early.is_preload else _INDIFFERENT_TO_JAX)
        if names := seen.variables.read_among(changed):
            return f"the run's {listed(names, 'and')}"
        if place := seen.search.found_elsewhere(
            sys.path, self._path if early.is_preload else self._path_for_jax
        ):
            return place
        return self._difference_for_preload(early) if early.is_preload else None

    def _difference_for_preload(self, early: _EarlyImport) -> str | None:
        seen = early.seen
        for name in changes_between(seen.variables.before, seen.variables.after):
            if name.startswith(("JAX_", *READ_AT_OPENING)) and not name.startswith(TELEMETRY):
                return f"{name}, which that sets"
        if path := seen.files.changed():
            return f"what is now at {path}"
        if seen.command.is_read:
            return "the command line, which that reads"
        was_in = seen.settings_before[settings.WORKING_FOLDER].value
        if seen.files.asked_for_the_folder - _INDIFFERENT_TO_THE_FOLDER and os.getcwd() != was_in:  # noqa: PTH109
            return "the working folder, which that reads"
        for name in settings.changed(self._settings, settings.now()):
            is_option = name.startswith(settings.JAX_OPTION) and "_cache" not in name
            if is_option or name in early.changed_settings:
                return f"that the program has changed {name}"
        return None


def _only(all_settings: settings.Settings, names: Sequence[str]) -> settings.Settings:
    return {name: all_settings[name] for name in names}
