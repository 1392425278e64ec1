"""What a program has changed between two imports, and whether the next priming can change the same."""

import builtins
import os
import sys
from collections.abc import Iterable
from types import ModuleType
from typing import Any

from tpusystem_agent.injected.imports.observing import audit, settings
from tpusystem_agent.injected.imports.observing.namespaces import MISSING, MODULES, Binding, Namespaces
from tpusystem_agent.injected.imports.observing.observed_import import ObservedImport
from tpusystem_agent.ipc.environment import changes_between
from tpusystem_agent.ipc.priming_steps import Step, WarningFilter

# No variable can have this value.
_NOT_THE_RUNS = "\0"


class CannotBePrimed(Exception):
    """Its message follows "because"."""


class ProgramChanges:
    def __init__(self, run_variables: Iterable[str]) -> None:
        """`run_variables` are the names whose values an interpreter that is primed does not have."""
        self.own_modules = {"__main__", "__mp_main__"}
        self._primed_variables: dict[str, str | None] = {**os.environ}
        self._primed_variables |= dict.fromkeys(run_variables, _NOT_THE_RUNS)
        self._constants: dict[str, str | None] = {}
        self._touched_settings: set[str] = set()
        self._settings, self._namespaces = settings.now(), Namespaces()

    def note_variable(self, name: str, value: str | None) -> None:
        """The program is about to set it, or to remove it."""
        self._constants.pop(name, None)
        if value is None or audit.has_the_constant(audit.caller(), value):
            self._constants[name] = value

    def step_before(self, module: str) -> Step:
        """All but the variables, of which only those count that the import turns out to read."""
        if patch := next(filter(_is_a_patch, self._namespaces.changes(but_for=self.own_modules)), None):
            name = f"{MODULES}[{patch.name!r}]" if patch.owner == MODULES else f"{patch.owner}.{patch.name}"
            raise CannotBePrimed(f"the program changes {name} before it imports {module}")
        now, options, filters = settings.now(), [], None
        for name in settings.changed(self._settings, now):
            value = now[name].value
            if name.startswith(settings.JAX_OPTION) and isinstance(value, bool):
                options.append((name.removeprefix(settings.JAX_OPTION), value))
            elif name == settings.WARNING_FILTERS and (added := _added(self._settings[name].value, value)):
                filters = added
            elif settings.matters_to_any_import(name):
                raise CannotBePrimed(f"the program changes {name} before it imports {module}")
            else:
                self._touched_settings.add(name)
        return Step(module, (), tuple(options), filters or ())

    def with_variables(self, step: Step, seen: ObservedImport, variables: dict[str, str]) -> Step:
        """`variables` are those that the program had as it reached the import."""
        if shared := self._touched_settings.intersection(seen.changed_settings):
            raise CannotBePrimed(f"both the program and importing {step.module} change {min(shared)}")
        read = seen.variables.read_among(changes_between(self._primed_variables, variables))
        if others := [name for name in read if self._constants.get(name, MISSING) != variables.get(name)]:
            names = ", ".join(others[:5]) + (" and more" if others[5:] else "")
            raise CannotBePrimed(f"importing {step.module} reads {names}, set for this run alone")
        step = step._replace(variables=tuple((name, variables.get(name)) for name in read))
        self._primed_variables.update(step.variables)
        return step

    def begin_again(self, variables: dict[str, str]) -> None:
        """After an import, whose own changes are not the program's. `variables` are those from before it."""
        for name, value in changes_between(variables, os.environ).items():
            if self._primed_variables.get(name) == variables.get(name):
                self._primed_variables[name] = value
        self._settings, self._namespaces = settings.now(), Namespaces()


def repeat(step: Step) -> None:
    """Changes the settings as the program did before that step. The variables are not among them."""
    for name, value in step.jax_options:
        sys.modules["jax"].config.update(name, value)
    for action, message, category, module, line in reversed(step.warning_filters):
        sys.modules["warnings"].filterwarnings(action, message, getattr(builtins, category), module, line)


def _is_a_patch(binding: Binding) -> bool:
    """Python binds submodules in their packages, and a lazy package keeps what it was asked for."""
    if binding.owner == MODULES or binding.old is not MISSING:
        return True
    is_lazy = type(sys.modules.get(binding.owner)) is not ModuleType or "__getattr__" in binding.namespace
    return not (is_lazy or issubclass(type(binding.new), ModuleType))


def _added(old: tuple[Any, ...], new: tuple[Any, ...]) -> tuple[WarningFilter, ...]:
    """The filters that were put in front, if that is all that happened and their categories are built in."""
    for count in range(1, len(new) + 1):
        added = new[:count]
        if new[count:] == tuple(one for one in old if one not in added):
            filters = tuple(
                (action, _pattern(message), category.__name__, _pattern(module), line)
                for action, message, category, module, line in added
            )
            return filters if all(one[2].__module__ == "builtins" for one in added) else ()
    return ()


def _pattern(expression: Any) -> str:
    return str(getattr(expression, "pattern", ""))
